"""Kernels that fit features by a rule and map them while they are in cache."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastnorm.engines.faults import NO_FAULT, UNUSABLE
from fastnorm.formulas import single
from fastnorm.formulas.curves import never
from fastnorm.formulas.moments import FIELDS, Moments, about_zero, from_sums, without_squares
from fastnorm.formulas.ops import INF, Flag, Real, formula, greater, lesser, where
from fastnorm.formulas.rules import Limits, Rule, is_usable, is_within
from ..simd.features import (
    features_at,
    load_features,
    one_feature,
    stack_like,
    stack_matrix,
    store_features,
)
from ..simd.memory import (
    Matrix,
    in_float64,
    itemsize_of,
    load,
    overflow_limit_of,
    prefetch,
    store,
    view_at,
)
from ..simd.transpose import load_columns, packed_length, store_columns
from ..simd.vector import LANES, all_of_first, all_true, every_lane, first_true, widened
from ..tiling import MAX_STRIP, Geometry, Operands, region_of
from .map import CurveCall, MapLoop, map_region
from .moments import AHEAD, Inputs, Run, SumLoop, Summing, sum_plain, summarize

MAX_SHORT = 64  # samples in a feature that `short_task` takes
_PARAMETERS = single.ROWS
_BATCH, _HELD = 16 * LANES, 256  # features at a time, and vectors of their samples


class Fit(NamedTuple):
    limits: Limits
    dry_run: bool  # whether to stop after checking that each feature can be fitted
    summing: Summing
    rule: Rule
    split: Callable[..., Any]  # a `single.Split`, or `unsplit`


@formula
def unsplit(feature: tuple[Real, Real]) -> tuple[tuple[Real, Real], Flag]:
    return feature, never(feature[0])


@formula
def _fit_features(moments: Matrix, width: int, call: CurveCall, fit: Fit) -> bool:
    """Put each feature's centre and gain in place of its moments, if all are usable."""
    for column in range(0, width, LANES):
        m = Moments(*load_features(moments, column, LANES))
        center, scale = fit.rule(m, one_feature(call.constants, 0))
        if not all_of_first(width - column, is_usable(m, center, scale) & is_within(m, fit.limits)):
            return False
        store_features(moments, column, LANES, (center, 1.0 / scale))
    return True


@formula
def fit_and_map_task(
    task: int,
    g: Geometry,
    operands: Operands,
    call: CurveCall,
    fit: Fit,
    no_weights: Matrix,
    loops: tuple[SumLoop, MapLoop],
) -> int:
    """Fit a strip of whole features, and then map it."""
    region, (x, mask, _) = region_of(task, g), operands
    moments, parameters = stack_matrix(FIELDS, MAX_STRIP), stack_like(x, _PARAMETERS, MAX_STRIP)
    inputs = Inputs(in_float64(x), in_float64(mask), no_weights, fit.summing)
    summarize(moments, inputs, g, region, loops[0])
    if not _fit_features(moments, region.width, call, fit):
        return UNUSABLE
    for column in range(0, region.width, LANES):
        count = region.width - column
        fitted, extreme = fit.split(load_features(moments, column, count)[:2])
        if first_true(extreme) < LANES:
            return UNUSABLE
        for copy in range(column, region.width * g.joined, region.width):
            store_features(parameters, copy, count, fitted)
    return NO_FAULT if fit.dry_run else map_region(task, g, operands, parameters, call, loops[1])


class Steps(NamedTuple):
    """In bytes."""

    feature: int
    sample: int


class ShortSizes(NamedTuple):
    features: int
    samples: int
    share: int  # features in a task
    x: Steps
    out: Steps


@formula
def hold_rows(held: Matrix, x: Matrix, start: int, steps: Steps, count: int, samples: int) -> None:
    """For features that are rows. The last square overlaps the one before, and so is whole."""
    rows = view_at(x, start, steps.feature, steps.sample)
    for column in range(0, samples, LANES):
        for row in range(packed_length(x) or LANES):
            if packed_length(x):
                prefetch(rows, 0, AHEAD + row * LANES)
            else:
                prefetch(rows, row + 2 * LANES, column)
        load_columns(held, rows, count, max(min(column, samples - LANES), 0), samples)


