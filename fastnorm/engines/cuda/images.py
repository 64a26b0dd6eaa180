"""Launching the recipe kernels."""

from collections.abc import Sequence

from fastnorm.arrays.device import DeviceArray
from fastnorm.core import layout
from fastnorm.engines.jobs import Alike, packed_plans
from fastnorm.formulas.pixels import ColorPlan, reach, working_type
from .kernels.resample import HEADER, Output, TapTable, resample_kernel, taps_kernel
from .runtime import gpu, memory
from .strided import launch_threads, working_on


def readable_images(batch: DeviceArray) -> DeviceArray:
    """Any strides will do."""
    with working_on(batch) as device:
        return batch._replace(device=device)


def resample(runs: Sequence[Alike], color: ColorPlan, x: DeviceArray, out: DeviceArray) -> None:
    plans, output = packed_plans(runs), Output(out.address, *out.shape[:3], *out.strides)
    real, lines = working_type(x.dtype, out.dtype, color), output.height + output.width
    taps = max(reach(span, own.filter) for own, _, _ in runs for span in (own.down, own.across))
    entry_size = HEADER + layout.ceil_div((taps + 1) * real.itemsize, 8) * 8
    size = plans.nbytes + output.images * lines * entry_size
    with working_on(x, out) as device, memory.queued_workspace(x, device, size) as address:
        memory.refuse_capture(x.stream)
        gpu.copy_to_device(address, plans, x.stream)
        table, on = TapTable(address + plans.nbytes, entry_size), (device, x.stream)
        launch_threads(taps_kernel(real), *on, output.images * lines, address, output, table)
        kernel, threads = resample_kernel(x.dtype, out.dtype, real), output.images * output.height
        launch_threads(kernel, *on, threads * gpu.THREADS, address, color, output, table)
