"""Kernels that reduce data to moments.

The unit of work is a *tile*: one vector of features by a few samples, summed in registers about
its first values and then merged into the running moments.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastnorm.core.types import Ints
from fastnorm.engines.faults import NO_FAULT
from fastnorm.formulas.moments import (
    FIELDS,
    Measure,
    Moments,
    Sums,
    Wanted,
    about_zero,
    add,
    add_where,
    from_sums,
    is_precise,
    is_well_shifted,
    merge,
    merge_about_zero,
    moved,
    no_moments,
    no_sums,
    value_near_mean,
    without_squares,
)
from fastnorm.formulas.ops import INF, NAN, Real, formula, where
from ..runtime.compile import constant
from ..simd.features import features_at, load_features, stack_matrix, store_features
from ..simd.memory import (
    Matrix,
    in_exact_float,
    is_absent,
    load,
    may_have_nan,
    prefetch,
    transposed,
    view_at,
    zero_of,
)
from ..simd.uint8 import is_dense_uint8, sum_uint8
from ..simd.vector import (
    LANES,
    all_true,
    count_in,
    every_lane,
    lane,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    tallied,
    widened,
)
from ..tiling import MAX_STRIP, RUN, Geometry, Operands, Region, operands_at, region_of, run_length


class Summing(NamedTuple):
    """What to take the moments of, and which sums. The others are compiled out."""

    measure: Measure
    linear: Callable[[], bool]
    square: Callable[[], bool]


def summing_for(wanted: Wanted) -> Summing:
    return Summing(wanted.measure, constant(1 in wanted.powers), constant(2 in wanted.powers))


class Inputs(NamedTuple):
    x: Matrix
    mask: Matrix
    weights: Matrix
    summing: Summing


type SumLoop = Callable[[Matrix, Inputs, Geometry, int, int], None]

AHEAD = 64 * LANES  # elements between a load in memory order and its prefetch
_ATTEMPTS = 4
_TALL, _FEW = 256, 8  # rows of a wide matrix: between merges, and read side by side


class Band(NamedTuple):
    """Whole rows of `period` elements, then a part row of `ragged`."""

    row: int
    rows: int
    period: int
    ragged: int


class Run(NamedTuple):
    """Vectors that are each a step down or right from the last; and where to prefetch from."""

    row: int
    column: int
    steps: int
    down: int
    right: int
    ahead_row: int
    ahead_column: int


@formula
def _is_plain(inputs: Inputs) -> bool:
    return is_absent(inputs.mask) and is_absent(inputs.weights)


@formula
def value_at(inputs: Inputs, row: int, column: int, count: int) -> Real:
    visible = load(inputs.mask, row, column, count) == 0.0
    return inputs.summing.measure(where(visible, load(inputs.x, row, column, count), NAN))


@formula
def take(sums: Sums, inputs: Inputs, row: int, column: int, count: int, shift: Real) -> Sums:
    weight = load(inputs.weights, row, column, count)
    return add(sums, value_at(inputs, row, column, count), weight, shift)


@formula
def put_in_lane(totals: Sums, index: int, own: Sums) -> Sums:
    here = lane_numbers() == index
    return Sums(
        where(here, own.weight, totals.weight),
        where(here, own.linear, totals.linear),
        where(here, own.square, totals.square),
        where(here, own.low, totals.low),
        where(here, own.high, totals.high),
    )


@formula
def sum_plain(x: Matrix, measure: Measure, shift: Real, run: Run, checked: bool) -> Sums:
    """With no mask or weights. Unless `checked`, NaN spoils the sums, and is counted as a value."""
    source, zero = in_exact_float(x), every_lane(0.0)
    tally = narrow = zero_of(source)  # a range loses nothing in float32, which has twice the lanes
    sums = Sums(zero, zero, zero, narrow + INF, narrow - INF)
    for step in range(run.steps):
        prefetch(x, run.ahead_row, run.ahead_column + step * LANES)
        row, column = run.row + step * run.down, run.column + step * run.right
        value = measure(load(source, row, column, LANES))
        present = value == value if checked else zero == 0.0
        sums, tally = add_where(present, sums, value, 1.0, shift), tallied(tally, present)
    count = count_in(tally) if checked else every_lane(run.steps)
    return Sums(count, sums.linear, sums.square, widened(sums.low), widened(sums.high))


@formula
def _sum_run(inputs: Inputs, shift: Real, run: Run, no_nan: bool) -> tuple[Sums, bool]:
    """Sum whole vectors, and say if none had NaN. `no_nan` is a guess that skips the checks."""
    x, (measure, linear, square) = inputs.x, inputs.summing
    if not _is_plain(inputs):
        sums = no_sums(every_lane(0.0))
        for step in range(run.steps):
            prefetch(x, run.ahead_row, run.ahead_column + step * LANES)
            row, column = run.row + step * run.down, run.column + step * run.right
            sums = take(sums, inputs, row, column, LANES, shift)
        return sums, False
    if not may_have_nan(x) or (no_nan and (linear() or square())):
        sums = sum_plain(x, measure, shift, run, False)
        total = sums.linear if linear() else sums.square
        if not may_have_nan(x) or all_true(total == total):
            return sums, True
    return sum_plain(x, measure, shift, run, True), False


@formula
def _sum_band(
    inputs: Inputs, shift: Real, no_nan: bool, band: Band, column: int, ahead: Ints
) -> tuple[Sums, bool]:
    """Sum down one vector of columns, while fetching as much of the next band from `ahead` on."""
    sums = no_sums(every_lane(0.0))
    count = band.period - column
    if count >= LANES and band.rows and _is_plain(inputs) and is_dense_uint8(inputs.x):
        for step in range(0, band.rows * LANES, 64):
            prefetch(inputs.x, ahead[0], ahead[1] + step)
        totals = sum_uint8(inputs.x, band.row, column, band.rows)
        sums = moved(Sums(every_lane(band.rows), *totals), 0.0, shift)
    elif count >= LANES:
        run = Run(band.row, column, band.rows, 1, 0, *ahead)
        sums, no_nan = _sum_run(inputs, shift, run, no_nan)
    else:
        for step in range(band.rows):
            prefetch(inputs.x, ahead[0], ahead[1] + step * LANES)
            sums = take(sums, inputs, band.row + step, column, count, shift)
    if band.ragged > column:
        sums = take(sums, inputs, band.row + band.rows, column, band.ragged - column, shift)
    return sums, no_nan


@formula
def _sum_rows(
    inputs: Inputs, shift: Real, no_nan: bool, first: int, rows: int, start: int, stop: int
) -> tuple[Sums, bool]:
    """Sum along several rows, leaving each row's total in one lane."""
    totals = no_sums(every_lane(0.0))
    whole, ragged = (stop - start) // LANES, (stop - start) % LANES
    for row in range(rows):
        row_shift = every_lane(lane(shift, row))
        run = Run(first + row, start, whole, 0, LANES, first + row, start + AHEAD)
        sums, no_nan = _sum_run(inputs, row_shift, run, no_nan)
        if ragged:
            prefetch(inputs.x, first + row, stop + AHEAD)
            sums = take(sums, inputs, first + row, stop - ragged, ragged, row_shift)
        weight, linear, square = lane_sum(sums.weight), lane_sum(sums.linear), lane_sum(sums.square)
        own = Sums(weight, linear, square, lane_min(sums.low), lane_max(sums.high))
        totals = put_in_lane(totals, row, own)
    return totals, no_nan


