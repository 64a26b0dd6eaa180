"""Launching the recipe kernel."""

from collections.abc import Sequence

from fastnorm.arrays.device import DeviceArray
from fastnorm.core import layout, records
from fastnorm.formulas.pixels import ColorPlan, ImagePlan
from .kernels.resample import Output, resample_kernel
from .runtime import gpu, memory
from .strided import working_on


def readable_images(batch: DeviceArray) -> DeviceArray:
    """Any strides will do."""
    with working_on(batch) as device:
        return batch._replace(device=device)


def resample(
    images: Sequence[ImagePlan], color: ColorPlan, x: DeviceArray, out: DeviceArray
) -> None:
    plans, output = records.pack(*images), Output(out.address, *out.shape[:3], *out.strides)
    size = plans.nbytes
    with working_on(x, out) as device, memory.queued_workspace(device, x.stream, size) as address:
        gpu.copy_to_device(address, plans, x.stream)
        blocks = layout.ceil_div(output.images * output.height, 2)
        resample_kernel(x.dtype, out.dtype).launch(device, x.stream, blocks, address, color, output)
