"""Work on moments and parameters, which are on the host whichever engine has the data."""

import functools
from typing import Any

import numpy as np

from fastnorm.core import layout, records
from fastnorm.core.dtypes import FLOAT32
from fastnorm.core.types import Array, DType, Floats
from fastnorm.engines.faults import NO_FAULT
from fastnorm.engines.jobs import CurveMap
from fastnorm.formulas import curves, single
from fastnorm.formulas.moments import FIELDS
from fastnorm.formulas.rules import Rule
from .kernels.map import rule_task, split_task
from .kernels.moments import MergeSizes, merge_task
from .runtime.compile import compiled
from .runtime.threads import Launch, launcher
from .simd.features import fields_type
from .tiling import MAX_STRIP

_MOMENTS = fields_type(FIELDS)


def _launcher(kernel: Any, features: int, parts: int) -> Launch:
    """A strip of features to a task."""
    return launcher(kernel, layout.ceil_div(features, MAX_STRIP), 8 * FIELDS * features * parts)


@functools.lru_cache(maxsize=256)
def _plan_merge(features: int, parts: int) -> tuple[Launch, Array]:
    kernel = compiled(merge_task, MergeSizes, _MOMENTS, _MOMENTS)
    return _launcher(kernel, features, parts), records.pack(MergeSizes(features, parts))


def _merge_into(total: Floats, others: Floats) -> Floats:
    if others.size:
        launch, sizes = _plan_merge(total.shape[1], others.size // total.size)
        launch((sizes, total, np.ascontiguousarray(others)))
    return total


def merge_moments(first: Floats, others: Floats) -> Floats:
    """`first`, of shape (FIELDS, features), merged with another such or with a stack of them."""
    return _merge_into(first.copy(), others)


def merge_stack(stack: Floats) -> Floats:
    """It may overwrite the stack. A tall one is not kept alive by the result."""
    total = stack[0] if len(stack) <= 2 and stack.flags.c_contiguous else stack[0].copy()
    return _merge_into(total, stack[1:])


def merge_features(moments: Floats) -> Floats:
    """The moments of all the features together."""
    while (half := moments.shape[1] // 2) > 0:
        pairs = merge_moments(moments[:, :half], moments[:, half : 2 * half])
        moments = np.concatenate([pairs, moments[:, 2 * half :]], axis=1)
    return moments


@functools.lru_cache(maxsize=256)
def _plan_rule(
    rule: Rule, features: int, options: tuple[float, ...]
) -> tuple[Launch, Array, Array]:
    arrays = int, _MOMENTS, fields_type(0), fields_type(2)
    launch = _launcher(compiled(rule_task, *arrays, rule), features, 1)
    return launch, records.pack(features), np.array(options, np.float64)


def evaluate(rule: Rule, moments: Floats, options: tuple[float, ...] = ()) -> tuple[Floats, bool]:
    """A rule's two results for each feature, and whether all of them are usable."""
    launch, sizes, constants = _plan_rule(rule, moments.shape[1], options)
    results = np.empty((2, moments.shape[1]))
    return results, launch((sizes, np.ascontiguousarray(moments), constants, results)) == NO_FAULT


@functools.lru_cache(maxsize=256)
def _plan_split(split: single.Split, features: int) -> tuple[Launch, Array]:
    kernel = compiled(split_task, int, fields_type(2), fields_type(single.ROWS, FLOAT32), split)
    return _launcher(kernel, features, 1), records.pack(features)


def in_float32(curve_map: CurveMap, source: DType, target: DType) -> CurveMap:
    """The same map with float32 parameters, if that keeps its precision between these types."""
    curve = curves.simplest(curve_map.curve, curve_map.constants)
    if not (twin := single.twin_of(curve, source, target)):
        return curve_map
    if "float32" not in curve_map.prepared:
        rows = np.ascontiguousarray(curve_map.parameters)
        launch, width = _plan_split(twin.split, rows.shape[1])
        parts = np.empty((single.ROWS, rows.shape[1]), FLOAT32)
        fits = launch((width, rows, parts)) == NO_FAULT
        narrow = CurveMap(twin.curve, parts, (), None, curve_map.checked, curve_map.refused)
        curve_map.prepared["float32"] = narrow if fits else None
    return curve_map.prepared["float32"] or curve_map
