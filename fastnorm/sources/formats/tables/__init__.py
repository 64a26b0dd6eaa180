"""Formats that hold a table. PyArrow reads and writes them, and only this module is without it."""

import abc
import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fastnorm.core.optional import import_optional

type Table = Any  # an Arrow table
type Part = Callable[[], Table]  # reads some rows, on any thread

_PLAIN = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".dat", ".data"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq", ".parq"], "parquet"),
    **dict.fromkeys([".arrow", ".feather", ".ipc", ".arrows"], "ipc"),
}
SUFFIXES = tuple(_PLAIN)
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
TEXT_FORMATS = "csv", "jsonl"


class Dialect(NamedTuple):
    """How a text file is written."""

    delimiter: str | None = None  # None finds it in the header; " " means runs of blanks
    decimal: str = "."
    skip: int | None = None
    header: bool | None = None
    encoding: str = "utf-8"
    quote: str | None = '"'
    missing: tuple[str, ...] = ()


class Numbers(NamedTuple):
    """The places of columns that a text file may give as floats, where that is quicker."""

    places: frozenset[int] = frozenset()
    watched: frozenset[int] = frozenset()  # those that stay text if they could be identifiers
    beside_text: bool = False  # whether other columns are wanted as they are written


class TableFile(abc.ABC):
    """Each format's module has one as `File`, and a function `write(path, tables, dialect)`."""

    typed = True  # whether its columns have types of their own, and are not all text

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path, self.dialect = path, dialect

    @property
    @abc.abstractmethod
    def schema(self) -> Any: ...

    @abc.abstractmethod
    def parts(self, places: Sequence[int] | None, numbers: Numbers) -> Iterator[Part]:
        """Those columns, or all, in at least one part."""

    def head(self, numbers: Numbers) -> Table:
        """Enough rows to tell which columns hold numbers."""
        return next(self.parts(None, numbers))()


def plain_suffix(path: Path) -> str:
    """The suffix before that of a compression."""
    compressed = path.suffix.lower() in COMPRESSIONS
    return (path.with_suffix("") if compressed else path).suffix.lower()


def format_of(path: Path) -> str | None:
    found = _PLAIN.get(plain_suffix(path))
    return found if found in TEXT_FORMATS or path.suffix.lower() in _PLAIN else None


def _module(path: Path) -> Any:
    import_optional("pyarrow", "reading tables")
    return importlib.import_module(f"{__name__}.{format_of(path)}")


def open_table(path: Path, dialect: Dialect) -> TableFile:
    return _module(path).File(path, dialect)


def write_table(path: Path, tables: Iterable[Table], dialect: Dialect) -> None:
    """There must be at least one, and all with the same columns."""
    _module(path).write(path, iter(tables), dialect)
