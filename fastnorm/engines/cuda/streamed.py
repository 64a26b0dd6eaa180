"""The engine for host arrays with `device="cuda"`, which may exceed the GPU's memory.

Slabs pass through a few stages, each with its own thread, stream and pinned buffers, so that
one slab's copies overlap another's kernel.
"""

import functools
import queue
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastnorm.arrays.device import DeviceArray
from fastnorm.core.dtypes import FLOAT64, DType, Floats
from fastnorm.core.layout import (
    Ints,
    Slab,
    dense_strides,
    kept_items,
    matrix_shape,
    same_samples,
    sample_slabs,
    slabs,
)
from fastnorm.core.prefetch import in_order
from fastnorm.engines.cuda import products, resident
from fastnorm.engines.cuda.runtime import gpu, memory
from fastnorm.engines.jobs import Faults, Mapping, Product
from fastnorm.formulas.moments import Moments, merge, no_moments

Array: TypeAlias = NDArray[Any]
Result = TypeVar("Result")

SLAB_BYTES = 32 * 2**20
_STAGES = 3

empty_like = np.empty_like


class _Buffer:
    """Pinned memory, and as much on the device."""

    def __init__(self, device: int, stream: int) -> None:
        self._pinned = gpu.allocate_pinned(SLAB_BYTES)
        self._memory = memory.allocate(SLAB_BYTES)._replace(device=device, stream=stream)

    def views(self, like: Array, dtype: DType) -> tuple[Array, DeviceArray]:
        """Both sides as gapless arrays with the shape and axis order of `like`."""
        dtype = dtype if dtype.isnative else dtype.newbyteorder()
        strides = dense_strides(like.shape, dtype.itemsize, like.strides)
        host: Array = np.ndarray(like.shape, dtype, self._pinned, strides=strides)
        return host, self._memory._replace(shape=like.shape, strides=strides, dtype=dtype)

    def send(self, values: Array, mask: Array | None = None) -> DeviceArray:
        host, device = self.views(values, values.dtype if mask is None else FLOAT64)
        np.copyto(host, values)
        if mask is not None:
            np.copyto(host, np.nan, where=mask)
        gpu.copy_to_device(device.address, host, device.stream)
        return device


class _Stage:
    def __init__(self, device: int) -> None:
        self.stream, self._keeps_stream = gpu.new_stream()
        self.data, self.other = _Buffer(device, self.stream), _Buffer(device, self.stream)


@functools.cache
def _pipeline(device: int) -> tuple[ThreadPoolExecutor, queue.SimpleQueue[_Stage]]:
    stages: queue.SimpleQueue[_Stage] = queue.SimpleQueue()
    with gpu.on_device(device):
        for _ in range(_STAGES):
            stages.put(_Stage(device))
    return ThreadPoolExecutor(_STAGES, "fastnorm-cuda"), stages


def _in_stages(
    work: Callable[[_Stage, Slab], Result], todo: Iterator[Slab]
) -> Iterator[tuple[Slab, Result]]:
    """Each slab with the result of `work`, in order, with only a few under way at once."""
    device = gpu.current_device()
    threads, stages = _pipeline(device)

    def run(slab: Slab) -> tuple[Slab, Result]:
        stage = stages.get()
        try:
            with gpu.on_device(device):
                return slab, work(stage, slab)
        finally:
            stages.put(stage)

    return in_order(threads, run, todo, 2 * _STAGES)


def _write_in_stages(work: Callable[[Faults, _Stage, Slab], None], todo: Iterator[Slab]) -> None:
    faults = Faults()
    for _ in _in_stages(functools.partial(work, faults), todo):
        pass
    faults.raise_first()


def _slabs(x: Array, mask: Array | None, other: Array | None) -> Iterator[Slab]:
    widest = max(x.itemsize if mask is None else 8, 0 if other is None else other.itemsize)
    return slabs(x.shape, x.strides, SLAB_BYTES // widest)


def _sample_slabs(x: Array, axes: Ints, width: int = 0) -> Iterator[Slab]:
    most = SLAB_BYTES // (8 * max(matrix_shape(x.shape, axes)[1], width))
    if not most:
        raise ValueError(f"device='cuda' takes samples of up to {SLAB_BYTES // 8:,} features")
    return sample_slabs(x, axes, most)


def _send_weights(stage: _Stage, weights: Array | None, slab: Slab) -> DeviceArray | None:
    if weights is None:
        return None
    sent = stage.other.send(memory.without_repeats(weights[slab]))
    strides = memory.repeated_like(weights, sent.strides)
    return sent._replace(shape=weights[slab].shape, strides=strides)


def moments(x: Array, mask: Array | None, weights: Array | None, axes: Ints) -> Floats:
    def summarize(stage: _Stage, slab: Slab) -> Floats:
        values = stage.data.send(x[slab], None if mask is None else mask[slab])
        return resident.moments(values, None, _send_weights(stage, weights, slab), axes)

    total = np.array(no_moments(np.zeros(kept_items(x.shape, axes))))
    for slab, table in _in_stages(summarize, _slabs(x, mask, weights)):
        part = total[:, *kept_items(slab, axes)]
        with np.errstate(all="ignore"):
            part[...] = merge(Moments(*part), Moments(*table.reshape(part.shape)))
    return total.reshape(len(total), -1)


def _apply(mapping: Mapping, axes: Ints, x: Array, mask: Array | None, out: Array) -> None:
    def transform(faults: Faults, stage: _Stage, slab: Slab) -> None:
        part = mapping.of_slab(x.shape, axes, slab)
        values = stage.data.send(x[slab], None if mask is None else mask[slab])
        results, target = stage.other.views(x[slab], out.dtype)
        with faults.within(slab):
            resident.apply_mapping(part, values, target, axes, checked=True)
        gpu.copy_to_host(results, target.address, stage.stream)
        if mask is not None:
            np.copyto(results, x[slab], casting="unsafe", where=mask[slab])
        np.copyto(out[slab], results)

    _write_in_stages(transform, _slabs(x, mask, out))


def mapper(mapping: Mapping, x: Array, mask: Any, out: Array, axes: Ints) -> Callable[..., None]:
    return functools.partial(_apply, mapping, axes)


def comoments(x: Array, weights: Array | None, axes: Ints, m: Moments) -> Floats:
    def multiply_out(stage: _Stage, slab: Slab) -> Floats:
        sent = _send_weights(stage, weights, slab)
        return products.comoments(stage.data.send(x[slab]), sent, axes, m)

    parts = (part for _, part in _in_stages(multiply_out, _sample_slabs(x, axes)))
    return functools.reduce(np.add, parts)


def multiply(product: Product, x: Array, out: Array, axes: Ints, out_axes: Ints) -> None:
    def transform(faults: Faults, stage: _Stage, slab: Slab) -> None:
        place = same_samples(slab, axes, out_axes, out.ndim)
        results, target = stage.other.views(out[place], out.dtype)
        values = stage.data.send(x[slab])
        with faults.within(place):
            products.multiply(product, values, target, axes, out_axes, checked=True)
        gpu.copy_to_host(results, target.address, stage.stream)
        np.copyto(out[place], results)

    _write_in_stages(transform, _sample_slabs(x, axes, product.width))
