"""The engine's own device memory."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnorm.arrays.device import PER_THREAD_STREAM, DeviceArray, from_interface
from . import gpu, lenders

_KEPT_BYTES = 16 * 2**20
QUEUED_BYTES, _QUEUES = 2**29, 64  # kept for all streams together
_per_thread = threading.local()
_per_stream: dict[tuple[int, Any], DeviceArray] = {}  # the least recently used come first
_lock = threading.Lock()
_in_graphs: dict[int, DeviceArray] = {}  # a graph can be replayed at any time, so these stay


def allocate(size: int) -> DeviceArray:
    """`size` bytes on the current device. Freeing them waits for all the work that uses them."""
    return from_interface(gpu.allocate((size,), np.dtype(np.uint8)))


def _for_use_on(stream: int, room: DeviceArray) -> DeviceArray:
    if gpu.is_capturing(stream):
        _in_graphs[room.address] = room
    return room


def borrow(x: DeviceArray, size: int) -> DeviceArray:
    """`size` bytes for work on the stream of `x`, from its library's pool if that has one."""
    return _for_use_on(x.stream, lenders.pooled(x, size) or allocate(size))


def workspace(x: DeviceArray, device: int, size: int) -> DeviceArray:
    """Scratch memory for work that this thread waits for. A small one is reused."""
    if size > _KEPT_BYTES:
        return borrow(x, size)
    kept: dict[int, DeviceArray] = vars(_per_thread).setdefault("workspaces", {})
    if device not in kept or kept[device].size < size:
        kept[device] = allocate(size)
    return kept[device]


@contextlib.contextmanager
def queued_workspace(x: DeviceArray, device: int, size: int) -> Iterator[int]:
    """The address of scratch memory for queued work, which the stream of `x` keeps in order."""
    if room := lenders.pooled(x, size):
        yield _for_use_on(x.stream, room).address
        return
    own = vars(_per_thread).setdefault("stream", object())
    key = device, own if x.stream == PER_THREAD_STREAM else x.stream
    with _lock:  # while it is in use, no other thread finds it
        room = _per_stream.pop(key, None)
    if room is None or room.size < size:
        room = allocate(size)
    try:
        yield _for_use_on(x.stream, room).address
    finally:
        with _lock:
            _per_stream[key] = room
            for old in list(_per_stream)[:-1]:
                kept = sum(each.size for each in _per_stream.values())
                if len(_per_stream) > _QUEUES or kept > QUEUED_BYTES:
                    del _per_stream[old]


def refuse_capture(stream: int) -> None:
    """For work that needs the host."""
    if gpu.is_capturing(stream):
        raise RuntimeError(
            "this call needs the host, so it cannot go into a CUDA graph; only a Transform "
            "without groups can, after one call on an array of the same layout"
        )


def send(values: NDArray[Any], x: DeviceArray) -> DeviceArray:
    """A copy in C order, for work on the stream of `x`."""
    refuse_capture(x.stream)
    memory = borrow(x, values.nbytes)
    gpu.copy_to_device(memory.address, np.ascontiguousarray(values), x.stream)
    return memory


def upload(values: NDArray[Any], stream: int) -> DeviceArray:
    """A copy in C order that is complete on return, and so safe on any stream."""
    refuse_capture(stream)
    memory = allocate(values.nbytes)
    gpu.copy_to_device(memory.address, np.ascontiguousarray(values), stream)
    gpu.synchronize(stream)
    return memory


def without_repeats(array: NDArray[Any]) -> NDArray[Any]:
    """A broadcast array cut down to the elements that it really has."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def repeated_like(array: NDArray[Any], strides: tuple[int, ...]) -> tuple[int, ...]:
    """The strides that broadcast a copy of `without_repeats(array)` back to its shape."""
    return tuple(new if old else 0 for old, new in zip(array.strides, strides, strict=True))
