"""The engine for arrays that are on a GPU: no copies, on the owner's device and stream."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastnorm.arrays.device import DeviceArray
from fastnorm.core.dtypes import DType, Floats
from fastnorm.core.layout import Forms, Ints, Layout, canonical, ceil_div, dense_strides, forms_of
from fastnorm.engines.cuda import grid
from fastnorm.engines.cuda.kernels import map as apply
from fastnorm.engines.cuda.kernels import moments as reduce
from fastnorm.engines.cuda.kernels import select as sift
from fastnorm.engines.cuda.runtime import gpu, memory
from fastnorm.engines.jobs import NO_FAULT, Mapping, Scaler, fault_error
from fastnorm.formulas.moments import FIELDS, Lens, itself
from fastnorm.formulas.radix import Tree

# Blocks for each multiprocessor: enough that a last, part-filled wave costs little.
_REDUCE_BLOCKS, _MAP_BLOCKS = 12, 48
_MAX_FUSED_SAMPLES = 2**18
_TALLY_CELLS = 2**17
FEW_CANDIDATES = 64  # for each feature: only so many go to the host, to be selected among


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
    shape: Ints, axes: Ints, forms: Forms, alignment: Ints, blocks: int, **options: Any
) -> tuple[Layout, tuple[grid.Piece, ...]]:
    layout = canonical(shape, axes, forms)
    return layout, grid.plan(layout, forms, alignment, blocks, **options)


def _plan(
    x: DeviceArray, other: DeviceArray | None, axes: Ints, blocks: int, **options: Any
) -> tuple[Layout, tuple[grid.Piece, ...]]:
    alignment = x.address % 16, other.address % 16 if other else 0
    return _planned(x.shape, axes, forms_of(x, None, other), alignment, blocks, **options)


def _launch(
    kernel: Any, piece: grid.Piece, device: int, x: DeviceArray, other: int, *arguments: Any
) -> None:
    addresses = x.address + piece.offsets[0], other + piece.offsets[1]
    kernel.launch(device, x.stream, piece.walk.tasks, piece.walk, *addresses, *arguments)


def empty_like(x: DeviceArray, dtype: DType, order: str, shape: Ints | None) -> Any:
    order = (
        "F" if order == "K" and len(x.shape) > 1 and abs(x.strides[0]) < abs(x.strides[-1]) else "C"
    )
    with gpu.on_device(_device_of(x)):
        return gpu.allocate(x.shape if shape is None else shape, dtype, order, x.stream)


def weights_on_device(weights: Any, x: DeviceArray, device: int) -> DeviceArray:
    if isinstance(weights, DeviceArray):
        _check(weights, "weights", device)  # checking their values has waited for their stream
        return weights
    values = memory.without_repeats(weights)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    strides = memory.repeated_like(weights, dense_strides(values.shape, values.itemsize))
    return memory.upload(values, x.stream)._replace(
        shape=x.shape, strides=strides, dtype=values.dtype
    )


def moments(x: DeviceArray, mask: None, weights: Any, axes: Ints, lens: Lens = itself) -> Floats:
    with working_on(x) as device:
        w = None if weights is None else weights_on_device(weights, x, device)
        blocks = _REDUCE_BLOCKS * gpu.multiprocessors(device)
        layout, pieces = _plan(x, w, axes, blocks, widest=4 if w is None else 2)
        table = np.empty((FIELDS, layout.features))
        parts = sum(piece.parts for piece in pieces)
        partials = memory.workspace(device, parts * table.nbytes)
        address = partials.address
        for piece in pieces:
            spread = 1 if piece.one_weight else piece.vector
            weight_type = None if w is None else w.dtype
            kernel = reduce.reduce_kernel(
                x.dtype, piece.vector, piece.owned, weight_type, spread, lens
            )
            _launch(kernel, piece, device, x, 0 if w is None else w.address, address)
            address += piece.parts * table.nbytes
        if parts > 1:
            threads = min(grid.power_of_two_within(parts // 2), gpu.THREADS)
            blocks = ceil_div(layout.features * threads, gpu.THREADS)
            arguments = partials.address, parts, layout.features, threads
            reduce.merge_kernel().launch(device, x.stream, blocks, *arguments)
        gpu.copy_to_host(table, partials.address, x.stream)
    return layout.to_c_order(table)


@contextlib.contextmanager
def _watching_for_faults(device: int, stream: int, out: DeviceArray) -> Iterator[int]:
    """The address of a cell for kernels to report to. Leaving waits for them, and may raise."""
    cell, fault = memory.workspace(device, 8), np.array([NO_FAULT], np.int64)
    gpu.copy_to_device(cell.address, fault, stream)
    yield cell.address
    gpu.copy_to_host(fault, cell.address, stream)
    if fault[0] != NO_FAULT:
        raise fault_error(int(fault[0]), out.address, out.shape, out.strides)


def _parameters(mapping: Mapping, layout: Layout, device: int, stream: int) -> DeviceArray:
    key = "cuda", device, tuple(map(sorted(layout.kept_order).index, layout.kept_order))
    if key not in mapping.prepared:
        table = memory.upload(layout.to_memory_order(mapping.parameters), stream)
        mapping.prepared.setdefault(key, table)
    uploaded: DeviceArray = mapping.prepared[key]
    return uploaded


def apply_mapping(
    mapping: Mapping, x: DeviceArray, out: DeviceArray, axes: Ints, *, checked: bool
) -> None:
    """Queue the kernels. Only if `checked` does this wait for them, to report faults."""
    with working_on(x, out) as device:
        blocks = _MAP_BLOCKS * gpu.multiprocessors(device)
        layout, pieces = _plan(
            x, out, axes, blocks, widest=4 if len(mapping.parameters) == 2 else 1
        )
        table = _parameters(mapping, layout, device, x.stream).address
        watch = (
            _watching_for_faults(device, x.stream, out) if checked else contextlib.nullcontext(0)
        )
        with watch as faults:
            for piece in pieces:
                shape = piece.vector, piece.owned, mapping.curve, len(mapping.parameters)
                kernel = apply.map_kernel(x.dtype, out.dtype, *shape, checked)
                _launch(kernel, piece, device, x, out.address, table, mapping.constants, faults)


def mapper(mapping: Mapping, x: Any, mask: None, out: Any, axes: Ints) -> Callable[..., None]:
    checked = mapping.checked or mapping.domain is not None
    return lambda x, _, out: apply_mapping(mapping, x, out, axes, checked=checked)


def fit_and_map(scaler: Scaler, x: DeviceArray, mask: None, out: DeviceArray, axes: Ints) -> bool:
    with working_on(x, out) as device:
        layout, (piece,) = _plan(x, out, axes, blocks=1, whole=True)
        rows_each = piece.walk.rows // piece.walk.row_threads
        busy = piece.walk.tasks >= 2 * gpu.multiprocessors(device) or rows_each <= 64
        if not busy or layout.samples > _MAX_FUSED_SAMPLES:
            return False
        shape = piece.vector, piece.owned, scaler.lens, scaler.rule, scaler.curve
        kernel = apply.fit_and_map_kernel(x.dtype, out.dtype, *shape)
        # In place, find any feature that cannot be fitted before overwriting the others.
        for target in (0, out.address) if out.address == x.address else (out.address,):
            with _watching_for_faults(device, x.stream, out) as faults:
                _launch(kernel, piece, device, x, target, scaler.constants, faults)
    return True


def _sift(
    x: DeviceArray, axes: Ints, tree: Tree, take: Any, arrays: list[Any], *sizes: int
) -> None:
    """Run a sifting kernel on copies of host `arrays`, and copy them back."""
    with working_on(x) as device:
        layout, pieces = _plan(
            x, None, axes, _REDUCE_BLOCKS * gpu.multiprocessors(device), widest=1
        )
        sent = layout.to_memory_order(tree.roots), tree.children, tree.levels, *arrays
        starts = np.cumsum([0, *(ceil_div(array.nbytes, 16) * 16 for array in sent)]).tolist()
        space = memory.workspace(device, starts.pop())
        addresses = [space.address + start for start in starts]
        for address, array in zip(addresses, sent, strict=True):
            gpu.copy_to_device(address, array, x.stream)
        trunk = (*addresses[:3], len(tree.children), len(tree.levels))
        for piece in pieces:
            kernel = sift.sift_kernel(x.dtype, take)
            _launch(kernel, piece, device, x, 0, trunk, (*addresses[3:], *sizes))
        for address, array in zip(addresses[3:], arrays, strict=True):
            gpu.copy_to_host(array, address, x.stream)


def tally(x: DeviceArray, mask: None, axes: Ints, tree: Tree) -> Any:
    copies = min(max(_TALLY_CELLS // tree.tally_size, 1), 64)
    tallies = tree.empty_tallies(copies)
    _sift(x, axes, tree, sift.count, [tallies], copies, tree.leaves)
    return tallies


def collect(x: DeviceArray, mask: None, axes: Ints, tree: Tree, *buckets: Any) -> None:
    _sift(x, axes, tree, sift.keep, list(buckets))
