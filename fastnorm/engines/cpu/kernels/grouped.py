"""Kernels for samples that belong to groups. A sample is a row, and the lanes run across it."""

from typing import Any, NamedTuple

from fastnorm.engines.faults import NO_FAULT
from fastnorm.formulas.moments import FIELDS, Sums, add, no_moments, no_sums
from fastnorm.formulas.ops import NAN, Real, formula, where
from ..simd.features import features_at, load_features, stack_matrix, store_features
from ..simd.memory import Matrix, load, prefetch, store, view_at
from ..simd.pointers import as_reals, look_up
from ..simd.vector import LANES, every_lane, lane
from ..tiling import Operands
from .map import CurveCall, map_across, map_vector
from .moments import AHEAD, Inputs, Summing, merge_tile, put_in_lane, take, value_at

STRIP = 256  # features in a task
_TILE = 256  # samples that are summed between merges
_AHEAD = 12  # samples between a prefetch and its load
_BAND = 64  # samples that are mapped a vector of features at a time
_BATCH = 256  # or one feature at a time


class Steps(NamedTuple):
    """In bytes."""

    row: int
    column: int


class Sizes(NamedTuple):
    samples: int
    features: int
    groups: int
    share: int  # samples in a task
    block: int  # samples that are put in order together
    x: Steps
    mask: Steps
    other: Steps  # of the weights or the output


@formula
def stepped(matrix: Matrix, column: int, steps: Steps) -> Matrix:
    """From that column on."""
    return view_at(matrix, column * steps.column, steps.row, steps.column)


@formula
def _down(matrix: Matrix, row: int, column: int, steps: Steps) -> Matrix:
    """A column from that row on, as a row."""
    return view_at(matrix, row * steps.row + column * steps.column, 0, steps.row)


@formula
def _placed(operands: Operands, sizes: Sizes) -> Operands:
    x, mask, other = operands
    return stepped(x, 0, sizes.x), stepped(mask, 0, sizes.mask), stepped(other, 0, sizes.other)


