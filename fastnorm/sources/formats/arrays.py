"""Formats that hold one N-dimensional array: `.npy`, HDF5 and Zarr."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from fastnorm.arrays.containers import is_instance
from fastnorm.core.dtypes import DType
from fastnorm.core.layout import Ints, Slab, ceil_div, kept_items, slab_along, slabs
from fastnorm.core.optional import need
from fastnorm.sources.formats.npy import NpyFile

Grid: TypeAlias = Any  # it has a shape and a dtype, and is read and written by slabs
CHUNK_BYTES = 32 * 2**20
_HDF5 = ".h5", ".hdf5"
SUFFIXES = ".npy", *_HDF5, ".zarr"


def is_open_grid(data: object) -> bool:
    return is_instance(data, "h5py", "Dataset") or is_instance(data, "zarr", "Array")


def path_of(item: Any) -> Path | None:
    """Where a path or an open array is stored, if on disk."""
    if is_instance(item, "h5py", "Dataset"):
        return Path(item.file.filename)
    root = getattr(item.store, "root", None) if is_open_grid(item) else item
    return root if isinstance(root, Path) else None


def is_zarr_store(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def _pick(arrays: dict[str, Grid], dataset: str | None) -> Grid:
    name = (
        next(iter(arrays)) if dataset is None and len(arrays) == 1 else (dataset or "").strip("/")
    )
    if name not in arrays:
        problem = f"has no dataset {dataset!r}" if dataset else f"has {len(arrays)} datasets"
        raise ValueError(f"it {problem}; pass dataset= as one of {sorted(arrays)}")
    return arrays[name]


@contextlib.contextmanager
def reading(path: Path, dataset: str | None) -> Iterator[Grid]:
    if path.suffix.lower() == ".npy":
        yield NpyFile(path)
    elif path.suffix.lower() in _HDF5:
        with need("h5py", "HDF5").File(path, "r") as file:
            names: list[str] = []
            file.visit(names.append)
            yield _pick({name: file[name] for name in names if is_open_grid(file[name])}, dataset)
    else:
        root = need("zarr", "Zarr").open(path, mode="r")
        members = [(dataset or "", root)] if is_open_grid(root) else root.members(max_depth=None)
        yield _pick({name: each for name, each in members if is_open_grid(each)}, dataset)


@contextlib.contextmanager
def writing(
    path: Path, shape: Ints, dtype: DType, chunks: Ints, dataset: str | None
) -> Iterator[Grid]:
    if path.suffix.lower() == ".npy":
        yield NpyFile.create(path, shape, dtype)
    elif path.suffix.lower() in _HDF5:
        with need("h5py", "HDF5").File(path, "x") as file:
            yield file.create_dataset(dataset or "data", shape, dtype)
    else:
        yield need("zarr", "Zarr").create_array(path, shape=shape, dtype=dtype, chunks=chunks)


def cut(grid: Grid, reduced: Ints, itemsize: int = 0) -> list[Slab]:
    """Slabs of whole samples, on the file's own chunk boundaries where those fit in memory.

    A slab has about CHUNK_BYTES, counting at least `itemsize` for each element.
    """
    if not math.prod(grid.shape):
        return []
    sample = math.prod(kept_items(grid.shape, reduced)) * max(grid.dtype.itemsize, itemsize)
    stored = getattr(grid, "chunks", None) or (1,) * len(grid.shape)
    units = [min(stored[axis], grid.shape[axis]) for axis in reduced]
    if sample * math.prod(units) > 3 * CHUNK_BYTES:
        units = [1] * len(reduced)
    counts = tuple(
        ceil_div(grid.shape[axis], unit) for axis, unit in zip(reduced, units, strict=True)
    )
    found = []
    for cells in slabs(counts, (0,) * len(counts), CHUNK_BYTES // (sample * math.prod(units))):
        cuts = [slice(c.start * unit, c.stop * unit) for c, unit in zip(cells, units, strict=False)]
        found.append(slab_along(cuts, reduced, len(grid.shape)))
    return found
