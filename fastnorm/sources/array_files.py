"""Arrays in files, read and written a slab at a time."""

import contextlib
import functools
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastnorm.arrays import xarray
from fastnorm.arrays.output import unwrap
from fastnorm.core import files, prefetch, slabs
from fastnorm.core.labels import Labels
from fastnorm.core.optional import import_optional
from fastnorm.core.schema import Schema
from fastnorm.core.types import Array, Data, DType, Ints, PathLike, Slab
from fastnorm.sources.chunk import Chunk, ChunkFunction
from fastnorm.sources.files import Files, FileSource, staged_array
from fastnorm.sources.formats import arrays
from fastnorm.sources.formats.arrays.stored import Description, StoredArray
from fastnorm.sources.labelled import LabelledChunk
from fastnorm.sources.source import NOT_A_TABLE, Reading

_BYTES_AHEAD = 2**26  # of slabs that are being read, for each pair of threads


class _Result(NamedTuple):
    values: Array
    axes: Ints  # its reduced ones, in the order of the source's
    cuts: list[slice]  # along those, in all the files joined
    labels: Labels | None


class _PlainSlab(Chunk):
    cuts: list[slice]

    def restore(self, result: Data, target: Schema) -> Data:
        return _Result(result, target.with_samples_of(self.x.shape, self.axes)[1], self.cuts, None)


class _LabelledSlab(LabelledChunk):
    cuts: list[slice]
    reduced: list[str]
    coordinates: Any  # of its whole file
    slab: dict[str, slice]

    def column(self, name: str) -> Data:
        whole = self.coordinates
        if whole is None:
            return super().column(name)
        return xarray.coordinate(whole.isel(self.slab, missing_dims="ignore"), name)

    def restore(self, result: Data, target: Schema) -> Data:
        values, labels = self.labelled(result, target)
        return _Result(values, tuple(map(labels.dims.index, self.reduced)), self.cuts, labels)


def _reduced(reading: Reading, array: StoredArray) -> Ints:
    """In the file's own order."""
    if array.labels and reading.schema and reading.schema.labels and not reading.provisional:
        kept = reading.schema.feature_dims
        return tuple(axis for axis, dim in enumerate(array.labels.dims) if dim not in kept)
    return reading.locate(array.shape, array.labels)[1]


def _chunk(values: Array, array: StoredArray, slab: Slab, axes: Ints, offset: int) -> Chunk:
    chunk: _PlainSlab | _LabelledSlab
    if array.labels:
        chunk = _LabelledSlab(values, array.labels.cut(slab))
        chunk.coordinates, chunk.slab = (
            array.coordinates,
            dict(zip(array.labels.dims, slab, strict=False)),
        )
        chunk.reduced = [array.labels.dims[axis] for axis in axes]
    else:
        chunk = _PlainSlab(values, unwrap(values, "data")[0])
    starts = [slab[axis].start + offset * (axis == axes[0]) for axis in axes]
    chunk.cuts = [slice(at, at + values.shape[i]) for at, i in zip(starts, axes, strict=True)]
    return chunk


def _name(item: Any) -> Any:
    return item if isinstance(item, Path) else f"the {type(item).__name__}"


def _joined_coordinates(parts: Sequence[StoredArray], axes: Ints) -> Any:
    first = parts[0]
    if len({part.labels and part.labels.dims for part in parts}) > 1:
        raise ValueError("cannot join arrays whose dimensions differ in their names or order")
    if not first.labels or (first.coordinates is None and not first.labels.coords):
        return None
    library = import_optional("xarray", "labelled arrays")
    each = [
        library.Dataset(coords=p.labels and p.labels.coords)
        if p.coordinates is None
        else p.coordinates
        for p in parts
    ]
    dim = first.labels.dims[axes[0]] if axes else None
    for part in parts[1:]:
        for other, values in first.labels.coords.items():
            theirs = part.labels.coords.get(other, ()) if part.labels else ()
            if other != dim and values.ndim and not np.array_equal(values, theirs):
                raise ValueError(f"cannot join arrays whose coordinates for {other!r} differ")
    if each[1:] and dim in each[0].dims:
        options = {"coords": "different", "compat": "equals", "join": "exact", "data_vars": "all"}
        each[0] = library.concat(each, dim, **options)
    joined = each[0].copy()
    joined.encoding = {}
    for (
        variable
    ) in joined.variables.values():  # its storage was another file's, and perhaps too narrow
        variable.encoding = {
            k: variable.encoding[k]
            for k in ("calendar", "bounds", "units")
            if k in variable.encoding
        }
    return joined


