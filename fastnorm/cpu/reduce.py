"""Kernels that reduce data to moments.

The unit of work is a *tile*: one vector of features by a few samples, summed in registers about
its first values and then merged into the running moments.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from fastnorm.cpu.lanes import (
    LANES,
    all_true,
    every_lane,
    lane,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
)
from fastnorm.cpu.octets import are_plain_bytes, sum_bytes
from fastnorm.cpu.panels import (
    Panel,
    load,
    prefetch,
    transposed,
    window,
)
from fastnorm.cpu.tables import read_columns, scratch_table, write_columns
from fastnorm.cpu.tiling import (
    MAX_STRIP,
    RUN,
    Block,
    Geometry,
    block_of,
    panels_at,
    run_length,
)
from fastnorm.formulas.moments import (
    FIELDS,
    Lens,
    Moments,
    Sums,
    add,
    from_sums,
    is_precise,
    merge,
    moved,
    no_moments,
    no_sums,
    value_near_mean,
)
from fastnorm.formulas.ops import INF, NAN, Real, formula, where
from fastnorm.jobs import NO_FAULT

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


@formula
def _take(sums: Sums, source: Source, row: int, column: int, count: int, shift: Real) -> Sums:
    x, mask, weights, lens = source
    value = where(load(mask, row, column, count) == 0.0, load(x, row, column, count), NAN)
    return add(sums, lens(value), load(weights, row, column, count), shift)


@formula
def _sum_across(
    source: Source, shift: Real, band: Band, column: int, ahead: tuple[int, int]
) -> Sums:
    """Sum down one vector of columns, while fetching as much of the next band from `ahead` on."""
    sums = no_sums(every_lane(0.0))
    count = band.period - column
    if count >= LANES and band.rows and are_plain_bytes(source):
        for step in range(0, band.rows * LANES, 64):
            prefetch(source[0], ahead[0], ahead[1] + step)
        about_zero = Sums(every_lane(band.rows), *sum_bytes(source, band.row, column, band.rows))
        sums = moved(about_zero, 0.0, shift)
    elif count >= LANES:  # the same loop twice, so that this one is compiled without masks
        for step in range(band.rows):
            prefetch(source[0], ahead[0], ahead[1] + step * LANES)
            sums = _take(sums, source, band.row + step, column, LANES, shift)
    else:
        for step in range(band.rows):
            prefetch(source[0], ahead[0], ahead[1] + step * LANES)
            sums = _take(sums, source, band.row + step, column, count, shift)
    if band.ragged > column:
        sums = _take(sums, source, band.row + band.rows, column, band.ragged - column, shift)
    return sums


@formula
def _sum_along(source: Source, shift: Real, first: int, rows: int, start: int, stop: int) -> Sums:
    """Sum along several rows, leaving each row's total in one lane."""
    totals = no_sums(every_lane(0.0))
    for row in range(rows):
        sums = no_sums(every_lane(0.0))
        row_shift = every_lane(lane(shift, row))
        ragged = (stop - start) % LANES
        for column in range(start, stop - ragged, LANES):
            prefetch(source[0], first + row, column + AHEAD)
            sums = _take(sums, source, first + row, column, LANES, row_shift)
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
    return totals


@formula
def _merge_tile(
    table: Panel, column: int, first: Real, sum_tile: Any, source: Source, tile: Any
) -> None:
    """Merge a tile into the table, summing it again about its own mean if the sums cancelled."""
    before, first = Moments(*read_columns(table, column, LANES)), source[3](first)
    shift, after = where(abs(first) < INF, first, before.mean), before
    for _ in range(_ATTEMPTS):
        sums = sum_tile(source, shift, *tile)
        moments = from_sums(sums, shift)
        after = merge(before, moments)
        if all_true(is_precise(sums, after)):
            break
        shift = value_near_mean(moments)
    write_columns(table, column, LANES, after)


@formula
def sweep_across(table: Panel, source: Source, g: Geometry, width: int, height: int) -> None:
    period, rows = width * g.fold, height // g.fold
    for row in range(0, max(rows, 1), g.band):
        ragged = height % g.fold * width if row + g.band >= rows else 0
        band = Band(row, min(g.band, rows - row), period, ragged)
        # Tiles cut across memory, so between them they fetch the next band in memory's order.
        ahead_row, ahead_column = row + g.band, 0
        for column in range(0, period, LANES):
            first = load(source[0], row, column, max((period if rows else ragged) - column, 0))
            tile = band, column, (ahead_row, ahead_column)
            _merge_tile(table, column, first, _sum_across, source, tile)
            ahead_column += g.band * LANES
            if ahead_column >= period and not g.gapless:
                ahead_row, ahead_column = ahead_row + ahead_column // period, ahead_column % period


@formula
def sweep_along(table: Panel, source: Source, g: Geometry, width: int, height: int) -> None:
    for row in range(0, width, LANES):
        for start in range(0, height, RUN):
            first = load(transposed(source[0]), start, row, width - row)
            tile = row, min(LANES, width - row), start, min(start + RUN, height)
            _merge_tile(table, row, first, _sum_along, source, tile)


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
