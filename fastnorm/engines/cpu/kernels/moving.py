"""The kernel for moving z-scores: down the rows of each series, a vector of lanes at a time."""

from typing import Any, NamedTuple

from fastnorm.engines.faults import NO_FAULT
from fastnorm.engines.moving import Access, walks
from fastnorm.formulas.moving import Rule
from fastnorm.formulas.ops import Real, formula
from ..simd.memory import Matrix, load, prefetch, store, view_at
from ..simd.vector import LANES, every_lane
from .grouped import Steps, stepped


class Sizes(NamedTuple):
    series: int
    batch: int  # series in a task
    lanes: int
    window: int
    state_rows: int
    x: Steps
    out: Steps


@formula
def _read(matrix: Matrix, row: int, count: int) -> Real:
    return load(matrix, row, 0, count)


@formula
def _write(matrix: Matrix, row: int, count: int, values: Real) -> None:
    store(matrix, row, 0, count, values)


@formula
def _foresee(matrix: Matrix, row: int, count: int) -> None:
    prefetch(matrix, row, 0)


in_window, in_all_earlier = walks(Access(_read, _write, _read, _write, _foresee, every_lane))


@formula
def moving_task(
    task: int,
    sizes: Sizes,
    rule: Rule,
    series: Any,
    order: Any,
    x: Matrix,
    out: Matrix,
    states: Matrix,
    run: Any,
) -> int:
    """One vector of lanes, for a batch of series."""
    batch, vector = divmod(task, (sizes.lanes + LANES - 1) // LANES)
    lane, count = vector * LANES, sizes.lanes - vector * LANES
    source, target = stepped(x, lane, sizes.x), stepped(out, lane, sizes.out)
    for index in range(batch * sizes.batch, min((batch + 1) * sizes.batch, sizes.series)):
        own = series[index]
        state = view_at(
            states, 8 * (own.slot * sizes.state_rows * sizes.lanes + lane), 8 * sizes.lanes, 8
        )
        run(source, target, state, count, own, order, sizes.window, rule)
    return NO_FAULT
