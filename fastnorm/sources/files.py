"""Finding files, and what the sources that read them share."""

import abc
import codecs
import contextlib
import glob
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fastnorm.arrays import xarray
from fastnorm.arrays.frames.choice import Choice, choice_of
from fastnorm.core import arguments, files
from fastnorm.core import missing as marks
from fastnorm.core.types import ColumnNames, Data, PathLike
from fastnorm.engines.cpu.runtime.threads import beside_readers
from fastnorm.sources.formats import arrays, images, tables
from fastnorm.sources.formats.tables import Dialect, datasets
from fastnorm.sources.source import Merge, Reading, Source, Summarize

_FORMATS_OF_OPTIONS: dict[str, Sequence[str]] = {
    **dict.fromkeys(["delimiter", "header", "quote"], ("csv",)),
    **dict.fromkeys(["skip", "encoding"], tables.TEXT_FORMATS),
    "decimal": (*tables.TEXT_FORMATS, "parquet", "ipc"),  # a named column can be text in any
}


@dataclass(frozen=True)
class Files:
    """Paths or open arrays, with how to read them."""

    items: tuple[Any, ...]
    kind: str  # "arrays", "tables" or "images"
    root: Path | None  # the folder that they were found under, unless they are one named file
    folders: tuple[Path, ...]  # of Parquet, that were named whole
    choice: Choice
    dataset: str | None
    dialect: Dialect
    exif: bool

    def layout(self) -> list[Path]:
        """Each path from the root."""
        return [Path(os.path.relpath(path, self.root or path.parent)) for path in self.items]


def is_stored(data: Data) -> bool:
    if type(data) is np.ndarray:
        return False
    first = data[0] if type(data) in (list, tuple) and data else data
    in_file = xarray.is_data_array(first) and xarray.is_lazy(first) and not first.chunks
    return isinstance(first, Files | str | os.PathLike) or arrays.is_open_array(first) or in_file


def _natural(path: PathLike) -> list[Any]:
    """A key that puts part.2 before part.10."""
    pieces = re.split(r"([0-9]+)", os.fspath(path))
    return [(int(piece), piece) if i % 2 else piece for i, piece in enumerate(pieces)]


def _expanded(data: Data, key: Any = _natural) -> list[Any]:
    """Each path and open array that is named, or that a glob matches."""
    if isinstance(data, list | tuple):
        return [each for item in data for each in _expanded(item, key)]
    if arrays.is_open_array(data) or xarray.is_data_array(data):
        return [data]
    matches = [data] if os.path.exists(data) else glob.glob(os.fspath(data), recursive=True)
    if not matches:
        raise FileNotFoundError(f"no file is named or matches {data}")
    return list(map(Path, sorted(matches, key=key)))


def is_folder(item: Any) -> bool:
    plain = isinstance(item, Path) and item.suffix.lower() != ".zarr"
    return plain and item.is_dir() and not arrays.is_zarr_store(item)


def _files_of(item: Any) -> list[Any]:
    if not is_folder(item):
        return [item]
    if found := images.images_in(item) or sorted(datasets.parquet_files(item), key=_natural):
        return found
    raise ValueError(f"{item} has no images and no Parquet files; pick others by a glob")


def _root(data: Data) -> Path | None:
    given = list(data) if isinstance(data, list | tuple) else [data]
    if not all(isinstance(each, str | os.PathLike) for each in given):
        return None
    if len(given) == 1 and os.path.isfile(given[0]):
        return None
    folders = []
    for path in map(Path, given):
        fixed = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), path.parts))
        folders.append(
            os.path.abspath(path.parent if path.is_file() else path if path.is_dir() else fixed)
        )
    return Path(os.path.commonpath(folders))


def _kind(item: Any) -> str:
    if not isinstance(item, Path) or item.suffix.lower() in arrays.SUFFIXES or item.is_dir():
        return "arrays"
    if item.suffix.lower() in images.SUFFIXES:
        return "images"
    if not tables.format_of(item):
        known = ", ".join(arrays.SUFFIXES + tables.SUFFIXES)
        raise ValueError(
            f"{item} must end in one of {known}, or be an image; text may add .gz, .bz2 or .zst"
        )
    return "tables"


def _check(found: Files) -> None:
    dialect, dataset, items = found.dialect, found.dataset, found.items
    arguments.check_flags(
        header=False if dialect.header is None else dialect.header, exif=found.exif
    )
    if not found.exif and found.kind != "images":
        raise ValueError(f"exif= is for images, and not for {items[0]}")
    formats = set(map(tables.format_of, items)) if found.kind == "tables" else set()
    for name, wanted in _FORMATS_OF_OPTIONS.items():
        if getattr(dialect, name) != getattr(Dialect(), name) and formats.isdisjoint(wanted):
            raise ValueError(f"{name}= is for text files, and {items[0]} is not one that uses it")
    several = (isinstance(each, Path) and each.suffix.lower() != ".npy" for each in items)
    if dataset is not None and not (found.kind == "arrays" and any(several)):
        raise ValueError(f"dataset= is for files that hold several arrays, and not for {items[0]}")
    if dialect.decimal not in (".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {dialect.decimal!r}")
    for name, mark in ("delimiter", dialect.delimiter), ("quote", dialect.quote):
        if mark is not None and not re.fullmatch(r"[\x01-\x09\x0b\x0c\x0e-\x7f]", mark):
            raise ValueError(f"{name} must be one ASCII character or None, not {mark!r}")
    if dialect.quote and dialect.quote == dialect.delimiter:
        raise ValueError("quote and delimiter must differ")
    if dialect.skip is not None and arguments.non_negative(dialect.skip, "skip") % 1:
        raise ValueError(f"skip must be a number of lines, not {dialect.skip}")
    try:
        codecs.lookup(dialect.encoding)
    except LookupError:
        raise ValueError(f"there is no encoding {dialect.encoding!r}") from None


