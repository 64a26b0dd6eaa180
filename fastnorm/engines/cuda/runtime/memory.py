"""The engine's own device memory."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnorm.arrays.device import PER_THREAD_STREAM, DeviceArray, from_interface
from . import gpu

_KEPT_BYTES = 16 * 2**20
QUEUED_BYTES, _QUEUES = 2**29, 64  # kept for all streams together
_per_thread = threading.local()
_per_stream: dict[tuple[int, Any], DeviceArray] = {}  # the least recently used come first
_lock = threading.Lock()


def allocate(size: int) -> DeviceArray:
    """`size` bytes on the current device."""
    return from_interface(gpu.allocate((size,), np.dtype(np.uint8)))


def workspace(device: int, size: int) -> DeviceArray:
    """Scratch memory for work that this thread waits for. Allocating is slow, so it is reused."""
    if size > _KEPT_BYTES:
        return allocate(size)
    kept: dict[int, DeviceArray] = vars(_per_thread).setdefault("workspaces", {})
    if device not in kept or kept[device].size < size:
        kept[device] = allocate(size)
    return kept[device]


@contextlib.contextmanager
def queued_workspace(device: int, stream: int, size: int) -> Iterator[int]:
    """The address of scratch memory for queued work, which its stream keeps in order."""
    own = vars(_per_thread).setdefault("stream", object())
    key = device, own if stream == PER_THREAD_STREAM else stream
    with _lock:  # while it is in use, no other thread finds it
        room = _per_stream.pop(key, None)
    if room is None or room.size < size:
        room = allocate(size)
    try:
        yield room.address
    finally:
        with _lock:  # freeing memory waits for the work that uses it
            _per_stream[key] = room
            for old in list(_per_stream)[:-1]:
                if (
                    len(_per_stream) > _QUEUES
                    or sum(a.size for a in _per_stream.values()) > QUEUED_BYTES
                ):
                    del _per_stream[old]


def upload(values: NDArray[Any], stream: int) -> DeviceArray:
    """A copy in C order that is complete on return, and so safe on any stream."""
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
