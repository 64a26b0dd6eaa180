"""Launching the recipe kernel."""

from collections.abc import Sequence

import numba
import numpy as np
from numba import types

from fastnorm.core import layout, records
from fastnorm.core.records import zeros
from fastnorm.core.types import Array
from fastnorm.formulas.pixels import ColorPlan, ImagePlan, reach
from .kernels.resample import Sizes, resample_task
from .runtime.compile import compiled
from .runtime.threads import launcher
from .simd.features import aligned, fields_type
from .simd.memory import Spacing, matrix_type
from .simd.vector import LANES

_MIN_TASK_PIXELS, _MAX_TASK_PIXELS = 2**13, 2**22
_PLANS = types.CPointer(numba.typeof(zeros(ImagePlan)))


def readable_images(batch: Array) -> Array:
    """The kernel needs each row's values side by side."""
    dense = batch.strides[-2:] == (3 * batch.itemsize, batch.itemsize)
    return batch if dense else batch.copy()


def resample(images: Sequence[ImagePlan], color: ColorPlan, x: Array, out: Array) -> None:
    count, height, width, _ = out.shape
    packed = out.strides[2:] == (3 * out.itemsize, out.itemsize)
    spacing = Spacing.DENSE if packed or out.strides[2] == out.itemsize else Spacing.STRIDED
    rows, pixels = count * height, count * height * width
    wanted = min(pixels // _MIN_TASK_PIXELS, 2 * count + 2, 32)
    share = layout.ceil_div(rows, max(wanted, pixels // _MAX_TASK_PIXELS, 1))
    longest = max(image.across.length for image in images)
    taps = max(reach(image.across, image.filter) for image in images)
    row_room = (3 * max(longest, width) // LANES + 4) * LANES
    task_room = 2 * row_room + layout.ceil_div(width * (taps + 1), 8) * 8
    sizes = Sizes(rows, share, height, row_room, task_room, packed, *out.strides)
    tasks = layout.ceil_div(rows, share)
    scratch = aligned(np.empty, tasks * task_room)
    arguments = records.pack(sizes), records.pack(*images), records.pack(color), x, out, scratch
    matrices = matrix_type(x.dtype, Spacing.DENSE), matrix_type(out.dtype, spacing), fields_type(0)
    kernel = compiled(resample_task, Sizes, _PLANS, ColorPlan, *matrices)
    launcher(kernel, tasks, 8 * out.size)(arguments)
