"""Kernels that reduce data to moments.

The unit of work is a *tile*: one vector of features by a few samples, summed in registers about
its first values and then merged into the running moments.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from fastnorm.engines.cpu.simd.features import columns, read_columns, scratch_table, write_columns
from fastnorm.engines.cpu.simd.memory import (
    Panel,
    is_bare,
    load,
    may_have_nan,
    prefetch,
    transposed,
    window,
)
from fastnorm.engines.cpu.simd.uint8 import are_plain_bytes, sum_bytes
from fastnorm.engines.cpu.simd.vector import (
    LANES,
    all_true,
    every_lane,
    lane,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
)
from fastnorm.engines.cpu.tiling import (
    MAX_STRIP,
    RUN,
    Block,
    Geometry,
    block_of,
    panels_at,
    run_length,
)
from fastnorm.engines.jobs import NO_FAULT
from fastnorm.formulas.moments import (
    FIELDS,
    Lens,
    Moments,
    Sums,
    add,
    add_where,
    from_sums,
    is_precise,
    merge,
    moved,
    no_moments,
    no_sums,
    value_near_mean,
)
from fastnorm.formulas.ops import INF, NAN, Real, formula, where

Source: TypeAlias = tuple[Panel, Panel, Panel, Lens]  # values, mask, weights
Sweep: TypeAlias = Callable[[Panel, Source, Geometry, int, int], None]

AHEAD = 64 * LANES  # elements between a load in memory order and its prefetch
_ATTEMPTS = 4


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
def _take(sums: Sums, source: Source, row: int, column: int, count: int, shift: Real) -> Sums:
    x, mask, weights, lens = source
    value = where(load(mask, row, column, count) == 0.0, load(x, row, column, count), NAN)
    return add(sums, lens(value), load(weights, row, column, count), shift)


@formula
def _sum_run(source: Source, shift: Real, run: Run, hopeful: bool) -> tuple[Sums, bool]:
    """Sum whole vectors. While `hopeful`, leave out the checks for NaN, and start again on one."""
    x, lens, zero = source[0], source[3], every_lane(0.0)
    if hopeful and is_bare(source):
        sums = no_sums(zero)
        for step in range(run.steps):
            prefetch(x, run.ahead_row, run.ahead_column + step * LANES)
            value = load(x, run.row + step * run.down, run.column + step * run.right, LANES)
            sums = add_where(zero == 0.0, sums, lens(value), zero + 1.0, shift)
        if not may_have_nan(x) or all_true(sums.linear == sums.linear):
            return Sums(every_lane(run.steps), sums.linear, sums.square, sums.low, sums.high), True
    sums = no_sums(zero)
    for step in range(run.steps if may_have_nan(x) or not is_bare(source) else 0):
        prefetch(x, run.ahead_row, run.ahead_column + step * LANES)
        row, column = run.row + step * run.down, run.column + step * run.right
        sums = _take(sums, source, row, column, LANES, shift)
    return sums, False


@formula
def _sum_across(
    source: Source, shift: Real, hopeful: bool, band: Band, column: int, ahead: tuple[int, int]
) -> tuple[Sums, bool]:
    """Sum down one vector of columns, while fetching as much of the next band from `ahead` on."""
    sums = no_sums(every_lane(0.0))
    count = band.period - column
    if count >= LANES and band.rows and are_plain_bytes(source):
        for step in range(0, band.rows * LANES, 64):
            prefetch(source[0], ahead[0], ahead[1] + step)
        about_zero = Sums(every_lane(band.rows), *sum_bytes(source, band.row, column, band.rows))
        sums = moved(about_zero, 0.0, shift)
    elif count >= LANES:
        run = Run(band.row, column, band.rows, 1, 0, *ahead)
        sums, hopeful = _sum_run(source, shift, run, hopeful)
    else:
        for step in range(band.rows):
            prefetch(source[0], ahead[0], ahead[1] + step * LANES)
            sums = _take(sums, source, band.row + step, column, count, shift)
    if band.ragged > column:
        sums = _take(sums, source, band.row + band.rows, column, band.ragged - column, shift)
    return sums, hopeful


@formula
def _sum_along(
    source: Source, shift: Real, hopeful: bool, first: int, rows: int, start: int, stop: int
) -> tuple[Sums, bool]:
    """Sum along several rows, leaving each row's total in one lane."""
    totals = no_sums(every_lane(0.0))
    whole, ragged = (stop - start) // LANES, (stop - start) % LANES
    for row in range(rows):
        row_shift = every_lane(lane(shift, row))
        run = Run(first + row, start, whole, 0, LANES, first + row, start + AHEAD)
        sums, hopeful = _sum_run(source, row_shift, run, hopeful)
        if ragged:
            prefetch(source[0], first + row, stop + AHEAD)
            sums = _take(sums, source, first + row, stop - ragged, ragged, row_shift)
        here = lane_numbers() == row
        totals = Sums(
            where(here, lane_sum(sums.weight), totals.weight),
            where(here, lane_sum(sums.linear), totals.linear),
            where(here, lane_sum(sums.square), totals.square),
            where(here, lane_min(sums.low), totals.low),
            where(here, lane_max(sums.high), totals.high),
        )
    return totals, hopeful


