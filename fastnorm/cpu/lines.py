"""Kernels for the stored values of a sparse matrix. They leave its zeros to their caller.

A task takes the lines from `cuts[task]` to `cuts[task + 1]`.
"""

from typing import Any

from fastnorm.cpu.apply import map_across, mapping_of
from fastnorm.cpu.panels import Panel, window
from fastnorm.cpu.scalars import as_reals, look_up, stack_integers
from fastnorm.formulas.curves import Curve, Refusal
from fastnorm.formulas.moments import (
    FIELDS,
    Lens,
    Moments,
    Sums,
    add,
    from_sums,
    merge,
    no_moments,
    no_sums,
)
from fastnorm.formulas.ops import formula
from fastnorm.formulas.rules import Rule, is_usable
from fastnorm.jobs import NO_FAULT, UNUSABLE

BATCH = 256
SUMS = len(Sums._fields)
# What a kernel can report. The lowest wins.
OUT_OF_RANGE, REPEATED, HAS_NAN = range(3)
_RUN = 4096  # values summed between merges


@formula
def check_task(task: int, cuts: Any, starts: Any, indices: Any, sizes: Any, marks: Any) -> int:
    """Look for indices that are out of range, or that may stand twice in one line."""
    length, slots, report = sizes[0], sizes[1], NO_FAULT
    for line in range(cuts[task], cuts[task + 1]):
        start, stop = starts[line], starts[line + 1]
        previous, descents = -1, 0
        for k in range(start, stop):
            descents += look_up(indices, k) <= previous
            previous = indices[k]
        if previous >= length:
            return OUT_OF_RANGE
        for k in range(start, stop if descents else start):
            if not 0 <= indices[k] < length:
                return OUT_OF_RANGE
            slot = task * slots + (indices[k] & (slots - 1))
            if marks[slot] == line + 1:
                report = REPEATED
            marks[slot] = line + 1
    return report


@formula
def _write(table: Any, at: int, step: int, fields: Any) -> None:
    for i in range(len(fields)):
        table[at + i * step] = fields[i]


@formula
def _read_sums(table: Any, at: int) -> Sums:
    return Sums(table[at], table[at + 1], table[at + 2], table[at + 3], table[at + 4])


@formula
def _weight(weights: Any, index: int) -> float:
    return 1.0 if weights is None else float(weights[index])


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
        m, stop = no_moments(0.0), starts[line + 1]
        for start in range(starts[line], stop, _RUN):
            sums = no_sums(0.0)
            for k in range(start, min(start + _RUN, stop)):
                x = values[k] * 1.0
                report = report if x == x else HAS_NAN
                sums = add(sums, lens(x), _weight(weights, indices[k]), shifts[line])
            m = merge(m, from_sums(sums, shifts[line]))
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
    line, stop = cuts[task], starts[cuts[task + 1]]
    while line < cuts[task + 1]:
        # Without weights, where a line ends does not matter, and guessing it is slow.
        end = cuts[task + 1] if weights is None else line + 1
        weight, stop = _weight(weights, line), starts[end]
        for k in range(starts[line], stop):
            x, at = values[k] * 1.0, first + indices[k] * SUMS
            report = report if x == x else HAS_NAN
            _write(room, at, 1, add(_read_sums(room, at), lens(x), weight, shifts[indices[k]]))
        line = end
    for feature in range(features):
        m = from_sums(_read_sums(room, first + feature * SUMS), shifts[feature])
        _write(tables, task * features * FIELDS + feature, features, m)
    return report


@formula
def fit_task(
    task: int, cuts: Any, starts: Any, values: Any, sizes: Any, table: Any, lens: Lens, rule: Rule
) -> int:
    """Write each line's two parameters to `table`, for a rule to which zeros do not matter."""
    lines, complete = sizes[0], sizes[1]
    for line in range(cuts[task], cuts[task + 1]):
        sums = no_sums(0.0)
        for k in range(starts[line], starts[line + 1]):
            sums = add(sums, lens(values[k] * 1.0), 1.0, 0.0)
        m: Moments = from_sums(sums, 0.0)
        first, scale = rule(m, ())
        gaps = m.weight < starts[line + 1] - starts[line]
        if not is_usable(m, first, scale) or (complete and gaps):
            return UNUSABLE
        _write(table, line, lines, (first, 1.0 / scale))
    return NO_FAULT


@formula
def map_task(
    task: int,
    cuts: Any,
    starts: Any,
    indices: Any,
    x: Panel,
    no_mask: Panel,
    out: Panel,
    parameters: Any,
    constants: Panel,
    sizes: Any,
    room: Panel,
    curve: Curve,
    refused: Refusal,
) -> int:
    """Line up a batch of values with their features' parameters, and map it as a dense row."""
    rows, features, across, x_size, out_size = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]
    table = window(room, 8 * task * rows * BATCH, 8 * BATCH, 8)
    staged, owners = as_reals(table), stack_integers(BATCH)
    mapping, fault = mapping_of(curve, constants, refused), NO_FAULT
    line, stop = cuts[task], starts[cuts[task + 1]]
    for start in range(starts[line], stop, BATCH):
        count, done = min(BATCH, stop - start), 0
        if across:
            for i in range(count):
                owners[i] = indices[start + i]
        while not across and done < count:
            end = min(starts[line + 1] - start, count)
            for i in range(done, end):
                owners[i] = min(line, features - 1)  # all lines can be one feature
            line, done = line + (end < count), end
        for row in range(rows):
            for i in range(count):
                staged[row * BATCH + i] = look_up(parameters, row * features + owners[i])
        panels = window(x, start * x_size, 0, 0), no_mask, window(out, start * out_size, 0, 0)
        fault = min(fault, map_across(panels, table, mapping, count, 1, 1))
    return fault
