"""What PyTorch and CuPy lend for work on their own arrays: a memory pool, and cuBLAS.

Both work on the library's current stream, which is the one that its array was viewed with.
"""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastnorm.arrays.containers import CUPY, TENSOR, ArraySpec, container_of
from fastnorm.arrays.device import DeviceArray

_LIBRARIES = {TENSOR: "torch", CUPY: "cupy"}


def pooled(x: DeviceArray, size: int) -> DeviceArray | None:
    """`size` bytes, which can be dropped as soon as the work on them is queued on its stream."""
    if (container := container_of(x.owner)) not in _LIBRARIES:
        return None
    spec = ArraySpec(np.dtype(np.uint8), (size,), "C")
    return container.view(container.empty_like(x.owner, x, spec, None), "scratch")


def _library_of(x: DeviceArray) -> Any:
    return sys.modules.get(_LIBRARIES.get(container_of(x.owner), ""))


def has_blas(x: DeviceArray) -> bool:
    return hasattr(_library_of(x), "matmul")


def _adopted(x: DeviceArray) -> Any:
    """The same memory, as an array of its owner's library."""
    library, layout = _library_of(x), {"shape": x.shape, "strides": x.strides}
    interface = {"version": 2, "typestr": x.dtype.str, "data": (x.address, False), **layout}
    exported = SimpleNamespace(__cuda_array_interface__=interface)
    if container_of(x.owner) is TENSOR:
        array = library.as_tensor(exported, device=x.owner.device)
    else:
        array = library.asarray(exported)
    if container_of(array).view(array, "scratch").address != x.address:
        raise RuntimeError(f"{library.__name__} copied a matrix that it was meant to view")
    return array


def matmul(a: DeviceArray, b: DeviceArray, out: DeviceArray, kept: float) -> None:
    """out = kept * out + a @ b, on the current device."""
    first, second, target = map(_adopted, (a, b, out))
    if kept:
        target *= kept
        target += first @ second
    else:
        _library_of(out).matmul(first, second, out=target)
