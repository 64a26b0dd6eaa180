"""Arrow tables and record batches, in memory or from a file.

Numbers go in and out through buffers, since Arrow's usual conversions import pandas.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastnorm.core.dtypes import FLOAT64, INT64, result_dtype
from fastnorm.core.types import Data, DType
from .base import OTHER, UNTYPED, Frame, Lists
from .choice import Plan

_NUMBERS = [np.dtype(code) for code in "?bBhHiIqQefd"]
_DTYPES = {pa.from_numpy_dtype(dtype).id: dtype for dtype in _NUMBERS} | {pa.null().id: UNTYPED}
_TENSOR_TYPES = {pa.from_numpy_dtype(dtype).id for dtype in _NUMBERS if dtype.char not in "?e"}
_SPARK_TYPES = b"org.apache.spark.sql.parquet.row.metadata"
ROW_LABEL = b"fastnorm.row_label"  # in a field's metadata, it keeps the column from being chosen


def _dtype(kind: Any) -> DType:
    if (dtype := _DTYPES.get(kind.id)) is not None:
        return dtype
    return (FLOAT64 if kind.scale else INT64) if pa.types.is_decimal(kind) else OTHER


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def joined(column: Any) -> Any:
    """A column as one array."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def as_matrix(table: Any, order: str) -> NDArray[Any]:
    """Integers and floats as a new matrix of floats, with NaN for nulls."""
    if not len(table):
        return np.empty((0, table.num_columns))
    batches = [table] if isinstance(table, pa.RecordBatch) else table.to_batches()
    batch = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
    return batch.to_tensor(null_to_nan=True, row_major=order == "C").to_numpy()


