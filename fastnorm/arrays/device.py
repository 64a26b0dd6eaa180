"""A description of memory on a GPU, whoever owns it."""

import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnorm.core.slabs import dense_strides
from fastnorm.core.types import DType, Ints, Slab

# The interface's names for the default streams. The driver also knows the first as 0.
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


class DeviceArray(NamedTuple):
    address: int
    shape: Ints
    strides: Ints
    dtype: DType
    device: int | None  # None if only the driver knows
    stream: int  # the handle of the stream on which the owner uses it
    owner: Any
    writeable: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def address_view(self) -> NDArray[Any]:
        """A host array at the same addresses, for NumPy's overlap test. Reading it would crash."""
        layout = {
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{self.dtype.itemsize}",
        }
        interface = {"version": 3, "data": (self.address, True), **layout}
        return np.asarray(SimpleNamespace(__array_interface__=interface))


def from_interface(owner: Any) -> DeviceArray:
    """Read a `__cuda_array_interface__`, in which no stream means the default one."""
    interface = owner.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError("GPU arrays with a mask are not supported; mark missing values with NaN")
    shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
    address, read_only = interface["data"]
    strides = tuple(map(int, interface.get("strides") or dense_strides(shape, dtype.itemsize)))
    stream = interface.get("stream") or 0
    stream = 0 if stream == LEGACY_STREAM else stream
    return DeviceArray(int(address), shape, strides, dtype, None, stream, owner, not read_only)


def part_of(array: Any, slab: Slab) -> Any:
    """A view of a host or device array."""
    if not isinstance(array, DeviceArray):
        return array[slab]
    ranges = [range(size)[cut] for size, cut in zip(array.shape, slab, strict=False)]
    offset = sum(each.start * stride for each, stride in zip(ranges, array.strides, strict=True))
    return restrided(array, tuple(map(len, ranges)), array.strides, offset)


def restrided(x: DeviceArray, shape: Ints, strides: Ints, offset: int = 0) -> DeviceArray:
    """Another view of the same memory."""
    return x._replace(address=x.address + offset, shape=shape, strides=strides)
