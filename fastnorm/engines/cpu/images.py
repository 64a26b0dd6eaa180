"""Launching the recipe kernel."""

from collections.abc import Sequence

import numba
import numpy as np
from numba import types

from fastnorm.core import layout, records
from fastnorm.core.records import zeros
from fastnorm.core.types import Array
from fastnorm.engines.jobs import Alike, packed_plans
from fastnorm.formulas.pixels import ColorPlan, ImagePlan, reach, working_type
from .kernels.resample import Sizes, resample_task
from .runtime.compile import WORKER, compiled
from .runtime.threads import launcher, task_count, workers_for
from .simd.features import aligned, fields_type
from .simd.memory import Spacing, matrix_type
from .simd.vector import LANES

_MAX_TASK_VALUES = 2**23
_PLANS = types.CPointer(numba.typeof(zeros(ImagePlan)))


def readable_images(batch: Array) -> Array:
    """The kernel needs each row's values side by side."""
    dense = batch.strides[-2:] == (3 * batch.itemsize, batch.itemsize)
    return batch if dense else batch.copy()


def resample(runs: Sequence[Alike], color: ColorPlan, x: Array, out: Array) -> None:
    count, height, width, _ = out.shape
    packed = out.strides[2:] == (3 * out.itemsize, out.itemsize)
    spacing = Spacing.DENSE if packed or out.strides[2] == out.itemsize else Spacing.STRIDED
    real, bands = working_type(x.dtype, out.dtype, color), count * layout.ceil_div(height, LANES)
    # Each task plans its images' columns, which takes about as long as a band.
    wanted = min(task_count(8 * out.size), max(2 * count, workers_for(bands // 2)))
    share = layout.ceil_div(bands, max(wanted, out.size // _MAX_TASK_VALUES, 1))
    longest = max(run.first.across.length for run in runs)
    taps = max(reach(run.first.across, run.first.filter) for run in runs)
    row_room = (layout.ceil_div(3 * longest, LANES) | 1) * LANES  # odd, to spread over cache sets
    room = (2 * row_room + layout.ceil_div(width * (taps + 2), LANES) + 1) * LANES
    sizes = Sizes(bands, share, row_room, room * real.itemsize, packed, *out.strides)
    tasks = layout.ceil_div(bands, share)
    scratch = aligned(np.empty, workers_for(tasks) * room, dtype=real)
    arguments = records.pack(sizes), packed_plans(runs), records.pack(color), x, out, scratch
    source, target = matrix_type(x.dtype, Spacing.DENSE, real=real), matrix_type(out.dtype, spacing)
    kernel = compiled(
        resample_task, WORKER, Sizes, _PLANS, ColorPlan, source, target, fields_type(0, real)
    )
    launcher(kernel, tasks, 8 * out.size)(arguments)
