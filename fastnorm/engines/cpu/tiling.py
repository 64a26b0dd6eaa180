"""Cutting an array into tasks. The cut depends on its layout alone, never on the threads.

A task owns a *strip* of neighbouring features and a *share* of their samples, and meets them
as panels. Vector lanes run *across* the features (a panel row is a sample) or *along* the
samples (a panel row is a feature), whichever lies closer in memory. Narrow rows that follow one
another are *folded*: several are read as one, so that three channels still fill the lanes.
"""

import enum
import math
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np

from fastnorm.core.dtypes import FLOAT64
from fastnorm.core.layout import Axis, Form, Forms, Ints, Layout, ceil_div, continues, distance
from fastnorm.engines.cpu.simd.memory import Panel, PanelType, Spacing, window
from fastnorm.engines.cpu.simd.vector import LANES
from fastnorm.formulas.ops import formula

MAX_STRIP = 1024  # features whose moments stay in the first-level cache
RUN = 256 * LANES  # samples summed between merges, when lanes run along them
_MAX_MAP_STRIP = 16384  # features whose parameters stay in the second
_MIN_STRIP = 512  # narrower pieces of a row are slow to fetch
_CACHED_BYTES = 512 * 1024  # what a task can read twice for the price of once
PARALLEL_BYTES = 256 * 1024  # below this, waking threads costs more than it saves
_MIN_TASK_BYTES = 128 * 1024
_MIN_SHARE = 256  # samples; with fewer, merging the shares would show in the time
_TASKS = 64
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
        ("fold", np.int64),
        ("band", np.int64),  # panel rows summed between merges
        ("gapless", np.int64),  # whether a panel's rows follow one another in memory
        ("row_steps", np.int64, _OPERANDS),
        ("column_steps", np.int64, _OPERANDS),
        ("kept", *_AXES),
        ("reduced", *_AXES),
    ]
)
GEOMETRY_TYPE = numba.from_dtype(_GEOMETRY)
Geometry: TypeAlias = Any  # a record of that type, inside a kernel
Operands: TypeAlias = tuple[Panel, Panel, Panel]


class Work(enum.Enum):
    REDUCE = enum.auto()
    MAP = enum.auto()
    BOTH = enum.auto()
    SIFT = enum.auto()  # each share has large tallies of its own, so there are few
    COPY = enum.auto()  # a feature's values go to one bucket, so one task takes them all


_ONE_BY_ONE = Work.SIFT, Work.COPY


class Tiling(NamedTuple):
    geometry: Any
    panels: tuple[PanelType, ...]  # one for each operand
    across: bool
    fold: int
    shares: int
    tasks: int
    size: int  # in bytes


def _choose_fold(features: Axis, samples: Axis) -> int:
    fold = LANES // math.gcd(features.size, LANES)
    worthwhile = features.size < 4 * LANES and samples.size >= 8 * fold
    return fold if worthwhile and continues(features, samples) else 1


