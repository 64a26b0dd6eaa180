"""Kernels that send each value through a curve, with given parameters or ones fitted on the way."""

from collections.abc import Callable
from typing import NamedTuple

from fastnorm.engines.faults import NO_FAULT, UNUSABLE
from fastnorm.formulas import single
from fastnorm.formulas.curves import Curve, Predicate, Values, is_fault, never
from fastnorm.formulas.moments import FIELDS, Measure, Moments
from fastnorm.formulas.ops import NAN, formula, where
from fastnorm.formulas.rules import Limits, Rule, is_usable, is_within
from ..simd import math  # noqa: F401  (it gives the curves their vector functions)
from ..simd.features import features_at, load_features, one_feature, stack_matrix, store_features
from ..simd.memory import Matrix, address_of, load, overflow_limit_of, prefetch, store, view_at
from ..simd.vector import LANES, all_of_first, first_true
from ..tiling import MAX_STRIP, Geometry, Operands, operands_at, region_of, run_length
from .moments import AHEAD, Inputs, SumLoop, summarize


class CurveCall(NamedTuple):
    """All that a kernel needs to map a value, but for its feature's parameters."""

    curve: Curve
    constants: Matrix
    refused: Predicate = never


type MapLoop = Callable[[Operands, Matrix, CurveCall, int, int, int], int]


@formula
def map_vector(
    operands: Operands, row: int, column: int, count: int, feature: Values, call: CurveCall
) -> int:
    """Transform one vector and return the address of any fault, which keeps its input."""
    source, mask, out = operands
    (curve, constants, refused), limit = call, overflow_limit_of(out)
    prefetch(source, row, column + AHEAD)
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
def map_across(
    operands: Operands, parameters: Matrix, call: CurveCall, width: int, height: int, joined: int
) -> int:
    fault = NO_FAULT
    for row in range((height + joined - 1) // joined):
        length = width * min(joined, height - row * joined)
        for column in range(0, length, LANES):
            count = length - column
            feature = features_at(parameters, column, count)
            fault = min(fault, map_vector(operands, row, column, count, feature, call))
    return fault


@formula
def map_along(
    operands: Operands, parameters: Matrix, call: CurveCall, width: int, height: int, joined: int
) -> int:
    fault = NO_FAULT
    for row in range(width):
        feature = one_feature(parameters, row)
        for column in range(0, height, LANES):
            count = height - column
            fault = min(fault, map_vector(operands, row, column, count, feature, call))
    return fault


@formula
def _map_region(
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
    first = region_of(task, g).feature * g.joined
    own = view_at(parameters, 8 * first, 8 * g.features * g.joined, 8)
    return _map_region(task, g, operands, own, call, loop)


class Fit(NamedTuple):
    limits: Limits
    dry_run: bool  # whether to stop after checking that each feature can be fitted
    no_weights: Matrix
    measure: Measure
    rule: Rule
    loop: SumLoop


@formula
def fit_and_map_task(
    task: int, g: Geometry, operands: Operands, call: CurveCall, fit: Fit, loop: MapLoop
) -> int:
    """Fit whole features and transform them while they are in cache."""
    region, (x, mask, _) = region_of(task, g), operands
    moments, parameters = stack_matrix(FIELDS, MAX_STRIP), stack_matrix(2, MAX_STRIP)
    summarize(moments, Inputs(x, mask, fit.no_weights, fit.measure), g, region, fit.loop)
    for column in range(0, region.width, LANES):
        m, count = Moments(*load_features(moments, column, LANES)), region.width - column
        center, scale = fit.rule(m, one_feature(call.constants, 0))
        if not all_of_first(count, is_usable(m, center, scale) & is_within(m, fit.limits)):
            return UNUSABLE
        fitted = center, 1.0 / scale
        for copy in range(column, region.width * g.joined, region.width):
            store_features(parameters, copy, count, fitted)
    return NO_FAULT if fit.dry_run else _map_region(task, g, operands, parameters, call, loop)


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
def split_task(
    task: int, width: int, parameters: Matrix, out: Matrix, affine: single.Affine
) -> int:
    """Write a strip of features' parameters for `single.linear`."""
    source, target = view_at(parameters, 0, 8 * width, 8), view_at(out, 0, 4 * width, 4)
    for column in range(task * MAX_STRIP, min((task + 1) * MAX_STRIP, width), LANES):
        center, gain = affine(load_features(source, column, width - column))
        if first_true(single.is_extreme(center, gain)) < LANES:
            return UNUSABLE
        store_features(target, column, width - column, single.split(center, gain))
    return NO_FAULT
