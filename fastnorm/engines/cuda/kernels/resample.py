"""The recipe kernel: a thread for each output pixel, which reads just the pixels under it."""

import functools
from typing import Any, NamedTuple

from numba import float64

from fastnorm.core.types import DType
from fastnorm.formulas import pixels
from ..runtime import cuda, gpu

THREADS = gpu.THREADS
_load_plan = gpu.record_loader(pixels.ImagePlan)


class Output(NamedTuple):
    """A batch of three channels, with steps in bytes."""

    address: int
    images: int
    height: int
    width: int
    image_step: int
    row_step: int
    pixel_step: int
    channel_step: int


@functools.cache
def resample_kernel(source: DType, target: DType) -> Any:
    load, store = gpu.loader(source, 1), gpu.storer(target, 1)

    def resample(plans: int, color: pixels.ColorPlan, out: Output) -> None:
        """A block takes an output row at a time."""
        height, width, cell = out.height, out.width, cuda.local.array(1, float64)
        for line in range(cuda.blockIdx.x, out.images * height, cuda.gridDim.x):
            image, y = _load_plan(plans, line // height), line % height
            down = pixels.taps_of(image.down, y, image.filter)
            for x in range(cuda.threadIdx.x, width, THREADS):
                place = width - 1 - x if image.flip else x
                across = pixels.taps_of(image.across, place, image.filter)
                share = 1.0 / (pixels.taps_total(down) * pixels.taps_total(across))
                r = g = b = 0.0
                for row in range(down.first, down.stop):
                    for column in range(across.first, across.stop):
                        weight = pixels.tap_weight(down, row) * pixels.tap_weight(across, column)
                        weight *= share
                        pixel = image.address + row * image.row_step + column * image.pixel_step
                        r += weight * load(pixel)[0]
                        g += weight * load(pixel + image.channel_step)[0]
                        b += weight * load(pixel + 2 * image.channel_step)[0]
                if pixels.is_padding(image.down, y) or pixels.is_padding(image.across, place):
                    r, g, b = color.fill
                values = pixels.output_pixel((r, g, b), image, color)
                start = out.address + line // height * out.image_step + y * out.row_step
                for channel in range(3):
                    cell[0] = values[channel]
                    store(start + x * out.pixel_step + channel * out.channel_step, cell)

    return gpu.Kernel(resample)
