"""The CPU back end: plans a kernel for a layout, remembers the plan, and launches it."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numba import types
from numpy.typing import NDArray

from fastnorm.core.dtypes import DType, Floats, overflow_limit
from fastnorm.core.layout import Forms, Ints, Layout, canonical, ceil_div, forms_of, kept_items
from fastnorm.engines.cpu.kernels import map as apply
from fastnorm.engines.cpu.kernels import moments as reduce
from fastnorm.engines.cpu.kernels import select as sift
from fastnorm.engines.cpu.runtime.compile import compiled
from fastnorm.engines.cpu.runtime.threads import run_in_parallel
from fastnorm.engines.cpu.simd.features import aligned, table_type
from fastnorm.engines.cpu.simd.memory import NO_WEIGHTS
from fastnorm.engines.cpu.simd.pointers import INTEGERS, REALS
from fastnorm.engines.cpu.tiling import (
    GEOMETRY_TYPE,
    MAX_STRIP,
    PARALLEL_BYTES,
    Tiling,
    Work,
    short_axis,
    tile,
)
from fastnorm.engines.jobs import NO_FAULT, Mapping, Scaler, fault_error
from fastnorm.formulas.moments import FIELDS, Lens, itself
from fastnorm.formulas.radix import Tree
from fastnorm.formulas.rules import Rule

Array: TypeAlias = NDArray[Any]
Launch: TypeAlias = Callable[[tuple[Any, ...]], int]

_MOMENTS = table_type(FIELDS)
_NODES = types.CPointer(types.int32)
FEW_CANDIDATES = 2**14  # for each feature; selecting among them beats another pass
_remembered = functools.lru_cache(maxsize=256)


empty_like = np.empty_like


def launcher(kernel: Any, tasks: int, size: int) -> Launch:
    """`size` is the bytes that it reads, or as many as could be read in its time."""
    if tasks > 1 and size >= PARALLEL_BYTES:
        return functools.partial(run_in_parallel, kernel, tasks, size)
    return functools.partial(kernel, 0, tasks)


def _tiled_launcher(task: Callable[..., int], tiling: Tiling, *parameters: Any) -> Launch:
    kernel = compiled(task, GEOMETRY_TYPE, *tiling.panels, *parameters)
    return launcher(kernel, tiling.tasks, tiling.size)


def _strip_launcher(kernel: Any, features: int, tables: int) -> Launch:
    """For a kernel that reads tables of moments, a strip to a task."""
    return launcher(kernel, ceil_div(features, MAX_STRIP), 8 * FIELDS * features * tables)


def _sweep(tiling: Tiling) -> reduce.Sweep:
    return reduce.sweep_across if tiling.across else reduce.sweep_along


def _painter(tiling: Tiling) -> apply.Painter:
    return apply.map_across if tiling.across else apply.map_along


@_remembered
def _plan_merge(features: int, parts: int) -> tuple[Launch, Array]:
    kernel = compiled(reduce.merge_task, INTEGERS, _MOMENTS, _MOMENTS)
    return _strip_launcher(kernel, features, parts), np.array([features, parts], np.int64)


def merge_into(total: Floats, parts: Floats) -> None:
    """Merge one table of moments, or a stack of them, into `total`. All are C-contiguous."""
    if total.size:
        launch, sizes = _plan_merge(total.shape[1], parts.size // total.size)
        launch((sizes, total, parts))


@_remembered
def _plan_rule(
    rule: Rule, features: int, options: tuple[float, ...]
) -> tuple[Launch, Array, Array]:
    kernel = compiled(apply.rule_task, INTEGERS, _MOMENTS, table_type(0), table_type(2), rule)
    return _strip_launcher(kernel, features, 1), np.array([features]), np.array(options, np.float64)


def evaluate(rule: Rule, table: Floats, options: tuple[float, ...] = ()) -> tuple[Floats, bool]:
    """A rule's two results for each feature of a table, and whether all of them are usable."""
    launch, sizes, constants = _plan_rule(rule, table.shape[1], options)
    results = np.empty((2, table.shape[1]))
    return results, launch((sizes, np.ascontiguousarray(table), constants, results)) == NO_FAULT


