"""Kernels for the stored values of a sparse matrix. They leave its zeros to their caller."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastnorm.engines.faults import NO_FAULT, UNUSABLE
from fastnorm.formulas import moments
from fastnorm.formulas.curves import Curve
from fastnorm.formulas.ops import formula
from fastnorm.formulas.rules import Limits, Rule, is_usable
from ..simd.features import load_features, stack_matrix, store_features
from ..simd.memory import Matrix, address_of, store, view_at
from ..simd.pointers import as_reals, look_up
from ..simd.vector import LANES, all_of_first, every_lane
from ..tiling import Operands
from .map import CurveCall, map_across

BATCH = 256
ROOM = BATCH + LANES  # in a row of staged parameters, whose last vector may overrun
SUMS = len(moments.Sums._fields)
# What a kernel can report. The lowest wins.
OUT_OF_RANGE, REPEATED, HAS_NAN = range(3)
_RUN = 4096  # values summed between merges


class Lines(NamedTuple):
    """A matrix's structure. A task takes the lines from `cuts[task]` to `cuts[task + 1]`."""

    cuts: Any
    starts: Any
    indices: Any


class Stored(NamedTuple):
    """What to take the moments of. `weights` and `shifts` may be None."""

    values: Any
    weights: Any
    shifts: Any
    features: Any
    measure: moments.Measure


class Parameters(NamedTuple):
    values: Matrix
    varies: Any  # for each row, whether it differs between features
    room: Matrix  # for each task's batch of them


class MapSizes(NamedTuple):
    rows: int  # of parameters
    features: int
    across: bool  # whether the features are the indices, rather than the lines
    x_itemsize: int
    out_itemsize: int


@formula
def check_task(task: int, lines: Lines, length: int, slots: int, marks: Any) -> int:
    """Look for indices that are out of range, or that may stand twice in one line.

    Each task has a hash table of `slots` marks, which is a power of two.
    """
    cuts, starts, indices = lines
    first, stop = starts[cuts[task]], starts[cuts[task + 1]]
    outside = descents = 0
    for k in range(first, stop):  # these two loops ignore the lines, and so vectorise
        outside += (indices[k] < 0) | (indices[k] >= length)
    if outside:
        return OUT_OF_RANGE
    for k in range(first + 1, stop):
        descents += indices[k] <= indices[k - 1]
    for line in range(cuts[task], cuts[task + 1]):
        k = starts[line]
        if first < k < starts[line + 1]:
            descents -= indices[k] <= indices[k - 1]
    for line in range(cuts[task], cuts[task + 1] if descents else 0):
        for k in range(starts[line], starts[line + 1]):
            slot = task * slots + (indices[k] & (slots - 1))
            if marks[slot] == line + 1:
                return REPEATED
            marks[slot] = line + 1
    return NO_FAULT


@formula
def _write(memory: Any, at: int, step: int, fields: Any) -> None:
    for i in range(len(fields)):
        memory[at + i * step] = fields[i]


@formula
def _read_sums(room: Any, at: int) -> moments.Sums:
    return moments.Sums(room[at], room[at + 1], room[at + 2], room[at + 3], room[at + 4])


@formula
def _item(values: Any, index: int, default: float) -> float:
    return default if values is None else values[index]


@formula
def along_task(task: int, lines: Lines, stored: Stored, out: Any) -> int:
    """Write each line's moments to its column of `out`."""
    (cuts, starts, indices), (values, weights, shifts, features, measure) = lines, stored
    report = NO_FAULT
    for line in range(cuts[task], cuts[task + 1]):
        m, stop, shift = moments.no_moments(0.0), starts[line + 1], _item(shifts, line, 0.0)
        for start in range(starts[line], stop, _RUN):
            sums = moments.no_sums(0.0)
            for k in range(start, min(start + _RUN, stop)):
                x = values[k] * 1.0
                report = report if x == x else HAS_NAN
                sums = moments.add(sums, measure(x), _item(weights, indices[k], 1.0), shift)
            m = moments.merge(m, moments.from_sums(sums, shift))
        _write(out, line, features, m)
    return report


