"""Launching moving z-scores: for one series, for many, and for a long one cut into segments.

Where there are few features, the segments fill the lanes as well as the threads.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numpy.lib.stride_tricks import as_strided

from fastnorm.core import records
from fastnorm.core.layout import ceil_div
from fastnorm.core.types import Array, Floats
from fastnorm.engines.moving import PAST_ROWS, Scores, Series, series_of
from fastnorm.formulas.moving import Rule
from .grouped import type_of
from .kernels import moving as kernels
from .kernels.grouped import Steps
from .kernels.moving import Sizes
from .runtime.compile import compiled
from .runtime.threads import launcher, task_count
from .simd.features import fields_type
from .simd.memory import NO_MASK
from .simd.pointers import INTEGERS
from .simd.vector import LANES

_SERIES = types.CPointer(numba.typeof(records.zeros(Series)))
SHORTEST_SEGMENT = 2**12  # rows


class MovingEngine(Scores):
    """Its matrices have a row for each step in time."""

    def prepare(
        self, x: Array, out: Array, series: Any, order: Any, batch: int
    ) -> Callable[[Array, Array, Floats], Any]:
        """A function of arrays laid out like these, and of the states. `series` are its records."""
        lanes, loop = x.shape[1], kernels.in_window if self.window else kernels.in_all_earlier
        sizes = Sizes(
            len(series),
            batch,
            lanes,
            self.window,
            self.state_rows,
            Steps(*x.strides),
            Steps(*out.strides),
        )
        kinds = None if order is None else INTEGERS, type_of(x, NO_MASK), type_of(out, NO_MASK)
        kernel = compiled(
            kernels.moving_task, Sizes, Rule, _SERIES, *kinds, fields_type(PAST_ROWS), loop
        )
        tasks = ceil_div(len(series), batch) * ceil_div(lanes, LANES)
        launch = launcher(kernel, tasks, 32 * max(lanes, LANES) * int(series[:, 1].sum()))
        packed = records.pack(sizes), records.pack(self.rule), series, order
        return lambda x, out, states: launch((*packed, x, out, states))

    def run(
        self, x: Array, out: Array, states: Floats, *fields: Any, order: Any = None, batch: int = 1
    ) -> None:
        self.prepare(x, out, series_of(*fields), order, batch)(x, out, states)

    def _in_segments(
        self, x: Array, out: Array, count: int, length: int, silent: int, states: Floats | None
    ) -> Floats:
        """Segments of `length` rows, each with `silent` before it. Gives the states after them."""
        features = x.shape[1]
        rows = length + max(silent, 0) * bool(self.window)
        seen = int(states is not None)
        if not _lanes_are_segments(x):
            states = self.states(count, features) if states is None else states
            self.run(
                x, out, states, np.arange(count) * length, rows, silent, seen, np.arange(count)
            )
            return states
        own = self.states(features, count) if states is None else states.transpose(2, 1, 0).copy()
        for feature in range(features):
            views = (
                as_strided(a[:, feature], (rows, count), (a.strides[0], length * a.strides[0]))
                for a in (x, out)
            )
            self.run(*views, own[feature : feature + 1], 0, rows, silent, seen, 0)
        return own.transpose(2, 1, 0)

    def _middle_of_windows(self, x: Array, out: Array, state: Floats, seen: int, count: int) -> int:
        """A segment starts with a block, and fills its state from the block before."""
        lead = -seen % self.window + self.window
        length = (len(x) - lead) // (count * self.window) * self.window
        x = x.copy() if np.may_share_memory(x, out) else x
        self.run(x, out, state, 0, lead, 0, seen, 0)
        rest = slice(lead - self.window, None)
        state[0] = self._in_segments(x[rest], out[rest], count, length, self.window, None)[-1]
        return lead + count * length

    def _middle_of_all(self, x: Array, out: Array, state: Floats, seen: int, count: int) -> int:
        """One pass sums each segment, and a second goes on from the sums of those before it."""
        length = (len(x) // count - 1) | 1  # odd, or the lanes would share cache sets
        totals = self.before_each(
            state, self._in_segments(x, out, count, length, length, None), length
        )
        state[0] = self._in_segments(x, out, count, length, 0, totals)[-1]
        return count * length

    def of_one_series(self, x: Array, out: Array, state: Floats, seen: int) -> None:
        tasks = task_count(32 * x.size)
        wanted = (
            tasks * LANES // 4 if _lanes_are_segments(x) else tasks // ceil_div(x.shape[1], LANES)
        )
        count, done = min(wanted, len(x) // max(SHORTEST_SEGMENT, 8 * self.window)), 0
        if count >= 4 and not (x.shape[1] > 2 * LANES and not self.window):
            done = (self._middle_of_windows if self.window else self._middle_of_all)(
                x, out, state, seen, count
            )
        self.run(x[done:], out[done:], state, 0, len(x) - done, 0, seen + done, 0)

    def of_many_series(
        self, x: Array, out: Array, order: Any, starts: Any, kept: tuple[Floats, Any, Any] | None
    ) -> None:
        count, lengths = len(starts) - 1, np.diff(starts)
        batch = ceil_div(count, task_count(32 * x.size))
        states, slots, seen = kept or (
            self.states(ceil_div(count, batch), x.shape[1]),
            np.arange(count) // batch,
            0,
        )
        self.run(x, out, states, starts[:-1], lengths, 0, seen, slots, order=order, batch=batch)

    def blank(self, out: Array, rows: Any) -> None:
        out[rows] = np.nan


def _lanes_are_segments(x: Array) -> bool:
    across = abs(x.strides[1]) <= abs(x.strides[0])
    return bool(x.shape[1] < (LANES // 4 if across else 3 * LANES // 4))
