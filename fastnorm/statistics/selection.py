"""Exact order statistics by narrowing histograms, in memory that does not grow with the data.

Each pass counts, for every stretch of values that still holds a wanted rank, how many fall in
each of its sub-stretches. Counts from chunks, threads and GPU blocks simply add. Once few
candidates remain, a last pass collects them and a quickselect finishes.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnorm import engines
from fastnorm.arrays.device import DeviceArray
from fastnorm.arrays.sparse import SparseMatrix
from fastnorm.core.groups import Groups
from fastnorm.core.types import Floats
from fastnorm.engines.cpu.selection import select
from fastnorm.engines.protocol import Counter
from fastnorm.formulas.moments import Moments
from fastnorm.formulas.radix import Buckets, Tree, TreeSize, merge_histograms, ordered
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.source import Source

type Integers = NDArray[np.int64]

MAX_CANDIDATES = 2**20
MAX_BINS = 2**19
_MAX_BITS, _SMALL_SHARE = 10, 128
CHANGED = "the data changed between passes; quantiles must read the same values again"


def _require_same_counts(found: Integers, expected: Integers) -> None:
    if not np.array_equal(found[1:], expected[1:]):
        raise ValueError(CHANGED)


def _root_tree(m: Moments, bits: int) -> Tree:
    least, greatest = (ordered((end + 0.0).view(np.int64)) for end in (m.low, m.high))
    span = greatest.view(np.uint64) - least.view(np.uint64)
    shared = np.clip(64 - np.frexp(span.astype(np.float64))[1], 0, 63)
    roots = np.array([np.arange(1, len(span) + 1), least, shared])
    size = TreeSize(bits, depth=0, leaves=len(span) + 1)
    return Tree(roots, np.zeros(1, np.int32), np.zeros(0, np.int64), size)


def _deepened(tree: Tree, children: NDArray[Any], leaves: int) -> Tree:
    levels = np.append(tree.levels, len(tree.children))
    size = TreeSize(tree.size.bits, len(levels), leaves)
    return Tree(tree.roots, np.concatenate([tree.children, children]), levels, size)


def _engine_for(groups: Groups | None, chunk: Chunk) -> Counter:
    if groups:
        if not (isinstance(chunk.x, DeviceArray) and chunk.keys):
            raise TypeError("quantiles within groups need all their chunks on the host or on a GPU")
        return engines.grouped_on_gpu(chunk.keys, groups)
    if isinstance(chunk.x, SparseMatrix):
        raise TypeError("quantiles need one sparse matrix; join these with scipy's vstack")
    return engines.choose_strided(chunk.gathered().x)


def _histogram_of(groups: Groups | None, tree: Tree, chunk: Chunk) -> Integers | None:
    if not chunk.x.size:
        return None
    copies = _engine_for(groups, chunk).histogram(chunk.x, chunk.mask, chunk.axes, tree)
    return merge_histograms(tree.size.leaves, copies)


def _count(source: Source, groups: Groups | None, tree: Tree) -> tuple[Integers, Floats, Floats]:
    """One pass: each leaf's count for each digit, and its extremes, or NaN if not yet tracked."""
    leaves = tree.size.leaves
    merge = functools.partial(merge_histograms, leaves)
    found = source.fold(functools.partial(_histogram_of, groups, tree), merge)
    (histogram,) = tree.empty_histograms(1) if found is None else found
    counts, extremes = histogram[: -2 * leaves], histogram[-2 * leaves :]
    low, high = (ordered(keys).view(np.float64) for keys in (extremes[0::2], ~extremes[1::2]))
    return counts.reshape(leaves, -1), low, high


def _buckets_of(
    groups: Groups | None, tree: Tree, starts: Integers, ends: Integers, chunk: Chunk
) -> Buckets:
    buckets = Buckets(starts.copy(), ends, np.empty(ends[-1]))
    if chunk.x.size:
        _engine_for(groups, chunk).collect(chunk.x, chunk.mask, chunk.axes, tree, buckets)
    return buckets


