"""Kernels for order statistics: count or collect the values under each leaf of a tree."""

from typing import Any, NamedTuple

import numpy as np

from fastnorm.core.dtypes import FLOAT64, INT32, exact_float
from fastnorm.core.types import DType
from fastnorm.formulas import radix
from ..grid import BATCH, Grid
from ..runtime import cuda, gpu, kernel
from . import indexing
from .indexing import Table, read_integer, write_real

_atomic_min, _atomic_increment = gpu.atomic_min, gpu.atomic_increment
_read_node = indexing.reader(INT32, INT32)


class DeviceTree(NamedTuple):
    """The addresses of a `Tree`'s arrays."""

    roots: int
    children: int
    levels: int
    features: int
    size: radix.TreeSize


class DeviceHistograms(NamedTuple):
    address: int
    copies: int  # a power of two


class DeviceBuckets(NamedTuple):
    cursors: int
    ends: int
    values: int


@gpu.device_function
def count(to: DeviceHistograms, x: float, leaf: int, slot: int, size: radix.TreeSize) -> None:
    """Blocks spread over several copies of the histogram, so that fewer contend for a counter."""
    mine = to.address + 8 * (cuda.blockIdx.x & to.copies - 1) * radix.histogram_length(size)
    _atomic_increment(mine + 8 * slot)
    if size.depth >= radix.EXTREMES_DEPTH:
        extremes = mine + 8 * (size.leaves * radix.slots_per_node(size.bits) + 2 * leaf)
        key = radix.key_of(x)
        if key < read_integer(extremes, 0):
            _atomic_min(extremes, key)
        if ~key < read_integer(extremes, 1):
            _atomic_min(extremes + 8, ~key)


@gpu.device_function
def keep(to: DeviceBuckets, x: float, leaf: int, slot: int, size: radix.TreeSize) -> None:
    at = _atomic_increment(to.cursors + 8 * leaf)
    if at < read_integer(to.ends, leaf):
        write_real(to.values, at, x)


@gpu.device_function
def _root_of(tree: DeviceTree, feature: int) -> tuple[int, int, int]:
    at, step = tree.roots + 8 * feature, tree.features
    return read_integer(at, 0), read_integer(at, step), read_integer(at, 2 * step)


def _visitor(take: Any, levels: int) -> Any:
    """`visit(x, root, tree, to)`. `levels` is the tree's depth, or 2 for any greater one."""

    @gpu.device_function
    def visit(x: float, root: tuple[int, int, int], tree: DeviceTree, to: Any) -> None:
        if x != x:
            return
        (node, least, shared), (bits, depth, _) = root, tree.size
        digits, level = radix.digits_of(radix.key_of(x), least, shared), 0
        if levels:  # the first level starts at 1
            node, level = _read_node(tree.children + 4, radix.slot_of(node, digits, 0, bits)), 1
            while levels > 1 and node and level < depth:
                start = read_integer(tree.levels, level)
                node = _read_node(tree.children, start + radix.slot_of(node, digits, level, bits))
                level += 1
        if node or not levels:
            take(to, x, np.int64(node), radix.slot_of(node, digits, depth, bits), tree.size)

    return visit


@kernel
def visit_kernel(dtype: DType, take: Any, levels: int) -> Any:
    value_type, visit = exact_float(dtype), _visitor(take, levels)
    load = indexing.batch_loader(dtype, 1, value_type)

    def visit_all(grid: Grid, x: int, unused: int, tree: DeviceTree, to: Any) -> None:
        values, step = cuda.local.array((BATCH, 1), value_type), indexing.row_steps(grid)[0]
        for task in range(cuda.blockIdx.x, grid.tasks, cuda.gridDim.x):
            own = indexing.assignment_of(task, grid)
            row = own.start
            while row < own.stop:
                run, root = indexing.run_at(row, own, grid, x, 0), _root_of(tree, own.column)
                for done in range(0, run.rows, BATCH):
                    load(values, run.x + done * step, step, run.rows - done)
                    for b in range(BATCH):
                        if done + b < run.rows:
                            visit(values[b, 0], root, tree, to)
                row = run.end

    return visit_all


@kernel
def grouped_visit_kernel(dtype: DType, take: Any, levels: int) -> Any:
    load, visit = gpu.loader(dtype, 1, FLOAT64), _visitor(take, levels)

    def visit_all(table: Table, size: int, codes: int, tree: DeviceTree, to: Any) -> None:
        for element in indexing.cells_of_thread(size):
            sample, feature = indexing.split(element, table.features)
            code = read_integer(codes, sample)
            if code >= 0:
                x = load(indexing.addresses(table, sample, feature)[0])[0]
                visit(x, _root_of(tree, code * table.features + feature), tree, to)

    return visit_all
