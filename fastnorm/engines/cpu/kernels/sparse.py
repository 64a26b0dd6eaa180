"""Kernels for the stored values of a sparse matrix. They leave its zeros to their caller.

A task takes the lines from `cuts[task]` to `cuts[task + 1]`.
"""

from typing import Any

from fastnorm.engines.cpu.kernels.map import map_across, mapping_of
from fastnorm.engines.cpu.simd.features import read_columns, scratch_table, write_columns
from fastnorm.engines.cpu.simd.memory import Panel, address_of, store, window
from fastnorm.engines.cpu.simd.pointers import as_reals, look_up
from fastnorm.engines.cpu.simd.vector import LANES, all_of_first, every_lane
from fastnorm.engines.jobs import NO_FAULT, UNUSABLE
from fastnorm.formulas.curves import Curve, Refusal
from fastnorm.formulas.moments import (
    FIELDS,
    Lens,
    Sums,
    add,
    add_where,
    from_sums,
    merge,
    no_moments,
    no_sums,
)
from fastnorm.formulas.ops import formula
from fastnorm.formulas.rules import Rule, is_usable

BATCH = 256
ROOM = BATCH + LANES  # in a row of staged parameters, whose last vector may overrun
SUMS = len(Sums._fields)
# What a kernel can report. The lowest wins.
OUT_OF_RANGE, REPEATED, HAS_NAN = range(3)
_RUN = 4096  # values summed between merges


@formula
def check_task(task: int, cuts: Any, starts: Any, indices: Any, sizes: Any, marks: Any) -> int:
    """Look for indices that are out of range, or that may stand twice in one line."""
    length, slots = sizes[0], sizes[1]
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
def _write(table: Any, at: int, step: int, fields: Any) -> None:
    for i in range(len(fields)):
        table[at + i * step] = fields[i]


@formula
def _read_sums(table: Any, at: int) -> Sums:
    return Sums(table[at], table[at + 1], table[at + 2], table[at + 3], table[at + 4])


@formula
def _item(values: Any, index: int, default: float) -> float:
    return default if values is None else values[index]


@formula
def along_task(
    task: int,
    cuts: Any,
    starts: Any,
    indices: Any,
    values: Any,
    weights: Any,
    shifts: Any,
    sizes: Any,
    table: Any,
    lens: Lens,
) -> int:
    """Write each line's moments to its column of `table`."""
    report = NO_FAULT
    for line in range(cuts[task], cuts[task + 1]):
        m, stop, shift = no_moments(0.0), starts[line + 1], _item(shifts, line, 0.0)
        for start in range(starts[line], stop, _RUN):
            sums = no_sums(0.0)
            for k in range(start, min(start + _RUN, stop)):
                x = values[k] * 1.0
                report = report if x == x else HAS_NAN
                sums = add(sums, lens(x), _item(weights, indices[k], 1.0), shift)
            m = merge(m, from_sums(sums, shift))
        _write(table, line, sizes[0], m)
    return report


@formula
def across_task(
    task: int,
    cuts: Any,
    starts: Any,
    indices: Any,
    values: Any,
    weights: Any,
    shifts: Any,
    sizes: Any,
    tables: Any,
    room: Any,
    lens: Lens,
) -> int:
    """Write the moments at each index, over this task's lines, to its own one of `tables`."""
    features, report = sizes[0], NO_FAULT
    first = task * features * SUMS
    for feature in range(features):
        _write(room, first + feature * SUMS, 1, no_sums(0.0))
    line = cuts[task]
    while line < cuts[task + 1]:
        # Without weights, where a line ends does not matter, and guessing it is slow.
        end = cuts[task + 1] if weights is None else line + 1
        weight, stop = _item(weights, line, 1.0), starts[end]
        for k in range(starts[line], stop):
            x, at = values[k] * 1.0, first + indices[k] * SUMS
            report, x = report if x == x else HAS_NAN, lens(x)
            if x == x and weight > 0.0:
                shift = _item(shifts, indices[k], 0.0)
                _write(room, at, 1, add_where(True, _read_sums(room, at), x, weight, shift))
        line = end
    for feature in range(features):
        m = from_sums(_read_sums(room, first + feature * SUMS), _item(shifts, feature, 0.0))
        _write(tables, task * features * FIELDS + feature, features, m)
    return report


@formula
def fit_task(
    task: int, cuts: Any, starts: Any, values: Any, sizes: Any, out: Panel, lens: Lens, rule: Rule
) -> int:
    """Write each line's two parameters to `out`, for a rule to which zeros do not matter."""
    table, complete = window(out, 0, 8 * sizes[0], 8), sizes[1]
    staged, end = scratch_table(SUMS, BATCH), cuts[task + 1]
    step = (address_of(staged, 1, 0) - address_of(staged, 0, 0)) // 8
    for first in range(cuts[task], end, BATCH):
        count = min(BATCH, end - first)
        for i in range(count):
            sums, start, stop = no_sums(0.0), starts[first + i], starts[first + i + 1]
            for k in range(start, stop):
                x = lens(values[k] * 1.0)
                if x == x:
                    sums = add_where(True, sums, x, 1.0, 0.0)
                elif complete:
                    return UNUSABLE
            _write(as_reals(staged), i, step, sums)
        for i in range(0, count, LANES):
            m = from_sums(Sums(*read_columns(staged, i, count - i)), every_lane(0.0))
            factor, scale = rule(m, ())
            if not all_of_first(count - i, is_usable(m, factor, scale)):
                return UNUSABLE
            write_columns(table, first + i, count - i, (factor, 1.0 / scale))
    return NO_FAULT


@formula
def copy_task(task: int, cuts: Any, starts: Any, source: Any, target: Any) -> int:
    for k in range(starts[cuts[task]], starts[cuts[task + 1]]):
        target[k] = source[k]
    return NO_FAULT


@formula
def _stage_along(
    row: Panel, parameters: Any, starts: Any, line: int, start: int, count: int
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
    task: int,
    cuts: Any,
    starts: Any,
    indices: Any,
    x: Panel,
    no_mask: Panel,
    out: Panel,
    parameters: Panel,
    varies: Any,
    constants: Panel,
    sizes: Any,
    room: Panel,
    curve: Curve,
    refused: Refusal,
) -> int:
    """Line up a batch of values with their features' parameters, and map it as a dense row.

    A row of parameters that does not vary between features is lined up only once.
    """
    rows, features, across, x_size, out_size = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]
    table = window(room, 8 * task * rows * ROOM, 8 * ROOM, 8)
    mapping, fault = mapping_of(curve, constants, refused), NO_FAULT
    line = last = cuts[task]
    first, stop = starts[line], starts[cuts[task + 1]]
    for start in range(first, stop, BATCH):
        count, line = min(BATCH, stop - start), last
        for row in range(rows):
            staged = window(table, 8 * row * ROOM, 0, 8)
            own, slots = as_reals(window(parameters, 8 * row * features, 0, 8)), as_reals(staged)
            if not varies[row]:
                for i in range(count if start == first else 0):
                    slots[i] = own[0]
            elif across:
                for i in range(count):
                    slots[i] = look_up(own, indices[start + i])
            else:
                last = _stage_along(staged, own, starts, line, start, count)
        panels = window(x, start * x_size, 0, 0), no_mask, window(out, start * out_size, 0, 0)
        fault = min(fault, map_across(panels, table, mapping, count, 1, 1))
    return fault
