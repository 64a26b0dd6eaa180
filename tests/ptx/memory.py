"""Global and shared memory, which fault where a GPU would crash or race."""

import ctypes

import numpy as np
from numpy.lib.array_utils import byte_bounds


class KernelError(Exception):
    pass


def _require_aligned(addresses, size):
    if (addresses % size).any():
        raise KernelError(f"a misaligned access of {size} bytes")


class GlobalMemory:
    """The host's memory, of which only the arrays that were added can be reached."""

    def __init__(self):
        self._arrays, self._starts, self._ends = [], np.zeros(1, int), np.zeros(1, int)

    def add(self, array):
        self._arrays.append(array)
        start, end = byte_bounds(array)
        place = self._starts.searchsorted(start)
        self._starts = np.insert(self._starts, place, start)
        self._ends = np.maximum.accumulate(np.insert(self._ends, place, end))
        return array

    def cells(self, addresses, dtype, count, threads, writing):
        """An array, and each thread's first index in it."""
        _require_aligned(addresses, size := count * dtype.itemsize)
        if (addresses + size > self._ends[self._starts.searchsorted(addresses, "right") - 1]).any():
            raise KernelError("an access out of bounds")
        low = int(addresses.min())
        span = (ctypes.c_char * (int(addresses.max()) + size - low)).from_address(low)
        return np.frombuffer(span, dtype), (addresses - low) // dtype.itemsize


class SharedMemory:
    """Between two barriers, no thread may touch a word that another writes."""

    _NOBODY, _SEVERAL = -1, -2

    def __init__(self, size, blocks, block_size):
        self._size, self._block_size = size, block_size
        self._bytes = np.full(blocks * size, 255, np.uint8)
        self._writers, self._readers = np.full((2, blocks, size // 4), self._NOBODY)

    def barrier(self, blocks):
        self._writers[blocks] = self._readers[blocks] = self._NOBODY

    def cells(self, addresses, dtype, count, threads, writing):
        _require_aligned(addresses := addresses % 2**32, size := count * dtype.itemsize)
        if (addresses + size > self._size).any():
            raise KernelError("an access out of shared memory's bounds")
        blocks = threads // self._block_size
        words = blocks, addresses // 4
        for users in (self._writers, self._readers)[: 1 + writing]:
            if ((users[words] != self._NOBODY) & (users[words] != threads)).any():
                raise KernelError("a race in shared memory")
        users = self._writers if writing else self._readers
        users[words] = np.where(users[words] == self._NOBODY, threads, users[words])
        others = users[words] != threads
        users[blocks[others], words[1][others]] = self._SEVERAL
        return self._bytes.view(dtype), (blocks * self._size + addresses) // dtype.itemsize
