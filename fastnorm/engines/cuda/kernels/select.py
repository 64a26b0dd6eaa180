"""Kernels for order statistics: count or collect the values under each leaf of a tree."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastnorm.core.types import DType
from fastnorm.formulas import radix
from ..grid import Grid
from ..runtime import cuda, gpu
from .indexing import assignment_of, row_steps, run_at

_integers, _nodes, _reals = (gpu.viewer(np.dtype(name)) for name in ("i8", "i4", "f8"))
_atomic_min, _atomic_increment = gpu.atomic_min, gpu.atomic_increment


class DeviceTree(NamedTuple):
    """The addresses of a `Tree`'s arrays."""

    roots: int
    children: int
    levels: int
    nodes: int  # the length of `children`
    size: radix.TreeSize


class DeviceHistograms(NamedTuple):
    address: int
    copies: int


class DeviceBuckets(NamedTuple):
    cursors: int
    ends: int
    values: int


@gpu.device_function
def count(to: DeviceHistograms, x: float, leaf: int, slot: int, size: radix.TreeSize) -> None:
    """Blocks spread over several copies of the histogram, so that fewer contend for a counter."""
    mine = to.address + 8 * (cuda.blockIdx.x % to.copies) * radix.histogram_length(size)
    _atomic_increment(mine + 8 * slot)
    if size.depth >= radix.EXTREMES_DEPTH:
        extremes = mine + 8 * (size.leaves * radix.slots_per_node(size.bits) + 2 * leaf)
        key = radix.key_of(x)
        seen = _integers(extremes, 2, 8)
        if key < seen[0]:
            _atomic_min(extremes, key)
        if ~key < seen[1]:
            _atomic_min(extremes + 8, ~key)


@gpu.device_function
def keep(to: DeviceBuckets, x: float, leaf: int, slot: int, size: radix.TreeSize) -> None:
    cursors, ends, candidates = to
    at = _atomic_increment(cursors + 8 * leaf)
    if at < _integers(ends, leaf + 1, 8)[leaf]:
        _reals(candidates, at + 1, 8)[at] = x


@functools.cache
def visit_kernel(dtype: DType, take: Any) -> Any:
    """One value at a time, since the atomics set the pace and not the loads."""
    load = gpu.loader(dtype, 1)

    def visit(grid: Grid, x: int, unused: int, tree: DeviceTree, to: Any) -> None:
        bits, depth, x_step = tree.size.bits, tree.size.depth, row_steps(grid)[0]
        children, levels = _nodes(tree.children, tree.nodes, 4), _integers(tree.levels, depth, 8)
        for task in range(cuda.blockIdx.x, grid.tasks, cuda.gridDim.x):
            own = assignment_of(task, grid)
            row = own.start
            while row < own.stop:
                run = run_at(row, own, grid, x, 0)
                root = _integers(tree.roots + 8 * own.column, 3, 8 * grid.features)
                for done in range(run.rows):
                    value = load(run.x + done * x_step)[0]
                    node = root[0] if value == value else 0
                    digits = radix.digits_of(radix.key_of(value), root[1], root[2])
                    for level in range(depth):
                        node = children[levels[level] + radix.slot_of(node, digits, level, bits)]
                    if node:
                        slot = radix.slot_of(node, digits, depth, bits)
                        take(to, value, np.int64(node), slot, tree.size)
                row = run.end

    return gpu.Kernel(visit)
