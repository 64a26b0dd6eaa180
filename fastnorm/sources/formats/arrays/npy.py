"""`.npy` files. They are never mapped, since a file that then shrank would kill the process."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnorm.core import dtypes, slabs
from fastnorm.core.types import DType, Ints, Slab
from .stored import Description, StoredArray

_SHORTEST_RUN = 2**14  # bytes, below which a read costs more than its copy


class NpyFile:
    def __init__(self, path: Path) -> None:
        self._path, npy = path, np.lib.format
        with open(path, "rb") as file:
            first = npy.read_magic(file) == (1, 0)
            header = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
            (self.shape, self.fortran, self.dtype), self._start = header, file.tell()
        dtypes.check_readable(self.dtype, str(path))
        size = os.path.getsize(path)
        expected = self._start + math.prod(self.shape) * self.dtype.itemsize
        if size < expected:
            raise ValueError(f"it is truncated, with {size:,} of its {expected:,} bytes")

    @classmethod
    def create(cls, path: Path, shape: Ints, dtype: DType) -> "NpyFile":
        with open(path, "xb") as file:
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            file.truncate(file.tell() + math.prod(shape) * dtype.itemsize)
        return cls(path)

    def _runs(self, slab: Slab) -> tuple[Ints, list[int]]:
        """The slab's shape in the file's own order, and where each unbroken run of it starts."""
        order = slice(None, None, -1 if self.fortran else 1)
        ranges = [range(size)[cut] for size, cut in zip(self.shape, slab, strict=False)][order]
        sizes = self.shape[order]
        strides = slabs.dense_strides(sizes, self.dtype.itemsize)
        last_cut = max((i for i, each in enumerate(ranges) if len(each) < sizes[i]), default=0)
        starts = np.array([self._start])
        for axis, (each, stride) in enumerate(zip(ranges, strides, strict=True)):
            steps = np.array(each if axis < last_cut else each[:1], np.int64) * stride
            starts = np.add.outer(starts, steps).ravel()
        return tuple(map(len, ranges)), starts.tolist()

    def _pieces(
        self, values: NDArray[Any], starts: list[int], mode: str
    ) -> Iterator[tuple[Any, Any]]:
        with open(self._path, mode) as file:
            for start, piece in zip(starts, values.reshape(len(starts), -1), strict=True):
                file.seek(start)
                yield file, piece

    def __getitem__(self, slab: Slab) -> NDArray[Any]:
        shape, starts = self._runs(slab)
        values = np.empty(shape, self.dtype)
        for file, piece in self._pieces(values, starts, "rb"):
            if file.readinto(piece) < piece.nbytes:
                raise ValueError("it was truncated while being read")
        return values.T if self.fortran else values

    def __setitem__(self, slab: Slab, values: NDArray[Any]) -> None:
        """Not through a map, where a full disk would be a signal rather than an error."""
        for file, piece in self._pieces(np.ascontiguousarray(values), self._runs(slab)[1], "r+b"):
            file.write(piece)


@contextlib.contextmanager
def reading(path: Path, dataset: str | None) -> Iterator[StoredArray]:
    file = NpyFile(path)
    run = _SHORTEST_RUN // file.dtype.itemsize, *[1] * (len(file.shape) - 1)
    yield StoredArray(file, path, chunks=run if file.fortran else None)


def datasets_in(path: Path) -> list[str]:
    return []


@contextlib.contextmanager
def writing(path: Path, array: Description) -> Iterator[NpyFile]:
    yield NpyFile.create(path, array.shape, array.dtype)
