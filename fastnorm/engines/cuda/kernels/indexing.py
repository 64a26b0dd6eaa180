"""Device functions that turn a thread's number into its features and addresses."""

from typing import Any, NamedTuple

from fastnorm.core.dtypes import FLOAT64
from fastnorm.core.types import DType, Ints
from fastnorm.formulas.ops import formula
from ..grid import BATCH, Grid
from ..runtime import cuda, gpu

_load_real, _store_real = gpu.loader(FLOAT64, 1), gpu.storer(FLOAT64, 1)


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


@gpu.device_function
def assignment_of(task: int, grid: Grid) -> Assignment:
    thread = cuda.threadIdx.x
    strips = (grid.columns + grid.column_threads - 1) // grid.column_threads
    column = task % strips * grid.column_threads + thread // grid.column_unit % grid.column_threads
    start = task // strips * grid.share
    stop = min(start + grid.share, grid.rows) if column < grid.columns else start
    turn = thread // grid.row_unit % grid.row_threads
    return Assignment(column, turn, task // strips, start, stop)


@formula
def offsets(axes: tuple[Ints, ...], index: int) -> tuple[int, int]:
    x = other = 0
    for size, x_stride, other_stride in axes:
        x += index % size * x_stride
        other += index % size * other_stride
        index //= size
    return x, other


@formula
def run_at(row: int, own: Assignment, grid: Grid, x: int, other: int) -> Run:
    height = grid.reduced[0][0]
    end = min(own.stop, row + height - row % height)
    across, down = offsets(grid.kept, own.column), offsets(grid.reduced, row + own.turn)
    rows = (end - row - own.turn + grid.row_threads - 1) // grid.row_threads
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


def batch_loader(dtype: DType, count: int) -> Any:
    """`load(batch, address, step, rows)` fills a (BATCH, count) array, repeating its last row."""
    load_vector = gpu.loader(dtype, count)

    @gpu.device_function
    def load(batch: Any, address: int, step: int, rows: int) -> None:
        for row in range(BATCH):  # with no branch between them, the loads overlap
            values = load_vector(address + min(row, rows - 1) * step)
            for i in range(count):
                batch[row, i] = values[i]

    return load


@gpu.device_function
def read_real(address: int, index: int) -> float:
    return _load_real(address + 8 * index)[0]


@gpu.device_function
def write_real(address: int, index: int, value: float) -> None:
    cell = cuda.local.array(1, FLOAT64)
    cell[0] = value
    _store_real(address + 8 * index, cell)


def tuple_maker(length: int, make: Any) -> Any:
    """`f(arguments)`: the tuples `make(i, arguments)` joined, which can stay in registers."""
    if length == 1:
        return gpu.device_function(lambda given: make(0, given))
    shorter = tuple_maker(length - 1, make)
    return gpu.device_function(lambda given: shorter(given) + make(length - 1, given))
