"""Which element types kernels read, and which they write."""

import functools

import numpy as np

from fastnorm.core.types import DType

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
EXACT_INTEGERS = 2.0**53  # float64 holds them all, up to this
# NumPy has no bfloat16. Arrays of this type carry its bits.
BFLOAT16: DType = np.dtype([("bfloat16", np.uint16)])


def is_float(dtype: DType) -> bool:
    return (dtype.kind == "f" and dtype.itemsize <= 8) or dtype == BFLOAT16


def fits_float32(dtype: DType) -> bool:
    """Whether float32 holds all its values."""
    return dtype.itemsize <= 2 or (dtype.kind == "f" and dtype.itemsize == 4)


def exact_float(dtype: DType) -> DType:
    """The narrowest float in which a kernel can hold and compare its values."""
    return FLOAT32 if fits_float32(dtype) else FLOAT64


def is_wide_integer(dtype: DType) -> bool:
    """Whether it has values that float64, in which kernels compute, cannot hold."""
    return dtype.kind in "iu" and dtype.itemsize == 8


def dtype_name(dtype: DType) -> str:
    return "bfloat16" if dtype == BFLOAT16 else dtype.name


def check_readable(dtype: DType, argument: str) -> None:
    if dtype.kind not in "biu" and not is_float(dtype):
        raise TypeError(
            f"{argument} must hold bools, integers or floats of up to 64 bits, not {dtype}"
        )


def result_dtype(dtype: DType) -> DType:
    """Floats keep their type; integers get the smallest float that holds them well."""
    if is_float(dtype):
        return dtype if dtype.isnative else dtype.newbyteorder()
    return FLOAT32 if dtype.itemsize <= 2 else FLOAT64


def resolution(dtype: DType) -> float:
    """The relative spacing of a type's values, as kernels see them."""
    if dtype == BFLOAT16:
        return 2.0**-7
    return float(np.finfo(dtype if dtype.kind == "f" else FLOAT64).eps)


@functools.cache
def overflow_limit(dtype: DType) -> float:
    """The smallest float64 that rounds to infinity in a float type."""
    if dtype.itemsize == 8:
        return np.inf
    precision = 8 if dtype == BFLOAT16 else np.finfo(dtype).nmant + 1
    exponent = 128 if dtype == BFLOAT16 else np.finfo(dtype).maxexp
    return float(2.0**exponent * (1 - 2.0 ** -(precision + 1)))
