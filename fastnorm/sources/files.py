"""Finding files, and what the sources that read them share."""

import contextlib
import glob
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from fastnorm.arrays.frames import column_names
from fastnorm.core import arguments, files
from fastnorm.core.types import ColumnNames, Data, Names, PathLike
from fastnorm.sources.formats import arrays, tables
from fastnorm.sources.source import Reading, Source


@dataclass(frozen=True)
class Files:
    """Paths or open arrays, with how to read them."""

    items: tuple[Any, ...]
    columns: Names
    dataset: str | None
    dialect: tables.Dialect


def is_stored(data: Data) -> bool:
    first = data[0] if isinstance(data, list | tuple) and data else data
    return isinstance(first, Files | str | os.PathLike) or arrays.is_open_array(first)


def expanded(data: Data) -> list[Any]:
    """Each path and open array that is named, or that a glob matches."""
    if isinstance(data, list | tuple):
        return [each for item in data for each in expanded(item)]
    if arrays.is_open_array(data):
        return [data]
    matches = [data] if os.path.exists(data) else sorted(glob.glob(os.fspath(data), recursive=True))
    if not matches:
        raise FileNotFoundError(f"no file is named or matches {data}")
    return list(map(Path, matches))


def is_table(item: Any) -> bool:
    suffix = item.suffix.lower() if isinstance(item, Path) else None
    if suffix in (None, *arrays.SUFFIXES) or arrays.is_zarr_store(item):
        return False
    if suffix not in tables.SUFFIXES:
        known = ", ".join(arrays.SUFFIXES + tables.SUFFIXES)
        raise ValueError(
            f"{item} must end in one of {known}; for a folder of images, see fastnorm.image"
        )
    return True


def source(
    data: Data,
    *,
    columns: ColumnNames = None,
    dataset: str | None = None,
    delimiter: str | None = None,
    decimal: str = ".",
    skip: int | None = None,
    header: bool | None = None,
    missing: Iterable[str] = (),
) -> Files:
    """A path, a glob or a list of them, with options for reading. Pass it wherever a path goes.

    `dataset` picks an array in an HDF5 or Zarr file. The last five are for CSV: `skip` counts the
    lines above the header, and `missing` adds to the cell texts that mark a gap.
    """
    if isinstance(data, Files):
        return replace(data, columns=column_names(columns) or data.columns)
    items = tuple(expanded(data))
    if len(set(map(is_table, items))) != 1:
        raise ValueError("the files must be all tables or all arrays, and at least one")
    if decimal not in (".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    arguments.check_flags(header=False if header is None else header)
    marks = (missing,) if isinstance(missing, str) else tuple(missing)
    dialect = tables.Dialect(delimiter, decimal, skip, header, marks)
    return Files(items, column_names(columns), dataset, dialect)


def staged_result(
    path: PathLike, sources: Iterable[Any], overwrite: bool, suffixes: Sequence[str]
) -> contextlib.AbstractContextManager[Path]:
    """The staging for a result, once it is sure to destroy nothing but an earlier result."""
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"destination must end in one of {', '.join(suffixes)} for this source")
    if path.is_dir() and not (path.suffix.lower() == ".zarr" and arrays.is_zarr_store(path)):
        raise ValueError(f"destination {path} is a folder, and not a Zarr store")
    for item in sources:
        if (held := arrays.path_of(item)) and held.resolve().is_relative_to(path.resolve()):
            raise ValueError(f"destination {path} is also the source; choose another")
    return files.staging(path, overwrite)


class FileSource(Source):
    """Its chunks are read ahead of their use, and `map` writes them to the path `out`."""

    suffixes: ClassVar[Sequence[str]]  # of the files that it can write

    def __init__(self, data: Data, reading: Reading) -> None:
        super().__init__(data, reading)
        self.files = source(data)