@formula
def put_rows(held: Matrix, out: Matrix, start: int, steps: Steps, count: int, samples: int) -> None:
    rows = view_at(out, start, steps.feature, steps.sample)
    for column in range(0, samples, LANES):
        store_columns(held, rows, count, max(min(column, samples - LANES), 0), samples)


@formula
def hold_columns(
    held: Matrix, x: Matrix, start: int, steps: Steps, count: int, samples: int
) -> None:
    """For features that are side by side."""
    columns = view_at(x, start, steps.sample, steps.feature)
    for sample in range(samples):
        prefetch(columns, sample, 8 * LANES)
        store(held, sample, 0, LANES, load(columns, sample, 0, count))


@formula
def put_columns(
    held: Matrix, out: Matrix, start: int, steps: Steps, count: int, samples: int
) -> None:
    columns = view_at(out, start, steps.sample, steps.feature)
    for sample in range(samples):
        store(columns, sample, 0, count, load(held, sample, 0, LANES))


@formula
def _moments_of(held: Matrix, samples: int, summing: Summing) -> Moments:
    """With so few samples, any one of them is a good shift."""
    (measure, linear, square), zero = summing, every_lane(0.0)
    run, is_range = Run(0, 0, samples, 1, 0, 0, 0), not (linear() or square())
    shift = measure(widened(load(held, 0, 0, LANES))) if linear() else zero
    sums = sum_plain(held, measure, shift, run, is_range)
    total = sums.linear if linear() else sums.square
    if not (is_range or all_true(total == total)):
        shift = where(abs(sums.low) < INF, sums.low, 0.0) if linear() else zero
        sums = sum_plain(held, measure, shift, run, True)
    sums = sums if square() else without_squares(sums, zero)
    return from_sums(sums, shift) if linear() else about_zero(sums, zero)


@formula
def short_task(
    task: int,
    sizes: ShortSizes,
    operands: Operands,
    call: CurveCall,
    fit: Fit,
    moves: tuple[Any, Any],
) -> int:
    """For features of few samples. Each has a lane, so that they share divisions and checks.

    Each step is a short loop over a batch, in which the processor can overlap their long waits.
    It writes no fault: a feature that would overflow counts as unusable.
    """
    (x, _, out), (hold, put), constants = operands, moves, one_feature(call.constants, 0)
    room, moments = stack_like(x, _HELD, LANES), stack_matrix(FIELDS, _BATCH)
    parameters, size = stack_like(x, _PARAMETERS, _BATCH), itemsize_of(room)
    samples, stop = packed_length(x) or sizes.samples, min((task + 1) * sizes.share, sizes.features)
    batch = min((_HELD - LANES) // samples * LANES, _BATCH)
    for first in range(task * sizes.share, stop, batch):
        width = min(stop - first, batch)
        for at in range(0, width, LANES):
            held = view_at(room, size * samples * at, size * LANES, size)
            hold(held, x, (first + at) * sizes.x.feature, sizes.x, min(width - at, LANES), samples)
            store_features(moments, at, LANES, _moments_of(held, samples, fit.summing))
        if not _fit_features(moments, width, call, fit):
            return UNUSABLE
        for at in range(0, width, LANES):
            fitted, extreme = fit.split(load_features(moments, at, LANES)[:2])
            if first_true(extreme) < min(width - at, LANES):
                return UNUSABLE
            store_features(parameters, at, LANES, fitted)
        for at in range(0, width, LANES):
            held, count = (
                view_at(room, size * samples * at, size * LANES, size),
                min(width - at, LANES),
            )
            feature, limit = features_at(parameters, at, LANES), overflow_limit_of(out)
            largest = lesser(limit, 0.0)
            for sample in range(samples):
                result = call.curve(load(held, sample, 0, LANES), feature, constants)
                largest = greater(abs(result), largest)
                store(held, sample, 0, LANES, result)
            if first_true(largest >= limit) < count:
                return UNUSABLE
            if not fit.dry_run:
                put(held, out, (first + at) * sizes.out.feature, sizes.out, count, samples)
    return NO_FAULT
