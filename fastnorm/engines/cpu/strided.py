"""Moments and maps of NumPy arrays: plan a kernel for a layout, keep the plan, and launch it."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastnorm.core import records, slabs
from fastnorm.core.layout import Layout, OperandTypes, canonical, operand_types
from fastnorm.core.types import Array, Floats, Ints
from fastnorm.engines.faults import NO_FAULT, check_report
from fastnorm.engines.jobs import CurveMap, FitAndMap
from fastnorm.engines.protocol import Mapper
from fastnorm.formulas.moments import FIELDS, Measure, identity
from fastnorm.formulas.rules import Limits
from .kernels.map import CurveCall, Fit, MapLoop, fit_and_map_task, map_across, map_along, map_task
from .kernels.moments import SumLoop, moments_task, sum_across, sum_along
from .runtime.threads import BATCH_BYTES, Launch
from .simd.features import aligned, fields_type
from .simd.memory import NO_WEIGHTS
from .summaries import merge_moments, merge_stack
from .tiling import TASKS, Tiling, Work, short_axis, tile

_YES, _NO = records.pack(True), records.pack(False)
_remembered = functools.lru_cache(maxsize=256)


def _sum_loop(tiling: Tiling) -> SumLoop:
    return sum_across if tiling.across else sum_along


def _map_loop(tiling: Tiling) -> MapLoop:
    return map_across if tiling.across else map_along


def _kept_too(axis: int, shape: Ints, axes: Ints) -> tuple[Ints, int]:
    """The other reduced axes, and how many features lie on the axes before this one."""
    return tuple(a for a in axes if a != axis), math.prod(slabs.kept_items(shape[:axis], axes))


@_remembered
def _plan_moments(
    shape: Ints, axes: Ints, operands: OperandTypes, measure: Measure
) -> tuple[Launch, Layout, Any, Ints] | int:
    """The plan, or else a `short_axis` to keep."""
    layout = canonical(shape, axes, operands)
    if (short := short_axis(layout, axes, operands[0][1])) is not None:
        return short
    tiling = tile(layout, operands, Work.REDUCE)
    launch = tiling.launcher(moments_task, fields_type(FIELDS), measure, _sum_loop(tiling))
    return launch, layout, tiling.geometry, (tiling.shares, FIELDS, layout.features)


def _moments(x: Array, mask: Array, weights: Array, axes: Ints, measure: Measure) -> Floats:
    plan = _plan_moments(x.shape, axes, operand_types(x, mask, weights), measure)
    if isinstance(plan, int):
        (others, before), size = _kept_too(plan, x.shape, axes), x.shape[plan]
        cube = _moments(x, mask, weights, others, measure).reshape(FIELDS, before, size, -1)
        return merge_stack(cube.transpose(2, 0, 1, 3).reshape(size, FIELDS, -1))
    launch, layout, geometry, shape = plan
    partials = np.empty(shape)
    launch((geometry, x, mask, weights, partials))
    return layout.to_c_order(merge_stack(partials))


def moments(
    x: Array, mask: Array, weights: Array, axes: Ints, measure: Measure = identity
) -> Floats:
    if x.nbytes <= TASKS * BATCH_BYTES:
        return _moments(x, mask, weights, axes, measure)
    # Longer tasks would hold up Ctrl-C, and more of them would each need room for their moments.
    parts = slabs.cut_samples(axes, TASKS * BATCH_BYTES // x.itemsize, x, mask, weights)
    return functools.reduce(merge_moments, (_moments(a, b, c, axes, measure) for a, b, c in parts))


@_remembered
def _plan_map(
    shape: Ints, axes: Ints, operands: OperandTypes, cost: int, call: CurveCall
) -> tuple[Launch, Layout, Tiling] | int:
    """The plan, or else a `short_axis` to keep."""
    layout = canonical(shape, axes, operands)
    if (short := short_axis(layout, axes, operands[0][1])) is not None:
        return short
    tiling = tile(layout, operands, Work.MAP, cost)
    return tiling.launcher(map_task, fields_type(0), call, _map_loop(tiling)), layout, tiling


def mapper(curve_map: CurveMap, x: Array, mask: Array, out: Array, axes: Ints) -> Mapper:
    rows, constants = len(curve_map.parameters), np.array(curve_map.constants, np.float64)
    call = CurveCall(curve_map.curve, fields_type(0), curve_map.refused)
    # More parameters mean a longer formula or a search, and so more work for each byte.
    plan = _plan_map(x.shape, axes, operand_types(x, mask, out), rows.bit_length() - 1, call)
    if isinstance(plan, int):
        others, before = _kept_too(plan, x.shape, axes)
        repeated = curve_map.parameters.reshape(rows, before, 1, -1).repeat(x.shape[plan], axis=2)
        spread = replace(curve_map, parameters=repeated.reshape(rows, -1))
        return mapper(spread, x, mask, out, others)
    launch, layout, tiling = plan
    geometry, parameters = tiling.geometry, layout.to_memory_order(curve_map.parameters)
    if tiling.joined > 1:
        parameters = np.tile(parameters.reshape(rows, -1, layout.kept[0].size), tiling.joined)
    # Alignment shows once the parameters are beyond the first-level cache, and read many times.
    read_often = parameters.size > 1024 and tiling.across and layout.samples > 32
    if read_often or not parameters.flags.c_contiguous:
        parameters, values = aligned(np.empty, *parameters.shape), parameters
        parameters[...] = values

    def run(x: Array, mask: Array, out: Array) -> None:
        if (report := launch((geometry, x, mask, out, parameters, constants))) != NO_FAULT:
            check_report(report, out)

    return run


@_remembered
def _plan_fit_and_map(
    shape: Ints, axes: Ints, operands: OperandTypes, job: FitAndMap
) -> tuple[Launch, Any, Floats, Array] | None:
    layout = canonical(shape, axes, operands)
    tiling = tile(layout, operands, Work.FIT_AND_MAP)
    if tiling.shares > 1 or short_axis(layout, axes, operands[0][1]) is not None:
        return None
    fit = Fit._make([Limits, bool, NO_WEIGHTS, job.measure, job.rule, _sum_loop(tiling)])
    call = CurveCall(job.curve, fields_type(len(job.constants)))
    launch = tiling.launcher(fit_and_map_task, call, fit, _map_loop(tiling))
    return launch, tiling.geometry, np.array(job.constants, np.float64), records.pack(job.limits)


def fit_and_map(job: FitAndMap, x: Array, mask: Array, out: Array, axes: Ints) -> bool:
    plan = _plan_fit_and_map(x.shape, axes, operand_types(x, mask, out), job)
    if plan is None:
        return False
    launch, geometry, constants, limits = plan
    # In place, find any feature that cannot be fitted before overwriting the others.
    for dry_run in (_YES, _NO) if np.may_share_memory(x, out) else (_NO,):
        if not check_report(launch((geometry, x, mask, out, constants, limits, dry_run)), out):
            return False
    return True
