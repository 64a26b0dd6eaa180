"""Kernels for samples that belong to groups. A sample is a row, and the lanes run across it."""

from typing import Any, NamedTuple

from fastnorm.engines.faults import NO_FAULT
from fastnorm.formulas.moments import FIELDS, Measure, Sums, no_moments, no_sums
from fastnorm.formulas.ops import NAN, Real, formula
from ..simd.features import features_at, load_features, stack_matrix, store_features
from ..simd.memory import Matrix, load, prefetch, store, view_at
from ..simd.vector import LANES, every_lane
from ..tiling import Operands
from .map import CurveCall, map_vector
from .moments import AHEAD, Inputs, merge_tile, take

STRIP = 256  # features in a task
_TILE = 256  # samples that are summed between merges
_AHEAD = 12  # samples between a prefetch and its load
_BAND = 64  # samples that are mapped a vector of features at a time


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
def _sum_rows(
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
def moments_task(
    task: int,
    sizes: Sizes,
    operands: Operands,
    codes: Any,
    room: Any,
    partials: Matrix,
    measure: Measure,
) -> int:
    """Write a region's moments to `partials`, of shape (shares, FIELDS, groups, features).

    Each block of samples is put in order by group, so that a group's are summed in registers.
    """
    share, start, stop, first, last = _region(task, sizes)
    inputs = Inputs(*_placed(operands, sizes), measure)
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
                    merge_tile(
                        staged,
                        0,
                        load(inputs.x, room[i], column, count),
                        end < 0,
                        _sum_rows,
                        inputs,
                        tile,
                    )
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


def room_for(sizes: Sizes) -> int:
    """The integers that a task of `moments_task` needs."""
    return sizes.groups + 2 + sizes.block + _AHEAD
