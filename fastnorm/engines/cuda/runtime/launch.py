"""Compiling a kernel, keeping it on disk, and launching it with little work on the host."""

import struct
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastnorm.core import numba_internals
from fastnorm.engines import cache
from . import toolkit
from .toolkit import binding, cuda

THREADS = 128  # in a block
_RESIDENT_BLOCKS = 3  # on a multiprocessor, which leaves each thread 168 registers
_MOST_WORDS = 512  # of a kernel's arguments
_INTEGER, _DOUBLE, _SINGLE = (struct.Struct(code).pack for code in ("q", "d", "f4x"))
_SCALARS = {int: types.int64, float: types.float64, np.float32: types.float32}


class Packed(NamedTuple):
    """An argument as the driver takes it: a 64-bit word for each number in it."""

    structure: Any  # a scalar's class, or a tuple's class followed by its items' structures
    words: bytes


def _pack(value: Any) -> tuple[Any, bytes]:
    if type(value) is int:
        return int, _INTEGER(value)
    if type(value) is Packed:
        return value
    if isinstance(value, tuple):
        structures, words = zip(*map(_pack, value), strict=True) if value else ((), ())
        return (type(value), *structures), b"".join(words)
    if isinstance(value, float):
        return float, _DOUBLE(value)
    return (np.float32, _SINGLE(value)) if type(value) is np.float32 else (int, _INTEGER(value))


def packed(value: Any) -> Any:
    """What to pass in place of an argument that many launches share."""
    return Packed(*_pack(value))


def _numba_type(structure: Any) -> Any:
    if not isinstance(structure, tuple):
        return _SCALARS[structure]
    return types.BaseTuple.from_types(list(map(_numba_type, structure[1:])), structure[0])


class _Parameters(threading.local):
    """Room for a launch's words, and the pointer to each that the driver wants."""

    def __init__(self) -> None:
        self._words = np.empty(_MOST_WORDS, np.int64)
        self._pointers = self._words.ctypes.data + 8 * np.arange(_MOST_WORDS, dtype=np.uint64)
        self.memory, self.address = self._words.data.cast("B"), self._pointers.ctypes.data


_parameters = _Parameters()


class Kernel:
    """A function of integers, floats and tuples of them, compiled at its first launch.

    With a `name`, which must identify its code, it is kept on disk.
    """

    def __init__(self, function: Callable[..., None], name: str | None = None) -> None:
        self._function, self._name = function, name
        self._loaded: dict[Any, tuple[Any, Any]] = {}

    def library(self, structure: Any) -> Any:
        """numba-cuda's, with a cubin for the current device."""
        signature = tuple(map(_numba_type, structure[1:]))
        target = toolkit.VERSION, cuda.runtime.get_version(), capability()
        name = self._name and f"cuda_{cache.digest(self._name, str(signature), target)}"
        with numba_internals.compiler_lock, toolkit.numpy_that_numba_cuda_expects():
            if not (library := name and cache.read(name)):
                dispatcher = cuda.jit(self._function, launch_bounds=(THREADS, _RESIDENT_BLOCKS))
                library = dispatcher.compile(signature).library
                library.get_cubin()
                if name:
                    cache.write(name, library)
        return library

    def launch(self, device: int, stream: int, blocks: int, *arguments: Any) -> None:
        structure, words = _pack(arguments)
        if not (loaded := self._loaded.get((device, structure))):
            library = self.library(structure)
            function = binding.CUfunction(int(library.get_cufunc().handle))
            loaded = self._loaded[device, structure] = function, library
        own = _parameters
        own.memory[: len(words)] = words
        shape = blocks, 1, 1, THREADS, 1, 1
        check(binding.cuLaunchKernel(loaded[0], *shape, 0, stream, own.address, 0)[0])


def capability() -> tuple[int, int]:
    major, minor = cuda.get_current_device().compute_capability
    return major, minor


def check(status: Any) -> None:
    """For direct calls of the driver, which take a fraction of the time of Numba's."""
    if status:
        raise cuda.cudadrv.driver.CudaAPIError(status, f"the CUDA driver returned {status.name}")
