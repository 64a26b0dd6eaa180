"""The recipe kernel: a thread for each output pixel, which reads just the pixels under it."""

import functools
from typing import Any

from numba import float64

from fastnorm.arrays.device import DeviceArray
from fastnorm.core.dtypes import FLOAT64, DType, Floats
from fastnorm.core.layout import Ints, ceil_div
from fastnorm.engines.cuda import resident
from fastnorm.engines.cuda.runtime import cuda, gpu, memory
from fastnorm.formulas.pixels import (
    SHOT_FIELDS,
    Finish,
    finished,
    shot_at,
    tap_weight,
    taps_of,
    taps_total,
)

THREADS = gpu.THREADS
_reals = gpu.viewer(FLOAT64)


@functools.cache
def recipe_kernel(source: DType, target: DType) -> Any:
    load, store = gpu.loader(source, 1), gpu.storer(target, 1)

    def recipe(shots: int, finish: tuple[float, ...], out: int, shape: Ints, strides: Ints) -> None:
        """A block takes an output row at a time."""
        images, height, width = shape
        table, cell = _reals(shots, images * SHOT_FIELDS, 8), cuda.local.array(1, float64)
        for line in range(cuda.blockIdx.x, images * height, cuda.gridDim.x):
            shot, y = shot_at(table, line // height), line % height
            down = taps_of(shot.down, y, shot.antialias)
            for x in range(cuda.threadIdx.x, width, THREADS):
                across = taps_of(shot.across, width - 1 - x if shot.flip else x, shot.antialias)
                share = 1.0 / (taps_total(down) * taps_total(across))
                r = g = b = 0.0
                for row in range(down.first, down.stop):
                    for column in range(across.first, across.stop):
                        weight = tap_weight(down, row) * tap_weight(across, column) * share
                        pixel = shot.address + row * shot.row_step + column * shot.pixel_step
                        r += weight * load(pixel)[0]
                        g += weight * load(pixel + shot.channel_step)[0]
                        b += weight * load(pixel + 2 * shot.channel_step)[0]
                values = finished((r, g, b), shot, finish)
                pixel = out + line // height * strides[0] + y * strides[1] + x * strides[2]
                for channel in range(3):
                    cell[0] = values[channel]
                    store(pixel + channel * strides[3], cell)

    return gpu.Kernel(recipe)


def readable(image: DeviceArray) -> DeviceArray:
    """Any strides will do."""
    with resident.working_on(image) as device:
        return image._replace(device=device)


def render(shots: Floats, finish: Finish, first: DeviceArray, out: DeviceArray, *_: int) -> None:
    """Queue the filling of `out`, of shape (images, height, width, 3)."""
    with (
        resident.working_on(first, out) as device,
        memory.queued_workspace(device, first.stream, shots.nbytes) as table,
    ):
        gpu.copy_to_device(table, shots, first.stream)
        arguments = table, finish.flat(), out.address, out.shape[:3], out.strides
        blocks = ceil_div(out.shape[0] * out.shape[1], 2)
        recipe_kernel(first.dtype, out.dtype).launch(device, first.stream, blocks, *arguments)