@formula
def _merge_tile(
    table: Panel, column: int, first: Real, hopeful: bool, sum_tile: Any, source: Source, tile: Any
) -> bool:
    """Merge a tile into the table, summing it again about its own mean if the sums cancelled."""
    so_far, first = columns(table, column, LANES), source[3](first)
    shift = where(abs(first) < INF, first, so_far[1])
    for attempt in range(1, _ATTEMPTS + 1):
        sums, hopeful = sum_tile(source, shift, hopeful, *tile)
        before, moments = Moments(*read_columns(table, column, LANES)), from_sums(sums, shift)
        after = moments if all_true(before.weight == 0.0) else merge(before, moments)
        if attempt == _ATTEMPTS or all_true(is_precise(sums, after)):
            write_columns(table, column, LANES, after)
            break
        shift = value_near_mean(moments)
    return hopeful


@formula
def sweep_across(table: Panel, source: Source, g: Geometry, width: int, height: int) -> None:
    period, rows, hopeful = width * g.fold, height // g.fold, height > 0
    for row in range(0, max(rows, 1), g.band):
        ragged = height % g.fold * width if row + g.band >= rows else 0
        band = Band(row, min(g.band, rows - row), period, ragged)
        # Tiles cut across memory, so between them they fetch the next band in memory's order.
        ahead_row, ahead_column = row + g.band, 0
        for column in range(0, period, LANES):
            first = load(source[0], row, column, max((period if rows else ragged) - column, 0))
            tile = band, column, (ahead_row, ahead_column)
            hopeful = _merge_tile(table, column, first, hopeful, _sum_across, source, tile)
            ahead_column += g.band * LANES
            if ahead_column >= period and not g.gapless:
                ahead_row, ahead_column = ahead_row + ahead_column // period, ahead_column % period


@formula
def sweep_along(table: Panel, source: Source, g: Geometry, width: int, height: int) -> None:
    hopeful = height > 0
    for row in range(0, width, LANES):
        for start in range(0, height, RUN):
            first = load(transposed(source[0]), start, row, width - row)
            tile = row, min(LANES, width - row), start, min(start + RUN, height)
            hopeful = _merge_tile(table, row, first, hopeful, _sum_along, source, tile)


@formula
def _merge_columns(target: Panel, column: int, source: Panel, other: int, count: int) -> None:
    a = Moments(*read_columns(target, column, count))
    write_columns(target, column, count, merge(a, Moments(*read_columns(source, other, count))))


@formula
def summarize(table: Panel, source: Source, g: Geometry, block: Block, sweep: Sweep) -> None:
    """Leave the block's moments in the table's first columns."""
    period = block.width * g.fold
    for column in range(0, period, LANES):
        write_columns(table, column, LANES, no_moments(every_lane(0.0)))
    sample = block.start
    while sample < block.stop:
        height = run_length(g, sample, block.stop)
        x, mask, weights = panels_at(source[:3], g, block.feature, sample)
        sweep(table, (x, mask, weights, source[3]), g, block.width, height)
        sample += height
    while period > block.width:  # a fold is a power of two
        period //= 2
        for column in range(0, period, LANES):
            _merge_columns(table, column, table, period + column, period - column)


@formula
def reduce_task(
    task: int,
    g: Geometry,
    x: Panel,
    mask: Panel,
    weights: Panel,
    partials: Panel,
    lens: Lens,
    sweep: Sweep,
) -> int:
    """Write a block's moments to `partials`, of shape (shares, FIELDS, features)."""
    block = block_of(task, g)
    table = scratch_table(FIELDS, MAX_STRIP)
    summarize(table, (x, mask, weights, lens), g, block, sweep)
    first = block.start // g.share * FIELDS * g.features + block.feature
    target = window(partials, 8 * first, 8 * g.features, 8)
    for column in range(0, block.width, LANES):
        write_columns(target, column, block.width - column, read_columns(table, column, LANES))
    return NO_FAULT


@formula
def merge_task(task: int, sizes: Any, total: Panel, parts: Panel) -> int:
    """Merge tables of shape (FIELDS, features) into `total`, in order, for one strip."""
    features, count = sizes[0], sizes[1]
    target = window(total, 0, 8 * features, 8)
    for part in range(count):
        source = window(parts, 8 * part * FIELDS * features, 8 * features, 8)
        for column in range(task * MAX_STRIP, min((task + 1) * MAX_STRIP, features), LANES):
            _merge_columns(target, column, source, column, features - column)
    return NO_FAULT
