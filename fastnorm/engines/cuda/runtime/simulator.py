"""`driver` for Numba's simulator (NUMBA_ENABLE_CUDASIM=1), where device memory is the host's.

The simulator has no intrinsics, shuffles or pointers, and spends an OS thread on each CUDA
thread, so blocks and grids are tiny here.
"""

import ctypes
import itertools
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda as _numba_cuda
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from fastnorm.arrays.device import LEGACY_STREAM
from fastnorm.core import dtypes, numba_internals, records
from fastnorm.core.types import DType, Ints

THREADS = 4
WARP = 2
TILE = 4

device_function = _numba_cuda.jit(device=True)
_one_at_a_time = threading.Lock()
_atomic = threading.Lock()
_offered: dict[int, float] = {}
_stream_handles = itertools.count(100)


class _Shared:
    """The simulator's own gives two threads different arrays, if both are first to ask."""

    def __init__(self) -> None:
        self._arrays: dict[Any, NDArray[Any]] = {}

    def array(self, shape: Ints, kind: Any) -> NDArray[Any]:
        caller = sys._getframe(1)  # noqa: SLF001
        place = caller.f_code, caller.f_lineno, shape, kind
        return self._arrays.setdefault(place, np.full(shape, np.nan, str(kind)))


class _Cuda:
    """What kernels know as `cuda`.

    The simulator would swap the module itself in and out of their globals at each call, which in
    Numba's own copy lets one thread take it from under another.
    """

    shared = _Shared()  # one set serves all blocks, which run in turn

    def __getattr__(self, name: str) -> Any:
        return getattr(numba_internals.simulated_thread() or _numba_cuda, name)


cuda = _Cuda()


class Kernel:
    def __init__(self, function: Callable[..., None], name: str | None = None) -> None:
        self._kernel = _numba_cuda.jit(np.errstate(all="ignore")(lambda *values: function(*values)))

    def launch(self, device: int, stream: int, blocks: int, *arguments: Any) -> None:
        with _one_at_a_time:
            self._kernel[min(blocks, 2), THREADS](*arguments)


def packed(value: Any) -> Any:
    return value


def _memory(address: int, dtype: DType, count: int) -> NDArray[Any]:
    size = count * dtype.itemsize
    if address % min(size, 16):
        raise ValueError(f"misaligned access of {size} bytes at {address:#x}")
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(int(address))), dtype)


def loader(dtype: DType, count: int, to: DType = dtypes.FLOAT64) -> Any:
    def load(address: int) -> tuple[float, ...]:
        values = _memory(address, dtype, count)
        if dtype == dtypes.BFLOAT16:
            values = (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return tuple(values.astype(to))

    return load


def storer(dtype: DType, count: int) -> Any:
    def store(address: int, values: NDArray[Any]) -> None:
        if dtype == dtypes.BFLOAT16:
            fraction, exponent = np.frexp(values)
            single = np.ldexp(np.rint(fraction * 256) / 256, exponent).astype(np.float32)
            values = (single.view(np.uint32) >> 16).astype(np.uint16).view(dtypes.BFLOAT16)
        _memory(address, dtype, count)[:] = values

    return store


def record_loader(kind: Any) -> Any:
    layout = records.layout_of(kind)

    def load(address: int, index: int) -> Any:
        memory = ctypes.string_at(address + index * layout.itemsize, layout.itemsize)
        return np.frombuffer(memory, layout).view(np.recarray)[0]

    return load


def viewer(dtype: DType) -> Any:
    return lambda address, length, step: as_strided(_memory(address, dtype, 1), (length,), (step,))


def atomic_increment(address: int) -> int:
    with _atomic:
        cell = _memory(address, np.dtype(np.int64), 1)
        cell[0] += 1
        return int(cell[0]) - 1


def atomic_min(address: int, value: int) -> None:
    with _atomic:
        cell = _memory(address, np.dtype(np.int64), 1)
        cell[0] = min(cell[0], value)


def swap_in_warp(value: float, bit: int) -> float:
    thread: Any = threading.current_thread()
    assert bit < WARP
    _offered[thread.thread_id] = value
    thread.syncthreads()
    value = _offered[thread.thread_id ^ bit]
    thread.syncthreads()
    return value


class _Allocation:
    def __init__(self, memory: NDArray[Any], stream: int) -> None:
        self.memory = memory
        self.__cuda_array_interface__ = {
            **memory.__array_interface__,
            "stream": stream or LEGACY_STREAM,
        }


def unavailable() -> str | None:
    return None


def enter(device: int) -> int | None:
    return None


def leave(callers: int | None) -> None:
    """There is only one device."""


def current_device() -> int:
    return 0


def device_of(address: int) -> int:
    return 0


def multiprocessors(device: int) -> int:
    return 1


def describe(device: int) -> str:
    return "Numba's simulator"


def is_capturing(stream: int) -> bool:
    return False


def new_stream() -> tuple[int, Any]:
    return next(_stream_handles), None


def synchronize(stream: int) -> None:
    """Simulated work is done by the time it is queued."""


def allocate(
    shape: Ints, dtype: DType, order: Any = "C", stream: int = 0, owner: Any = None
) -> Any:
    return _Allocation(np.empty(shape, dtype, order), stream)


def allocate_pinned(size: int) -> NDArray[np.uint8]:
    return np.empty(size, np.uint8)


def copy_to_device(address: int, source: NDArray[Any], stream: int) -> None:
    ctypes.memmove(address, source.ctypes.data, source.nbytes)


def copy_to_host(target: NDArray[Any], address: int, stream: int) -> None:
    ctypes.memmove(target.ctypes.data, address, target.nbytes)
    synchronize(stream)
