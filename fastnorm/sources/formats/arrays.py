"""Formats that hold one N-dimensional array: `.npy`, HDF5 and Zarr."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from fastnorm.arrays.containers import is_instance
from fastnorm.core.layout import ceil_div
from fastnorm.core.optional import import_optional
from fastnorm.core.slabs import kept_items, slab_along, slabs
from fastnorm.core.types import DType, Ints, Slab
from fastnorm.sources.formats.npy import NpyFile

StoredArray: TypeAlias = Any  # it has a shape and a dtype, and is read and written by slabs
CHUNK_BYTES = 32 * 2**20
_HDF5 = ".h5", ".hdf5"
SUFFIXES = ".npy", *_HDF5, ".zarr"


def is_open_array(data: object) -> bool:
    return is_instance(data, "h5py", "Dataset") or is_instance(data, "zarr", "Array")


def path_of(item: Any) -> Path | None:
    """Where a path or an open array is stored, if on disk."""
    if is_instance(item, "h5py", "Dataset"):
        return Path(item.file.filename)
    root = getattr(item.store, "root", None) if is_open_array(item) else item
    return root if isinstance(root, Path) else None


def is_zarr_store(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def _pick(arrays: dict[str, StoredArray], dataset: str | None) -> StoredArray:
    only = dataset is None and len(arrays) == 1
    name = next(iter(arrays)) if only else (dataset or "").strip("/")
    if name not in arrays:
        problem = f"has no dataset {dataset!r}" if dataset else f"has {len(arrays)} datasets"
        raise ValueError(f"it {problem}; pass dataset= as one of {sorted(arrays)}")
    return arrays[name]


@contextlib.contextmanager
def reading(path: Path, dataset: str | None) -> Iterator[StoredArray]:
    if path.suffix.lower() == ".npy":
        yield NpyFile(path)
    elif path.suffix.lower() in _HDF5:
        with import_optional("h5py", "HDF5").File(path, "r") as file:
            names: list[str] = []
            file.visit(names.append)
            yield _pick({name: file[name] for name in names if is_open_array(file[name])}, dataset)
    else:
        root = import_optional("zarr", "Zarr").open(path, mode="r")
        members = [(dataset or "", root)] if is_open_array(root) else root.members(max_depth=None)
        yield _pick({name: each for name, each in members if is_open_array(each)}, dataset)


@contextlib.contextmanager
def writing(
    path: Path, shape: Ints, dtype: DType, chunks: Ints, dataset: str | None
) -> Iterator[StoredArray]:
    if path.suffix.lower() == ".npy":
        yield NpyFile.create(path, shape, dtype)
    elif path.suffix.lower() in _HDF5:
        with import_optional("h5py", "HDF5").File(path, "x") as file:
            yield file.create_dataset(dataset or "data", shape, dtype)
    else:
        zarr = import_optional("zarr", "Zarr")
        yield zarr.create_array(path, shape=shape, dtype=dtype, chunks=chunks)


def cut(array: StoredArray, reduced: Ints, itemsize: int = 0) -> list[Slab]:
    """Slabs of whole samples, on the file's own chunk boundaries where those fit in memory.

    A slab has about CHUNK_BYTES, counting at least `itemsize` for each element.
    """
    if not math.prod(array.shape):
        return []
    sample = math.prod(kept_items(array.shape, reduced)) * max(array.dtype.itemsize, itemsize)
    stored = getattr(array, "chunks", None) or (1,) * len(array.shape)
    units = [min(stored[axis], array.shape[axis]) for axis in reduced]
    if sample * math.prod(units) > 3 * CHUNK_BYTES:
        units = [1] * len(reduced)
    counts = tuple(ceil_div(array.shape[i], unit) for i, unit in zip(reduced, units, strict=True))
    found = []
    for cells in slabs(counts, (0,) * len(counts), CHUNK_BYTES // (sample * math.prod(units))):
        cuts = [slice(c.start * unit, c.stop * unit) for c, unit in zip(cells, units, strict=False)]
        found.append(slab_along(cuts, reduced, len(array.shape)))
    return found
