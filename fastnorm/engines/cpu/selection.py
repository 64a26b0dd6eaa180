"""Launching the kernels for order statistics."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastnorm.core import prefetch
from fastnorm.core.dtypes import result_dtype
from fastnorm.core.layout import Layout, OperandTypes, canonical, ceil_div, operand_types
from fastnorm.core.records import pack
from fastnorm.core.slabs import cut_samples
from fastnorm.core.types import Array, Floats, Ints
from fastnorm.formulas.radix import Buckets, Tree, TreeSize
from .kernels.select import (
    MERGED_SLOTS,
    SELECT_BATCH,
    Copies,
    SelectSizes,
    collect_task,
    histogram_task,
    merge_copies_task,
    select_task,
)
from .runtime.compile import compiled
from .runtime.threads import Launch, launcher, side_by_side
from .simd.pointers import INTEGERS, REALS
from .tiling import Tiling, Work, tile

FEW_CANDIDATES = 2**14
_SLAB_ELEMENTS = 2**26  # in a launch, whose few tasks cannot be interrupted
_SORTED_BYTES = 2**26  # of one task's copy
_FEWEST_SORTED = 2**16  # values, for which a thread is worth starting
_TREE = Tree._make([INTEGERS, np.dtype(np.int32), INTEGERS, TreeSize])
_BUCKETS = Buckets(INTEGERS, INTEGERS, REALS), int
_FEW_LEAVES = 2**12


@functools.lru_cache(maxsize=256)
def _plan(
    shape: Ints, axes: Ints, operands: OperandTypes, task: Any, work: Work, output: Any
) -> tuple[Launch, Layout, Tiling]:
    layout = canonical(shape, axes, operands)
    tiling = tile(layout, operands, work)
    return tiling.launcher(task, _TREE, output), layout, tiling


def _launches(
    x: Array, mask: Array | None, axes: Ints, tree: Tree, *job: Any
) -> Iterator[tuple[Launch, Tiling, tuple[Any, ...]]]:
    """For each slab: its launch, its tiling, and the arguments that come before the outputs."""
    for part, part_mask in cut_samples(axes, _SLAB_ELEMENTS, x, mask):
        launch, layout, tiling = _plan(part.shape, axes, operand_types(part, part_mask, None), *job)
        packed = layout.to_memory_order(tree.roots), tree.children, tree.levels, pack(tree.size)
        yield launch, tiling, (tiling.geometry, part, part_mask, None, *packed)


def histogram(x: Array, mask: Array | None, axes: Ints, tree: Tree) -> Array:
    copies = tree.empty_histograms(0)
    job = histogram_task, Work.COUNT, INTEGERS
    for launch, tiling, arguments in _launches(x, mask, axes, tree, *job):
        if len(copies) < tiling.shares:
            copies = np.concatenate([copies, tree.empty_histograms(tiling.shares - len(copies))])
        launch((*arguments, copies))
    if len(copies) > 1:
        kernel, (total, length) = compiled(merge_copies_task, Copies, INTEGERS), copies.shape
        sizes = pack(Copies(total, length, length - 2 * tree.size.leaves))
        launcher(kernel, ceil_div(length, MERGED_SLOTS), copies.nbytes)((sizes, copies))
    return copies[:1]


def collect(x: Array, mask: Array | None, axes: Ints, tree: Tree, buckets: Buckets) -> None:
    job = collect_task, Work.COUNT if tree.size.depth else Work.COPY, _BUCKETS
    # Each of a few cursors gets a cache line of its own. Among many, tasks seldom meet.
    spacing = 16 if len(buckets.cursors) <= _FEW_LEAVES else 1
    cursors = buckets.cursors.repeat(spacing)
    for launch, _, arguments in _launches(x, mask, axes, tree, *job):
        launch((*arguments, cursors, buckets.ends, buckets.values, pack(spacing)))
    buckets.cursors[:] = cursors[::spacing]


def select(candidates: Floats, wanted: Array) -> Floats:
    """The values that sorting would put at some positions.

    `wanted` has shape (features, n, 3): the start of a stretch, a position in it, and its end.
    """
    kernel = compiled(select_task, SelectSizes, REALS, INTEGERS, REALS)
    found, tasks = np.empty(wanted.shape[:2]), ceil_div(len(wanted), SELECT_BATCH)
    launch = launcher(kernel, tasks, 32 * len(candidates))
    launch((pack(SelectSizes(*found.shape)), candidates, wanted, found))
    return found


def sorted_ranks(columns: Array, mask: Array | None, rank: Array) -> Floats:
    """For a (samples, features) matrix, the values at `rank`, of shape (features, n).

    NumPy's vectorised sort beats selection when many ranks are wanted, or the features are short.
    """
    samples, features = columns.shape
    dtype = np.promote_types(result_dtype(columns.dtype), np.float32)
    found, each = np.empty(rank.shape), samples * dtype.itemsize
    # A task takes whole cache lines of the rows, unless that would leave threads idle.
    width = min(max(16, 2**18 // samples), ceil_div(features, prefetch.threads()))
    width = max(min(width, _SORTED_BYTES // each), _FEWEST_SORTED // samples, 1)
    width = min(width, features)

    def sort(first: int) -> None:
        own = slice(first, first + width)
        rows, step = np.empty((len(rank[own]), samples), dtype), max(2**14 // width, 64)
        for block in (slice(start, start + step) for start in range(0, samples, step)):
            rows[:, block] = columns[block, own].T  # in blocks, so that both sides stay in cache
        if mask is not None:
            rows[mask[:, own].T] = np.nan
        rows.sort()
        found[own] = rows[np.arange(len(rows))[:, None], rank[own]] + 0.0

    most = max(2 * _SORTED_BYTES // (width * each), 2)
    side_by_side(sort, range(0, features, width), columns.size * dtype.itemsize, most)
    return found
