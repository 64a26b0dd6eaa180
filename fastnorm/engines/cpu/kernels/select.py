"""Kernels for order statistics: count or collect the values under each leaf, then select."""

from typing import Any, NamedTuple

from fastnorm.engines.cpu.kernels.moments import AHEAD
from fastnorm.engines.cpu.simd.features import scratch_table
from fastnorm.engines.cpu.simd.memory import Panel, load, prefetch, store
from fastnorm.engines.cpu.simd.pointers import (
    as_reals,
    fetch_and_increment,
    look_up,
    stack_integers,
)
from fastnorm.engines.cpu.simd.vector import LANES
from fastnorm.engines.cpu.tiling import Geometry, block_of, panels_at, run_length
from fastnorm.engines.jobs import NO_FAULT
from fastnorm.formulas.ops import NAN, formula, where
from fastnorm.formulas.radix import WATCHFUL_DEPTH, digits_of, key_of, slot_of, slots_per_node

SELECT_BATCH = 4  # features in a task
_BATCH = 384  # values; several rows of any strip that tiling gives these kernels
_STAGED = _BATCH + LANES
_ROOTS = 3 * _BATCH
_MAX_PENDING = 64


class Batch(NamedTuple):
    """Values on their way down the tree. Each step is a loop of its own, which can vectorise."""

    values: Any
    roots: Any  # three rows of _BATCH: the root of each value's feature
    digits: Any
    nodes: Any
    slots: Any


@formula
def _seat_features(
    batch: Batch, roots: Any, g: Geometry, first: int, width: int, size: int
) -> None:
    """Give the batch's places their features: `width` of them in turn."""
    turn = 0
    for i in range(size):
        for field in range(3):
            batch.roots[field * _BATCH + i] = roots[field * g.features + first + turn]
        turn = 0 if turn + 1 == width else turn + 1


@formula
def _descend(batch: Batch, size: int, children: Any, levels: Any) -> None:
    values, roots, digits, nodes, slots = batch
    bits = levels[0]
    for i in range(size):
        digits[i] = digits_of(key_of(values[i]), roots[_BATCH + i], roots[2 * _BATCH + i])
        nodes[i] = roots[i] * (values[i] == values[i])
    for level in range(levels[1]):
        start = levels[2 + level]
        for i in range(size):
            slots[i] = start + slot_of(nodes[i], digits[i], level, bits)
        for i in range(size):
            nodes[i] = look_up(children, slots[i])


@formula
def _visit(task: int, g: Geometry, operands: Any, tree: Any, take: Any, to: Any) -> None:
    """Call `take(to, batch, size, levels)` until each value of a block has reached its leaf."""
    roots, children, levels = tree
    block, staged = block_of(task, g), scratch_table(1, _STAGED)
    digits, nodes, slots = stack_integers(_BATCH), stack_integers(_BATCH), stack_integers(_BATCH)
    batch = Batch(as_reals(staged), stack_integers(_ROOTS), digits, nodes, slots)
    if g.across:
        _seat_features(batch, roots, g, block.feature, block.width, _BATCH)
    sample = block.start
    while sample < block.stop:
        height = run_length(g, sample, block.stop)
        source, mask, _ = panels_at(operands, g, block.feature, sample)
        rows, length = (height, block.width) if g.across else (block.width, height)
        size = 0
        for row in range(rows):
            if not g.across:
                _seat_features(batch, roots, g, block.feature + row, 1, min(length, _BATCH))
            for column in range(0, length, LANES):
                prefetch(source, row + 32 * g.across, column + AHEAD * (1 - g.across))
                hidden = load(mask, row, column, length - column)
                x = load(source, row, column, length - column)
                store(staged, 0, size, LANES, where(hidden == 0.0, x, NAN))
                size += min(LANES, length - column)
                ended = column + LANES >= length
                if g.across:
                    full = ended and (size + length > _BATCH or row + 1 == rows)
                else:
                    full = ended or size == _BATCH
                if full:
                    _descend(batch, size, children, levels)
                    take(to, batch, size, levels)
                    size = 0
        sample += height


