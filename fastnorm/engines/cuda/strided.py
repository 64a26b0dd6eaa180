"""Moments and maps of arrays on a GPU: no copies, on the owner's device and stream."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastnorm.arrays.device import DeviceArray, restrided
from fastnorm.core.layout import Layout, OperandTypes, canonical, ceil_div, operand_types
from fastnorm.core.slabs import dense_strides
from fastnorm.core.types import DType, Floats, Ints
from fastnorm.engines.faults import NO_FAULT, check_report
from fastnorm.engines.jobs import CurveMap, FitAndMap
from fastnorm.engines.protocol import Mapper
from fastnorm.formulas.moments import FIELDS, Measure, identity
from .grid import Launch, plan_launches, power_of_two_within
from .kernels.map import MAX_IN_REGISTERS, fit_and_map_kernel, map_kernel
from .kernels.moments import merge_kernel, moments_kernel
from .runtime import gpu, memory

# Blocks for each multiprocessor: enough that a last, part-filled wave costs little.
REDUCE_BLOCKS, _MAP_BLOCKS = 12, 48
_MAX_FUSED_SAMPLES = 2**18


def _device_of(x: DeviceArray) -> int:
    if x.device is not None:
        return x.device
    return gpu.device_of(x.address) if x.size else gpu.current_device()


def _check(array: DeviceArray, argument: str, device: int) -> None:
    steps = (stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1)
    if not array.dtype.isnative or math.gcd(array.address, *steps) % array.dtype.itemsize:
        raise ValueError(f"on a GPU, {argument} must be aligned and in native byte order")
    if (found := _device_of(array)) != device:
        raise ValueError(f"{argument} is on GPU {found}, but the data is on GPU {device}")


@contextlib.contextmanager
def working_on(x: DeviceArray, out: DeviceArray | None = None) -> Iterator[int]:
    """Make the data's device current. Work goes on its stream, in order with `out`'s."""
    device = _device_of(x)
    _check(x, "the data", device)
    if out is not None:
        _check(out, "out", device)
    with gpu.on_device(device):
        if out is None or out.stream == x.stream:
            yield device
        else:
            gpu.synchronize(out.stream)
            yield device
            gpu.synchronize(x.stream)


@functools.lru_cache(maxsize=256)
def _planned(
    shape: Ints, axes: Ints, operands: OperandTypes, alignment: Ints, blocks: int, *options: Any
) -> tuple[Layout, tuple[Launch, ...]]:
    layout = canonical(shape, axes, operands)
    return layout, plan_launches(layout, operands, alignment, blocks, *options)


def plan(
    x: DeviceArray, other: Any, axes: Ints, blocks: int, widest: int, whole: bool = False
) -> tuple[Layout, tuple[Launch, ...]]:
    alignment = x.address % 16, other.address % 16 if other else 0
    return _planned(x.shape, axes, operand_types(x, None, other), alignment, blocks, widest, whole)


def enqueue(
    kernel: Any, launch: Launch, device: int, x: DeviceArray, other: int, *arguments: Any
) -> None:
    addresses = x.address + launch.offsets[0], other + launch.offsets[1]
    kernel.launch(device, x.stream, launch.grid.tasks, launch.grid, *addresses, *arguments)


def empty_like(x: DeviceArray, dtype: DType, order: str, shape: Ints | None) -> Any:
    fortran = len(x.shape) > 1 and abs(x.strides[0]) < abs(x.strides[-1])
    order = "F" if order == "K" and fortran else "C"
    with gpu.on_device(_device_of(x)):
        return gpu.allocate(x.shape if shape is None else shape, dtype, order, x.stream, x.owner)


def weights_on_device(weights: Any, x: DeviceArray, device: int) -> DeviceArray:
    if isinstance(weights, DeviceArray):
        _check(weights, "weights", device)  # checking their values has waited for their stream
        return weights
    values = memory.without_repeats(weights)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    strides = memory.repeated_like(weights, dense_strides(values.shape, values.itemsize))
    return restrided(memory.upload(values, x.stream), x.shape, strides)._replace(dtype=values.dtype)


def moments(
    x: DeviceArray, mask: None, weights: Any, axes: Ints, measure: Measure = identity
) -> Floats:
    with working_on(x) as device:
        w = None if weights is None else weights_on_device(weights, x, device)
        blocks = REDUCE_BLOCKS * gpu.multiprocessors(device)
        layout, launches = plan(x, w, axes, blocks, widest=4 if w is None else 2)
        total = np.empty((FIELDS, layout.features))
        parts = sum(launch.parts for launch in launches)
        partials = memory.workspace(device, parts * total.nbytes)
        address = partials.address
        for launch in launches:
            spread = 1 if launch.one_weight else launch.vector
            w_type = None if w is None else w.dtype
            kernel = moments_kernel(x.dtype, launch.vector, launch.owned, w_type, spread, measure)
            enqueue(kernel, launch, device, x, 0 if w is None else w.address, address)
            address += launch.parts * total.nbytes
        if parts > 1:
            threads = min(power_of_two_within(parts // 2), gpu.THREADS)
            blocks = ceil_div(layout.features * threads, gpu.THREADS)
            arguments = partials.address, parts, layout.features, threads
            merge_kernel().launch(device, x.stream, blocks, *arguments)
        gpu.copy_to_host(total, partials.address, x.stream)
    return layout.to_c_order(total)


def run_checked(run: Callable[[int], None], device: int, stream: int, out: DeviceArray) -> bool:
    """Give `run` the address of a cell for its kernels to report to, and wait for their report."""
    cell, report = memory.workspace(device, 8), np.array([NO_FAULT], np.int64)
    gpu.copy_to_device(cell.address, report, stream)
    run(cell.address)
    gpu.copy_to_host(report, cell.address, stream)
    return check_report(int(report[0]), out)


def _parameters(curve_map: CurveMap, layout: Layout, device: int, stream: int) -> DeviceArray:
    key = "cuda", device, tuple(map(sorted(layout.kept_order).index, layout.kept_order))
    if key not in curve_map.prepared:
        parameters = layout.to_memory_order(curve_map.parameters)
        curve_map.prepared.setdefault(key, memory.upload(parameters, stream))
    uploaded: DeviceArray = curve_map.prepared[key]
    return uploaded


def apply_map(
    curve_map: CurveMap, x: DeviceArray, out: DeviceArray, axes: Ints, *, checked: bool
) -> None:
    """Queue the kernels. Only if `checked` does this wait for them, to report faults."""
    with working_on(x, out) as device:
        blocks = _MAP_BLOCKS * gpu.multiprocessors(device)
        layout, launches = plan(x, out, axes, blocks, 4 if len(curve_map.parameters) == 2 else 1)
        rows = min(len(curve_map.parameters), MAX_IN_REGISTERS + 1)
        fitted = _parameters(curve_map, layout, device, x.stream).address

        def run(faults: int) -> None:
            for launch in launches:
                shape = launch.vector, launch.owned, curve_map.curve, rows
                kernel = map_kernel(x.dtype, out.dtype, *shape, checked)
                enqueue(kernel, launch, device, x, out.address, fitted, curve_map.constants, faults)

        if checked:
            run_checked(run, device, x.stream, out)
        else:
            run(0)


def mapper(curve_map: CurveMap, x: Any, mask: None, out: Any, axes: Ints) -> Mapper:
    checked = curve_map.checked or curve_map.domain is not None
    return lambda x, _, out: apply_map(curve_map, x, out, axes, checked=checked)


def fit_and_map(job: FitAndMap, x: DeviceArray, mask: None, out: DeviceArray, axes: Ints) -> bool:
    with working_on(x, out) as device:
        layout, (launch,) = plan(x, out, axes, blocks=1, widest=4, whole=True)
        rows_each = launch.grid.rows // launch.grid.row_threads
        busy = launch.grid.tasks >= 2 * gpu.multiprocessors(device) or rows_each <= 64
        if not busy or layout.samples > _MAX_FUSED_SAMPLES:
            return False
        # Its constants and limits are arguments of the launch, and need no kernel of their own.
        shape = launch.vector, launch.owned, FitAndMap(job.rule, job.curve, measure=job.measure)
        kernel = fit_and_map_kernel(x.dtype, out.dtype, *shape)
        # In place, find any feature that cannot be fitted before overwriting the others.
        for target in (0, out.address) if out.address == x.address else (out.address,):
            arguments = kernel, launch, device, x, target, job.constants, job.limits
            if not run_checked(functools.partial(enqueue, *arguments), device, x.stream, out):
                return False
    return True
