"""HDF5 files, through h5py."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnorm.core.labels import Labels
from fastnorm.core.optional import import_optional
from fastnorm.core.types import Slab
from .stored import Description, StoredArray, flat, pick

_DEFLATE, _SHUFFLE = 1, 2  # HDF5's numbers for these filters
_SMALLEST_CHUNK = 2**14  # bytes, below which Python's loop costs more than threads gain
_BOOKKEEPING = "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", "CLASS", "NAME"


def _h5py() -> Any:
    return import_optional("h5py", "HDF5")


class _Deflated:
    """A compressed dataset that any thread can inflate. HDF5 would do that under its one lock."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._chunks, self._shuffled = dataset, dataset.chunks, dataset.shuffle
        self.shape, self.dtype = dataset.shape, dataset.dtype
        self._inflate = import_optional("imagecodecs", "compressed HDF5").deflate_decode
        # h5py's own, which `read_direct_chunk` does not take in 3.15: HDF5 then corrupts its heap.
        self._lock = _h5py().h5d.phil

    def _chunk(self, corner: tuple[int, ...]) -> NDArray[Any]:
        try:
            with self._lock:
                skipped, data = self._dataset.id.read_direct_chunk(corner)
        except (RuntimeError, OSError):  # it was never written
            skipped = True
        if skipped:
            return self._dataset[tuple(map(slice, corner, np.add(corner, self._chunks)))]
        raw = np.empty(math.prod(self._chunks) * self.dtype.itemsize, np.uint8)
        if len(self._inflate(data, out=raw)) != len(raw):
            raise ValueError(f"its chunk at {corner} is damaged")
        if self._shuffled:
            planes, raw = raw.reshape(self.dtype.itemsize, -1), np.empty_like(raw)
            for i, plane in enumerate(planes):
                raw[i :: len(planes)] = plane
        return raw.view(self.dtype).reshape(self._chunks)

    def __getitem__(self, slab: Slab) -> NDArray[Any]:
        ranges = [range(size)[cut] for size, cut in zip(self.shape, slab, strict=False)]
        values = np.empty(list(map(len, ranges)), self.dtype)
        starts = (
            range(r.start // n * n, r.stop, n) for r, n in zip(ranges, self._chunks, strict=True)
        )
        for corner in itertools.product(*starts):
            within, place = [], []
            for at, size, own in zip(corner, self._chunks, ranges, strict=True):
                start, stop = max(at, own.start), min(at + size, own.stop)
                within.append(slice(start - at, stop - at))
                place.append(slice(start - own.start, stop - own.start))
            values[tuple(place)] = self._chunk(corner)[tuple(within)]
        return values


def quickest(dataset: Any) -> Any:
    """What to read it through."""
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(i)[0] for i in range(settings.get_nfilters())]
    if filters not in ([_DEFLATE], [_SHUFFLE, _DEFLATE]) or dataset.dtype.kind not in "iuf":
        return dataset
    plain = dataset.id.get_type() == _h5py().h5t.py_create(dataset.dtype)
    large = math.prod(dataset.chunks) * dataset.dtype.itemsize >= _SMALLEST_CHUNK
    return _Deflated(dataset) if plain and large else dataset


def is_netcdf(path: Path) -> bool:
    with _h5py().File(path, "r") as file:
        return "_NCProperties" in file.attrs


def of_open(dataset: Any) -> StoredArray:
    attrs = {name: dataset.attrs[name] for name in dataset.attrs if name not in _BOOKKEEPING}
    attrs = {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in attrs.items()}
    dims = tuple(dim.label for dim in dataset.dims)
    labels = Labels(dims, {}) if dims and len(set(dims) - {""}) == len(dims) else None
    path, compressed = Path(dataset.file.filename), bool(dataset.compression)
    return StoredArray(quickest(dataset), path, None, attrs, dataset.chunks, compressed, labels)


def _datasets(group: Any, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    """Through soft and external links too, which h5py's own walk leaves out."""
    for name in group:
        if (member := group.get(name)) is not None and member not in seen:
            seen.add(member)
            if isinstance(member, _h5py().Group):
                yield from ((f"{name}/{inner}", each) for inner, each in _datasets(member, seen))
            elif isinstance(member, _h5py().Dataset) and not member.is_scale:
                yield name, member


def datasets_in(path: Path) -> list[str]:
    with _h5py().File(path, "r") as file:
        return [name for name, _ in _datasets(file, {file["/"]})]


@contextlib.contextmanager
def reading(path: Path, dataset: str | None) -> Iterator[StoredArray]:
    with _h5py().File(path, "r") as file:
        named = isinstance(file.get(dataset or "/"), _h5py().Dataset)
        yield of_open(file[dataset if named else pick(datasets_in(path), dataset)])


@contextlib.contextmanager
def writing(path: Path, array: Description) -> Iterator[Any]:
    packed = array.compressed and array.shape and all(array.shape)
    options = {"chunks": array.small_chunks, "compression": 1, "shuffle": True} if packed else {}
    with _h5py().File(path, "x") as file:
        dataset = file.create_dataset(array.name, array.shape, array.dtype, **options)
        dataset.attrs.update(flat(array.attrs))
        for dim, name in zip(dataset.dims, array.dims or (), strict=False):
            dim.label = name
        yield dataset
