"""Laying threads over an array so that loads are wide and coalesced and the card is full.

Kernels see a matrix of vectors. A *column* is the features of one thread: a vector's worth when
vectors lie *across* the features, one when they lie along the samples. Narrow rows that follow
one another are joined until vectors fill them. A block takes some columns and a share of the
rows, and each thread every so-many-th row of it.
"""

import math
from typing import Any, NamedTuple

from fastnorm.core.layout import Axis, Layout, OperandTypes, ceil_div, continues, distance
from fastnorm.core.types import Ints
from .runtime import gpu

BATCH = 4  # rows whose loads a thread has in flight together
HELD = 32  # values that a thread can keep in registers between a fit and its map


class Grid(NamedTuple):
    """What a kernel needs to find its elements. It is passed by value."""

    tasks: int
    columns: int
    rows: int
    share: int
    # A thread's number holds its column and its row: each is `number // unit % threads`.
    column_threads: int
    column_unit: int
    row_threads: int
    row_unit: int
    width: int  # features on the innermost kept axis
    joined: int
    features: int
    # Each axis's size and its two operands' strides, innermost first.
    kept: tuple[Ints, ...]
    reduced: tuple[Ints, ...]


class Launch(NamedTuple):
    """One launch. An array takes a second for samples that do not fill a vector."""

    grid: Grid
    packed: Any  # the grid, ready for the driver
    offsets: Ints  # of its first element, in each operand
    vector: int
    owned: int  # features in a column
    one_weight: bool  # whether the second operand is the same throughout a vector

    @property
    def parts(self) -> int:
        """How many partial results it leaves for each feature."""
        return ceil_div(self.grid.rows, self.grid.share) * self.grid.joined

    @property
    def holds_features(self) -> bool:
        """Whether neighbouring threads can keep a whole feature in their registers."""
        grid = self.grid
        plain = grid.row_unit == self.owned == len(grid.reduced) == self.parts == 1
        return plain and ceil_div(grid.rows, grid.row_threads) * self.vector <= HELD


def power_of_two_within(n: int) -> int:
    return 1 << max(n, 1).bit_length() - 1


def _scaled(axis: Axis, factor: int) -> Axis:
    return Axis(axis.size // factor, tuple(stride * factor for stride in axis.strides))


def _launch_for(
    layout: Layout, across: bool, vector: int, joined: int, blocks: int, whole: bool = False
) -> Launch:
    line, run = layout.kept[0], layout.reduced[0]
    one_weight = (line if across else run).strides[2] == 0
    if across:
        line, run = _scaled(Axis(line.size * joined, line.strides), vector), _scaled(run, joined)
    else:
        run = _scaled(run, vector)
    kept, reduced = (line, *layout.kept[1:]), (run, *layout.reduced[1:])
    columns, rows = (math.prod(axis.size for axis in axes) for axes in (kept, reduced))

    # Give each thread a few batches, so that merging is a small part of its work.
    row_threads = power_of_two_within(run.size // (2 * BATCH))
    if across:
        column_threads = min(power_of_two_within(2 * line.size - 1), gpu.WARP)
        row_threads = min(row_threads, gpu.THREADS // column_threads)
    else:
        if whole:
            row_threads = power_of_two_within(2 * ceil_div(run.size * vector, HELD) - 1)
        row_threads = min(max(row_threads, 2), gpu.THREADS)
    column_threads = gpu.THREADS // row_threads
    strips = ceil_div(columns, column_threads)
    step = row_threads * BATCH
    shares = max(min(blocks // strips, rows // (2 * step)), 1)
    share = ceil_div(rows, shares * step) * step
    threads = (
        column_threads,
        1 if across else row_threads,
        row_threads,
        column_threads if across else 1,
    )
    features = layout.kept[0].size, joined, layout.features
    axes = (tuple((axis.size, *axis.strides[::2]) for axis in each) for each in (kept, reduced))
    grid = Grid(strips * ceil_div(rows, share), columns, rows, share, *threads, *features, *axes)
    return Launch(grid, gpu.packed(grid), (0, 0), vector, vector if across else 1, one_weight)


def _vectors_line_up(launch: Launch, lanes: Axis, operands: OperandTypes, addresses: Ints) -> bool:
    """Whether every vector is contiguous and aligned, in both operands."""
    for operand, operand_type in enumerate(operands[::2]):
        if operand_type is None or (operand and launch.one_weight):
            continue
        size = operand_type[0].itemsize
        steps = (
            axis[1 + operand] for axis in launch.grid.kept + launch.grid.reduced if axis[0] > 1
        )
        misaligned = math.gcd(addresses[operand], *steps) % min(launch.vector * size, 16)
        if lanes.strides[2 * operand] != size or misaligned:
            return False
    return True


def plan_launches(
    layout: Layout, operands: OperandTypes, addresses: Ints, blocks: int, widest: int, whole: bool
) -> tuple[Launch, ...]:
    """The launches that cover an array with about `blocks` blocks.

    Only the last four bits of `addresses` matter. With `whole`, no feature is split between
    columns or launches. A vector has at most `widest` elements, so that what a thread keeps for
    each fits in registers.
    """
    line, run = layout.kept[0], layout.reduced[0]
    across = distance(line) < distance(run)
    vector = min(16 // operands[0][0].itemsize, widest)
    joined = vector // math.gcd(line.size, vector) if across else 1
    group = joined if across else vector
    left_over = run.size % group
    feasible = run.size >= group and (joined == 1 or continues(line, run))
    if feasible and not (whole and (left_over or joined > 1)):
        main = _launch_for(layout, across, vector, joined, blocks, whole)
        if _vectors_line_up(main, line if across else run, operands, addresses):
            if not left_over:
                return (main,)
            rest = layout._replace(reduced=(Axis(left_over, run.strides), *layout.reduced[1:]))
            offsets = tuple(stride * (run.size - left_over) for stride in run.strides[::2])
            return main, _launch_for(rest, across, 1, 1, blocks)._replace(offsets=offsets)
    return (_launch_for(layout, across, 1, 1, blocks, whole),)
