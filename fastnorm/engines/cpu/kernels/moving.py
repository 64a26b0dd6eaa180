"""Kernels for moving z-scores: down the rows of each series, with its state kept between calls.

A series' state has a column for each lane. For a window its rows are the sums of the present
block, and then four for each place in a block: the value, and the sums from there to the end of
the block before.
"""

from typing import Any, NamedTuple

from fastnorm.engines.faults import NO_FAULT
from fastnorm.formulas import moving
from fastnorm.formulas.moments import Sums, no_sums
from fastnorm.formulas.moving import Past, Rule
from fastnorm.formulas.ops import INF, Real, formula
from ..simd.features import load_features, store_features
from ..simd.memory import Matrix, load, prefetch, store, view_at
from ..simd.vector import LANES, every_lane
from .grouped import Steps, stepped

PAST_ROWS = len(Past._fields)
BLOCK_ROWS, PLACE_ROWS = 5, 4
_AHEAD = 24  # rows between a prefetch and its load


class Series(NamedTuple):
    start: int  # its first row, or the first of its entries in the order
    length: int
    silent: int  # how many rows only fill the state, and get no result
    seen: int  # rows before these; with 0, the state starts empty
    slot: int  # of its state


class Sizes(NamedTuple):
    series: int
    batch: int  # series in a task
    lanes: int
    window: int
    state_rows: int
    x: Steps
    out: Steps


@formula
def _row(order: Any, index: int) -> int:
    return index if order is None else order[index]


@formula
def _sums(state: Matrix, row: int, count: int) -> Sums:
    weight, linear = load(state, row, 0, count), load(state, row + 1, 0, count)
    return Sums(weight, linear, load(state, row + 2, 0, count), every_lane(INF), every_lane(-INF))


@formula
def _keep(state: Matrix, row: int, count: int, sums: Sums) -> None:
    store(state, row, 0, count, sums.weight)
    store(state, row + 1, 0, count, sums.linear)
    store(state, row + 2, 0, count, sums.square)


@formula
def _close_block(state: Matrix, count: int, window: int) -> Real:
    """Give each place the sums of the values after it, and return their shift."""
    sums, shift = no_sums(every_lane(0.0)), every_lane(0.0)
    for place in range(window - 1, -1, -1):
        row = BLOCK_ROWS + PLACE_ROWS * place
        _keep(state, row + 1, count, sums)
        sums, shift = moving.including(sums, shift, load(state, row, 0, count))
    return shift


@formula
def in_window(
    x: Matrix,
    out: Matrix,
    state: Matrix,
    count: int,
    own: Series,
    order: Any,
    window: int,
    rule: Rule,
) -> None:
    zero, place, seen = every_lane(0.0), own.seen % window, own.seen
    start, start_shift, end_shift = no_sums(zero), zero, zero
    if seen:
        start = _sums(state, 0, count)
        start_shift = load(state, 3, 0, count)
        end_shift = load(state, 4, 0, count)
    for i in range(own.length):
        prefetch(x, _row(order, own.start + min(i + _AHEAD, own.length - 1)), 0)
        row, at = _row(order, own.start + i), BLOCK_ROWS + PLACE_ROWS * place
        value = load(x, row, 0, count)
        store(state, at, 0, count, value)
        start, start_shift = moving.including(start, start_shift, value)
        if i >= own.silent:
            end = _sums(state, at + 1, count) if seen + i >= window else no_sums(zero)
            store(
                out,
                row,
                0,
                count,
                moving.window_score(value, start, start_shift, end, end_shift, rule),
            )
        place += 1
        if place == window:
            place, start, end_shift = 0, no_sums(zero), _close_block(state, count, window)
    _keep(state, 0, count, start)
    store(state, 3, 0, count, start_shift)
    store(state, 4, 0, count, end_shift)


@formula
def in_all_earlier(
    x: Matrix,
    out: Matrix,
    state: Matrix,
    count: int,
    own: Series,
    order: Any,
    window: int,
    rule: Rule,
) -> None:
    zero = every_lane(0.0)
    past = (
        Past(*load_features(state, 0, count))
        if own.seen
        else Past(zero, zero, zero, zero, zero, zero)
    )
    for i in range(own.length):
        prefetch(x, _row(order, own.start + min(i + _AHEAD, own.length - 1)), 0)
        row = _row(order, own.start + i)
        value = load(x, row, 0, count)
        past, share = moving.followed_by(moving.aged(past, rule.decay), value)
        if i >= own.silent:
            store(out, row, 0, count, moving.past_score(value, past, share, rule))
    store_features(state, 0, count, past)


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
