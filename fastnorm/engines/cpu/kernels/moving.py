"""The kernel for moving z-scores: down the rows of each series, a vector of lanes at a time."""

from typing import Any, NamedTuple

from fastnorm.engines.faults import NO_FAULT
from fastnorm.engines.moving import Access, walks
from fastnorm.formulas.moving import Rule
from fastnorm.formulas.ops import Real, formula
from ..simd.features import stack_matrix
from ..simd.memory import Matrix, address_of, is_listed, load, prefetch, store, view_at
from ..simd.pointers import as_integers
from ..simd.vector import LANES, every_lane
from .grouped import Steps, stepped


class Sizes(NamedTuple):
    series: int
    batch: int  # series in a task
    lanes: int  # the features of each of the segments that run abreast
    features: int
    segment: int  # rows from the start of one of those to the next
    window: int
    state_rows: int
    state_lanes: int  # with any padding, which saves storing parts of vectors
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


@formula
def _recall(state: tuple[Matrix, int], row: int, count: int) -> Real:
    return _read(state[0], row, state[1])


@formula
def _keep(state: tuple[Matrix, int], row: int, count: int, values: Real) -> None:
    _write(state[0], row, state[1], values)


in_window, in_all_earlier = walks(Access(_read, _write, _recall, _keep, _foresee, every_lane))


@formula
def _lanes_of(matrix: Matrix, steps: Steps, first: int, sizes: Sizes, room: Matrix) -> Matrix:
    """The vector that starts at the lane `first`."""
    if not is_listed(matrix):
        return stepped(matrix, first, steps)
    offsets = as_integers(room)
    for lane in range(LANES):
        segment, feature = divmod(first + lane, sizes.features)
        offsets[lane] = segment * sizes.segment * steps.row + feature * steps.column
    return view_at(matrix, 0, steps.row, address_of(room, 0, 0))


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
    source = _lanes_of(x, sizes.x, lane, sizes, stack_matrix(1, LANES))
    target = _lanes_of(out, sizes.out, lane, sizes, stack_matrix(1, LANES))
    for index in range(batch * sizes.batch, min((batch + 1) * sizes.batch, sizes.series)):
        own, width = series[index], sizes.state_lanes
        state = view_at(states, 8 * (own.slot * sizes.state_rows * width + lane), 8 * width, 8)
        run(source, target, (state, width - lane), count, own, order, sizes.window, rule)
    return NO_FAULT
