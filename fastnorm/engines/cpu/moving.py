"""Launching moving z-scores: for one series, for many, and for a long one cut into segments.

Where there are few features, the segments fill the lanes as well as the threads.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from fastnorm.core import records
from fastnorm.core.layout import ceil_div
from fastnorm.core.types import Array, Floats
from fastnorm.engines.moving import PAST_ROWS, Scores, Series, series_of
from fastnorm.formulas.moving import Rule
from .kernels import moving as kernels
from .kernels.grouped import Steps
from .runtime.compile import compiled
from .runtime.threads import launcher, task_count
from .simd.features import fields_type
from .simd.memory import MatrixType, Spacing, matrix_type
from .simd.pointers import INTEGERS
from .simd.vector import LANES

_SERIES = types.CPointer(numba.typeof(records.zeros(Series)))
SHORTEST_SEGMENT = 2**12  # rows, for a thread; a lane is worth filling with fewer
_LONGEST_PADDED = 2**10  # window


class _Segments(NamedTuple):
    total: int
    abreast: int  # how many share the lanes
    length: int


_WHOLE = _Segments(1, 1, 0)


def _type_of(matrix: Array, abreast: int) -> MatrixType:
    dense = abreast == 1 and (matrix.strides[1] == matrix.itemsize or matrix.shape[1] == 1)
    return matrix_type(matrix.dtype, Spacing.DENSE if dense else Spacing.LISTED)


class MovingEngine(Scores):
    """Its matrices have a row for each step in time."""

    def prepare(
        self,
        x: Array,
        out: Array,
        states: Floats,
        series: Any,
        order: Any = None,
        batch: int = 1,
        cut: _Segments = _WHOLE,
    ) -> Callable[[Array, Array, Floats], Any]:
        """A function of arrays that are laid out like the first three. `series` are its records."""
        loop = kernels.in_window if self.window else kernels.in_all_earlier
        lanes, steps = x.shape[1] * cut.abreast, (Steps(*x.strides), Steps(*out.strides))
        state = self.window, self.state_rows, states.shape[2]
        sizes = kernels.Sizes(len(series), batch, lanes, x.shape[1], cut.length, *state, *steps)
        matrices = _type_of(x, cut.abreast), _type_of(out, cut.abreast)
        kinds = None if order is None else INTEGERS, *matrices
        kernel = compiled(
            kernels.moving_task, kernels.Sizes, Rule, _SERIES, *kinds, fields_type(PAST_ROWS), loop
        )
        tasks = ceil_div(len(series), batch) * ceil_div(lanes, LANES)
        launch = launcher(kernel, tasks, 32 * max(lanes, LANES) * int(series[:, 1].sum()))
        packed = records.pack(sizes), records.pack(self.rule), series, order
        return lambda x, out, states: launch((*packed, x, out, states))

    def _run(self, x: Array, out: Array, states: Floats, series: Any, **options: Any) -> None:
        self.prepare(x, out, states, series, **options)(x, out, states)

    def _padded(self, features: int) -> int:
        """The width for a state that is not kept. Storing part of a vector is slow."""
        return max(features, LANES) if self.window <= _LONGEST_PADDED else features

    def _go_on(self, x: Array, out: Array, state: Floats, seen: int) -> None:
        series, features = np.array([[0, len(x), 0, seen, 0]], np.int64), x.shape[1]
        if self._padded(features) == features or len(x) < max(self.window // 2, 64):
            return self._run(x, out, state, series)
        padded = self.states(1, LANES)
        padded[..., :features] = state
        self._run(x, out, padded, series)
        state[...] = padded[..., :features]

    def _in_segments(
        self, x: Array, out: Array, cut: _Segments, silent: int, states: Floats | None
    ) -> Floats:
        """Each has `silent` rows before it. Its state ends at `[i // abreast, i % abreast]`."""
        (total, abreast, length), seen = cut, int(states is not None)
        slots = np.arange(total // abreast)
        if states is None:
            own = self.states(len(slots), abreast * x.shape[1])
        else:
            interleaved = states.reshape(len(slots), abreast, self.state_rows, -1).swapaxes(1, 2)
            own = interleaved.copy().reshape(len(slots), self.state_rows, -1)
        rows = length + silent * bool(self.window)
        series = series_of(slots * abreast * length, rows, silent, seen, slots)
        self._run(x, out, own, series, cut=cut)
        return own.reshape(len(slots), self.state_rows, abreast, -1).swapaxes(1, 2)

    def _start_of_windows(
        self, x: Array, out: Array, state: Floats, seen: int, cut: _Segments
    ) -> int:
        """A segment starts with a block, and fills its state from the block before."""
        lead = -seen % self.window + self.window
        cut = cut._replace(length=(len(x) - lead) // (cut.total * self.window) * self.window)
        x = x.copy() if np.may_share_memory(x, out) else x
        self._go_on(x[:lead], out, state, seen)
        rest = slice(lead - self.window, None)
        state[0] = self._in_segments(x[rest], out[rest], cut, self.window, None)[-1, -1]
        return lead + cut.total * cut.length

    def _start_of_all(self, x: Array, out: Array, state: Floats, seen: int, cut: _Segments) -> int:
        """One pass sums each segment, and a second goes on from the sums of those before it."""
        cut = cut._replace(length=(cut.length - 1) | 1)  # odd, or the lanes would share cache sets
        sums = self._in_segments(x, out, cut, cut.length, None).reshape(-1, *state.shape[1:])
        totals = self.before_each(state, sums, cut.length)
        state[0] = self._in_segments(x, out, cut, 0, totals)[-1, -1]
        return cut.total * cut.length

    def _segments(self, rows: int, features: int) -> _Segments | None:
        """None unless cutting the rows pays for itself."""
        two_passes = not self.window
        if rows < SHORTEST_SEGMENT * (1 + two_passes) or (two_passes and features > 2 * LANES):
            return None
        shortest = max(SHORTEST_SEGMENT // 8, 2 * self.window, 2)
        abreast = min(LANES // math.gcd(features, LANES), (rows - 2 * self.window) // shortest)
        vectors, alone = ceil_div(abreast * features, LANES), ceil_div(features, LANES)
        cost = 1.6 if two_passes else 1.2  # of a vector whose lanes lie apart
        if abreast < 2 or vectors * cost > abreast * alone:
            abreast, vectors = 1, alone
        most = rows // (max(SHORTEST_SEGMENT, 8 * self.window) * abreast)
        count = max(min(task_count(32 * rows * features) // vectors, most), 1) * abreast
        return _Segments(count, abreast, rows // count) if abreast > 1 or count >= 4 else None

    def of_one_series(self, x: Array, out: Array, state: Floats, seen: int) -> None:
        start = self._start_of_windows if self.window else self._start_of_all
        while cut := self._segments(*x.shape):
            done = start(x, out, state, seen, cut)
            x, out, seen = x[done:], out[done:], seen + done
        self._go_on(x, out, state, seen)

    def of_many_series(
        self, x: Array, out: Array, order: Any, starts: Any, kept: tuple[Floats, Any, Any] | None
    ) -> None:
        count, lengths = len(starts) - 1, np.diff(starts)
        batch = ceil_div(count, task_count(32 * x.size))
        states, slots, seen = kept or (
            self.states(ceil_div(count, batch), self._padded(x.shape[1])),
            np.arange(count) // batch,
            0,
        )
        series = series_of(starts[:-1], lengths, 0, seen, slots)
        self._run(x, out, states, series, order=order, batch=batch)

    def blank(self, out: Array, rows: Any) -> None:
        out[rows] = np.nan