@formula
def merge_tile(
    total: Matrix, column: int, first: Real, no_nan: bool, sum_tile: Any, inputs: Inputs, tile: Any
) -> bool:
    """Merge a tile into `total`, summing it again about its own mean if the sums cancelled."""
    (measure, linear, square), zero = inputs.summing, every_lane(0.0)
    so_far, first = features_at(total, column, LANES), measure(first)
    shift = where(abs(first) < INF, first, so_far[1])
    for attempt in range(1, _ATTEMPTS + 1):
        sums, no_nan = sum_tile(inputs, shift if linear() else zero, no_nan, *tile)
        sums = sums if square() else without_squares(sums, zero)
        before, own = Moments(*load_features(total, column, LANES)), from_sums(sums, shift)
        if not linear():
            store_features(total, column, LANES, merge_about_zero(before, about_zero(sums, zero)))
            break
        after = own if all_true(before.weight == 0.0) else merge(before, own)
        sound = is_precise(sums, after) if square() else is_well_shifted(sums, shift, after)
        if attempt == _ATTEMPTS or all_true(sound):
            store_features(total, column, LANES, after)
            break
        shift = value_near_mean(own)
    return no_nan


@formula
def sum_across(total: Matrix, inputs: Inputs, g: Geometry, width: int, height: int) -> None:
    period, rows, no_nan = width * g.joined, height // g.joined, height > 0
    for row in range(0, max(rows, 1), g.band):
        ragged = height % g.joined * width if row + g.band >= rows else 0
        band = Band(row, min(g.band, rows - row), period, ragged)
        # Tiles cut across memory, so between them they fetch the next band in memory's order.
        ahead_row, ahead_column = row + g.band, 0
        for column in range(0, period, LANES):
            first = load(inputs.x, row, column, max((period if rows else ragged) - column, 0))
            tile = band, column, (ahead_row, ahead_column)
            no_nan = merge_tile(total, column, first, no_nan, _sum_band, inputs, tile)
            ahead_column += g.band * LANES
            if ahead_column >= period and not g.gapless:
                ahead_row, ahead_column = ahead_row + ahead_column // period, ahead_column % period


@formula
def _sums_at_hand(
    inputs: Inputs, shift: Real, no_nan: bool, running: Matrix, band: Band, column: int
) -> tuple[Sums, bool]:
    """Those that `sum_wide` took of a whole vector, unless they met NaN or had another shift."""
    own_shift, linear, square, low, high = load_features(running, column, LANES)
    if band.period - column >= LANES and all_true((own_shift == shift) & (linear == linear)):
        return Sums(every_lane(band.rows), linear, square, low, high), no_nan
    return _sum_band(inputs, shift, no_nan, band, column, (band.row, column))


