"""The kernel for moving z-scores: a thread walks down one feature of a batch of series."""

from typing import Any, NamedTuple

from fastnorm.core.dtypes import FLOAT64
from fastnorm.core.types import DType
from fastnorm.engines.moving import Access, Series, walks
from fastnorm.formulas.moments import identity
from fastnorm.formulas.moving import Rule
from fastnorm.formulas.ops import NAN, formula
from ..runtime import gpu, kernel
from .indexing import ANY_LENGTH, Table, cells_of_thread, integers, offsets, writer

_load_series = gpu.record_loader(Series)
Column = tuple[int, int]  # its first value's address, and the step to the next


class Plan(NamedTuple):
    series: int  # an address, as are the next two
    order: int
    states: int
    series_count: int
    batch: int
    window: int
    state_rows: int


def _column_access(dtype: DType) -> tuple[Any, Any]:
    load, store = gpu.loader(dtype, 1), writer(dtype, FLOAT64)

    @gpu.device_function
    def read(column: Column, row: int, count: int) -> float:
        return load(column[0] + row * column[1])[0]

    @gpu.device_function
    def write(column: Column, row: int, count: int, value: float) -> None:
        store(column[0] + row * column[1], 0, value)

    return read, write


@formula
def _nothing(column: Column, row: int, count: int) -> None:
    return None


@kernel
def moving_kernel(source: DType, target: DType, windowed: bool, ordered: bool) -> Any:
    read, write = _column_access(source)[0], _column_access(target)[1]
    walk = walks(Access(read, write, *_column_access(FLOAT64), _nothing, identity))[not windowed]
    # A device function can return an array only inside a tuple.
    views = (lambda at: (integers(at, ANY_LENGTH, 8),)) if ordered else lambda at: (None,)
    order_at = gpu.device_function(views)

    def score(table: Table, plan: Plan, rule: Rule) -> None:
        features, time = table.features, table.reduced[0]
        (order,) = order_at(plan.order)
        for cell in cells_of_thread((plan.series_count + plan.batch - 1) // plan.batch * features):
            first, feature = cell // features * plan.batch, cell % features
            across = offsets(table.kept, feature)
            x, out = (table.x + across[0], time[1]), (table.other + across[1], time[2])
            for index in range(first, min(first + plan.batch, plan.series_count)):
                own = _load_series(plan.series, index)
                state = plan.states + 8 * (own.slot * plan.state_rows * features + feature)
                walk(x, out, (state, 8 * features), 1, own, order, plan.window, rule)

    return score


@kernel
def blank_kernel(target: DType) -> Any:
    write = _column_access(target)[1]

    def blank(table: Table, rows: int, cells: int) -> None:
        for cell in cells_of_thread(cells):
            column = table.x + offsets(table.kept, cell % table.features)[0], table.reduced[0][1]
            write(column, integers(rows, ANY_LENGTH, 8)[cell // table.features], 1, NAN)

    return blank
