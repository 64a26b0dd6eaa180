"""Where the shared tests put their data. A back end adds an entry here and runs them all."""

import contextlib
import functools
import os

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from fastnorm.arrays.device import from_interface

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


@functools.cache
def has_gpu():
    from fastnorm.engines import describe_gpu

    return not describe_gpu().startswith("none")


class Host:
    """NumPy arrays on the CPU."""

    marks = ()
    context = contextlib.nullcontext

    def put(self, x):
        """`x` as this back end's array, with the same strides where it can have them."""
        return x

    def get(self, result):
        """A result, which must be of this back end's type, as a NumPy array."""
        assert isinstance(result, np.ndarray)
        return result


def _plain(x):
    """GPU libraries have no unaligned or byte-swapped arrays."""
    return x if x.flags.aligned and x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def _span(x):
    """All the elements from `x`'s lowest address to its highest, and where `x` starts in them."""
    if not x.size:
        return x.ravel(), 0
    low, high = byte_bounds(x)
    lowest = x[(*(slice(-1, None) if step < 0 else slice(1) for step in x.strides), ...)]
    span = np.lib.stride_tricks.as_strided(lowest, ((high - low) // x.itemsize,), (x.itemsize,))
    return span, (x.ctypes.data - low) // x.itemsize


class HostMemoryAsDevice:
    """What the simulator takes for a GPU array."""

    def __init__(self, memory, **interface):
        self.memory = memory
        self.__cuda_array_interface__ = memory.__array_interface__ | interface


class Simulator(Host):
    marks = pytest.mark.simulated

    def put(self, x):
        return HostMemoryAsDevice(_plain(x))

    def get(self, result):
        assert from_interface(result).shape == result.memory.shape
        return result.memory


class CuPy(Host):
    """On a stream that does not synchronise with the default one."""

    marks = pytest.mark.gpu

    def __init__(self):
        self.cupy = pytest.importorskip("cupy")

    def context(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def put(self, x):
        x = _plain(x)
        span, start = _span(x)
        pointer = self.cupy.asarray(span).data + start * x.itemsize
        return self.cupy.ndarray(x.shape, x.dtype, pointer, x.strides)

    def get(self, result):
        assert isinstance(result, self.cupy.ndarray)
        return result.get()


class Torch(Host):
    device = "cpu"

    def __init__(self):
        self.torch = pytest.importorskip("torch")

    def put(self, x):
        x = _plain(x)
        x = x.copy() if min(x.strides, default=0) < 0 else x
        span = self.torch.from_numpy(_span(x)[0].copy()).to(self.device)
        return span.as_strided(x.shape, [stride // x.itemsize for stride in x.strides])

    def get(self, result):
        assert result.device.type == self.device
        return result.cpu().numpy()


class TorchCuda(Torch):
    marks = pytest.mark.gpu
    device = "cuda"


BACKENDS = {
    "numpy": Host,
    "torch": Torch,
    "simulator": Simulator,
    "cupy": CuPy,
    "torch-cuda": TorchCuda,
}
