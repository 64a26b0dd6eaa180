"""Kernels for order statistics: count or collect the values under each leaf of a tree."""

import functools
from typing import Any

import numpy as np

from fastnorm.core.dtypes import DType
from fastnorm.core.layout import Ints
from fastnorm.engines.cuda.grid import Walk
from fastnorm.engines.cuda.kernels.indexing import row_steps, run_at, seat_of
from fastnorm.engines.cuda.runtime import cuda, gpu
from fastnorm.formulas.radix import WATCHFUL_DEPTH, digits_of, key_of, slot_of, slots_per_node

_integers, _nodes, _reals = (gpu.viewer(np.dtype(name)) for name in ("i8", "i4", "f8"))
_atomic_min, _atomic_increment = gpu.atomic_min, gpu.atomic_increment


@gpu.device_function
def count(to: Ints, x: float, leaf: int, slot: int, levels: Any) -> None:
    """Blocks spread over several copies of the tallies, so that fewer contend for a counter."""
    tallies, copies, leaves = to
    slots = leaves * slots_per_node(levels[0])
    mine = tallies + 8 * (cuda.blockIdx.x % copies) * (slots + 2 * leaves)
    _atomic_increment(mine + 8 * slot)
    if levels[1] >= WATCHFUL_DEPTH:
        extremes, key = mine + 8 * (slots + 2 * leaf), key_of(x)
        seen = _integers(extremes, 2, 8)
        if key < seen[0]:
            _atomic_min(extremes, key)
        if ~key < seen[1]:
            _atomic_min(extremes + 8, ~key)


@gpu.device_function
def keep(to: Ints, x: float, leaf: int, slot: int, levels: Any) -> None:
    cursors, ends, candidates = to
    at = _atomic_increment(cursors + 8 * leaf)
    if at < _integers(ends, leaf + 1, 8)[leaf]:
        _reals(candidates, at + 1, 8)[at] = x


@functools.cache
def sift_kernel(dtype: DType, take: Any) -> Any:
    """One value at a time, since the atomics set the pace and not the loads."""
    load = gpu.loader(dtype, 1)

    def sift(walk: Walk, x: int, unused: int, tree: Ints, to: Ints) -> None:
        """`tree` is the addresses of its three arrays, then the lengths of the last two."""
        children, levels = _nodes(tree[1], tree[3], 4), _integers(tree[2], tree[4], 8)
        bits, depth, x_step = levels[0], levels[1], row_steps(walk)[0]
        for task in range(cuda.blockIdx.x, walk.tasks, cuda.gridDim.x):
            seat = seat_of(task, walk)
            row = seat.start
            while row < seat.stop:
                run = run_at(row, seat, walk, x, 0)
                root = _integers(tree[0] + 8 * seat.column, 3, 8 * walk.features)
                for done in range(run.rows):
                    value = load(run.x + done * x_step)[0]
                    node = root[0] if value == value else 0
                    digits = digits_of(key_of(value), root[1], root[2])
                    for level in range(depth):
                        node = children[levels[2 + level] + slot_of(node, digits, level, bits)]
                    if node:
                        take(to, value, np.int64(node), slot_of(node, digits, depth, bits), levels)
                row = run.end

    return gpu.Kernel(sift)