def source(
    data: Data,
    *,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
    dataset: str | None = None,
    missing: marks.MarksLike = (),
    delimiter: str | None = None,
    decimal: str = ".",
    skip: int | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    quote: str | None = '"',
    exif: bool = True,
) -> Files:
    """A path, a glob or a list of them, with options for reading. Pass it wherever a path goes.

    `dataset` picks an array in an HDF5, NetCDF or Zarr file. `missing` adds marks for gaps: text,
    or numbers, which match by value. A fit remembers them. `exif=False` leaves photographs as they
    are stored. The rest are for text files: `skip` counts the lines above the header,
    `delimiter=" "` means runs of blanks, and `quote=None` makes quotes ordinary text.
    """
    dialect = Dialect(
        delimiter, decimal, skip, header, encoding, quote or None, marks.as_marks(missing)
    )
    choice = choice_of(columns, exclude)
    if isinstance(data, Files):
        options = zip(dialect, Dialect(), data.dialect, strict=True)
        dialect = Dialect._make(old if new == default else new for new, default, old in options)
        choice, dataset = choice.within(data.choice), dataset or data.dataset
        found = replace(
            data, choice=choice, dataset=dataset, dialect=dialect, exif=exif and data.exif
        )
    else:
        named = _expanded(data)
        items = tuple(each for item in named for each in _files_of(item))
        if len(kinds := set(map(_kind, items))) != 1:
            raise ValueError(
                "the files must be all tables, all arrays or all images, and at least one"
            )
        if (kind := kinds.pop()) == "images" and named[1:]:  # sorted as PyTorch's datasets are
            items = tuple(each for item in _expanded(data, os.fspath) for each in _files_of(item))
        folders = tuple(filter(is_folder, named))
        found = Files(
            items,
            kind,
            _root(data) if kind == "tables" else None,
            folders,
            choice,
            dataset,
            dialect,
            exif,
        )
    _check(found)
    return found


def refuse_source_as_destination(path: Path, sources: Iterable[Any]) -> None:
    target = path.resolve()
    for held in (each for each in sources if isinstance(each, Path)):
        if held.resolve().is_relative_to(target) or target.is_relative_to(held.resolve()):
            raise ValueError(f"destination {path} is also the source; choose another")


def staged_array(
    path: PathLike, sources: Iterable[Any], overwrite: bool, *names: str
) -> contextlib.AbstractContextManager[Path]:
    """The staging for arrays of these names, once it is sure to replace only earlier ones."""
    path, others = Path(path), []
    if path.suffix.lower() not in arrays.SUFFIXES:
        raise ValueError(
            f"destination must end in one of {', '.join(arrays.SUFFIXES)} for this source"
        )
    if path.is_dir() and not (path.suffix.lower() == ".zarr" and arrays.is_zarr_store(path)):
        raise ValueError(f"destination {path} is a folder, and not a Zarr store")
    refuse_source_as_destination(path, sources)
    if overwrite and path.exists() and (path.is_dir() or path.stat().st_size):
        with files.naming_errors(path):
            others = [
                each
                for each in arrays.datasets_in(path)
                if each not in {n.strip("/") for n in names}
            ]
    if others:
        raise ValueError(f"destination {path} holds the dataset {others[0]!r}, which would be lost")
    return files.staging(path, overwrite)


def _versions(items: Iterable[Any]) -> dict[Path, tuple[int, int]]:
    found = {each: each.stat() for each in items if isinstance(each, Path)}
    return {path: (status.st_size, status.st_mtime_ns) for path, status in found.items()}


class FileSource(Source):
    """Its chunks are read ahead of their use, and `map` writes them to the path `out`."""

    def __init__(self, data: Data, reading: Reading) -> None:
        self.files = data if isinstance(data, Files) else source(data)
        choice = reading.choice.within(self.files.choice)
        super().__init__(data, reading._replace(choice=choice, marks=self.files.dialect.missing))
        self._versions = _versions(self.files.items)

    def _fold[Result](self, summarize: Summarize[Result], merge: Merge[Result]) -> Result | None:
        try:
            with beside_readers():
                return super()._fold(summarize, merge)
        finally:
            for path, version in _versions(self.files.items).items():
                if version != self._versions[path]:
                    raise ValueError(f"{path} changed while it was being read")

    @abc.abstractmethod
    def staged(
        self, destination: PathLike, overwrite: bool
    ) -> contextlib.AbstractContextManager[Path]:
        """Where `map` is to write, for its result to appear at `destination` once complete."""
