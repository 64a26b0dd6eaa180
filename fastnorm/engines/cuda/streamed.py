"""The engine for host arrays with `device="cuda"`, which may exceed the GPU's memory.

Slabs pass through a few stages, each with its own thread, stream and pinned buffers, so that
one slab's copies overlap another's kernel.
"""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fastnorm.arrays.device import DeviceArray
from fastnorm.core import dtypes, prefetch
from fastnorm.core.slabs import (
    dense_strides,
    kept_items,
    matrix_shape,
    same_samples,
    sample_slabs,
    slabs,
)
from fastnorm.core.types import Array, DType, Floats, Ints, Slab
from fastnorm.engines.cpu.summaries import merge_moments
from fastnorm.engines.faults import FaultError, write_by_slabs
from fastnorm.engines.groups import WithGroups
from fastnorm.engines.jobs import CurveMap, Product
from fastnorm.engines.protocol import DenseEngine, Mapper
from fastnorm.formulas.moments import EVERYTHING, Moments, Wanted, merge, no_moments
from . import products, strided
from .grouped import GroupedEngine
from .runtime import gpu, memory

SLAB_BYTES = 32 * 2**20
_STAGES = 3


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
        host, device = self.views(values, values.dtype if mask is None else dtypes.FLOAT64)
        np.copyto(host, values)
        if mask is not None:
            np.copyto(host, np.nan, where=mask)
        gpu.copy_to_device(device.address, host, device.stream)
        return device

    def receive(self, out: Array, write: Callable[[DeviceArray], None], keep: Array = True) -> None:
        """Have `write` fill a device array like `out`, and copy it to `out` where `keep` holds."""
        host, device = self.views(out, out.dtype)
        fault = None
        try:
            write(device)
        except FaultError as error:  # all the other results stand
            fault = error
        gpu.copy_to_host(host, device.address, device.stream)
        np.copyto(out, host, where=keep)
        if fault:
            raise fault


class _Stage:
    def __init__(self, device: int) -> None:
        self.stream, self._keeps_stream = gpu.new_stream()
        self.data, self.other = _Buffer(device, self.stream), _Buffer(device, self.stream)


_current = threading.local()  # holds the `stage` of each of the pipeline's threads


@functools.cache
def _pipeline(device: int) -> ThreadPoolExecutor:
    with strided.OnDevice(device):
        stages = [_Stage(device) for _ in range(_STAGES)]
    return ThreadPoolExecutor(_STAGES, "fastnorm", lambda: setattr(_current, "stage", stages.pop()))


def _in_stages[Result](work: Callable[[Slab], Result], todo: Iterable[Slab]) -> Iterator[Result]:
    """Like `map`, on the pipeline's threads, with only a few slabs under way at once."""
    device = gpu.current_device()

    def run(slab: Slab) -> Result:
        with strided.OnDevice(device):
            return work(slab)

    return prefetch.in_order(_pipeline(device), run, todo, 2 * _STAGES)


