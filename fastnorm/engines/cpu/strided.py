"""Moments and maps of NumPy arrays: plan a kernel for a layout, keep the plan, and launch it."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastnorm.core import slabs
from fastnorm.core.layout import Layout, OperandTypes, canonical, operand_types
from fastnorm.core.types import Array, DType, Floats, Ints
from fastnorm.engines.faults import NO_FAULT, check_report
from fastnorm.engines.jobs import CurveMap
from fastnorm.engines.protocol import Mapper
from fastnorm.formulas.moments import EVERYTHING, FIELDS, Wanted
from .kernels.map import CurveCall, MapLoop, call_of, map_across, map_along, map_task
from .kernels.moments import SumLoop, moments_task, sum_across, sum_along, sum_wide, summing_for
from .runtime.threads import BATCH_BYTES, Launch
from .simd.features import aligned, fields_type
from .simd.vector import HAS_FMA
from .summaries import in_float32, merge_moments, merge_stack
from .tiling import Tiling, Work, short_axis, tile

_WIDE = 512  # features side by side
_LONGEST_LAUNCH = 64 * BATCH_BYTES
_remembered = functools.lru_cache(maxsize=256)


def sum_loop(tiling: Tiling, weighted: bool = False) -> SumLoop:
    (x, mask, _), g = tiling.matrices, tiling.geometry
    plain = mask.absent and not weighted and x.element.itemsize >= 4
    if tiling.across and plain and g["strip"] >= _WIDE and g["height"] >= _WIDE // 8:
        return sum_wide
    return sum_across if tiling.across else sum_along


def map_loop(tiling: Tiling) -> MapLoop:
    return map_across if tiling.across else map_along


def _kept_too(axis: int, shape: Ints, axes: Ints) -> tuple[Ints, int]:
    """The other reduced axes, and how many features lie on the axes before this one."""
    return tuple(a for a in axes if a != axis), math.prod(slabs.kept_items(shape[:axis], axes))


@_remembered
def _plan_moments(
    shape: Ints, axes: Ints, operands: OperandTypes, wanted: Wanted
) -> tuple[Launch, Layout, Any, Ints] | int:
    """The plan, or else a `short_axis` to keep."""
    layout = canonical(shape, axes, operands)
    if (short := short_axis(layout, axes, operands[0][1])) is not None:
        return short
    tiling = tile(layout, operands, Work.REDUCE)
    summing, loop = summing_for(wanted), sum_loop(tiling, operands[2] is not None)
    launch = tiling.launcher(moments_task, fields_type(FIELDS), summing, loop)
    return launch, layout, tiling.geometry, (tiling.shares, FIELDS, layout.features)


def _moments(x: Array, mask: Array, weights: Array, axes: Ints, wanted: Wanted) -> Floats:
    plan = _plan_moments(x.shape, axes, operand_types(x, mask, weights), wanted)
    if isinstance(plan, int):
        (others, before), size = _kept_too(plan, x.shape, axes), x.shape[plan]
        cube = _moments(x, mask, weights, others, wanted).reshape(FIELDS, before, size, -1)
        return merge_stack(cube.transpose(2, 0, 1, 3).reshape(size, FIELDS, -1))
    launch, layout, geometry, shape = plan
    partials = np.empty(shape)
    launch((geometry, x, mask, weights, partials))
    return layout.to_c_order(merge_stack(partials))


def moments(
    x: Array, mask: Array, weights: Array, axes: Ints, wanted: Wanted = EVERYTHING
) -> Floats:
    if x.nbytes <= _LONGEST_LAUNCH:
        return _moments(x, mask, weights, axes, wanted)
    # Longer tasks would hold up Ctrl-C, and more of them would each need room for their moments.
    parts = slabs.cut_samples(axes, _LONGEST_LAUNCH // x.itemsize, x, mask, weights)
    each = (_moments(a, b, c, axes, wanted) for a, b, c in parts)
    return functools.reduce(merge_moments, each)


@_remembered
def _plan_map(
    shape: Ints, axes: Ints, operands: OperandTypes, cost: int, call: CurveCall, real: DType
) -> tuple[Launch, Layout, Tiling] | int:
    """The plan, or else a `short_axis` to keep."""
    layout = canonical(shape, axes, operands)
    if (short := short_axis(layout, axes, operands[0][1])) is not None:
        return short
    tiling = tile(layout, operands, Work.MAP, cost, real)
    return tiling.launcher(map_task, fields_type(0, real), call, map_loop(tiling)), layout, tiling


def mapper(curve_map: CurveMap, x: Array, mask: Array, out: Array, axes: Ints) -> Mapper:
    key = "mapper", x.shape, axes, operand_types(x, mask, out)
    return curve_map.remembered(key, _new_mapper, x, mask, out, axes)


def _new_mapper(curve_map: CurveMap, x: Array, mask: Array, out: Array, axes: Ints) -> Mapper:
    # More parameters mean a longer formula or a search, and so more work for each byte.
    cost = len(curve_map.parameters).bit_length() - 1
    curve_map = in_float32(curve_map, x.dtype, out.dtype) if HAS_FMA else curve_map
    rows, constants = len(curve_map.parameters), np.array(curve_map.constants, np.float64)
    call, real = (call_of(curve_map.curve, curve_map.refused), curve_map.parameters.dtype)
    plan = _plan_map(x.shape, axes, operand_types(x, mask, out), cost, call, real)
    if isinstance(plan, int):
        others, before = _kept_too(plan, x.shape, axes)
        repeated = curve_map.parameters.reshape(rows, before, 1, -1).repeat(x.shape[plan], axis=2)
        spread = replace(curve_map, parameters=repeated.reshape(rows, -1), prepared={})
        return _new_mapper(spread, x, mask, out, others)
    launch, layout, tiling = plan
    geometry, parameters = tiling.geometry, layout.to_memory_order(curve_map.parameters)
    if tiling.joined > 1:
        parameters = np.tile(parameters.reshape(rows, -1, layout.kept[0].size), tiling.joined)
    # Alignment shows once the parameters are beyond the first-level cache, and read many times.
    read_often = parameters.size > 1024 and tiling.across and layout.samples > 32
    if read_often or not parameters.flags.c_contiguous:
        parameters, values = aligned(np.empty, *parameters.shape, dtype=real), parameters
        parameters[...] = values

    def run(x: Array, mask: Array, out: Array) -> None:
        if (report := launch((geometry, x, mask, out, parameters, constants))) != NO_FAULT:
            check_report(report, out)

    return run