def _append(starts: Integers, a: Buckets, b: Buckets) -> Buckets:
    counts = b.cursors - starts
    if (a.cursors + counts <= a.ends).all():
        within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        to, found = (np.repeat(first, counts) + within for first in (a.cursors, starts))
        a.values[to] = b.values[found]
    return a._replace(cursors=a.cursors + counts)


def _select(
    source: Source,
    groups: Groups | None,
    tree: Tree,
    sizes: Integers,
    leaf: Integers,
    rank: Integers,
) -> Floats:
    """The last pass. Leaf 0 stands for a value that is known already."""
    room = sizes + (sizes >> 8)  # equal buckets would all fill the same cache sets
    starts = np.cumsum(room) - room
    ends = starts + sizes
    collect = functools.partial(_buckets_of, groups, tree, starts, ends)
    buckets = source.fold(collect, functools.partial(_append, starts))
    _require_same_counts(buckets.cursors if buckets else starts, ends)
    assert buckets
    first = starts[leaf]
    return select(buckets.values, np.stack([first, first + rank, ends[leaf]], axis=-1))


def order_statistics(
    source: Source, m: Moments, rank: Integers, few: int, groups: Groups | None = None
) -> Floats:
    """The values at `rank`, of shape (features, n), given the features' moments.

    A rank may be below the one before it only if it stands earlier in its row too. Narrowing
    stops at `few` candidates for each feature, or at a small share of them all. With `groups`,
    the data is on a GPU, and the features are those of each group in turn.
    """
    features = len(rank)
    sizes = np.append(0, m.weight).astype(np.int64)
    low, high = np.append(np.nan, m.low), np.append(np.nan, m.high)
    leaf = np.where(sizes[1:] > 0, np.arange(1, features + 1), 0)[:, None] + np.zeros_like(rank)
    bits = min(MAX_BINS // rank.size, int(sizes.max()) // 4).bit_length() - 1
    tree = _root_tree(m, min(max(bits, 2), _MAX_BITS))
    enough = max(few * max(features, 8), int(sizes.sum()) // _SMALL_SHARE)
    budget = min(enough, max(MAX_CANDIDATES, 4 * rank.size))
    values, counts = np.full(rank.shape, np.nan), None

    while True:
        # A leaf's first and last values are known, and so are all of a run of ties.
        last = (rank == sizes[leaf] - 1) | (low == high)[leaf]
        for known, ends in (rank == 0, low), (last, high):
            found = known & ~np.isnan(ends)[leaf] & (leaf > 0)
            values[found], leaf[found] = ends[leaf[found]], 0
        if not leaf.any():
            return values
        if counts is not None:
            tree, sizes, leaf, rank = _descend(tree, counts, leaf, rank)
        if sizes.sum() <= budget:
            return np.where(leaf > 0, _select(source, groups, tree, sizes, leaf, rank), values)
        counts, low, high = _count(source, groups, tree)
        _require_same_counts(counts.sum(axis=1), sizes)


def _descend(
    tree: Tree, counts: Integers, leaf: Integers, rank: Integers
) -> tuple[Tree, Integers, Integers, Integers]:
    """Give the tree a new leaf for each digit under which a wanted rank lies."""
    flat = counts.ravel()
    before = np.cumsum(flat) - flat
    wanted = leaf > 0
    position = before[leaf[wanted] * counts.shape[1]] + rank[wanted]
    slot = np.searchsorted(before, position, side="right") - 1
    kept = np.unique(slot)
    children = np.zeros(flat.size, np.int32)
    children[kept] = np.arange(1, len(kept) + 1)
    leaf, rank = np.zeros_like(leaf), np.zeros_like(rank)
    leaf[wanted], rank[wanted] = children[slot], position - before[slot]
    return _deepened(tree, children, len(kept) + 1), np.append(0, flat[kept]), leaf, rank
