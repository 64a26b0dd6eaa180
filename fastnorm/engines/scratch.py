"""Room for a result that is on its way to another kernel, beside the data that it is made from."""

from collections.abc import Iterable

import numpy as np

from fastnorm import engines
from fastnorm.arrays.device import DeviceArray
from fastnorm.arrays.sparse import SparseMatrix
from fastnorm.core import slabs
from fastnorm.core.dtypes import FLOAT64
from fastnorm.core.types import Array, DType, Ints, Slab
from fastnorm.engines.jobs import UNCHANGED

HOST_VALUES, _DEVICE_VALUES = 2**19, 2**26  # in a slab; on the host, so that it stays in cache


def sample_slabs(x: Array, axes: Ints) -> Iterable[Slab]:
    most = _DEVICE_VALUES if isinstance(x, DeviceArray) else HOST_VALUES
    return slabs.sample_slabs(x, axes, max(most // slabs.matrix_shape(x.shape, axes)[1], 16))


def like(x: Array, dtype: DType = FLOAT64, shape: Ints | None = None) -> Array:
    if isinstance(x, SparseMatrix):
        return x.with_values(np.empty(len(x.values), dtype))
    if isinstance(x, DeviceArray):
        return engines.on_gpu().scratch_like(x, dtype, x.shape if shape is None else shape)
    shape = None if shape == x.shape else shape
    return engines.choose(x).empty_like(x, dtype, order="K", shape=shape)


def copy(x: Array, out: Array) -> Array:
    """Fill `out`, and return it."""
    if isinstance(x, DeviceArray):
        engines.choose(x).mapper(UNCHANGED, x, None, out, tuple(range(len(x.shape))))(x, None, out)
    else:
        out[...] = x
    return out