class ArrayFiles(FileSource):
    _common: DType | None = None  # the type that all the files are brought to

    @staticmethod
    def accepts(data: Data) -> bool:
        return isinstance(data, Files) and data.kind == "arrays"

    def _opened(self) -> Generator[tuple[Any, StoredArray], None, None]:
        if self.reading.choice.given:
            raise ValueError(NOT_A_TABLE)
        for item in self.files.items:
            with contextlib.ExitStack() as stack:
                with files.naming_errors(_name(item)):
                    array = stack.enter_context(arrays.reading(item, self.files.dataset))
                    _ = array.dtype
                    if self.reading.choice.by and array.coordinates is not None:
                        array.coordinates.load()  # its chunks outlive the open file
                yield item, array

    def _read(self, item: Any, array: StoredArray, axes: Ints, offset: int, slab: Slab) -> Chunk:
        with files.naming_errors(_name(item)):
            values = np.asarray(array[slab], self._common)
        return _chunk(values, array, slab, axes, offset)

    def _slabs(self) -> Generator[Chunk, None, None]:
        offset, common, reading = 0, self._common, self.reading
        # The results of integers can be eight bytes wide.
        itemsize = 8 if common is not None and common.kind != "f" else 0
        with contextlib.closing(self._opened()) as opened:
            for item, array in opened:
                axes = _reduced(reading, array)
                if array.labels and not reading.schema:  # later files follow this one's names
                    reading = reading._replace(schema=reading.locate(array.shape, array.labels)[0])
                cuts, size = array.cut(axes, itemsize)
                read = functools.partial(self._read, item, array, axes, offset)
                ahead = _BYTES_AHEAD * prefetch.threads() // (2 * size)
                yield from (
                    prefetch.on_all_threads(read, cuts, ahead)
                    if cuts[1:] and ahead > 1
                    else map(read, cuts)
                )
                offset += array.shape[axes[0]] if axes else 0

    def pieces(self) -> Iterable[Data]:
        return prefetch.read_ahead(self._slabs())

    @functools.cached_property
    def _parts(self) -> list[StoredArray]:
        """What describes each file. Their values can no longer be read."""
        found = []
        for _, array in self._opened():
            blank = np.broadcast_to(np.zeros((), array.dtype), array.shape)
            coordinates = None if array.coordinates is None else array.coordinates.compute()
            found.append(
                replace(
                    array, raw=blank, attrs=xarray.lasting(array.attrs), coordinates=coordinates
                )
            )
        return found

    @property
    def _result_name(self) -> str:
        return self._parts[0].name or self.files.dataset or "data"

    def staged(
        self, destination: PathLike, overwrite: bool
    ) -> contextlib.AbstractContextManager[Path]:
        sources = [*self.files.items, *(part.path for part in self._parts)]
        return staged_array(destination, sources, overwrite, self._result_name)

    def map(self, function: ChunkFunction, target: Schema | None, out: Data = None) -> None:
        first, shapes = self._parts[0], [part.shape for part in self._parts]
        axes = _reduced(self.reading, first)
        others = {slabs.kept_items(shape, axes[:1]) for shape in shapes}
        if len(others) > 1 or (shapes[1:] and not axes):
            raise ValueError(f"cannot join arrays of shapes {shapes}")
        sizes = [first.shape[i] if i != axes[0] else sum(each[i] for each in shapes) for i in axes]
        coordinates = _joined_coordinates(self._parts, axes)
        self._common = np.result_type(*(part.dtype for part in self._parts))

        def described(result: _Result) -> Description:
            whole, own = dict(zip(result.axes, sizes, strict=True)), result.values.shape
            shape = tuple(whole.get(axis, size) for axis, size in enumerate(own))
            dims, kept, attrs = result.labels and result.labels.dims, coordinates, first.attrs
            if kept is not None and dims and result.labels and first.labels:
                gone = set(first.labels.dims) - set(result.labels.dims)
                kept = kept.drop_dims(gone, errors="ignore").assign_coords(result.labels.coords)
                extra = [
                    n
                    for n, c in kept.coords.items()
                    if n not in c.dims and set(c.dims) <= set(dims)
                ]
                attrs = {**attrs, **({"coordinates": " ".join(extra)} if extra else {})}
            storage = self._result_name, attrs, first.compressed
            return Description(shape, result.values.dtype, own, *storage, dims, kept)

        with contextlib.ExitStack() as stack:
            results = stack.enter_context(contextlib.closing(super().map(function, target)))
            written = None
            for result in results:
                if written is None:
                    written = stack.enter_context(arrays.writing(out, described(result)))
                slab = slabs.slab_along(result.cuts, result.axes, result.values.ndim)
                written[slab[:-1]] = result.values
            if written is None:
                everything = slabs.slab_along([], [], len(first.shape))
                blank = _chunk(np.empty(first.shape, self._common), first, everything, axes, 0)
                stack.enter_context(
                    arrays.writing(out, described(self.reading.chunk(blank).map(function, target)))
                )
