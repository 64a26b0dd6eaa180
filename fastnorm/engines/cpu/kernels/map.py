"""Kernels that send each value through a curve, with given parameters."""

from collections.abc import Callable
from typing import NamedTuple

from fastnorm.engines.faults import NO_FAULT, UNUSABLE
from fastnorm.formulas import curves, single
from fastnorm.formulas.curves import Curve, Predicate, Values, is_fault, never
from fastnorm.formulas.moments import Moments
from fastnorm.formulas.ops import NAN, formula, greater, lesser, where
from fastnorm.formulas.rules import Rule, is_usable
from ..simd import math  # noqa: F401  (it gives the curves their vector functions)
from ..simd.features import (
    features_at,
    fields_type,
    load_features,
    one_feature,
    stack_like,
    store_features,
)
from ..simd.memory import (
    Matrix,
    address_of,
    is_absent,
    itemsize_of,
    load,
    overflow_limit_of,
    prefetch,
    store,
    view_at,
)
from ..simd.vector import LANES, all_of_first, all_true, first_true
from ..tiling import MAX_STRIP, Geometry, Operands, operands_at, region_of, run_length
from .moments import AHEAD, Run


class CurveCall(NamedTuple):
    """All that a kernel needs to map a value, but for its feature's parameters."""

    curve: Curve
    constants: Matrix
    refused: Predicate
    map_group: Callable[..., bool]


_GROUP = 4  # vectors
type MapLoop = Callable[[Operands, Matrix, CurveCall, int, int, int], int]


@formula
def map_vector(
    operands: Operands, row: int, column: int, count: int, feature: Values, call: CurveCall
) -> int:
    """Transform one vector and return the address of any fault, which keeps its input."""
    source, mask, out = operands
    (curve, constants, refused, _), limit = call, overflow_limit_of(out)
    x = load(source, row, column, count)
    visible = load(mask, row, column, count) == 0.0
    y = where(visible, curve(x, feature, one_feature(constants, 0)), x)
    fault = NO_FAULT
    if first_true((abs(y) >= limit) | refused(x)) < LANES:  # cheaper to rule out than a fault
        faulty = (is_fault(x, y, limit) | refused(x)) & visible
        y = where(faulty, x, y)
        if first_true(faulty) < LANES:
            fault = address_of(out, row, column + first_true(faulty))
    store(out, row, column, count, y)
    return fault


@formula
def in_groups(operands: Operands, run: Run, feature: Values, call: CurveCall) -> bool:
    """Transform a few whole vectors behind one check. If that fails, nothing is written."""
    (source, mask, out), constants = operands, one_feature(call.constants, 0)
    if not is_absent(mask):
        return False
    results, limit = stack_like(source, _GROUP, LANES), overflow_limit_of(out)
    largest = lesser(limit, 0.0)
    for i in range(_GROUP):
        prefetch(source, run.ahead_row + i * run.down, run.ahead_column + i * run.right)
        x = load(source, run.row + i * run.down, run.column + i * run.right, LANES)
        y = call.curve(x, feature, constants)
        largest = where(call.refused(x), limit, greater(abs(y), largest))
        store(results, i, 0, LANES, y)
    if not all_true(largest < limit):
        return False
    for i in range(_GROUP):
        y = load(results, i, 0, LANES)
        store(out, run.row + i * run.down, run.column + i * run.right, LANES, y)
    return True


@formula
def one_by_one(operands: Operands, run: Run, feature: Values, call: CurveCall) -> bool:
    """In place of `in_groups`, for a long formula, which is not worth compiling twice."""
    return False


_SHORT_CURVES: set[Curve] = {*single.CURVES, curves.linear, curves.linear_inverse, curves.ratio}
_SHORT_CURVES |= {curves.normed, curves.unit_interval, curves.interval, curves.interval_inverse}


def call_of(curve: Curve, refused: Predicate = never) -> CurveCall:
    """The parameter for a task's `CurveCall`."""
    map_group = in_groups if curve in _SHORT_CURVES else one_by_one
    return CurveCall(curve, fields_type(0), refused, map_group)


