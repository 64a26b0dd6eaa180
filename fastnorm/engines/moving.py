"""What the engines share for moving z-scores: a series' state, and the walk down its rows.

A state has a column for each feature. For a window its rows are the sums of the present block, and
then four for each place in a block: the value, and the sums from there to the end of the block
before.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastnorm.core import arguments
from fastnorm.core.types import Array, Floats
from fastnorm.formulas import moving
from fastnorm.formulas.moments import Sums, no_sums
from fastnorm.formulas.moving import Past, Rule
from fastnorm.formulas.ops import INF, Real, formula

PAST_ROWS = len(Past._fields)
BLOCK_ROWS, PLACE_ROWS = 5, 4
_AHEAD = 24  # rows between a prefetch and its load


class Series(NamedTuple):
    start: int  # its first row, or the first of its entries in the order
    length: int
    silent: int  # how many rows only fill the state, and get no result
    seen: int  # rows before these; with 0, the state starts empty
    slot: int  # of its state


def series_of(*fields: Any) -> Any:
    """Packed `Series`, from one number for each field or one for each series."""
    series = np.empty((np.broadcast(*fields).size, len(fields)), np.int64)
    for column, values in enumerate(fields):
        series[:, column] = values
    return series


class Scores(NamedTuple):
    """What is to be computed."""

    window: int  # or 0 for all earlier values
    rule: Rule

    @property
    def state_rows(self) -> int:
        return BLOCK_ROWS + PLACE_ROWS * self.window if self.window else PAST_ROWS

    def states(self, count: int, lanes: int) -> Floats:
        size = 8 * count * self.state_rows * lanes
        arguments.require_memory(
            size, f"{count:,} windows of {self.window:,} by {lanes:,} features"
        )
        return np.zeros((count, self.state_rows, lanes))

    @np.errstate(all="ignore")
    def before_each(self, state: Floats, segments: Floats, length: int) -> Floats:
        """With no window: from a first state and each segment's own, the states at their starts."""
        totals = np.concatenate([state, segments[:-1]])
        for doubling in range((len(totals) - 1).bit_length()):
            step, past = 2**doubling, totals.transpose(1, 0, 2)
            earlier = moving.aged(Past(*past[:, :-step]), self.rule.decay ** (step * length))
            past[:, step:] = moving.joined(earlier, Past(*past[:, step:]))
        return totals


class MovingEngine(Protocol):
    """States are on the host, and are brought up to date."""

    def of_one_series(self, x: Array, out: Array, state: Floats, seen: int) -> None:
        """`state` has one slot."""

    def of_many_series(
        self, x: Array, out: Array, order: Any, starts: Any, kept: tuple[Floats, Any, Any] | None
    ) -> None:
        """`kept` are the states, with each series' slot and rows so far; or None for new ones."""

    def blank(self, out: Array, rows: Any) -> None:
        """Write NaN to these rows."""


class Access(NamedTuple):
    """How a kernel reaches memory. Each function takes a matrix, a row and a count of features."""

    read: Any  # the data
    write: Any  # the result, with a value
    recall: Any  # the state
    keep: Any  # the state, with a value
    foresee: Any  # a row of the data that will soon be read
    filled: Any  # takes a number, and gives the kind of value that the others deal in


@formula
def _row(order: Any, index: int) -> int:
    return index if order is None else order[index]


def walks(access: Access) -> tuple[Callable[..., None], Callable[..., None]]:
    """The loops for a window, and for all earlier values."""
    read, write, recall, keep, foresee, filled = access

    @formula
    def recall_sums(state: Any, row: int, count: int) -> Sums:
        weight, linear = recall(state, row, count), recall(state, row + 1, count)
        return Sums(weight, linear, recall(state, row + 2, count), filled(INF), filled(-INF))

    @formula
    def keep_three(state: Any, row: int, count: int, a: Real, b: Real, c: Real) -> None:
        keep(state, row, count, a)
        keep(state, row + 1, count, b)
        keep(state, row + 2, count, c)

    @formula
    def finish(out: Any, row: int, count: int, terms: moving.Terms, rule: Rule) -> None:
        """It runs a row late, so that the processor has other work while it divides."""
        if row >= 0:
            write(out, row, count, moving.score_of(terms, rule))

    @formula
    def close_block(state: Any, count: int, window: int) -> Real:
        """Give each place the sums of the values after it, and return their shift."""
        sums, shift = no_sums(filled(0.0)), filled(0.0)
        for place in range(window - 1, -1, -1):
            row = BLOCK_ROWS + PLACE_ROWS * place
            keep_three(state, row + 1, count, sums.weight, sums.linear, sums.square)
            sums, shift = moving.including(sums, shift, recall(state, row, count))
        return shift

    @formula
    def in_window(
        x: Any, out: Any, state: Any, count: int, own: Series, order: Any, window: int, rule: Rule
    ) -> None:
        zero, place, seen = filled(0.0), own.seen % window, own.seen
        start, start_shift, end_shift = no_sums(zero), zero, zero
        pending, target = moving.Terms(zero, zero, zero), -1
        if seen:
            start = recall_sums(state, 0, count)
            start_shift, end_shift = recall(state, 3, count), recall(state, 4, count)
        for i in range(own.length):
            foresee(x, _row(order, own.start + min(i + _AHEAD, own.length - 1)), count)
            row, at = _row(order, own.start + i), BLOCK_ROWS + PLACE_ROWS * place
            value = read(x, row, count)
            keep(state, at, count, value)
            start, start_shift = moving.including(start, start_shift, value)
            if i >= own.silent:
                end = recall_sums(state, at + 1, count) if seen + i >= window else no_sums(zero)
                terms = moving.window_terms(value, start, start_shift, end, end_shift, rule)
                finish(out, target, count, pending, rule)
                pending, target = terms, row
            place += 1
            if place == window:
                place, start, end_shift = 0, no_sums(zero), close_block(state, count, window)
        finish(out, target, count, pending, rule)
        keep_three(state, 0, count, start.weight, start.linear, start.square)
        keep(state, 3, count, start_shift)
        keep(state, 4, count, end_shift)

    @formula
    def in_all_earlier(
        x: Any, out: Any, state: Any, count: int, own: Series, order: Any, window: int, rule: Rule
    ) -> None:
        zero = filled(0.0)
        past = Past(zero, zero, zero, zero, zero, zero)
        pending, target = moving.Terms(zero, zero, zero), -1
        if own.seen:
            a, b = recall_sums(state, 0, count), recall_sums(state, 3, count)
            past = Past(a[0], a[1], a[2], b[0], b[1], b[2])
        for i in range(own.length):
            foresee(x, _row(order, own.start + min(i + _AHEAD, own.length - 1)), count)
            row = _row(order, own.start + i)
            value = read(x, row, count)
            past, share = moving.followed_by(moving.aged(past, rule.decay), value)
            if i >= own.silent:
                terms = moving.past_terms(value, past, share, rule)
                finish(out, target, count, pending, rule)
                pending, target = terms, row
        finish(out, target, count, pending, rule)
        keep_three(state, 0, count, past.values, past.weight, past.square_weight)
        keep_three(state, 3, count, past.last, past.offset, past.m2)

    for number, walk in enumerate(both := (in_window, in_all_earlier)):
        setattr(walk, "made_of", (walks, read, number))  # noqa: B010  (its cached name)
    return both