def from_numpy(values: NDArray[Any], nulls: NDArray[np.bool_] | None = None) -> Any:
    valid = None if nulls is None else pa.py_buffer(np.packbits(~nulls, bitorder="little"))
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [valid, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _vector(old: Any, values: NDArray[Any]) -> Any:
    """Gaps are nulls, except where `old` had NaN."""
    if not (gaps := np.isnan(values)).any():
        return from_numpy(values)
    if old is not None and pa.types.is_floating(old.type):
        gaps &= ~np.asarray(pc.is_nan(old.cast(pa.float64())).fill_null(False))
    return from_numpy(values, gaps)


def _lists_like(old: Any, values: NDArray[Any]) -> Any:
    rows, length = values.shape
    nulls = joined(old.is_null()) if old is not None and old.null_count else None
    lists = pa.FixedSizeListArray.from_arrays(_vector(None, values.ravel()), length, mask=nulls)
    if old is None or isinstance(old.type, pa.FixedSizeListType):
        return lists
    kind = pa.LargeListArray if isinstance(old.type, pa.LargeListType) else pa.ListArray
    return kind.from_arrays(from_numpy(np.arange(rows + 1) * length), lists.values, mask=nulls)


def _pandas_entry(entry: dict[str, Any], kind: Any) -> dict[str, Any]:
    dtype = _DTYPES.get(kind.id, OTHER)
    name = "object" if dtype.kind not in "iuf" else dtype.name
    was = entry.get("numpy_type", "")
    stored = name
    if was.endswith("[pyarrow]"):
        stored = "object" if name == "object" else f"{kind}[pyarrow]"
    elif was.startswith(("Int", "UInt", "Float", "boolean")) and name not in ("object", "float16"):
        stored = name.capitalize().replace("Ui", "UI")
    return entry | {"pandas_type": name, "numpy_type": stored, "metadata": None}


def schema_like(old: Any, fields: Sequence[Any]) -> Any:
    """These fields with the metadata of the schema `old`, in so far as it still holds."""
    if not (metadata := old.metadata):
        return pa.schema(fields)
    kinds = dict(zip(old.names, old.types, strict=True))
    changed = {field.name: field.type for field in fields if kinds.get(field.name) != field.type}
    if changed:
        metadata.pop(_SPARK_TYPES, None)  # Spark would believe it over the columns
    if b"pandas" in metadata and changed:
        described, names = json.loads(metadata[b"pandas"]), {field.name for field in fields}
        gone = kinds.keys() - names
        entries = {each.get("field_name", each["name"]): each for each in described["columns"]}
        for name, kind in changed.items():
            entry = entries.get(name, {"name": name, "field_name": name})
            entries[name] = entry if pa.types.is_temporal(kind) else _pandas_entry(entry, kind)
        described["columns"] = [entry for name, entry in entries.items() if name not in gone]
        if not changed.keys() <= kinds.keys():
            described["column_indexes"] = []  # the labels were perhaps numbers, and are now text
        metadata[b"pandas"] = json.dumps(described).encode()
    return pa.schema(fields, metadata)


class ArrowFrame(Frame):
    title = "the table"

    def __init__(self, native: Any) -> None:
        kinds = native.schema.types
        super().__init__(native, native.schema.names, kinds, list(map(_dtype, kinds)))

    def row_labels(self) -> set[int]:
        schema = self.native.schema
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        return super().row_labels() | {
            place
            for place, field in enumerate(schema)
            if field.name in index
            or field.name.startswith("__index_level_")
            or ROW_LABEL in (field.metadata or ())
        }

    def _column(self, place: int) -> Data:
        return self.native[place]

    def exact_range(self, place: int) -> int:
        low, high = pc.min_max(self.native[place]).as_py().values()
        return 0 if low is None else int(high) - int(low)

    def has_values(self, place: int) -> bool:
        return bool(self.native[place].null_count < len(self))

    def _lists(self, place: int) -> Lists | None:
        if not _is_list(self.kinds[place]):
            return None
        column = joined(self.native[place])
        lengths, elements = pc.list_value_length(column).drop_null(), column.flatten()
        if _dtype(elements.type) == OTHER:
            raise TypeError(f"column {self.headings[place]!r} holds {column.type}, not numbers")
        values = ArrowFrame(pa.RecordBatch.from_arrays([elements], [""])).values([0])
        present = np.from_dlpack(column.is_valid().cast(pa.uint8())).view(bool)
        return Lists(present, np.from_dlpack(lengths), values[:, :][:, 0])

    def _numbers(self, places: Sequence[int]) -> Frame:
        if all(self.kinds[i].id in _TENSOR_TYPES for i in places):
            everything = list(places) == list(range(len(self.kinds)))
            return self if everything else ArrowFrame(self.native.select(places))
        columns = [self.native[i] for i in places]
        for i, column in enumerate(columns):
            if column.null_count == len(column):
                columns[i] = pa.nulls(len(column), pa.float32())
            elif pa.types.is_decimal(column.type):  # through text, which rounds correctly
                columns[i] = column.cast(pa.string()).cast(pa.float64())
            elif column.type.id not in _TENSOR_TYPES:
                columns[i] = column.cast(pa.float32())
        return ArrowFrame(pa.Table.from_arrays(columns, [""] * len(columns)))

    def read(self, common: DType, rows: slice, columns: slice) -> NDArray[Any]:
        places = range(len(self.kinds))[columns]
        if len(places) == 1 and not (column := self.native[places[0]]).null_count:
            column = column if rows.stop is None else column[rows]
            if len(column) and result_dtype(self.dtypes[places[0]]).itemsize <= common.itemsize:
                return np.from_dlpack(joined(column))[:, None]
        part = self.native if len(places) == len(self.kinds) else self.native.select(places)
        return as_matrix(part if rows.stop is None else part[rows], "F").astype(common, copy=False)

    def rebuilt(self, plan: Plan, names: Sequence[str], results: Any) -> Data:
        schema, fields, columns = self.native.schema, [], []
        for place, result in plan:
            column = None if place is None else self.native[place]
            field = pa.field(names[result or 0], pa.null()) if place is None else schema[place]
            if result is not None:
                column = (_vector if results[result].ndim == 1 else _lists_like)(
                    column, results[result]
                )
                field = pa.field(field.name, column.type, metadata=field.metadata)
            fields.append(field)
            columns.append(column)
        return type(self.native).from_arrays(columns, schema=schema_like(schema, fields))
