"""What the array formats have in common: an array to read by slabs, and one to be written."""

import functools
import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnorm.arrays import xarray
from fastnorm.core import dtypes, missing
from fastnorm.core.labels import Labels
from fastnorm.core.layout import ceil_div
from fastnorm.core.slabs import kept_items, slab_along, slabs
from fastnorm.core.types import DType, Ints, Slab

SLAB_BYTES = 2**24
_TABLE_VALUES = 2**16
_LARGEST_SLAB = 6  # times that, to keep to a file's own chunks


@dataclass
class StoredArray:
    raw: Any  # it has a shape and a dtype, and is indexed by slabs on any thread
    path: Path | None = None
    name: str | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    chunks: Ints | None = None  # the parts that are best read whole
    compressed: bool = False
    labels: Labels | None = None
    coordinates: Any = None  # an xarray Dataset of them, with the file's attributes
    unwritten: missing.Marks = ()  # what the format gives where nothing was stored
    _tables: dict[DType, NDArray[Any]] = field(default_factory=dict)

    @property
    def shape(self) -> Ints:
        return tuple(self.raw.shape)

    @functools.cached_property
    def _packing(self) -> dict[str, Any]:
        return xarray.packing_of(self.attrs)

    @functools.cached_property
    def dtype(self) -> DType:
        return self._decoded(np.empty(0, self.raw.dtype)).dtype

    def _decoded(self, values: Any) -> NDArray[Any]:
        dtypes.check_readable(values.dtype, "it")
        if np.ma.isMA(values):
            values = np.ma.filled(values.astype(dtypes.result_dtype(values.dtype)), np.nan)
        values = missing.with_gaps(values, self.unwritten) if self.unwritten else values
        return xarray.decoded(np.asarray(values), self._packing)

    def __getitem__(self, slab: Slab) -> NDArray[Any]:
        values = np.asanyarray(self.raw[slab[: len(self.shape)]])
        short = values.dtype.kind in "iu" and values.itemsize <= 2 and not np.ma.isMA(values)
        if not (self._packing and short and values.size > _TABLE_VALUES):
            return self._decoded(values)
        # Looking each one up takes one pass, where decoding takes five.
        codes = values.reshape(-1).view(f"u{values.itemsize}")
        result = np.empty(values.size, self.dtype)
        table = self._table(values.dtype)
        for part in (slice(i, i + _TABLE_VALUES) for i in range(0, len(codes), _TABLE_VALUES)):
            table.take(codes[part], out=result[part], mode="clip")
        return result.reshape(values.shape)

    def _table(self, stored: DType) -> NDArray[Any]:
        """What each of the type's bit patterns decodes to."""
        if stored not in self._tables:
            patterns = np.arange(256**stored.itemsize, dtype=f"u{stored.itemsize}")
            self._tables[stored] = self._decoded(patterns.view(stored))
        return self._tables[stored]

    def cut(self, reduced: Ints, itemsize: int = 0) -> tuple[list[Slab], int]:
        """Slabs of whole samples, on the file's own chunk boundaries where those fit in memory.

        Also gives a slab's bytes, counting at least `itemsize` for each element.
        """
        shape = self.shape
        if not math.prod(shape):
            return [], 1
        sample = math.prod(kept_items(shape, reduced)) * max(self.dtype.itemsize, itemsize)
        units = [min((self.chunks or (1,) * len(shape))[i], shape[i]) for i in reduced]
        size = SLAB_BYTES
        if sample * math.prod(units) > _LARGEST_SLAB * SLAB_BYTES:
            units, size = [1] * len(reduced), _LARGEST_SLAB * SLAB_BYTES // 2
        counts = tuple(ceil_div(shape[i], unit) for i, unit in zip(reduced, units, strict=True))
        found = []
        for cells in slabs(counts, (0,) * len(counts), size // (sample * math.prod(units))):
            cuts = [slice(c.start * n, c.stop * n) for c, n in zip(cells, units, strict=False)]
            found.append(slab_along(cuts, reduced, len(shape)))
        return found, max(size, sample * math.prod(units))


class Description(NamedTuple):
    """An array that is to be written."""

    shape: Ints
    dtype: DType
    chunks: Ints
    name: str = "data"
    attrs: Mapping[str, Any] = {}
    compressed: bool = False
    dims: tuple[str, ...] | None = None
    coordinates: Any = None  # as in a StoredArray

    @property
    def small_chunks(self) -> Ints:
        """They divide `chunks` where they can, so that each is compressed once."""
        chunks = [max(size, 1) for size in self.chunks]
        for axis in range(len(chunks)):
            while math.prod(chunks) > 2**19 and chunks[axis] % 2 == 0:
                chunks[axis] //= 2
        return tuple(chunks)


def pick(names: Collection[str], dataset: str | None) -> str:
    only = dataset is None and len(names) == 1
    name = next(iter(names)) if only else (dataset or "").strip("/")
    if name not in names:
        problem = f"has no dataset {dataset!r}" if dataset else f"has {len(names)} datasets"
        raise ValueError(f"it {problem}; pass dataset= as one of {sorted(names)}")
    return name


def plain(value: Any) -> Any:
    """An attribute in the types of JSON."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def flat(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes as HDF5 and NetCDF can hold them: JSON for what is no text, number or vector."""

    def held(value: Any) -> Any:
        simple = isinstance(value, list) and set(map(type, value)) <= {int, float}
        if isinstance(value, bool) or not (
            simple or isinstance(value, str | bytes | Number | np.ndarray)
        ):
            return json.dumps(plain(value), default=str)
        return value

    return {name: held(value) for name, value in attrs.items()}
