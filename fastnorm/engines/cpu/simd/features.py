"""Tables: float64 panels with a column for each feature and a fixed number of rows."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from fastnorm.core.dtypes import FLOAT64, Floats
from fastnorm.engines.cpu.simd.memory import Access, PanelType, Spacing, make_panel
from fastnorm.engines.cpu.simd.vector import LANES, primitive, reals
from fastnorm.formulas.codec import I64, Builder, Value

_INDEX = types.intp


def aligned(allocate: Callable[[int], Floats], *shape: int) -> Floats:
    """An array that starts on a cache line, so that no vector straddles two."""
    room = allocate(math.prod(shape) + 8)
    return room[-room.ctypes.data // 8 % 8 :][: len(room) - 8].reshape(shape)


@functools.cache
def table_type(rows: int) -> PanelType:
    return PanelType(FLOAT64, Spacing.DENSE, rows)


@intrinsic(prefer_literal=True)
def scratch_table(_: Any, rows: Any, columns: Any) -> Any:
    """An uninitialised table on the stack. Both sizes must be constants."""
    row_bytes = 8 * columns.literal_value + 64  # the odd line keeps rows out of one cache set

    def emit(builder: Builder, *_: Value) -> Value:
        with builder.goto_entry_block():
            memory = builder.alloca(ir.IntType(8), rows.literal_value * row_bytes)
        memory.align = 64
        return make_panel(builder, memory, I64(row_bytes), I64(8))

    return primitive(table_type(rows.literal_value)(rows, columns), emit)


@intrinsic
def read_columns(_: Any, kind: Any, column: Any, count: Any) -> Any:
    """Neighbouring columns, as a tuple with a vector for each row."""

    def emit(builder: Builder, table: Value, column: Value, count: Value) -> Value:
        rows = (Access(builder, kind, table, I64(row), column) for row in range(kind.rows))
        return cgutils.pack_array(builder, [row.load(count) for row in rows])

    return primitive(types.UniTuple(reals, kind.rows)(kind, _INDEX, _INDEX), emit)


@intrinsic
def write_columns(_: Any, kind: Any, column: Any, count: Any, values: Any) -> Any:
    def emit(builder: Builder, table: Value, column: Value, count: Value, rows: Value) -> None:
        for row, value in enumerate(cgutils.unpack_tuple(builder, rows, kind.rows)):
            Access(builder, kind, table, I64(row), column).store(count, value)

    return primitive(types.void(kind, _INDEX, _INDEX, values), emit)


class _ColumnsType(types.Type):
    """Like `read_columns`' tuple, but loading a row only when asked, so a table can be tall."""

    def __init__(self, table: PanelType) -> None:
        super().__init__(f"columns({table})")
        self.table = table


@register_model(_ColumnsType)
class _ColumnsModel(models.StructModel):
    def __init__(self, manager: Any, kind: _ColumnsType) -> None:
        super().__init__(
            manager, kind, [("table", kind.table), ("column", _INDEX), ("count", _INDEX)]
        )


@intrinsic
def columns(_: Any, kind: Any, column: Any, count: Any) -> Any:
    """Neighbouring columns, one to a lane."""
    signature = _ColumnsType(kind)(kind, _INDEX, _INDEX)
    return primitive(
        signature, lambda builder, *fields: cgutils.make_anonymous_struct(builder, fields)
    )


@intrinsic
def one_column(_: Any, kind: Any, column: Any) -> Any:
    """The same column in every lane."""

    def emit(builder: Builder, table: Value, column: Value) -> Value:
        return cgutils.make_anonymous_struct(builder, [table, column, I64(LANES)])

    repeated = PanelType(FLOAT64, Spacing.REPEATED, kind.rows)
    return primitive(_ColumnsType(repeated)(kind, _INDEX), emit)


@intrinsic
def _row_of(_: Any, kind: Any, row: Any) -> Any:
    def emit(builder: Builder, view: Value, row: Value) -> Value:
        table, column, count = cgutils.unpack_tuple(builder, view, 3)
        return Access(builder, kind.table, table, row, column).load(count)

    return primitive(reals(kind, _INDEX), emit)


@overload(operator.getitem, jit_options={"forceinline": True})
def _getitem(view, row):  # type: ignore[no-untyped-def]
    return (lambda view, row: _row_of(view, row)) if isinstance(view, _ColumnsType) else None


@overload(len, jit_options={"forceinline": True})
def _len(view):  # type: ignore[no-untyped-def]
    rows = view.table.rows if isinstance(view, _ColumnsType) else None
    return None if rows is None else lambda view: rows
