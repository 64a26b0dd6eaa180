"""An array's memory, and an output for its result, both checked before any kernel sees them."""

from typing import Any

import numpy as np

from fastnorm.arrays import sparse
from fastnorm.arrays.containers import (
    MASKED,
    PLAIN,
    TENSOR,
    ArraySpec,
    container_of,
    is_instance,
    torch_dtype,
)
from fastnorm.arrays.device import DeviceArray
from fastnorm.core.dtypes import BFLOAT16, check_readable, dtype_name, is_float, result_dtype
from fastnorm.core.types import Array, Data, DType, Ints


def unwrap(data: Data, argument: str) -> tuple[Array, Array | None]:
    """The values of `data`, without a copy where it has memory of its own, and its mask."""
    container = container_of(data)
    values = container.view(data, argument)
    check_readable(values.dtype, argument)
    return values, container.mask(data)


def is_array(data: Data) -> bool:
    if hasattr(data, "__array__") or hasattr(data, "__dlpack__"):
        return bool(getattr(data, "ndim", 1))  # a NumPy or PyTorch scalar is a number
    return hasattr(data, "__cuda_array_interface__") or sparse.is_sparse(data)


def float_dtype(dtype: Any, for_tensor: bool = False) -> DType:
    try:
        chosen = torch_dtype(dtype) if is_instance(dtype, "torch", "dtype") else np.dtype(dtype)
    except TypeError:
        chosen = None
    if chosen is None or not is_float(chosen) or (chosen == BFLOAT16 and not for_tensor):
        raise TypeError(
            f"dtype must be float16, float32, float64 or, for tensors, bfloat16, not {dtype!r}"
        )
    return chosen


def _overlaps_itself(array: Array) -> bool:
    reach = array.dtype.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return bool(array.size)
        reach += stride * (size - 1)
    return False


def _on_host(array: Array) -> Any:
    return array.address_view() if isinstance(array, DeviceArray) else array


def overlaps(a: Array, b: Array) -> bool:
    return bool(a.size and b.size and np.shares_memory(_on_host(a), _on_host(b)))


def _overlaps_unevenly(a: Array, b: Array) -> bool:
    """Whether two arrays share memory other than element for element."""
    a, b = _on_host(a), _on_host(b)
    if not np.shares_memory(a, b):
        return False
    steps = zip(a.shape, a.strides, b.strides, strict=False)
    alike = (a.ctypes.data, a.shape, a.itemsize) == (b.ctypes.data, b.shape, b.itemsize)
    return not (alike and all(n == 1 or i == j for n, i, j in steps))


def check_out(target: Array, x: Array, dtype: DType | None, shape: Ints) -> None:
    on_gpu = isinstance(target, DeviceArray)
    if on_gpu != isinstance(x, DeviceArray):
        raise ValueError("x and out must both be on the host, or both on the GPU")
    if target.shape != shape:
        raise ValueError(f"out has shape {target.shape}, but the result has shape {shape}")
    if not is_float(target.dtype):
        raise TypeError(f"out must hold floats, not {target.dtype}")
    if dtype is not None and dtype != target.dtype:
        raise TypeError(f"dtype is {dtype_name(dtype)}, but out holds {dtype_name(target.dtype)}")
    if not (target if on_gpu else target.flags).writeable:
        raise ValueError("out is read-only")
    if (on_gpu or not target.flags.forc) and _overlaps_itself(target):
        raise ValueError("out has elements that share memory with each other")
    if target is not x and x.size and _overlaps_unevenly(target, x):
        raise ValueError("out overlaps x without being the same elements; pass x itself or a copy")


def prepare_output(
    data: Data,
    x: Array,
    mask: Array | None,
    out: Data,
    dtype: Any,
    engine: Any,
    shape: Ints | None = None,
    order: str = "K",
) -> tuple[Data, Array]:
    """What to return for input `data`, whose values are `x`, and the memory to write it to.

    The result has `mask`, and the shape of `x` unless another is given. A new one is laid out
    like `x`, or in C order if `order` is "C".
    """
    container = container_of(data if out is None else out)
    shape = x.shape if shape is None else shape
    chosen = None if dtype is None else float_dtype(dtype, container is TENSOR)
    if out is None:
        chosen = result_dtype(x.dtype) if chosen is None else chosen
        out = container.empty_like(data, x, ArraySpec(chosen, shape, order), engine)
        target = container.view(out, "out")
    else:
        if container is PLAIN and not isinstance(out, np.ndarray):
            raise TypeError(f"out must be an array, not {type(out).__name__}")
        if container_of(data) is MASKED and container is not MASKED:
            raise TypeError("x is a masked array, so out must be one too")
        target = x if out is data and isinstance(x, DeviceArray) else container.view(out, "out")
        check_out(target, x, chosen, shape)
    container.before_writing(out, mask)
    return out, target
