"""A real GPU: devices, streams and memory. `simulator` has the same names for Numba's simulator."""

import contextlib
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnorm.arrays.device import LEGACY_STREAM
from fastnorm.core.types import DType, Ints
from .intrinsics import (
    atomic_increment,
    atomic_min,
    device_function,
    loader,
    record_loader,
    storer,
    swap_in_warp,
    viewer,
)
from .launch import THREADS, Kernel, check, packed
from .toolkit import Stream, binding, cuda, driver

__all__ = ["THREADS", "Kernel", "packed", "cuda", "device_function", "swap_in_warp"]
__all__ += ["loader", "storer", "record_loader", "viewer", "atomic_increment", "atomic_min"]

WARP = 32
TILE = 32  # the side of a block's square of a matrix product


def unavailable() -> str | None:
    """Why no GPU can be used, if none can."""
    if cuda.is_available():
        return None
    with contextlib.suppress(cuda.CudaSupportError):
        if driver.is_available:
            return (
                "the compiler library NVVM is missing; install numba-cuda[cu12] or numba-cuda[cu13]"
            )
    return "no NVIDIA driver and GPU were found"


_contexts: dict[int, int] = {}
_ORDINAL = binding.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL


def enter(device: int) -> int | None:
    """Make `device` current, as everything below needs, and return what `leave` takes.

    Numba's own way loses the caller's context when it first meets a device.
    """
    if device not in _contexts:
        callers = int(driver.cuCtxGetCurrent())
        with cuda.gpus[device]:
            _contexts[device] = int(driver.cuCtxGetCurrent())
    elif (callers := int(binding.cuCtxGetCurrent()[1])) == _contexts[device]:
        return None
    check(binding.cuCtxSetCurrent(_contexts[device])[0])
    return callers


def leave(callers: int | None) -> None:
    if callers is not None:
        check(binding.cuCtxSetCurrent(callers)[0])


def current_device() -> int:
    return int(cuda.get_current_device().id)


def device_of(address: int) -> int:
    if not _contexts:
        cuda.current_context()
    status, device = binding.cuPointerGetAttribute(_ORDINAL, address)
    check(status)
    return int(device)


@functools.cache
def multiprocessors(device: int) -> int:
    return int(cuda.gpus[device].MULTIPROCESSOR_COUNT)


def describe(device: int) -> str:
    gpu = cuda.gpus[device]
    major, minor = gpu.compute_capability
    return f"{gpu.name}, compute capability {major}.{minor}"


def is_capturing(stream: int) -> bool:
    """Whether its work is going into a CUDA graph, during which nothing may wait for it."""
    status, state = binding.cuStreamIsCapturing(stream) if stream else (0, 0)
    return not status and bool(state)


def new_stream() -> tuple[int, Any]:
    """A stream's handle, and the object that keeps it alive."""
    stream = cuda.stream()
    return int(stream), stream


def synchronize(stream: int) -> None:
    driver.cuStreamSynchronize(binding.CUstream(stream))


def allocate(
    shape: Ints, dtype: DType, order: str = "C", stream: int = 0, owner: Any = None
) -> Any:
    """A Numba device array whose `__cuda_array_interface__` names `stream`, which is `owner`'s."""
    queue = getattr(owner, "stream", None)
    if not (stream and isinstance(queue, Stream) and int(queue) == stream):
        queue = cuda.external_stream(stream or LEGACY_STREAM)
        # Another library may destroy the stream with its array, or reuse that array's memory.
        queue.owner = None if cuda.cudadrv.devicearray.is_cuda_ndarray(owner) else owner
    return cuda.device_array(shape, dtype, order=order, stream=queue)


def allocate_pinned(size: int) -> NDArray[np.uint8]:
    return cuda.pinned_array(size, np.uint8)


def copy_to_device(address: int, source: NDArray[Any], stream: int) -> None:
    """Queue a copy of a contiguous array. Only pinned memory need outlive the call."""
    target, queue = binding.CUdeviceptr(address), binding.CUstream(stream)
    driver.cuMemcpyHtoDAsync(target, source.ctypes.data, source.nbytes, queue)


def copy_to_host(target: NDArray[Any], address: int, stream: int) -> None:
    """Fill a contiguous array, waiting for the stream."""
    source, queue = binding.CUdeviceptr(address), binding.CUstream(stream)
    driver.cuMemcpyDtoHAsync(target.ctypes.data, source, target.nbytes, queue)
    synchronize(stream)
