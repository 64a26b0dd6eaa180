"""Files as sources: found, opened, and read as chunks, ahead of whoever uses them."""

import contextlib
import functools
import glob
import itertools
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fastnorm.arrays.containers import Data
from fastnorm.arrays.frames import column_names
from fastnorm.core.files import blaming
from fastnorm.core.prefetch import read_ahead
from fastnorm.core.schema import Axes, Names, pattern_of, reduced_axes
from fastnorm.sources.chunk import ColumnsOfChunks, take_columns
from fastnorm.sources.formats import arrays as grids
from fastnorm.sources.formats import tables
from fastnorm.sources.streams import is_chunked


def is_path(data: Data) -> bool:
    return isinstance(data, str | os.PathLike)


def is_stored(data: Data) -> bool:
    first = data[0] if isinstance(data, list | tuple) and data else data
    return isinstance(data, Source) or is_path(first) or grids.is_open_grid(first)


def expanded(item: Any) -> list[Any]:
    if grids.is_open_grid(item):
        return [item]
    matches = [item] if os.path.exists(item) else sorted(glob.glob(os.fspath(item), recursive=True))
    if not matches:
        raise FileNotFoundError(f"no file is named or matches {item}")
    return list(map(Path, matches))


def is_table(item: Any) -> bool:
    if (
        not isinstance(item, Path)
        or item.suffix.lower() in grids.SUFFIXES
        or grids.is_zarr_store(item)
    ):
        return False
    if item.suffix.lower() not in tables.SUFFIXES:
        known = ", ".join(grids.SUFFIXES + tables.SUFFIXES)
        raise ValueError(
            f"{item} must end in one of {known}; for a folder of images, see fastnorm.image"
        )
    return True


@dataclass(frozen=True)
class Source:
    """Files, with how to read them. Iterating gives chunks, and can be done again."""

    items: tuple[Any, ...]
    columns: Names
    dataset: str | None
    dialect: tables.Dialect
    axes: Axes = (0,)

    @property
    def is_table(self) -> bool:
        return is_table(self.items[0])

    @functools.cached_property
    def names(self) -> Names:
        """The columns that are used: those asked for, or the first file's numeric ones."""
        if self.columns is not None or not self.is_table:
            return self.columns
        with blaming(self.items[0]):
            return tables.choose_columns(self.items[0], self._first_batch, None, self.dialect)

    @functools.cached_property
    def _first_batch(self) -> tables.Batch:
        with contextlib.closing(tables.batches(self.items[0], self.dialect)) as batches:
            return next(batches)

    def headings(self) -> list[str]:
        """All the columns of a table."""
        return list(self._first_batch.schema.names)

    def grids(self) -> Iterator[tuple[Any, grids.Grid]]:
        for item in self.items:
            with contextlib.ExitStack() as stack:
                with blaming(item):
                    opened = grids.reading(item, self.dataset) if isinstance(item, Path) else None
                    grid = stack.enter_context(opened) if opened else item
                yield item, grid

    def rows(self) -> Generator[tuple[tables.Batch, Any, list[tables.Column]], None, None]:
        """Each batch of a table, with its used columns as a matrix and as Arrow floats."""
        names = self.names or ()
        for path in self.items:
            with blaming(path):
                batches, before = tables.batches(path, self.dialect), 0
                first = next(batches)
                tables.choose_columns(path, first, names, self.dialect)
                sums, last = np.zeros(len(names)), None
                for batch in itertools.chain([first], batches):
                    matrix, columns = tables.numbers(batch, names, self.dialect, before)
                    if len(batch):
                        with np.errstate(all="ignore"):
                            sums += matrix.sum(axis=0, where=matrix == matrix)
                        last, before = (batch[-1:], matrix[-1]), before + len(batch)
                    yield batch, matrix, columns
                if last:
                    tables.refuse_totals(*last, sums)

    def _slabs(self) -> Generator[Any, None, None]:
        for item, grid in self.grids():
            reduced = reduced_axes(grid.shape, pattern_of(grid.shape, self.axes), "data")
            for slab in grids.cut(grid, reduced):
                with blaming(item):
                    yield grid[slab]

    def __iter__(self) -> Iterator[Any]:
        if not self.is_table:
            return read_ahead(self._slabs())
        if self.axes not in (None, (0,), (-2,), (0, 1)):
            raise ValueError(f"a table is reduced over its rows, so axis cannot be {self.axes}")
        return (matrix for _, matrix, _ in read_ahead(self.rows()))

    def using(self, columns: Sequence[str] | None) -> "Source":
        if columns is None:
            return self
        if not self.is_table:
            raise ValueError("columns is for tables, and this data has no column names")
        return replace(self, columns=column_names(columns))


def source(
    data: Data,
    *,
    columns: Sequence[str] | None = None,
    dataset: str | None = None,
    delimiter: str | None = None,
    decimal: str = ".",
    skip: int | None = None,
    header: bool | None = None,
    missing: Iterable[str] = (),
) -> Source:
    """A path, a glob or a list of them, with options for reading. Pass it wherever a path goes.

    `dataset` picks an array in an HDF5 or Zarr file. The last five are for CSV: `skip` counts the
    lines above the header, and `missing` adds to the cell texts that mark a gap.
    """
    if isinstance(data, Source):
        return data.using(columns)
    items = [
        each
        for item in (data if isinstance(data, list | tuple) else [data])
        for each in expanded(item)
    ]
    if len(set(map(is_table, items))) != 1:
        raise ValueError("the files must be all tables or all arrays, and at least one")
    if decimal not in (".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    marks = (missing,) if isinstance(missing, str) else tuple(missing)
    return Source(
        tuple(items), None, dataset, tables.Dialect(delimiter, decimal, skip, header, marks)
    ).using(columns)


def opened(data: Data, axes: Axes, columns: Sequence[str] | None) -> Data:
    """Stored data as a `Source` cut along `axes`, and anything else with just its `columns`."""
    if is_stored(data):
        found = source(data, columns=columns)
        return found if found.axes == axes else replace(found, axes=axes)
    if columns is None:
        return data
    return ColumnsOfChunks(data, columns) if is_chunked(data) else take_columns(data, columns)
