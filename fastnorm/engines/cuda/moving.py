"""Moving z-scores of data on a GPU. A long series is cut into segments, to fill the card."""

import math
from typing import Any

import numpy as np

from fastnorm.arrays.device import DeviceArray
from fastnorm.arrays.output import overlaps
from fastnorm.core.layout import ceil_div
from fastnorm.core.slabs import matrix_shape
from fastnorm.core.types import Floats, Ints
from fastnorm.engines import scratch
from fastnorm.engines.moving import Scores, series_of
from . import strided
from .kernels import moving as kernels
from .runtime import gpu, memory
from .strided import launch_threads, table_of

SHORTEST_SEGMENT = 256  # rows
_THREADS = 2**16  # which keep any card busy


class MovingEngine:
    def __init__(self, scores: Scores, axes: Ints) -> None:
        self._scores, self._axes = scores, axes

    def _run(
        self,
        x: DeviceArray,
        out: DeviceArray,
        series: Any,
        states: Floats | None,
        order: Any = None,
        batch: int = 1,
        last: Floats | None = None,
    ) -> None:
        """Without `states` they exist on the GPU only, and `last` receives the last of them."""
        scores, table = self._scores, table_of(x, out, self._axes)
        batches = ceil_div(len(series), batch)
        with strided.working_on(x, out) as device:
            size = 8 * batches * scores.state_rows * table.features
            room = memory.borrow(x, size) if states is None else memory.send(states, x)
            sent = memory.send(series if order is None else np.append(series, order), x)
            addresses = sent.address, sent.address + series.nbytes, room.address
            plan = kernels.Plan(*addresses, len(series), batch, scores.window, scores.state_rows)
            kernel = kernels.moving_kernel(x.dtype, out.dtype, scores.window > 0, order is not None)
            launch_threads(
                kernel, device, x.stream, batches * table.features, table, plan, scores.rule
            )
            if (wanted := last if states is None else states) is not None:
                gpu.copy_to_host(wanted, room.address + room.size - wanted.nbytes, x.stream)

    def of_one_series(self, x: DeviceArray, out: DeviceArray, state: Floats, seen: int) -> None:
        scores, window, (rows, features) = (
            self._scores,
            self._scores.window,
            matrix_shape(x.shape, self._axes),
        )
        least = max(SHORTEST_SEGMENT, math.isqrt(rows), rows * features // _THREADS, 4 * window)
        length = ceil_div(least, window or 1) * (window or 1)
        lead, done = -seen % window + window if window else 0, 0
        starts = np.arange(lead, rows - length + 1, length)
        if len(starts) > 1:
            slots, done = np.arange(len(starts)), int(starts[-1]) + length
            if window:  # a segment starts with a block, and fills its state from the block before
                x = scratch.copy(x, scratch.like(x)) if overlaps(x, out) else x
                self._run(x, out, series_of(0, lead, 0, seen, 0), state)
                self._run(
                    x,
                    out,
                    series_of(starts - window, length + window, window, 0, slots),
                    None,
                    last=state,
                )
            else:  # one pass sums each segment, and a second goes on from those before it
                own = scores.states(len(starts), features)
                self._run(x, out, series_of(starts, length, length, 0, slots), own)
                own = scores.before_each(state, own, length)
                self._run(x, out, series_of(starts, length, 0, 1, slots), own)
                state[0] = own[-1]
        self._run(x, out, series_of(done, rows - done, 0, seen + done, 0), state)

    def of_many_series(
        self,
        x: DeviceArray,
        out: DeviceArray,
        order: Any,
        starts: Any,
        kept: tuple[Floats, Any, Any] | None,
    ) -> None:
        count, features = len(starts) - 1, matrix_shape(x.shape, self._axes)[1]
        room = min(_THREADS, x.size // self._scores.state_rows) // features
        batch = 1 if kept else ceil_div(count, max(room, 1))
        states, slots, seen = kept or (None, np.arange(count) // batch, 0)
        self._run(
            x, out, series_of(starts[:-1], np.diff(starts), 0, seen, slots), states, order, batch
        )

    def blank(self, out: DeviceArray, rows: Any) -> None:
        with strided.working_on(out) as device:
            table, sent = table_of(out, out, self._axes), memory.send(rows, out)
            cells = len(rows) * table.features
            launch_threads(
                kernels.blank_kernel(out.dtype),
                device,
                out.stream,
                cells,
                table,
                sent.address,
                cells,
            )