@formula
def _count(to: Any, batch: Batch, size: int, levels: Any) -> None:
    tallies, first, leaves = to
    bits, depth = levels[0], levels[1]
    for i in range(size):
        # Misses are counted too, to save a branch, but spread out so as not to wait for each other.
        slot = slot_of(batch.nodes[i], batch.digits[i], depth, bits)
        batch.slots[i] = first + (slot if batch.nodes[i] else i & ((1 << bits) - 1))
    for i in range(size):
        tallies[batch.slots[i]] += 1
    for i in range(size if depth >= WATCHFUL_DEPTH else 0):
        at = first + leaves * slots_per_node(bits) + 2 * batch.nodes[i]
        key = key_of(batch.values[i])
        if key < tallies[at]:
            tallies[at] = key
        if ~key < tallies[at + 1]:
            tallies[at + 1] = ~key


@formula
def tally_task(
    task: int,
    g: Geometry,
    x: Panel,
    mask: Panel,
    unused: Panel,
    roots: Any,
    children: Any,
    levels: Any,
    tallies: Any,
    leaves: Any,
) -> int:
    """Count into this task's own copy of the tallies."""
    size = leaves[0] * (slots_per_node(levels[0]) + 2)
    to = tallies, block_of(task, g).start // g.share * size, leaves[0]
    _visit(task, g, (x, mask, unused), (roots, children, levels), _count, to)
    return NO_FAULT


@formula
def _keep(to: Any, batch: Batch, size: int, levels: Any) -> None:
    cursors, ends, candidates, contended = to
    for i in range(size):
        leaf = batch.nodes[i]
        if leaf:
            if contended:
                at = fetch_and_increment(cursors, leaf)
            else:
                at = cursors[leaf]
                cursors[leaf] = at + 1
            if at < ends[leaf]:  # false only if the data has changed since it was counted
                candidates[at] = batch.values[i]


@formula
def collect_task(
    task: int,
    g: Geometry,
    x: Panel,
    mask: Panel,
    unused: Panel,
    roots: Any,
    children: Any,
    levels: Any,
    cursors: Any,
    ends: Any,
    candidates: Any,
) -> int:
    to = cursors, ends, candidates, g.share < g.samples
    _visit(task, g, (x, mask, unused), (roots, children, levels), _keep, to)
    return NO_FAULT


@formula
def _partition(values: Any, start: int, stop: int, pivot: float, ties_first: bool) -> int:
    """Lomuto's partition with no branch on the data. Returns where the second part starts."""
    boundary = start
    for i in range(start, stop):
        value = values[i]
        values[i] = values[boundary]
        values[boundary] = value
        boundary += (value <= pivot) if ties_first else (value < pivot)
    return boundary


@formula
def _pivot(values: Any, start: int, stop: int, seed: int) -> float:
    """The median of three values picked by `seed`, which no order of the data defeats."""
    size = stop - start
    a = values[start + ((seed & 0x3FF) * size >> 10)]
    b = values[start + ((seed >> 10 & 0x3FF) * size >> 10)]
    c = values[start + ((seed >> 20 & 0x3FF) * size >> 10)]
    return float(max(min(a, b), min(max(a, b), c)))


@formula
def select_task(task: int, shape: Any, values: Any, wanted: Any, found: Any) -> int:
    """Quickselect. Each of `wanted` is the start of a stretch, a position in it, and its end.

    Positions rise, so each search starts from the partitions that the one before left pending.
    """
    features, each = shape[0], shape[1]
    pending = stack_integers(_MAX_PENDING)
    pending[0] = top = start = 0
    seed = task
    for k in range(task * SELECT_BATCH * each, min((task + 1) * SELECT_BATCH, features) * each):
        position, end = wanted[3 * k + 1], wanted[3 * k + 2]
        if end == 0:
            continue
        if position >= pending[0]:
            start, pending[0], top = wanted[3 * k], end, 0
        while start <= position:
            stop = pending[top]
            if position >= stop:
                start, top = stop, top - 1
                continue
            seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
            pivot = _pivot(values, start, stop, seed >> 1)
            middle = _partition(values, start, stop, pivot, False)
            if middle == start:  # the pivot is the least, so its copies are now in their places
                start = _partition(values, start, stop, pivot, True)
            elif position >= middle:
                start = middle
            else:
                top = min(top + 1, _MAX_PENDING - 1)
                pending[top] = middle
        found[k] = values[position]
    return NO_FAULT