@formula
def sum_wide(total: Matrix, inputs: Inputs, g: Geometry, width: int, height: int) -> None:
    """For long rows with no mask or weights, of which a tall tile would overflow a cache set.

    It reads a few rows at a time, and keeps the sums in memory between them, until it meets NaN.
    """
    x, summing, zero = inputs.x, inputs.summing, every_lane(0.0)
    running, top, no_nan = stack_matrix(5, MAX_STRIP), 0, height > 0
    while top < height and no_nan:
        band = Band(top, min(_TALL if top else g.band, height - top), width, 0)
        for column in range(0, width, LANES):
            first = summing.measure(load(x, top, column, width - column))
            shift = first if summing.linear() else zero
            store_features(running, column, LANES, (shift, *no_sums(zero)[1:]))
        for row in range(top, top + band.rows, _FEW):
            for column in range(0, width - LANES + 1, LANES):
                shift, linear, square, low, high = load_features(running, column, LANES)
                shift = shift if summing.linear() else zero  # as a constant, which costs nothing
                sums = Sums(zero, linear, square, low, high)
                for step in range(min(_FEW, top + band.rows - row)):
                    prefetch(x, row + step + _FEW, column)
                    value = summing.measure(load(x, row + step, column, LANES))
                    sums = add_where(zero == 0.0, sums, value, zero + 1.0, shift)
                sums = sums if summing.square() else without_squares(sums, zero)
                store_features(running, column, LANES, (shift, *sums[1:]))
        for column in range(0, width, LANES):
            first, tile = load(x, top, column, width - column), (running, band, column)
            no_nan = merge_tile(total, column, first, no_nan, _sums_at_hand, inputs, tile)
        top += band.rows
    if top < height:
        rest = view_at(x, top * g.row_steps[0], g.row_steps[0], g.column_steps[0])
        sum_across(
            total, Inputs(rest, inputs.mask, inputs.weights, summing), g, width, height - top
        )


@formula
def sum_along(total: Matrix, inputs: Inputs, g: Geometry, width: int, height: int) -> None:
    no_nan = height > 0
    for row in range(0, width, LANES):
        for start in range(0, height, RUN):
            first = load(transposed(inputs.x), start, row, width - row)
            tile = row, min(LANES, width - row), start, min(start + RUN, height)
            no_nan = merge_tile(total, row, first, no_nan, _sum_rows, inputs, tile)


@formula
def _merge_columns(target: Matrix, column: int, source: Matrix, other: int, count: int) -> None:
    a = Moments(*load_features(target, column, count))
    store_features(target, column, count, merge(a, Moments(*load_features(source, other, count))))


@formula
def summarize(total: Matrix, inputs: Inputs, g: Geometry, region: Region, loop: SumLoop) -> None:
    """Leave the region's moments in the first columns of `total`."""
    period = region.width * g.joined
    for column in range(0, period, LANES):
        store_features(total, column, LANES, no_moments(every_lane(0.0)))
    sample = region.start
    while sample < region.stop:
        height = run_length(g, sample, region.stop)
        x, mask, weights = operands_at(inputs[:3], g, region.feature, sample)
        loop(total, Inputs(x, mask, weights, inputs.summing), g, region.width, height)
        sample += height
    while period > region.width:  # merge the joined rows, whose number is a power of two
        period //= 2
        for column in range(0, period, LANES):
            _merge_columns(total, column, total, period + column, period - column)


@formula
def moments_task(
    task: int, g: Geometry, operands: Operands, partials: Matrix, summing: Summing, loop: SumLoop
) -> int:
    """Write a region's moments to `partials`, of shape (shares, FIELDS, features)."""
    region = region_of(task, g)
    total = stack_matrix(FIELDS, MAX_STRIP)
    summarize(total, Inputs(*operands, summing), g, region, loop)
    first = region.start // g.share * FIELDS * g.features + region.feature
    target = view_at(partials, 8 * first, 8 * g.features, 8)
    for column in range(0, region.width, LANES):
        store_features(target, column, region.width - column, load_features(total, column, LANES))
    return NO_FAULT


class MergeSizes(NamedTuple):
    features: int
    parts: int


@formula
def merge_task(task: int, sizes: MergeSizes, total: Matrix, parts: Matrix) -> int:
    """For one strip, merge `parts`, of shape (parts, FIELDS, features), into `total` in order."""
    width = sizes.features
    target = view_at(total, 0, 8 * width, 8)
    for part in range(sizes.parts):
        source = view_at(parts, 8 * part * FIELDS * width, 8 * width, 8)
        for column in range(task * MAX_STRIP, min((task + 1) * MAX_STRIP, width), LANES):
            _merge_columns(target, column, source, column, width - column)
    return NO_FAULT