def merged(tables: Floats) -> Floats:
    if len(tables) == 1:
        return tables[0]
    total = tables[0].copy()
    merge_into(total, tables[1:])
    return total


def _kept_too(axis: int, shape: Ints, axes: Ints) -> tuple[Ints, int]:
    """The other reduced axes, and how many features lie on the axes before this one."""
    return tuple(a for a in axes if a != axis), math.prod(kept_items(shape[:axis], axes))


def merged_columns(table: Floats) -> Floats:
    """The moments of all of a table's features together."""
    while (half := table.shape[1] // 2) > 0:
        total = table[:, :half].copy()
        merge_into(total, table[:, half : 2 * half].copy())
        table = np.concatenate([total, table[:, 2 * half :]], axis=1)
    return table


@_remembered
def _plan_moments(
    shape: Ints, axes: Ints, forms: Forms, lens: Lens
) -> tuple[Launch, Layout, Any, Ints] | int:
    layout = canonical(shape, axes, forms)
    if (short := short_axis(layout, axes, forms[0][1])) is not None:
        return short
    tiling = tile(layout, forms, Work.REDUCE)
    launch = _tiled_launcher(reduce.reduce_task, tiling, _MOMENTS, lens, _sweep(tiling))
    return launch, layout, tiling.geometry, (tiling.shares, FIELDS, layout.features)


def moments(
    x: Array, mask: Array | None, weights: Array | None, axes: Ints, lens: Lens = itself
) -> Floats:
    """The moments of each feature of a non-empty array, as a (fields, features) table."""
    plan = _plan_moments(x.shape, axes, forms_of(x, mask, weights), lens)
    if isinstance(plan, int):
        others, before = _kept_too(plan, x.shape, axes)
        cube = moments(x, mask, weights, others, lens).reshape(FIELDS, before, x.shape[plan], -1)
        return merged(cube.transpose(2, 0, 1, 3).copy().reshape(x.shape[plan], FIELDS, -1))
    launch, layout, geometry, shape = plan
    partials = np.empty(shape)
    launch((geometry, x, mask, weights, partials))
    return layout.to_c_order(merged(partials))


def shared_values(constants: tuple[float, ...], dtype: DType) -> Floats:
    return np.array([*constants, overflow_limit(dtype)])


@_remembered
def _plan_map(
    shape: Ints, axes: Ints, forms: Forms, rows: int, constants: int, *formulas: Any
) -> tuple[Launch, Layout, Tiling] | int:
    layout = canonical(shape, axes, forms)
    if (short := short_axis(layout, axes, forms[0][1])) is not None:
        return short
    tiling = tile(layout, forms, Work.MAP)
    tables = table_type(rows), table_type(1 + constants)
    launch = _tiled_launcher(apply.map_task, tiling, *tables, *formulas, _painter(tiling))
    return launch, layout, tiling


def mapper(
    mapping: Mapping, x: Array, mask: Array | None, out: Array, axes: Ints
) -> Callable[[Array, Array | None, Array], None]:
    """A function that applies `mapping` to non-empty arrays laid out like these."""
    rows, constants = len(mapping.parameters), len(mapping.constants)
    forms, formulas = forms_of(x, mask, out), (mapping.curve, mapping.refused)
    plan = _plan_map(x.shape, axes, forms, rows, constants, *formulas)
    if isinstance(plan, int):
        others, before = _kept_too(plan, x.shape, axes)
        repeated = mapping.parameters.reshape(rows, before, 1, -1).repeat(x.shape[plan], axis=2)
        return mapper(replace(mapping, parameters=repeated.reshape(rows, -1)), x, mask, out, others)
    launch, layout, tiling = plan
    geometry, shared = tiling.geometry, shared_values(mapping.constants, out.dtype)
    table = layout.to_memory_order(mapping.parameters)
    if tiling.fold > 1:
        table = np.tile(table.reshape(rows, -1, layout.kept[0].size), tiling.fold)
    # Alignment shows once a table is beyond the first-level cache, and is read many times.
    if (
        table.size > 1024 and tiling.across and layout.samples > 32
    ) or not table.flags.c_contiguous:
        table, values = aligned(np.empty, *table.shape), table
        table[...] = values

    def run(x: Array, mask: Array | None, out: Array) -> None:
        fault = launch((geometry, x, mask, out, table, shared))
        if fault != NO_FAULT:
            raise fault_error(fault, out.ctypes.data, out.shape, out.strides)

    return run


@_remembered
def _plan_fit_and_map(
    shape: Ints, axes: Ints, forms: Forms, scaler: Scaler
) -> tuple[Launch, Any, Floats, Array] | None:
    layout = canonical(shape, axes, forms)
    tiling = tile(layout, forms, Work.BOTH)
    if tiling.shares > 1 or short_axis(layout, axes, forms[0][1]) is not None:
        return None
    assert forms[2]
    shared = shared_values(scaler.constants, forms[2][0])
    arrays = table_type(len(shared)), INTEGERS, NO_WEIGHTS
    formulas = scaler.lens, scaler.rule, scaler.curve, _sweep(tiling), _painter(tiling)
    launch = _tiled_launcher(apply.fit_and_map_task, tiling, *arrays, *formulas)
    fewest = layout.samples * scaler.complete
    return launch, tiling.geometry, shared, np.array([[True, fewest], [False, fewest]], np.int64)


def fit_and_map(scaler: Scaler, x: Array, mask: Array | None, out: Array, axes: Ints) -> bool:
    """Fit and apply in one kernel. False, with nothing done, if two passes are better."""
    plan = _plan_fit_and_map(x.shape, axes, forms_of(x, mask, out), scaler)
    if plan is None:
        return False
    launch, geometry, shared, modes = plan
    # In place, find any feature that cannot be fitted before overwriting the others.
    for mode in modes if np.may_share_memory(x, out) else (modes[1],):
        fault = launch((geometry, x, mask, out, shared, mode))
        if fault != NO_FAULT:
            raise fault_error(fault, out.ctypes.data, out.shape, out.strides)
    return True


@_remembered
def _plan_sift(
    shape: Ints, axes: Ints, forms: Forms, task: Any, work: Work, *outputs: Any
) -> tuple[Launch, Layout, Tiling]:
    layout = canonical(shape, axes, forms)
    tiling = tile(layout, forms, work)
    return _tiled_launcher(task, tiling, INTEGERS, _NODES, INTEGERS, *outputs), layout, tiling


def tally(x: Array, mask: Array | None, axes: Ints, tree: Tree) -> Array:
    """Copies of the leaves' tallies, which together count every value."""
    plan = sift.tally_task, Work.SIFT, INTEGERS, INTEGERS
    launch, layout, tiling = _plan_sift(x.shape, axes, forms_of(x, mask, None), *plan)
    tallies, roots = tree.empty_tallies(tiling.shares), layout.to_memory_order(tree.roots)
    launch((tiling.geometry, x, mask, None, roots, *tree[1:3], tallies, np.array([tree.leaves])))
    return tallies


def collect(x: Array, mask: Array | None, axes: Ints, tree: Tree, *buckets: Array) -> None:
    """Append each leaf's values to its bucket. `buckets` are cursors, ends and candidates."""
    plan = sift.collect_task, Work.SIFT if tree.levels[1] else Work.COPY, INTEGERS, INTEGERS, REALS
    launch, layout, tiling = _plan_sift(x.shape, axes, forms_of(x, mask, None), *plan)
    launch(
        (tiling.geometry, x, mask, None, layout.to_memory_order(tree.roots), *tree[1:3], *buckets)
    )


def select(candidates: Floats, wanted: Array) -> Floats:
    """For `wanted` of shape (features, n, 3), the values that sorting would put there."""
    kernel = compiled(sift.select_task, INTEGERS, REALS, INTEGERS, REALS)
    found, tasks = np.empty(wanted.shape[:2]), ceil_div(len(wanted), sift.SELECT_BATCH)
    launch = launcher(kernel, tasks, 32 * len(candidates))
    launch((np.array(found.shape), candidates, wanted, found))
    return found
