"""Bringing the tables of several files to one schema, with nothing lost."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from fastnorm.arrays.frames.arrow import ROW_LABEL, schema_like
from fastnorm.core.schema import listing
from . import Dialect, Numbers, Part, Table, TableFile, cells
from .csv_output import HEADING, heading_of
from .datasets import Partition

_PREFERRED = pa.int64(), pa.uint64(), pa.float64()


class _Partitioned(TableFile):
    """A file, with a column at the end for each key in its folders' names."""

    def __init__(self, file: TableFile, partition: Partition) -> None:
        super().__init__(file.path, file.dialect)
        self._file, self.typed = file, file.typed
        self._fields = [
            pa.field(k, kind, metadata={ROW_LABEL: ""}) for k, (_, kind) in partition.items()
        ]
        self._values = [
            pa.scalar(text, pa.string()).cast(kind) for text, kind in partition.values()
        ]

    @functools.cached_property
    def schema(self) -> Any:
        return pa.schema([*self._file.schema, *self._fields], self._file.schema.metadata)

    def _extended(self, table: Table) -> Table:
        for field, value in zip(self._fields, self._values, strict=True):
            table = table.append_column(field, pa.repeat(value, len(table)))
        return table

    def head(self, numbers: Numbers) -> Table:
        return self._extended(self._file.head(numbers))

    def parts(self, places: Sequence[int] | None, numbers: Numbers) -> Iterator[Part]:
        if places and max(places) < len(self._file.schema):
            return self._file.parts(places, numbers)

        def read(part: Part) -> Table:
            return self._extended(part()).select(places or range(len(self.schema)))

        return (functools.partial(read, part) for part in self._file.parts(None, numbers))


def partitioned(file: TableFile, partition: Partition) -> TableFile:
    absent = {key: value for key, value in partition.items() if key not in file.schema.names}
    return _Partitioned(file, absent) if absent else file


def in_order_of(first: Any, other: Any) -> list[int]:
    """Where each column of the schema `first` stands in `other`."""
    if first.names == other.names:
        return list(range(len(first)))
    if odd := sorted(set(first.names) ^ set(other.names)):
        raise ValueError(f"cannot join tables when only some have the columns {listing(odd)}")
    if len(set(first.names)) < max(len(first), len(other)):
        raise ValueError("cannot join tables whose repeated column names are in different places")
    return [other.get_field_index(name) for name in first.names]


def _common_field(a: Any, b: Any) -> Any:
    if a.type == b.type:
        return a.with_nullable(a.nullable or b.nullable)
    try:
        field = pa.unify_schemas([pa.schema([a]), pa.schema([b])], promote_options="permissive")[0]
        decimal = pa.types.is_decimal(a.type) or pa.types.is_decimal(b.type)
        if not (decimal and pa.types.is_floating(field.type)):
            return field
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        pass
    raise ValueError(f"cannot join the column {a.name!r} of {a.type} with the one of {b.type}")


def common_schema(schemas: Iterable[Any]) -> Any:
    common, *others = schemas
    for other in others:
        if other != common:
            pairs = zip(common, in_order_of(common, other), strict=True)
            common = schema_like(common, [_common_field(own, other[i]) for own, i in pairs])
    return common


def number_types(tables: Iterable[Table], names: Sequence[str], dialect: Dialect) -> dict[str, Any]:
    """For those of the named text columns that numbers can stand for with no loss, their type."""
    possible, filled = {name: set(_PREFERRED) for name in names}, set()
    for table in tables:
        for name, column in zip(table.column_names, table.columns, strict=True):
            if possible.get(name) and (found := cells.lossless_types(column, dialect)) is not None:
                possible[name] &= found
                filled.add(name)
        if not any(possible.values()):
            break
    return {name: min(possible[name], key=_PREFERRED.index) for name in filled if possible[name]}


def conformed(table: Table, schema: Any, dialect: Dialect) -> Table:
    if table.schema.equals(schema, check_metadata=True):
        return table
    columns = []
    for field, place in zip(schema, in_order_of(schema, table.schema), strict=True):
        column = table[place]
        if cells.is_text(column.type) and field.type in _PREFERRED:
            column = cells.tidied(column, dialect)
        try:
            columns.append(column if column.type == field.type else column.cast(field.type))
        except pa.ArrowInvalid:
            reason = f"has values that {field.type}, its type in another file, cannot hold"
            raise ValueError(f"column {field.name!r} {reason}") from None
    return pa.Table.from_arrays(columns, schema=schema)


def as_written(table: Table) -> Table:
    """With the headings of the text file that it came from, and none of our own metadata."""
    if not any({HEADING, ROW_LABEL} & (field.metadata or {}).keys() for field in table.schema):
        return table
    fields = []
    for field in table.schema:
        kept = {k: v for k, v in (field.metadata or {}).items() if k not in (HEADING, ROW_LABEL)}
        fields.append(pa.field(heading_of(field), field.type, field.nullable, kept or None))
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields, table.schema.metadata))