def _slabs(x: Array, mask: Array | None, other: Array | None) -> Iterator[Slab]:
    widest = max(x.itemsize if mask is None else 8, 0 if other is None else other.itemsize)
    return slabs(x.shape, x.strides, SLAB_BYTES // widest)


def _sample_slabs(x: Array, axes: Ints, width: int = 0) -> Iterator[Slab]:
    most = SLAB_BYTES // (8 * max(matrix_shape(x.shape, axes)[1], width))
    if not most:
        raise ValueError(f"device='cuda' takes samples of up to {SLAB_BYTES // 8:,} features")
    return sample_slabs(x, axes, most)


def _send(x: Array, mask: Array | None, slab: Slab) -> DeviceArray:
    return _current.stage.data.send(x[slab], None if mask is None else mask[slab])


def _send_weights(weights: Array | None, slab: Slab) -> DeviceArray | None:
    if weights is None:
        return None
    sent = _current.stage.other.send(memory.without_repeats(weights[slab]))
    strides = memory.repeated_like(weights, sent.strides)
    return sent._replace(shape=weights[slab].shape, strides=strides)


def _map_slabs(
    apply: Callable[[Slab, DeviceArray, DeviceArray], None],
    todo: Iterable[Slab],
    x: Array,
    mask: Array | None,
    out: Array,
) -> None:
    def write(slab: Slab, place: Slab) -> None:
        fill = functools.partial(apply, slab, _send(x, mask, slab))
        if mask is not None:
            np.copyto(out[place], x[slab], casting="unsafe", where=mask[slab])
        _current.stage.other.receive(out[place], fill, True if mask is None else ~mask[slab])

    write_by_slabs(write, todo, run=_in_stages)


class StreamedEngine(DenseEngine):
    def moments(
        self, x: Array, mask: Array, weights: Array, axes: Ints, wanted: Wanted = EVERYTHING
    ) -> Floats:
        def summarize(slab: Slab) -> tuple[Slab, Floats]:
            values, sent = _send(x, mask, slab), _send_weights(weights, slab)
            return slab, strided.moments(values, None, sent, axes, wanted)

        total = np.array(no_moments(np.zeros(kept_items(x.shape, axes))))
        for slab, found in _in_stages(summarize, _slabs(x, mask, weights)):
            part = total[:, *kept_items(slab, axes)]
            with np.errstate(all="ignore"):
                part[...] = merge(Moments(*part), Moments(*found.reshape(part.shape)))
        return total.reshape(len(total), -1)

    def mapper(self, curve_map: CurveMap, x: Array, mask: Array, out: Array, axes: Ints) -> Mapper:
        def apply(slab: Slab, values: DeviceArray, target: DeviceArray) -> None:
            part = curve_map.of_slab(x.shape, axes, slab)
            strided.apply_map(part, values, target, axes, checked=True)

        return lambda x, mask, out: _map_slabs(apply, _slabs(x, mask, out), x, mask, out)

    def comoments(self, x: Array, weights: Array, axes: Ints, m: Moments) -> Floats:
        def multiply_out(slab: Slab) -> Floats:
            return products.comoments(_send(x, None, slab), _send_weights(weights, slab), axes, m)

        return functools.reduce(np.add, _in_stages(multiply_out, _sample_slabs(x, axes)))

    def multiply(self, product: Product, x: Array, out: Array, axes: Ints, out_axes: Ints) -> None:
        def write(slab: Slab, place: Slab) -> None:
            values = _send(x, None, slab)
            multiply = functools.partial(products.multiply, product, values, checked=True)
            _current.stage.other.receive(
                out[place], lambda target: multiply(target, axes, out_axes)
            )

        slabs = _sample_slabs(x, axes, product.width)
        write_by_slabs(write, slabs, same_samples(axes, out_axes, out), _in_stages)


class StreamedGroups(WithGroups):
    def slabs(self, x: Array, axes: Ints) -> Iterable[Slab]:
        return _sample_slabs(x, axes)

    def _on_gpu(self, slab: Slab) -> GroupedEngine:
        return GroupedEngine(self._codes, self._groups).of_slab(slab)

    def moments(
        self, x: Array, mask: Array, weights: Array, axes: Ints, wanted: Wanted = EVERYTHING
    ) -> Floats:
        def summarize(slab: Slab) -> Floats:
            values, sent = _send(x, mask, slab), _send_weights(weights, slab)
            return self._on_gpu(slab).moments(values, None, sent, axes, wanted)

        return functools.reduce(merge_moments, _in_stages(summarize, self.slabs(x, axes)))

    def mapper(self, curve_map: CurveMap, x: Array, mask: Array, out: Array, axes: Ints) -> Mapper:
        def apply(slab: Slab, values: DeviceArray, target: DeviceArray) -> None:
            self._on_gpu(slab).mapper(curve_map, values, None, target, axes)(values, None, target)

        return lambda x, mask, out: _map_slabs(apply, self.slabs(x, axes), x, mask, out)
