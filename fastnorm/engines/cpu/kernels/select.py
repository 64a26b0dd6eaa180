"""Kernels for order statistics: count or collect the values under each leaf, then select."""

from typing import Any, NamedTuple

from fastnorm.engines.faults import NO_FAULT
from fastnorm.formulas import radix
from fastnorm.formulas.ops import NAN, formula, where
from ..simd import memory, pointers
from ..simd.features import stack_matrix
from ..simd.vector import LANES
from ..tiling import Geometry, Operands, operands_at, region_of, run_length
from .moments import AHEAD

SELECT_BATCH = 4  # features in a task
MERGED_SLOTS = 2048  # likewise
_BATCH = 384  # values; several rows of any strip that tiling gives these kernels
_STAGED = _BATCH + LANES
_ROOTS = 3 * _BATCH
_MAX_PENDING = 64


class Batch(NamedTuple):
    """Values on their way down the tree. Each step is a loop of its own, which can vectorise."""

    values: Any
    roots: Any  # three rows of _BATCH: for each value, its feature's column of `Tree.roots`
    digits: Any
    nodes: Any
    slots: Any


@formula
def _copy_roots(
    batch: Batch, tree: radix.Tree, g: Geometry, first: int, width: int, size: int
) -> None:
    """Prepare for `size` values that cycle through `width` features, from `first` on."""
    feature = 0
    for i in range(size):
        for field in range(3):
            batch.roots[field * _BATCH + i] = tree.roots[field * g.features + first + feature]
        feature = 0 if feature + 1 == width else feature + 1


@formula
def _descend(batch: Batch, size: int, tree: radix.Tree) -> None:
    values, roots, digits, nodes, slots = batch
    bits = tree.size.bits
    for i in range(size):
        least, shared = roots[_BATCH + i], roots[2 * _BATCH + i]
        digits[i] = radix.digits_of(radix.key_of(values[i]), least, shared)
        nodes[i] = roots[i] * (values[i] == values[i])
    for level in range(tree.size.depth):
        start = tree.levels[level]
        for i in range(size):
            slots[i] = start + radix.slot_of(nodes[i], digits[i], level, bits)
        for i in range(size):
            nodes[i] = pointers.look_up(tree.children, slots[i])


@formula
def _visit(task: int, g: Geometry, operands: Any, tree: radix.Tree, take: Any, to: Any) -> None:
    """Call `take(to, batch, size, tree)` until each value of a region has reached its leaf."""
    region, staged = region_of(task, g), stack_matrix(1, _STAGED)
    digits = pointers.stack_integers(_BATCH)
    nodes = pointers.stack_integers(_BATCH)
    slots = pointers.stack_integers(_BATCH)
    batch = Batch(pointers.as_reals(staged), pointers.stack_integers(_ROOTS), digits, nodes, slots)
    if g.across:
        _copy_roots(batch, tree, g, region.feature, region.width, _BATCH)
    sample = region.start
    while sample < region.stop:
        height = run_length(g, sample, region.stop)
        source, mask, _ = operands_at(operands, g, region.feature, sample)
        rows, length = (height, region.width) if g.across else (region.width, height)
        size = 0
        for row in range(rows):
            if not g.across:
                _copy_roots(batch, tree, g, region.feature + row, 1, min(length, _BATCH))
            for column in range(0, length, LANES):
                memory.prefetch(source, row + 32 * g.across, column + AHEAD * (1 - g.across))
                hidden = memory.load(mask, row, column, length - column)
                x = memory.load(source, row, column, length - column)
                memory.store(staged, 0, size, LANES, where(hidden == 0.0, x, NAN))
                size += min(LANES, length - column)
                ended = column + LANES >= length
                if g.across:
                    full = ended and (size + length > _BATCH or row + 1 == rows)
                else:
                    full = ended or size == _BATCH
                if full:
                    _descend(batch, size, tree)
                    take(to, batch, size, tree)
                    size = 0
        sample += height


@formula
def _count(to: tuple[Any, int], batch: Batch, size: int, tree: radix.Tree) -> None:
    (histograms, first), (bits, depth, leaves) = to, tree.size
    for i in range(size):
        batch.slots[i] = first + radix.slot_of(batch.nodes[i], batch.digits[i], depth, bits)
    # Misses are left out with no branch. All tasks would otherwise fight over their counters.
    hits = 0
    for i in range(size):
        batch.slots[hits] = batch.slots[i]
        hits += batch.nodes[i] != 0
    for i in range(hits):
        histograms[batch.slots[i]] += 1
    for i in range(size if depth >= radix.EXTREMES_DEPTH else 0):
        at = first + leaves * radix.slots_per_node(bits) + 2 * batch.nodes[i]
        key = radix.key_of(batch.values[i])
        if key < histograms[at]:
            histograms[at] = key
        if ~key < histograms[at + 1]:
            histograms[at + 1] = ~key


@formula
def histogram_task(
    task: int, g: Geometry, operands: Operands, tree: radix.Tree, histograms: Any
) -> int:
    """Count into this share's own copy of the histogram."""
    to = histograms, region_of(task, g).start // g.share * radix.histogram_length(tree.size)
    _visit(task, g, operands, tree, _count, to)
    return NO_FAULT


@formula
def _keep(to: tuple[radix.Buckets, int, bool], batch: Batch, size: int, tree: radix.Tree) -> None:
    (cursors, ends, candidates), spacing, contended = to
    for i in range(size):
        leaf = batch.nodes[i]
        if leaf:
            if contended:
                at = pointers.fetch_and_add(cursors, leaf * spacing, 1)
            else:
                at = cursors[leaf * spacing]
                cursors[leaf * spacing] = at + 1
            if at < ends[leaf]:  # false only if the data has changed since it was counted
                candidates[at] = batch.values[i]


@formula
def collect_task(
    task: int, g: Geometry, operands: Operands, tree: radix.Tree, to: tuple[radix.Buckets, int]
) -> int:
    """`to` also has the spacing of the cursors."""
    _visit(task, g, operands, tree, _keep, (*to, g.share < g.samples))
    return NO_FAULT


class Copies(NamedTuple):
    total: int
    length: int  # of a histogram
    counts: int  # the part of it that comes before the extremes


@formula
def merge_copies_task(task: int, copies: Copies, histograms: Any) -> int:
    """Merge one stretch of the histograms into the first."""
    start, stop = task * MERGED_SLOTS, min((task + 1) * MERGED_SLOTS, copies.length)
    for copy in range(1, copies.total):
        other = pointers.advanced(histograms, copy * copies.length)
        for i in range(start, min(stop, copies.counts)):
            histograms[i] += other[i]
        for i in range(max(start, copies.counts), stop):
            histograms[i] = min(histograms[i], other[i])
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


class SelectSizes(NamedTuple):
    features: int
    ranks: int  # for each feature


@formula
def select_task(task: int, sizes: SelectSizes, values: Any, wanted: Any, found: Any) -> int:
    """Quickselect. Each of `wanted` is the start of a stretch, a position in it, and its end.

    Positions rise, so each search starts from the partitions that the one before left pending.
    """
    features, each = sizes
    pending = pointers.stack_integers(_MAX_PENDING)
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