@formula
def map_across(
    operands: Operands, parameters: Matrix, call: CurveCall, width: int, height: int, joined: int
) -> int:
    fault, period, rows = NO_FAULT, width * joined, (height + joined - 1) // joined
    down, right = (0, AHEAD) if period > 4 * AHEAD else (_GROUP + AHEAD // period, 0)
    for top in range(0, rows, _GROUP):
        whole = period - LANES if (top + _GROUP) * joined <= height else -1
        column = 0
        while column < period:
            while column <= whole:  # a loop of its own, so that its addresses stay in registers
                run = Run(top, column, _GROUP, 1, 0, top + down, column + right)
                if not call.map_group(operands, run, features_at(parameters, column, LANES), call):
                    break
                column += LANES
            for row in range(top, min(top + _GROUP, rows) if column < period else top):
                count = width * min(joined, height - row * joined) - column
                if count > 0:
                    prefetch(operands[0], row + down, column + right)
                    feature = features_at(parameters, column, count)
                    fault = min(fault, map_vector(operands, row, column, count, feature, call))
            column += LANES
    return fault


@formula
def map_along(
    operands: Operands, parameters: Matrix, call: CurveCall, width: int, height: int, joined: int
) -> int:
    fault, span = NO_FAULT, _GROUP * LANES
    for row in range(width):
        feature = one_feature(parameters, row)
        for start in range(0, height, span):
            run = Run(row, start, _GROUP, 0, LANES, row, start + AHEAD)
            if start + span <= height and call.map_group(operands, run, feature, call):
                continue
            for column in range(start, min(start + span, height), LANES):
                prefetch(operands[0], row, column + AHEAD)
                fault = min(
                    fault, map_vector(operands, row, column, height - column, feature, call)
                )
    return fault


@formula
def map_region(
    task: int, g: Geometry, operands: Operands, parameters: Matrix, call: CurveCall, loop: MapLoop
) -> int:
    region = region_of(task, g)
    fault, sample = NO_FAULT, region.start
    while sample < region.stop:
        height = run_length(g, sample, region.stop)
        matrices = operands_at(operands, g, region.feature, sample)
        fault = min(fault, loop(matrices, parameters, call, region.width, height, g.joined))
        sample += height
    return fault


@formula
def map_task(
    task: int, g: Geometry, operands: Operands, parameters: Matrix, call: CurveCall, loop: MapLoop
) -> int:
    """Transform a region. `parameters` has a column for each feature of each joined row."""
    size = itemsize_of(parameters)
    first, step = size * region_of(task, g).feature * g.joined, size * g.features * g.joined
    return map_region(task, g, operands, view_at(parameters, first, step, size), call, loop)


@formula
def rule_task(
    task: int, width: int, moments: Matrix, options: Matrix, out: Matrix, rule: Rule
) -> int:
    """Write what `rule` gives for a strip of features, or NaN for one with no values."""
    report = NO_FAULT
    source, target = view_at(moments, 0, 8 * width, 8), view_at(out, 0, 8 * width, 8)
    for column in range(task * MAX_STRIP, min((task + 1) * MAX_STRIP, width), LANES):
        count = width - column
        m = Moments(*load_features(source, column, count))
        center, scale = rule(m, one_feature(options, 0))
        if not all_of_first(count, is_usable(m, center, scale)):
            report = UNUSABLE
        seen = m.weight > 0.0
        store_features(target, column, count, (where(seen, center, NAN), where(seen, scale, NAN)))
    return report


@formula
def split_task(task: int, width: int, parameters: Matrix, out: Matrix, split: single.Split) -> int:
    """Write a strip of features' parameters for a curve in `single`."""
    source, target = view_at(parameters, 0, 8 * width, 8), view_at(out, 0, 4 * width, 4)
    for column in range(task * MAX_STRIP, min((task + 1) * MAX_STRIP, width), LANES):
        parts, extreme = split(load_features(source, column, width - column))
        if first_true(extreme) < LANES:
            return UNUSABLE
        store_features(target, column, width - column, parts)
    return NO_FAULT