@formula
def _region(task: int, sizes: Sizes) -> tuple[int, int, int, int, int]:
    """Its share's number, its first and last samples, and its first and last features."""
    share, strip = divmod(task, (sizes.features + STRIP - 1) // STRIP)
    start, first = share * sizes.share, strip * STRIP
    return (
        share,
        start,
        min(start + sizes.share, sizes.samples),
        first,
        min(first + STRIP, sizes.features),
    )


@formula
def _sort(codes: Any, start: int, stop: int, groups: int, room: Any, ends: int, rows: int) -> None:
    """A counting sort into `room`: the samples at `rows`, and where each group ends at `ends`."""
    for group in range(groups + 2):
        room[ends + group] = 0
    for row in range(start, stop):
        room[ends + codes[row] + 2] += 1
    for group in range(groups + 1):
        room[ends + group + 1] += room[ends + group]
    for row in range(start, stop):
        at = ends + codes[row] + 1
        room[rows + room[at]] = row
        room[at] += 1
    for i in range(_AHEAD):
        room[rows + stop - start + i] = start


@formula
def sum_in_lanes(
    inputs: Inputs,
    shift: Real,
    no_nan: bool,
    rows: Any,
    start: int,
    stop: int,
    column: int,
    count: int,
) -> tuple[Sums, bool]:
    sums = no_sums(every_lane(0.0))
    for i in range(start, stop):
        prefetch(inputs.x, rows[i + _AHEAD], column)
        sums = take(sums, inputs, rows[i], column, count, shift)
    return sums, no_nan


@formula
def sum_singly(
    inputs: Inputs,
    shift: Real,
    no_nan: bool,
    rows: Any,
    start: int,
    stop: int,
    column: int,
    count: int,
) -> tuple[Sums, bool]:
    """The same for one or two features, which would leave most of a vector's work wasted."""
    totals = no_sums(every_lane(0.0))
    for feature in range(count):
        sums, own_shift = no_sums(0.0), lane(shift, feature)
        for i in range(start, stop):
            prefetch(inputs.x, rows[i + _AHEAD], column)
            value = lane(value_at(inputs, rows[i], column + feature, 1), 0)
            weight = lane(load(inputs.weights, rows[i], column + feature, 1), 0)
            sums = add(sums, value, weight, own_shift)
        totals = put_in_lane(totals, feature, sums)
    return totals, no_nan


@formula
def moments_task(
    task: int,
    sizes: Sizes,
    operands: Operands,
    codes: Any,
    room: Any,
    partials: Matrix,
    summing: Summing,
    sum_tile: Any,
) -> int:
    """Write a region's moments to `partials`, of shape (shares, FIELDS, groups, features).

    Each block of samples is put in order by group, so that a group's are summed in registers.
    """
    share, start, stop, first, last = _region(task, sizes)
    inputs = Inputs(*_placed(operands, sizes), summing)
    groups = sizes.groups
    cells = sizes.groups * sizes.features
    total = view_at(partials, 8 * share * FIELDS * cells, 8 * cells, 8)
    staged = stack_matrix(FIELDS, LANES)
    ends = task * (groups + 2 + sizes.block + _AHEAD)
    rows, nothing = ends + groups + 2, no_moments(every_lane(0.0))
    for block in range(start, stop, sizes.block):
        _sort(codes, block, min(block + sizes.block, stop), groups, room, ends, rows)
        for group in range(groups):
            begin, end = rows + room[ends + group], rows + room[ends + group + 1]
            for column in range(first, last if end > begin or block == start else first, LANES):
                count, cell = last - column, group * sizes.features + column
                store_features(staged, 0, LANES, nothing)
                if block > start:
                    store_features(staged, 0, count, load_features(total, cell, count))
                for i in range(begin, end, _TILE):
                    tile = room, i, min(i + _TILE, end), column, count
                    leading = load(inputs.x, room[i], column, count)
                    merge_tile(staged, 0, leading, end < 0, sum_tile, inputs, tile)
                store_features(total, cell, count, load_features(staged, 0, LANES))
    return NO_FAULT


@formula
def map_task(
    task: int, sizes: Sizes, operands: Operands, codes: Any, parameters: Matrix, call: CurveCall
) -> int:
    """`parameters` has a column for each feature of each group. A sample of no group gives NaN."""
    _, start, stop, first, last = _region(task, sizes)
    placed, fault = _placed(operands, sizes), NO_FAULT
    table = view_at(parameters, 0, 8 * sizes.groups * sizes.features, 8)
    for band in range(start, stop, _BAND):
        for column in range(first, last, LANES):
            for row in range(band, min(band + _BAND, stop)):
                if codes[row] < 0:
                    store(placed[2], row, column, last - column, every_lane(NAN))
                    continue
                coming = codes[min(row + _AHEAD, stop - 1)] * sizes.features + column
                prefetch(table, 0, coming)
                prefetch(table, 1, coming)
                prefetch(placed[0], row, column + AHEAD)
                feature = features_at(table, codes[row] * sizes.features + column, last - column)
                fault = min(fault, map_vector(placed, row, column, last - column, feature, call))
    return fault


@formula
def narrow_map_task(
    task: int, sizes: Sizes, operands: Operands, codes: Any, parameters: Matrix, call: CurveCall
) -> int:
    """The same for a few features, with two parameters and no mask. Lanes run along the samples."""
    _, start, stop, _, features = _region(task, sizes)
    (x, no_mask, out), staged, fault = operands, stack_matrix(2, _BATCH), NO_FAULT
    table, cells = as_reals(parameters), sizes.groups * features
    slots, lined_up = as_reals(staged), view_at(staged, 0, 8 * _BATCH, 8)
    for top in range(start, stop, _BATCH):
        count = min(_BATCH, stop - top)
        for feature in range(features):
            for i in range(count):
                cell, known = max(codes[top + i], 0) * features + feature, codes[top + i] >= 0
                slots[i] = where(known, look_up(table, cell), NAN)
                slots[_BATCH + i] = where(known, look_up(table, cells + cell), NAN)
            views = _down(x, top, feature, sizes.x), no_mask, _down(out, top, feature, sizes.other)
            fault = min(fault, map_across(views, lined_up, call, count, 1, 1))
    return fault


def room_for(sizes: Sizes) -> int:
    """The integers that a task of `moments_task` needs."""
    return sizes.groups + 2 + sizes.block + _AHEAD