@formula
def across_task(task: int, lines: Lines, stored: Stored, partials: Any, room: Any) -> int:
    """Write the moments at each index, over this task's lines, to its own one of `partials`."""
    (cuts, starts, indices), (values, weights, shifts, features, measure) = lines, stored
    first, report = task * features * SUMS, NO_FAULT
    for feature in range(features):
        _write(room, first + feature * SUMS, 1, moments.no_sums(0.0))
    line = cuts[task]
    while line < cuts[task + 1]:
        # Without weights, where a line ends does not matter, and guessing it is slow.
        end = cuts[task + 1] if weights is None else line + 1
        weight, stop = _item(weights, line, 1.0), starts[end]
        for k in range(starts[line], stop):
            x, at = values[k] * 1.0, first + indices[k] * SUMS
            report, x = report if x == x else HAS_NAN, measure(x)
            if x == x and weight > 0.0:
                shift = _item(shifts, indices[k], 0.0)
                _write(room, at, 1, moments.add_where(True, _read_sums(room, at), x, weight, shift))
        line = end
    for feature in range(features):
        m = moments.from_sums(_read_sums(room, first + feature * SUMS), _item(shifts, feature, 0.0))
        _write(partials, task * features * moments.FIELDS + feature, features, m)
    return report


@formula
def norm_task(
    task: int,
    lines: Lines,
    stored: Stored,
    limits: Limits,
    dry_run: bool,
    out: Any,
    rule: Rule,
    curve: Curve,
    linear: Callable[[], bool],
) -> int:
    """Divide each line by its norm, which cannot overflow. The lines share their divisions."""
    (cuts, starts, _), (values, _, _, _, measure) = lines, stored
    staged, end, complete = stack_matrix(SUMS, BATCH), cuts[task + 1], limits.fewest > 0
    cells, step = as_reals(staged), (address_of(staged, 1, 0) - address_of(staged, 0, 0)) // 8
    for first in range(cuts[task], end, BATCH):
        count = min(BATCH, end - first)
        for i in range(count):
            sums, start, stop = moments.no_sums(0.0), starts[first + i], starts[first + i + 1]
            for k in range(start, stop):
                x = measure(values[k] * 1.0)
                if x == x:
                    sums = moments.add_where(True, sums, x, 1.0, 0.0)
                elif complete:
                    return UNUSABLE
            _write(cells, i, step, sums if linear() else moments.Sums(sums[0], 0.0, *sums[2:]))
        for i in range(0, count, LANES):
            totals = moments.Sums(*load_features(staged, i, count - i))
            zero = every_lane(0.0)
            m = moments.from_sums(totals, zero) if linear() else moments.about_zero(totals, zero)
            factor, scale = rule(m, ())
            if not all_of_first(count - i, is_usable(m, factor, scale)):
                return UNUSABLE
            store_features(staged, i, LANES, (factor, 1.0 / scale))
        for i in range(0 if dry_run else count):
            feature = cells[i], cells[step + i]
            for k in range(starts[first + i], starts[first + i + 1]):
                out[k] = curve(values[k] * 1.0, feature, ())
    return NO_FAULT


@formula
def copy_task(task: int, lines: Lines, target: Any) -> int:
    cuts, starts, indices = lines
    for k in range(starts[cuts[task]], starts[cuts[task + 1]]):
        target[k] = indices[k]
    return NO_FAULT


@formula
def _stage_along(
    row: Matrix, parameters: Any, starts: Any, line: int, start: int, count: int
) -> int:
    """Repeat each line's parameter for its values in a batch, and return the batch's last line."""
    done = 0
    while True:
        end, parameter = min(starts[line + 1] - start, count), every_lane(parameters[line])
        store(row, 0, done, LANES, parameter)  # most lines need no more, and so no guessed branch
        for i in range(done + LANES, end, LANES):
            store(row, 0, i, LANES, parameter)
        if end == count:
            return line
        line, done = line + 1, end


@formula
def map_task(
    task: int, lines: Lines, operands: Operands, call: CurveCall, sizes: MapSizes, fit: Parameters
) -> int:
    """Line up a batch of values with their features' parameters, and map it as a dense row.

    A row of parameters that does not vary between features is lined up only once.
    """
    rows, features, across, x_size, out_size = sizes
    (cuts, starts, indices), (x, no_mask, out), (parameters, varies, room) = lines, operands, fit
    batch, fault = view_at(room, 8 * task * rows * ROOM, 8 * ROOM, 8), NO_FAULT
    line = last = cuts[task]
    first, stop = starts[line], starts[cuts[task + 1]]
    for start in range(first, stop, BATCH):
        count, line = min(BATCH, stop - start), last
        for row in range(rows):
            staged = view_at(batch, 8 * row * ROOM, 0, 8)
            own, slots = as_reals(view_at(parameters, 8 * row * features, 0, 8)), as_reals(staged)
            if not varies[row]:
                for i in range(count if start == first else 0):
                    slots[i] = own[0]
            elif across:
                for i in range(count):
                    slots[i] = look_up(own, indices[start + i])
            else:
                last = _stage_along(staged, own, starts, line, start, count)
        views = view_at(x, start * x_size, 0, 0), no_mask, view_at(out, start * out_size, 0, 0)
        fault = min(fault, map_across(views, batch, call, count, 1, 1))
    return fault
