"""The engine's own device memory."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnorm.arrays.device import DeviceArray, from_interface
from . import gpu

_KEPT_BYTES = 16 * 2**20
_per_thread = threading.local()
_per_stream: dict[tuple[int, int], tuple[threading.Lock, list[DeviceArray]]] = {}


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
    lock, kept = _per_stream.setdefault((device, stream), (threading.Lock(), []))
    with lock:
        if not kept or kept[0].size < size:
            kept[:] = [allocate(size)]  # freeing the old one waits for the work that uses it
        yield kept[0].address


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
