"""Device functions that turn a thread's number into its features and addresses."""

from typing import Any, NamedTuple

from fastnorm.core.dtypes import FLOAT64, DType
from fastnorm.core.layout import Ints
from fastnorm.engines.cuda.grid import BATCH, Walk
from fastnorm.engines.cuda.runtime import cuda, gpu
from fastnorm.formulas.ops import formula

_load_real, _store_real = gpu.loader(FLOAT64, 1), gpu.storer(FLOAT64, 1)


class Seat(NamedTuple):
    """A thread's place in one task. If its column is past the last, it has no rows."""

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
def seat_of(task: int, walk: Walk) -> Seat:
    thread = cuda.threadIdx.x
    strips = (walk.columns + walk.column_threads - 1) // walk.column_threads
    column = task % strips * walk.column_threads + thread // walk.column_unit % walk.column_threads
    start = task // strips * walk.share
    stop = min(start + walk.share, walk.rows) if column < walk.columns else start
    return Seat(column, thread // walk.row_unit % walk.row_threads, task // strips, start, stop)


@formula
def _offsets(axes: tuple[Ints, ...], index: int) -> tuple[int, int]:
    x = other = 0
    for size, x_stride, other_stride in axes:
        x += index % size * x_stride
        other += index % size * other_stride
        index //= size
    return x, other


@formula
def run_at(row: int, seat: Seat, walk: Walk, x: int, other: int) -> Run:
    height = walk.reduced[0][0]
    end = min(seat.stop, row + height - row % height)
    across, down = _offsets(walk.kept, seat.column), _offsets(walk.reduced, row + seat.turn)
    rows = (end - row - seat.turn + walk.row_threads - 1) // walk.row_threads
    return Run(x + across[0] + down[0], other + across[1] + down[1], rows, end)


@formula
def row_steps(walk: Walk) -> tuple[int, int]:
    """Bytes from one of a thread's rows to its next, in each operand."""
    return walk.reduced[0][1] * walk.row_threads, walk.reduced[0][2] * walk.row_threads


@formula
def feature_of(folded: int, walk: Walk) -> tuple[int, int]:
    """The feature at a position in the folded row, and which of its copies that is."""
    period = walk.width * walk.fold
    return folded // period * walk.width + folded % walk.width, folded % period // walk.width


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
def read_real(table: int, index: int) -> float:
    return _load_real(table + 8 * index)[0]


@gpu.device_function
def write_real(table: int, index: int, value: float) -> None:
    cell = cuda.local.array(1, FLOAT64)
    cell[0] = value
    _store_real(table + 8 * index, cell)


def tuple_maker(length: int, make: Any) -> Any:
    """`f(arguments)`: the tuples `make(i, arguments)` joined, which can stay in registers."""
    if length == 1:
        return gpu.device_function(lambda given: make(0, given))
    shorter = tuple_maker(length - 1, make)
    return gpu.device_function(lambda given: shorter(given) + make(length - 1, given))
