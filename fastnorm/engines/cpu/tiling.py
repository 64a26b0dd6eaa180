"""Cutting an array into tasks. The cut depends on its layout alone, never on the threads.

A task owns a *strip* of neighbouring features and a *share* of their samples, and reads them as
matrices. Vector lanes run *across* the features (a matrix row is a sample) or *along* the samples
(a row is a feature), whichever lies closer in memory. Narrow rows that follow one another are
*joined*: several are read as one, so that three channels still fill the lanes.
"""

import enum
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from fastnorm.core.dtypes import FLOAT64
from fastnorm.core.layout import (
    Axis,
    Layout,
    OperandType,
    OperandTypes,
    ceil_div,
    continues,
    distance,
)
from fastnorm.core.types import DType, Ints
from fastnorm.formulas.ops import formula
from .runtime.compile import compiled
from .runtime.threads import BATCH_BYTES, PARALLEL_BYTES, WORKER_BYTES, Launch, launcher, task_count
from .simd.memory import Matrix, MatrixType, Spacing, view_at
from .simd.vector import LANES

MAX_STRIP = 1024  # features whose moments stay in the first-level cache
RUN = 256 * LANES  # samples summed between merges, when lanes run along them
_MAX_MAP_STRIP = 16384  # features whose parameters stay in the second
_MIN_STRIP = 512  # narrower pieces of a row are slow to fetch
_CACHED_BYTES = 512 * 1024  # what a task can read twice for the price of once
_MIN_SHARE = 512  # samples; with fewer, merging the shares would show in the time
_SHORT_RUN = 128

_OPERANDS = 3  # the data, its mask, and the weights or the output
_AXES = np.int64, (64, 1 + _OPERANDS)  # each one's size, then its strides; innermost first
_GEOMETRY = np.dtype(
    [
        ("features", np.int64),
        ("samples", np.int64),
        ("width", np.int64),  # features on the innermost kept axis
        ("height", np.int64),  # samples on the innermost reduced axis
        ("strip", np.int64),
        ("strips", np.int64),  # to a width
        ("share", np.int64),
        ("across", np.int64),
        ("joined", np.int64),  # how many rows are read as one
        ("band", np.int64),  # matrix rows summed between merges
        ("gapless", np.int64),  # whether a matrix's rows follow one another in memory
        ("row_steps", np.int64, _OPERANDS),
        ("column_steps", np.int64, _OPERANDS),
        ("kept", *_AXES),
        ("reduced", *_AXES),
    ]
)
GEOMETRY_TYPE = numba.from_dtype(_GEOMETRY)
type Geometry = Any  # a record of that type, inside a kernel
type Operands = tuple[Matrix, Matrix, Matrix]  # values, mask, and weights or output


class Work(enum.Enum):
    REDUCE = enum.auto()
    MAP = enum.auto()
    FIT_AND_MAP = enum.auto()
    COUNT = enum.auto()  # each share has a large histogram of its own, so there are few
    COPY = enum.auto()  # a feature's values go to one bucket, so one task takes them all


_ONE_BY_ONE = Work.COUNT, Work.COPY


class Tiling(NamedTuple):
    geometry: Any
    matrices: tuple[MatrixType, ...]  # one for each operand
    across: bool
    joined: int
    shares: int
    tasks: int
    size: int  # in bytes, times the cost of each

    def launcher(self, task: Callable[..., int], *parameters: Any) -> Launch:
        """For a task whose arguments are the geometry, the operands and then `parameters`."""
        kernel = compiled(task, GEOMETRY_TYPE, self.matrices, *parameters)
        return launcher(kernel, self.tasks, self.size)


def _rows_to_join(features: Axis, samples: Axis) -> int:
    joined = LANES // math.gcd(features.size, LANES)
    worthwhile = features.size * joined <= MAX_STRIP and samples.size >= 8 * joined
    return joined if worthwhile and continues(features, samples) else 1


