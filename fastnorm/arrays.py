"""Users' arrays in, and the same kind of array out."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fastnorm.dtypes import DType, check_readable, is_float, result_dtype

Data: TypeAlias = Any  # whatever the user passed
Array: TypeAlias = Any  # its memory, as a back end reads it


def _is_masked(data: Data) -> bool:
    # Importing numpy.ma is slow, and whoever has a masked array has done it already.
    return "numpy.ma" in sys.modules and isinstance(data, np.ma.MaskedArray)


def unwrap(data: Data, argument: str) -> tuple[Array, Array | None]:
    """The values of `data`, without a copy where it has memory of its own, and its mask."""
    mask = None
    if type(data) is not np.ndarray:
        if _is_masked(data) and data.mask is not np.ma.nomask:
            mask = data.mask
        try:
            values = np.asarray(data)
        except ValueError as error:
            raise ValueError(f"{argument} is not a rectangular array: {error}") from None
        if values.dtype.kind in "OUS" and values.ndim == 0:
            raise TypeError(f"{argument} must be an array of numbers, not {type(data).__name__}")
        data = values
    check_readable(data.dtype, argument)
    return data, mask


def _float_dtype(dtype: DTypeLike) -> DType:
    try:
        if is_float(chosen := np.dtype(dtype)):
            return chosen
    except TypeError:
        pass
    raise TypeError(f"dtype must be float16, float32 or float64, not {dtype!r}")


def _overlaps_itself(array: Array) -> bool:
    reach = array.dtype.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return bool(array.size)
        reach += stride * (size - 1)
    return False


def _same_elements(a: Array, b: Array) -> bool:
    steps = zip(a.shape, a.strides, b.strides, strict=True)
    return bool(
        a.ctypes.data == b.ctypes.data
        and a.dtype.itemsize == b.dtype.itemsize
        and all(size == 1 or first == second for size, first, second in steps)
    )


def _check_out(target: Array, x: Array, dtype: DType | None) -> None:
    if target.shape != x.shape:
        raise ValueError(f"out has shape {target.shape}, but x has shape {x.shape}")
    if not is_float(target.dtype):
        raise TypeError(f"out must hold floats, not {target.dtype}")
    if dtype is not None and dtype != target.dtype:
        raise TypeError(f"dtype is {dtype}, but out holds {target.dtype}")
    if not target.flags.writeable:
        raise ValueError("out is read-only")
    if not target.flags.forc and _overlaps_itself(target):
        raise ValueError("out has elements that share memory with each other")
    if target is not x and np.shares_memory(target, x) and not _same_elements(target, x):
        raise ValueError("out overlaps x without being the same elements; pass x itself or a copy")


def _copy_mask(data: Data, out: Data) -> None:
    if out.mask is np.ma.nomask:
        out.mask = np.ma.getmask(data)
    else:
        out.mask[...] = np.ma.getmask(data)  # assigning to `.mask` could not clear a hard one


def prepare_output(
    data: Data, x: Array, out: Data | None, dtype: DTypeLike | None
) -> tuple[Data, Array]:
    """What to return for input `data`, whose values are `x`, and the memory to write it to."""
    chosen = None if dtype is None else _float_dtype(dtype)
    if out is None:
        target = np.empty_like(x, result_dtype(x.dtype) if chosen is None else chosen)
        if _is_masked(data):
            return np.ma.MaskedArray(target, data.mask.copy(), hard_mask=data.hardmask), target
        return target, target
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    target = unwrap(out, "out")[0]
    _check_out(target, x, chosen)
    if _is_masked(out):
        _copy_mask(data, out)
    elif _is_masked(data):
        raise TypeError("x is a masked array, so out must be one too")
    return out, target
