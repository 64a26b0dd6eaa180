"""Folders of Parquet files, and the `key=value` folders that partition a table."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from . import format_of

# For each key, its value as text and the type that all of that key's values have.
type Partition = dict[str, tuple[str | None, str]]
_NULL = "__HIVE_DEFAULT_PARTITION__"
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def files_in(folder: Path) -> list[Path]:
    """In no order, and without hidden files or markers such as `_SUCCESS`."""
    found = []
    for entry in folder.iterdir():
        if not (entry.name[0] == "." or (entry.name[0] == "_" and "=" not in entry.name)):
            found += files_in(entry) if entry.is_dir() else [entry]
    return found


def parquet_files(folder: Path) -> list[Path]:
    """None at all, unless it is a folder of Parquet."""
    everything = files_in(folder)
    if not (found := [path for path in everything if format_of(path) == "parquet"]):
        return []
    for log, kind in _LOGS.items():
        if any(folder.glob(log)):
            raise ValueError(
                f"{folder} is a table of {kind}, whose files can hold deleted rows; "
                "pass the list of its current files"
            )
    for path in set(everything) - set(found):
        if format_of(path) and path.suffix != ".txt":
            raise ValueError(
                f"{folder} holds {path.name} beside Parquet files; pick some by a glob"
            )
    return found


def partitions(paths: Sequence[Path]) -> list[Partition]:
    """The keys and values in each of these relative paths."""
    found = []
    for path in paths:
        pairs = (part.partition("=") for part in path.parts[:-1] if "=" in part)
        found.append({unquote(k): None if v == _NULL else unquote(v) for k, _, v in pairs})
    values = ((key, value) for own in found for key, value in own.items() if value is not None)
    textual = {key for key, value in values if not re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value)}
    return [
        {k: (v, "string" if k in textual else "int64") for k, v in own.items()} for own in found
    ]