def _runs_across(features: Axis, samples: Axis) -> bool:
    """Follow memory, unless that would leave most lanes idle."""
    if distance(features) < distance(samples):
        joins = _rows_to_join(features, samples) > 1
        return joins or features.size >= min(LANES // 2, samples.size)
    return samples.size < min(LANES, features.size)


def short_axis(layout: Layout, axes: Ints, strides: Ints) -> int | None:
    """A reduced axis that is better taken as features, because it is innermost and short.

    Each run along it would be a matrix of its own, and placing one costs dozens of elements.
    """
    run = layout.reduced[0]
    innermost = distance(run) < distance(layout.kept[0])
    if not (innermost and run.size < _SHORT_RUN and layout.samples >= run.size * _MIN_SHARE):
        return None
    return next(a for a in axes if layout.shape[a] > 1 and strides[a] == run.strides[0])


def _choose_strip(layout: Layout, across: bool, cached: int, work: Work) -> int:
    """How many features a task takes, when `cached` whole ones fit in cache."""
    if across and work in _ONE_BY_ONE:
        strip = 32 if work is Work.COUNT else 16  # so that their counts or buckets stay in cache
    elif distance(layout.kept[0]) >= distance(layout.reduced[0]):
        # Each feature has its own stretch of memory. Read a long one through before the next.
        strip = 1 if layout.reduced[0].size > RUN else min(max(cached // 4, 1), MAX_STRIP)
        strip = max(strip, LANES) if across else strip
    elif not across:
        strip = LANES
    elif work is Work.MAP:
        strip = _MAX_MAP_STRIP
    else:
        twice = work is Work.FIT_AND_MAP and cached >= _MIN_STRIP
        strip = min(cached, MAX_STRIP) if twice else MAX_STRIP
    return min(strip - strip % LANES or strip, layout.kept[0].size)


def _choose_band(period: int, itemsize: int) -> int:
    """Tall bands merge less often, and short ones stay in the first-level cache."""
    in_band, in_tile = (8192, 256) if itemsize < 8 else (2048, 128)  # elements
    return min(max(in_band // period, in_tile // LANES), 256)


def _matrix_type(
    real: DType, lanes: int, operand_type: OperandType | None, step: int, absent: Spacing
) -> MatrixType:
    if operand_type is None:
        return MatrixType(FLOAT64, absent, real=real)
    if step == operand_type[0].itemsize or lanes == 1:
        return MatrixType(operand_type[0], Spacing.DENSE, real=real)
    every, odd = divmod(step, operand_type[0].itemsize)
    if 2 <= every <= 4 and not odd:  # such as one channel of an image: load them all, and pick
        return MatrixType(operand_type[0], Spacing.STRIDED, every=every, real=real)
    spacing = Spacing.REPEATED if step == 0 and absent is Spacing.ONES else Spacing.STRIDED
    return MatrixType(operand_type[0], spacing, real=real)


def matrix_types(operands: OperandTypes, lanes: Axis, real: DType) -> tuple[MatrixType, ...]:
    """For vectors that lie along the axis `lanes`."""
    absent = Spacing.ZEROS, Spacing.ZEROS, Spacing.ONES
    each = zip(operands, lanes.strides, absent, strict=True)
    return tuple(_matrix_type(real, lanes.size, *own) for own in each)


def tile(
    layout: Layout, operands: OperandTypes, work: Work, cost: int = 1, real: DType = FLOAT64
) -> Tiling:
    """`cost` is how many times slower than usual the work is on each value."""
    line, run = layout.kept[0], layout.reduced[0]
    itemsize = operands[0][0].itemsize
    feature_bytes = layout.samples * itemsize
    cached = _CACHED_BYTES // feature_bytes
    across = _runs_across(line, run)
    joined = _rows_to_join(line, run) if across and work not in _ONE_BY_ONE else 1
    strip = _choose_strip(layout, across, cached, work)
    strips = ceil_div(line.size, strip)
    columns = layout.features // line.size * strips

    size, strip_bytes = feature_bytes * layout.features * cost, feature_bytes * strip * cost
    shares = 1
    whole = work is Work.COPY or (work is Work.FIT_AND_MAP and strip <= cached and columns > 1)
    if size >= PARALLEL_BYTES and not whole:
        by_size = strip_bytes // WORKER_BYTES
        by_samples = layout.samples // (LANES if work is Work.MAP else _MIN_SHARE)
        # Counts add exactly, so they alone may be split according to the threads.
        threads = numba.config.NUMBA_NUM_THREADS
        wanted = ceil_div(threads, columns) if work is Work.COUNT else task_count(size) // columns
        if work in (Work.MAP, Work.FIT_AND_MAP):  # a task cannot be interrupted, so none is long
            wanted = max(wanted, ceil_div(strip_bytes, BATCH_BYTES))
        shares = max(min(wanted, by_size, by_samples), 1)
    share = ceil_div(layout.samples, shares * LANES) * LANES
    shares = ceil_div(layout.samples, share)

    rows, lanes = (run, line) if across else (line, run)
    sizes = layout.features, layout.samples, line.size, run.size, strip, strips, share
    band = _choose_band(strip * joined, itemsize)
    gapless = strip == line.size and continues(line, run)
    steps = [stride * joined for stride in rows.strides], lanes.strides
    geometry = np.array((*sizes, across, joined, band, gapless, *steps, 0, 0), _GEOMETRY)
    for name, axes in ("kept", layout.kept), ("reduced", layout.reduced):
        geometry[name][: len(axes)] = [(axis.size, *axis.strides) for axis in axes]

    matrices, tasks = matrix_types(operands, lanes, real), columns * shares
    return Tiling(geometry, matrices, across, joined, shares, tasks, size)


class Region(NamedTuple):
    """The features and samples of one task."""

    feature: int
    width: int
    start: int
    stop: int


@formula
def region_of(task: int, g: Geometry) -> Region:
    columns = g.features // g.width * g.strips
    share, column = task // columns, task % columns
    first = column % g.strips * g.strip
    start = share * g.share
    feature = column // g.strips * g.width + first
    return Region(feature, min(g.strip, g.width - first), start, min(start + g.share, g.samples))


@formula
def _offset(axes: Any, index: int, operand: int) -> int:
    offset = axis = 0
    while index >= axes[axis, 0]:
        offset += index % axes[axis, 0] * axes[axis, 1 + operand]
        index //= axes[axis, 0]
        axis += 1
    return int(offset + index * axes[axis, 1 + operand])


@formula
def _placement(g: Geometry, feature: int, sample: int, operand: int) -> tuple[int, int, int]:
    offset = _offset(g.kept, feature, operand) + _offset(g.reduced, sample, operand)
    return offset, g.row_steps[operand], g.column_steps[operand]


@formula
def operands_at(operands: Operands, g: Geometry, feature: int, sample: int) -> Operands:
    """Each operand as a matrix whose first element is that of `feature` and `sample`."""
    return (
        view_at(operands[0], *_placement(g, feature, sample, 0)),
        view_at(operands[1], *_placement(g, feature, sample, 1)),
        view_at(operands[2], *_placement(g, feature, sample, 2)),
    )


@formula
def run_length(g: Geometry, sample: int, stop: int) -> int:
    """How many samples from this one on are evenly spaced, and so fit in one matrix."""
    return int(min(stop - sample, g.height - sample % g.height))