def _runs_across(features: Axis, samples: Axis) -> bool:
    """Follow memory, unless that would leave most lanes idle."""
    if distance(features) < distance(samples):
        folds = _choose_fold(features, samples) > 1
        return folds or features.size >= min(LANES // 2, samples.size)
    return samples.size < min(LANES, features.size)


def short_axis(layout: Layout, axes: Ints, strides: Ints) -> int | None:
    """A reduced axis that is better taken as features, because it is innermost and short.

    Each run along it would be a panel of its own, and placing one costs dozens of elements.
    """
    run = layout.reduced[0]
    innermost = distance(run) < distance(layout.kept[0])
    if not (innermost and run.size < _SHORT_RUN and layout.samples >= run.size * _MIN_SHARE):
        return None
    return next(a for a in axes if layout.shape[a] > 1 and strides[a] == run.strides[0])


def _choose_strip(layout: Layout, across: bool, cached: int, work: Work) -> int:
    """How many features a task takes, when `cached` whole ones fit in cache."""
    if across and work in _ONE_BY_ONE:
        strip = 32 if work is Work.SIFT else 16  # so that their tallies or buckets stay in cache
    elif distance(layout.kept[0]) >= distance(layout.reduced[0]):
        # Each feature has its own stretch of memory. Read a long one through before the next.
        strip = 1 if layout.reduced[0].size > RUN else min(max(cached // 4, 1), MAX_STRIP)
        strip = max(strip, LANES) if across else strip
    elif not across:
        strip = LANES
    elif work is Work.MAP:
        strip = _MAX_MAP_STRIP
    else:
        strip = min(cached, MAX_STRIP) if work is Work.BOTH and cached >= _MIN_STRIP else MAX_STRIP
    return min(strip - strip % LANES or strip, layout.kept[0].size)


def _choose_band(period: int, itemsize: int) -> int:
    """Tall bands merge less often, and short ones stay in the first-level cache."""
    in_band, in_tile = (8192, 256) if itemsize < 8 else (2048, 128)  # elements
    return min(max(in_band // period, in_tile // LANES), 256)


def _panel_type(form: Form | None, lanes: int, step: int, absent: Spacing) -> PanelType:
    if form is None:
        return PanelType(FLOAT64, absent)
    if step == form[0].itemsize or lanes == 1:
        return PanelType(form[0], Spacing.DENSE)
    every, odd = divmod(step, form[0].itemsize)
    if 2 <= every <= 4 and not odd:  # such as one channel of an image: load them all, and pick
        return PanelType(form[0], Spacing.STRIDED, every=every)
    one_weight = step == 0 and absent is Spacing.ONES
    return PanelType(form[0], Spacing.REPEATED if one_weight else Spacing.STRIDED)


def tile(layout: Layout, operands: Forms, work: Work) -> Tiling:
    line, run = layout.kept[0], layout.reduced[0]
    itemsize = operands[0][0].itemsize
    feature_bytes = layout.samples * itemsize
    cached = _CACHED_BYTES // feature_bytes
    across = _runs_across(line, run)
    fold = _choose_fold(line, run) if across and work not in _ONE_BY_ONE else 1
    strip = _choose_strip(layout, across, cached, work)
    strips = ceil_div(line.size, strip)
    columns = layout.features // line.size * strips

    size = feature_bytes * layout.features
    shares = 1
    whole = work is Work.COPY or (work is Work.BOTH and strip <= cached and columns > 1)
    if size >= PARALLEL_BYTES and not whole:
        by_size = feature_bytes * strip // _MIN_TASK_BYTES
        by_samples = layout.samples // (LANES if work is Work.MAP else _MIN_SHARE)
        # Counts add exactly, so they alone may be split according to the threads.
        threads = numba.config.NUMBA_NUM_THREADS
        wanted = ceil_div(threads, columns) if work is Work.SIFT else _TASKS // columns
        shares = max(min(wanted, by_size, by_samples), 1)
    share = ceil_div(layout.samples, shares * LANES) * LANES
    shares = ceil_div(layout.samples, share)

    rows, lanes = (run, line) if across else (line, run)
    fields = {
        "features": layout.features,
        "samples": layout.samples,
        "width": line.size,
        "height": run.size,
        "strip": strip,
        "strips": strips,
        "share": share,
        "across": across,
        "fold": fold,
        "band": _choose_band(strip * fold, itemsize),
        "gapless": strip == line.size and continues(line, run),
        "row_steps": [stride * fold for stride in rows.strides],
        "column_steps": lanes.strides,
    }
    geometry = np.zeros((), _GEOMETRY)
    for name, value in fields.items():
        geometry[name] = value
    for name, axes in ("kept", layout.kept), ("reduced", layout.reduced):
        geometry[name][: len(axes)] = [(axis.size, *axis.strides) for axis in axes]

    absent = Spacing.ZEROS, Spacing.ZEROS, Spacing.ONES
    panels = tuple(map(_panel_type, operands, [lanes.size] * _OPERANDS, lanes.strides, absent))
    tasks = columns * shares
    return Tiling(geometry, panels, across, fold, shares, tasks, size)


class Block(NamedTuple):
    """The features and samples of one task."""

    feature: int
    width: int
    start: int
    stop: int


@formula
def block_of(task: int, g: Geometry) -> Block:
    columns = g.features // g.width * g.strips
    share, column = task // columns, task % columns
    first = column % g.strips * g.strip
    start = share * g.share
    feature = column // g.strips * g.width + first
    return Block(feature, min(g.strip, g.width - first), start, min(start + g.share, g.samples))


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
def panels_at(operands: Operands, g: Geometry, feature: int, sample: int) -> Operands:
    """Each operand as a panel whose first element is that of `feature` and `sample`."""
    return (
        window(operands[0], *_placement(g, feature, sample, 0)),
        window(operands[1], *_placement(g, feature, sample, 1)),
        window(operands[2], *_placement(g, feature, sample, 2)),
    )


@formula
def run_length(g: Geometry, sample: int, stop: int) -> int:
    """How many samples from this one on are evenly spaced, and so fit in one panel."""
    return int(min(stop - sample, g.height - sample % g.height))
