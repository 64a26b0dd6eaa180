"""Moments and maps of arrays on a GPU: no copies, on the owner's device and stream."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastnorm.arrays.device import DeviceArray, restrided
from fastnorm.core.layout import Layout, OperandTypes, canonical, ceil_div, operand_types
from fastnorm.core.slabs import dense_strides, kept_items, matrix_shape
from fastnorm.core.types import DType, Floats, Ints
from fastnorm.engines.cpu.summaries import in_float32
from fastnorm.engines.faults import NO_FAULT, check_report
from fastnorm.engines.jobs import CurveMap, FitAndMap
from fastnorm.engines.protocol import Mapper
from fastnorm.formulas import single
from fastnorm.formulas.moments import EVERYTHING, FIELDS, Wanted
from .grid import Launch, plan_launches, power_of_two_within
from .kernels.fit import fit_and_map_kernel, fit_kernel, rows_kernel
from .kernels.indexing import Table
from .kernels.map import MAX_IN_REGISTERS, Mapping, map_kernel
from .kernels.moments import Summing, merge_kernel, moments_kernel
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


class OnDevice(contextlib.AbstractContextManager[int]):
    """Make a device current. Work goes on `stream`, in order with the `other` of its output."""

    def __init__(self, device: int, stream: int = 0, other: int = 0) -> None:
        self._device, self._stream, self._other = device, stream, other

    def __enter__(self) -> int:
        self._callers = gpu.enter(self._device)
        if self._other != self._stream:
            gpu.synchronize(self._other)
        return self._device

    def __exit__(self, *_: object) -> None:
        try:
            if self._other != self._stream:
                gpu.synchronize(self._stream)
        finally:
            gpu.leave(self._callers)


def working_on(x: DeviceArray, out: DeviceArray | None = None) -> OnDevice:
    device = _device_of(x)
    _check(x._replace(device=device), "the data", device)
    if out is not None:
        _check(out, "out", device)
    return OnDevice(device, x.stream, (out or x).stream)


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
    blocks = min(launch.grid.tasks, _MAP_BLOCKS * gpu.multiprocessors(device))
    kernel.launch(device, x.stream, blocks, launch.packed, *addresses, *arguments)


def launch_threads(kernel: Any, device: int, stream: int, threads: int, *arguments: Any) -> None:
    blocks = min(ceil_div(threads, gpu.THREADS), REDUCE_BLOCKS * gpu.multiprocessors(device))
    kernel.launch(device, stream, max(blocks, 1), *arguments)


def table_of(x: DeviceArray, other: DeviceArray, axes: Ints) -> Table:
    everything = list(zip(x.shape, x.strides, other.strides, strict=True))
    both = kept_items(everything, axes), tuple(everything[axis] for axis in axes)
    kept, reduced = (own[::-1] or ((1, 0, 0),) for own in both)
    return Table(x.address, other.address, matrix_shape(x.shape, axes)[1], kept, reduced)


def empty_like(x: DeviceArray, dtype: DType, order: str, shape: Ints | None) -> Any:
    fortran = len(x.shape) > 1 and abs(x.strides[0]) < abs(x.strides[-1])
    order = "F" if order == "K" and fortran else "C"
    with OnDevice(_device_of(x)):
        return gpu.allocate(x.shape if shape is None else shape, dtype, order, x.stream, x.owner)


def scratch_like(x: DeviceArray, dtype: DType, shape: Ints) -> DeviceArray:
    with OnDevice(device := _device_of(x)):
        room = memory.borrow(x, math.prod(shape) * dtype.itemsize)
    strides = dense_strides(
        shape, dtype.itemsize, x.strides if len(shape) == len(x.shape) else None
    )
    return DeviceArray(room.address, shape, strides, dtype, device, x.stream, room.owner)


def weights_on_device(weights: Any, x: DeviceArray, device: int) -> DeviceArray:
    if isinstance(weights, DeviceArray):
        _check(weights, "weights", device)  # checking their values has waited for their stream
        return weights
    values = memory.without_repeats(weights)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    strides = memory.repeated_like(weights, dense_strides(values.shape, values.itemsize))
    return restrided(memory.send(values, x), x.shape, strides)._replace(dtype=values.dtype)


class _Reduction:
    """The launches that leave an array's moments at the start of `size` bytes."""

    def __init__(self, x: DeviceArray, w: DeviceArray | None, axes: Ints, device: int) -> None:
        self._x, self._w, self._device = x, w, device
        blocks = REDUCE_BLOCKS * gpu.multiprocessors(device)
        self.layout, self._launches = plan(x, w, axes, blocks, widest=4 if w is None else 2)
        self._parts = sum(launch.parts for launch in self._launches)
        self.size = 8 * FIELDS * self.layout.features * self._parts

    def enqueue(self, partials: int, wanted: Wanted) -> None:
        x, w, features, address = self._x, self._w, self.layout.features, partials
        for launch in self._launches:
            weights = (w.dtype, 1 if launch.one_weight else launch.vector) if w else (None, 1)
            summing = Summing(x.dtype, launch.vector, launch.owned, *wanted, *weights)
            enqueue(
                moments_kernel(summing), launch, self._device, x, w.address if w else 0, address
            )
            address += launch.parts * 8 * FIELDS * features
        if self._parts > 1:
            threads = min(power_of_two_within(self._parts // 2), gpu.THREADS)
            arguments = partials, self._parts, features, threads
            launch_threads(merge_kernel(), self._device, x.stream, features * threads, *arguments)


def moments(
    x: DeviceArray, mask: None, weights: Any, axes: Ints, wanted: Wanted = EVERYTHING
) -> Floats:
    with working_on(x) as device:
        memory.refuse_capture(x.stream)
        w = None if weights is None else weights_on_device(weights, x, device)
        reduction = _Reduction(x, w, axes, device)
        partials = memory.workspace(x, device, reduction.size)
        reduction.enqueue(partials.address, wanted)
        total = np.empty((FIELDS, reduction.layout.features))
        gpu.copy_to_host(total, partials.address, x.stream)
    return reduction.layout.to_c_order(total)


def run_checked(run: Callable[[int], None], device: int, x: DeviceArray, out: DeviceArray) -> bool:
    """Give `run` the address of a cell for its kernels to report to, and wait for their report.

    A CUDA graph cannot wait, so it gets no cell.
    """
    if gpu.is_capturing(x.stream):
        run(0)
        return True
    cell, report = memory.workspace(x, device, 8), np.array([NO_FAULT], np.int64)
    gpu.copy_to_device(cell.address, report, x.stream)
    run(cell.address)
    gpu.copy_to_host(report, cell.address, x.stream)
    return check_report(int(report[0]), out)


def _parameters(curve_map: CurveMap, layout: Layout, device: int, stream: int) -> DeviceArray:
    key = "cuda", device, tuple(map(sorted(layout.kept_order).index, layout.kept_order))
    if key not in curve_map.prepared:
        parameters = layout.to_memory_order(curve_map.parameters)
        curve_map.prepared.setdefault(key, memory.upload(parameters, stream))
    uploaded: DeviceArray = curve_map.prepared[key]
    return uploaded


def _map_launches(
    curve: Any, rows: int, x: DeviceArray, out: DeviceArray, axes: Ints, device: int, checked: bool
) -> tuple[Layout, list[tuple[Any, Launch]]]:
    widest = 4 if rows == 2 or curve in single.CURVES else 1
    layout, launches = plan(x, out, axes, _MAP_BLOCKS * gpu.multiprocessors(device), widest)
    mappings = (Mapping(x.dtype, out.dtype, a.vector, a.owned, curve, checked) for a in launches)
    kernels = (map_kernel(each, min(rows, MAX_IN_REGISTERS + 1)) for each in mappings)
    return layout, list(zip(kernels, launches, strict=True))


def _ready_map(
    curve_map: CurveMap, x: DeviceArray, out: DeviceArray, axes: Ints, checked: bool
) -> Callable[[DeviceArray, DeviceArray, int], None]:
    """`run(x, out, faults)`, for arrays that are placed and laid out like these."""
    curve_map, constants = (
        in_float32(curve_map, x.dtype, out.dtype),
        gpu.packed(curve_map.constants),
    )
    with working_on(x, out._replace(stream=x.stream)) as device:
        shape = curve_map.curve, len(curve_map.parameters)
        layout, launches = _map_launches(*shape, x, out, axes, device, checked)
        fitted = _parameters(curve_map, layout, device, x.stream).address

    def run(x: DeviceArray, out: DeviceArray, faults: int) -> None:
        for kernel, launch in launches:
            enqueue(kernel, launch, device, x, out.address, fitted, constants, faults)

    return run


def apply_map(
    curve_map: CurveMap, x: DeviceArray, out: DeviceArray, axes: Ints, *, checked: bool
) -> None:
    """Queue the kernels. Only if `checked` does this wait for them, to report faults."""
    device = _device_of(x)
    placement = device, _device_of(out), x.address % 16, out.address % 16
    key = x.shape, x.strides, x.dtype, out.strides, out.dtype, axes, placement, checked
    run = curve_map.remembered(key, _ready_map, x, out, axes, checked)
    with OnDevice(device, x.stream, out.stream):
        if checked:
            run_checked(functools.partial(run, x, out), device, x, out)
        else:
            run(x, out, 0)


def mapper(curve_map: CurveMap, x: Any, mask: None, out: Any, axes: Ints) -> Mapper:
    checked = curve_map.checked or curve_map.domain is not None
    return lambda x, _, out: apply_map(curve_map, x, out, axes, checked=checked)


def _in_three_steps(
    job: FitAndMap, mapping: Mapping, x: DeviceArray, out: DeviceArray, axes: Ints, device: int
) -> bool:
    """Reduce, fit and map, for features that are too long for one block."""
    reduction = _Reduction(x, None, axes, device)
    features, rows = reduction.layout.features, single.ROWS if mapping.curve in single.CURVES else 2
    fit = fit_kernel(_bare(job), mapping._replace(vector=1, owned=1))

    def run(room: int, faults: int) -> None:
        fitted = room + reduction.size
        reduction.enqueue(room, job.wanted)
        arguments = room, features, fitted, job.constants, job.limits, faults
        launch_threads(fit, device, x.stream, features, *arguments)
        for kernel, launch in _map_launches(mapping.curve, rows, x, out, axes, device, True)[1]:
            enqueue(kernel, launch, device, x, out.address, fitted, job.constants, faults)

    with memory.queued_workspace(x, device, reduction.size + 16 * features) as room:
        return run_checked(functools.partial(run, room), device, x, out)


def _bare(job: FitAndMap) -> FitAndMap:
    """Its constants and limits are arguments of the launch, and need no kernel of their own."""
    return FitAndMap(job.rule, job.curve, measure=job.measure)


def fit_and_map(job: FitAndMap, x: DeviceArray, mask: None, out: DeviceArray, axes: Ints) -> bool:
    with working_on(x, out) as device:
        layout, (launch,) = plan(x, out, axes, blocks=1, widest=4, whole=True)
        curve = (single.twin_of(job.curve, x.dtype, out.dtype) or job).curve
        mapping = Mapping(x.dtype, out.dtype, launch.vector, launch.owned, curve, True)
        rows_each = launch.grid.rows // launch.grid.row_threads
        busy = launch.grid.tasks >= 2 * gpu.multiprocessors(device) or rows_each <= 64
        if not busy or layout.samples > _MAX_FUSED_SAMPLES:
            return _in_three_steps(job, mapping, x, out, axes, device)
        kernel = (rows_kernel if launch.holds_features else fit_and_map_kernel)(_bare(job), mapping)

        def run(faults: int) -> None:
            # In place, find any feature that cannot be fitted before overwriting the others.
            for target in (0, out.address) if out.address == x.address else (out.address,):
                enqueue(kernel, launch, device, x, target, job.constants, job.limits, faults)

        return run_checked(run, device, x, out)
