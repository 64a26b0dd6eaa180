"""Device functions that turn a thread's number into its features and addresses."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastnorm.core.dtypes import FLOAT64, INT64
from fastnorm.core.types import DType, Ints
from fastnorm.formulas.ops import formula
from ..grid import BATCH, Grid
from ..runtime import cuda, gpu

THREADS = gpu.THREADS
ANY_LENGTH = 2**30  # for a view whose end no kernel needs to know
integers, reals = gpu.viewer(INT64), gpu.viewer(FLOAT64)


class Assignment(NamedTuple):
    """A thread's column and rows in one task. If its column is past the last, it has no rows."""

    column: int
    turn: int  # among the threads that share the column
    share: int
    start: int
    stop: int


class Run(NamedTuple):
    """A thread's evenly spaced rows: where the first is in each operand, and how many."""

    x: int
    other: int
    rows: int
    end: int  # the row at which the next run starts


@formula
def split(count: int, size: int) -> tuple[int, int]:
    """`divmod`, without the work that negative numbers would need."""
    whole = np.int64(np.uint64(count) // np.uint64(size))
    return whole, count - whole * size  # type: ignore[return-value]


@gpu.device_function
def assignment_of(task: int, grid: Grid) -> Assignment:
    thread = cuda.threadIdx.x
    share, strip = split(task, (grid.columns + grid.column_threads - 1) // grid.column_threads)
    column = strip * grid.column_threads + (thread // grid.column_unit & grid.column_threads - 1)
    start = share * grid.share
    stop = min(start + grid.share, grid.rows) if column < grid.columns else start
    return Assignment(column, thread // grid.row_unit & grid.row_threads - 1, share, start, stop)


@formula
def offsets(axes: tuple[Ints, ...], index: int) -> tuple[int, int]:
    x = other = 0
    for axis in range(len(axes) - 1):
        size, x_stride, other_stride = axes[axis]
        index, within = split(index, size)
        x, other = x + within * x_stride, other + within * other_stride
    return x + index * axes[-1][1], other + index * axes[-1][2]


@formula
def run_at(row: int, own: Assignment, grid: Grid, x: int, other: int) -> Run:
    height = grid.reduced[0][0]
    end = min(own.stop, row + height - split(row, height)[1])
    across, down = offsets(grid.kept, own.column), offsets(grid.reduced, row + own.turn)
    rows = split(end - row - own.turn + grid.row_threads - 1, grid.row_threads)[0]
    return Run(x + across[0] + down[0], other + across[1] + down[1], rows, end)


@formula
def row_steps(grid: Grid) -> tuple[int, int]:
    """Bytes from one of a thread's rows to its next, in each operand."""
    return grid.reduced[0][1] * grid.row_threads, grid.reduced[0][2] * grid.row_threads


@formula
def feature_of(position: int, grid: Grid) -> tuple[int, int]:
    """The feature at a position in a joined row, and which of its copies that is."""
    period = grid.width * grid.joined
    feature = position // period * grid.width + position % grid.width
    return feature, position % period // grid.width


def batch_loader(dtype: DType, count: int, to: DType = FLOAT64) -> Any:
    """`load(batch, address, step, rows)` fills a (BATCH, count) array, repeating its last row."""
    load_vector = gpu.loader(dtype, count, to)

    @gpu.device_function
    def load(batch: Any, address: int, step: int, rows: int) -> None:
        for row in range(BATCH):  # with no branch between them, the loads overlap
            values = load_vector(address)
            for i in range(count):
                batch[row, i] = values[i]
            address += step * (row + 1 < rows)

    return load


@functools.cache
def reader(dtype: DType, to: DType) -> Any:
    """`read(address, index)`: one element of an array."""
    load, itemsize = gpu.loader(dtype, 1, to), dtype.itemsize
    return gpu.device_function(lambda address, index: load(address + itemsize * index)[0])


@functools.cache
def writer(dtype: DType, real: DType) -> Any:
    """`write(address, index, value)`, for a value of the type `real`."""
    store, itemsize = gpu.storer(dtype, 1), dtype.itemsize

    @gpu.device_function
    def write(address: int, index: int, value: float) -> None:
        cell = cuda.local.array(1, real)
        cell[0] = value
        store(address + itemsize * index, cell)

    return write


read_real, write_real = reader(FLOAT64, FLOAT64), writer(FLOAT64, FLOAT64)
read_integer = reader(INT64, INT64)


class Table(NamedTuple):
    """Two arrays of one shape. Each axis is its size and their strides, innermost first."""

    x: int
    other: int
    features: int
    kept: tuple[Ints, ...]
    reduced: tuple[Ints, ...]


@gpu.device_function
def addresses(table: Table, sample: int, feature: int) -> tuple[int, int]:
    down, across = offsets(table.reduced, sample), offsets(table.kept, feature)
    return table.x + down[0] + across[0], table.other + down[1] + across[1]


@gpu.device_function
def cells_of_thread(count: int) -> range:
    return range(cuda.blockIdx.x * THREADS + cuda.threadIdx.x, count, cuda.gridDim.x * THREADS)


def thread_merger(fields: int, dtype: DType, combine: Any) -> Any:
    """`merge(own, unit, count)` gives each of `count` threads, `unit` apart, the same total.

    `own` is a local array, and `combine(own, other, is_second)` updates it with another thread's.
    The whole block must call.
    """
    swap_in_warp, warp = gpu.swap_in_warp, gpu.WARP

    @gpu.device_function
    def merge(own: Any, unit: int, count: int) -> None:
        shared, other = cuda.shared.array((fields, THREADS), dtype), cuda.local.array(fields, dtype)
        thread, bit = cuda.threadIdx.x, unit
        while bit < unit * count:
            if bit < warp:
                for field in range(fields):
                    other[field] = swap_in_warp(own[field], bit)
            else:
                for field in range(fields):
                    shared[field, thread] = own[field]
                cuda.syncthreads()
                for field in range(fields):
                    other[field] = shared[field, thread ^ bit]
                cuda.syncthreads()
            combine(own, other, thread & bit != 0)
            bit *= 2

    return merge


def tuple_maker(length: int, make: Any) -> Any:
    """`f(arguments)`: the tuples `make(i, arguments)` joined, which can stay in registers."""
    if length == 1:
        return gpu.device_function(lambda given: make(0, given))
    shorter = tuple_maker(length - 1, make)
    return gpu.device_function(lambda given: shorter(given) + make(length - 1, given))
