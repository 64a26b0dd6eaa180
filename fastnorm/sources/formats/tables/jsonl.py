"""JSON Lines: an object on each line, whose keys are the columns."""

import contextlib
import datetime
import decimal
import functools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from fastnorm.core import optional, prefetch
from fastnorm.core.dtypes import EXACT_INTEGERS
from . import Dialect, Numbers, Part, Table, TableFile, text
from .csv_output import heading_of
from .text import Block, MalformedError, TextFile

_LARGE_INTEGERS = pa.decimal128(38)


def _without_times(field: Any) -> Any:
    """Arrow takes text that looks like a time for one, and would not give it back as it was."""
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_without_times, kind)))
    if pa.types.is_list(kind):
        return field.with_type(pa.list_(_without_times(kind.value_field)))
    return field.with_type(pa.string()) if pa.types.is_timestamp(kind) else field


def _was_rounded(field: Any, column: Any, data: memoryview) -> bool:
    """Arrow reads an integer beyond int64 as a float."""
    if field.type != pa.float64() or (pc.max(pc.abs(column)).as_py() or 0) < EXACT_INTEGERS:
        return False
    keys = (re.escape(json.dumps(field.name, ensure_ascii=plain)) for plain in (True, False))
    return bool(re.search(rf"({'|'.join(keys)})\s*:\s*-?\d{{19,38}}\s*[,}}]".encode(), data))


def _fault(data: memoryview, error: Exception) -> Exception:
    text.require_utf8(data)
    offset = 0
    for line in bytes(data).splitlines(keepends=True):
        with contextlib.suppress(ValueError):
            if not line.strip() or isinstance(json.loads(line), dict):
                offset += len(line)
                continue
        return MalformedError(offset, "is not one JSON object")
    found = re.search(r"Column\(/(.*)\) (changed from \w+ to \w+|was specified twice)", str(error))
    return ValueError(f"its key {found[1]!r} {found[2]}") if found else error


class File(TableFile):
    def __init__(self, path: Path, dialect: Dialect) -> None:
        super().__init__(path, dialect)
        self._text = TextFile(path, dialect.encoding)
        self._start = self._text.first_record(dialect.skip or 0)

    def _blocks(self) -> Iterator[Block]:
        return self._text.blocks(self._start, text.BLOCK_BYTES, text.last_line_end)

    def _read(self, block: Block, schema: Any = None) -> Table:
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.data) + 1)
        parsing = pyarrow.json.ParseOptions(schema, False, "ignore" if schema else "infer")
        with self._text.locating_faults(block.offset):
            try:
                return pyarrow.json.read_json(pa.py_buffer(block.data), reading, parsing)
            except pa.ArrowInvalid as error:
                raise _fault(block.data, error) from None

    def _schema_of(self, block: Block) -> Any:
        table = self._read(block)
        return pa.schema(
            field.with_type(_LARGE_INTEGERS)
            if _was_rounded(field, column, block.data)
            else _without_times(field)
            for field, column in zip(table.schema, table.columns, strict=True)
        )

    @functools.cached_property
    def schema(self) -> Any:
        """From a pass of its own, since any line can bring a new key or a first fraction."""
        found = pa.schema([])
        for own in prefetch.on_all_threads(self._schema_of, self._blocks()):
            try:
                found = pa.unify_schemas([found, own], promote_options="permissive")
            except (pa.ArrowTypeError, pa.ArrowInvalid):
                clash = (f.name for f in own if f.name in found.names and f not in found)
                raise ValueError(f"the type changes in one of its keys {list(clash)}") from None
        return found

    def parts(self, places: Sequence[int] | None, numbers: Numbers) -> Iterator[Part]:
        schema = self.schema if places is None else pa.schema([self.schema[i] for i in places])
        return (functools.partial(self._read, block, schema) for block in self._blocks())


def _lines(table: Table) -> bytes:
    orjson = optional.import_optional("orjson", "writing text tables")

    def plain(value: Any) -> Any:
        if isinstance(value, decimal.Decimal):
            return orjson.Fragment(str(value))
        if isinstance(value, datetime.datetime):  # pandas' own, with nanoseconds
            return value.isoformat()
        raise TypeError

    for name, column in zip(table.column_names, table.columns, strict=True):
        while hasattr(column.type, "value_field"):
            column = pc.list_flatten(column)
        if (
            pa.types.is_floating(column.type)
            and pc.any(pc.is_inf(column.cast(pa.float64()))).as_py()
        ):
            raise ValueError(f"column {name!r} holds infinity, which JSON cannot")
    names = list(map(heading_of, table.schema))
    if len(set(names)) < len(names):
        raise ValueError("some columns have the same name, which the keys of JSON cannot")
    rows = table.rename_columns(names).to_pylist()
    return b"".join([orjson.dumps(row, plain, orjson.OPT_APPEND_NEWLINE) for row in rows])


def write(path: Path, tables: Iterator[Table], dialect: Dialect) -> None:
    text.write_blocks(path, b"", tables, _lines)
