"""Moments and parameters: matrices with a row for each field and a column per feature."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from fastnorm.core.dtypes import FLOAT64
from fastnorm.core.numba_internals import cgutils, inline
from fastnorm.core.types import Array, DType
from fastnorm.formulas import ops
from fastnorm.formulas.codec import F64, I32, I64, Builder, Value
from .memory import Access, MatrixType, Spacing, make_matrix
from .vector import LANES, first_true, flags, lane, primitive, reals, splat, vector_of

_INDEX = types.intp


def aligned(allocate: Callable[..., Array], *shape: int, dtype: DType = FLOAT64) -> Array:
    """An array that starts on a cache line, so that no vector straddles two."""
    spare = 64 // dtype.itemsize
    room = allocate(math.prod(shape) + spare, dtype)
    return room[-room.ctypes.data // dtype.itemsize % spare :][: len(room) - spare].reshape(shape)


@functools.cache
def fields_type(rows: int, real: DType = FLOAT64) -> MatrixType:
    return MatrixType(real, Spacing.DENSE, rows, real=real)


def _on_stack(rows: int, row_bytes: int, itemsize: int) -> Callable[..., Value]:
    def emit(builder: Builder, *_: Value) -> Value:
        with builder.goto_entry_block():
            memory = builder.alloca(ir.IntType(8), rows * row_bytes)
        memory.align = 64
        return make_matrix(builder, memory, I64(row_bytes), I64(itemsize))

    return emit


@intrinsic(prefer_literal=True)
def stack_matrix(_: Any, rows: Any, columns: Any) -> Any:
    """An uninitialised matrix on the stack. Both sizes must be constants."""
    row_bytes = 8 * columns.literal_value + 64  # the odd line keeps rows out of one cache set
    emit = _on_stack(rows.literal_value, row_bytes, 8)
    return primitive(fields_type(rows.literal_value)(rows, columns), emit)


@intrinsic(prefer_literal=True)
def stack_like(_: Any, kind: Any, rows: Any, columns: Any) -> Any:
    """Likewise with no gaps, and of the type that another matrix loads as."""
    size = kind.real.itemsize
    emit = _on_stack(rows.literal_value, size * columns.literal_value, size)
    return primitive(fields_type(0, kind.real)(kind, rows, columns), emit)


@intrinsic
def load_features(_: Any, kind: Any, column: Any, count: Any) -> Any:
    """Neighbouring features, as a tuple with a vector for each row."""

    def emit(builder: Builder, matrix: Value, column: Value, count: Value) -> Value:
        rows = (Access(builder, kind, matrix, I64(row), column) for row in range(kind.rows))
        return cgutils.pack_array(builder, [row.load(count) for row in rows])

    return primitive(types.UniTuple(kind.vector, kind.rows)(kind, _INDEX, _INDEX), emit)


@intrinsic
def store_features(_: Any, kind: Any, column: Any, count: Any, values: Any) -> Any:
    def emit(builder: Builder, matrix: Value, column: Value, count: Value, rows: Value) -> None:
        for row, value in enumerate(cgutils.unpack_tuple(builder, rows, len(values))):
            Access(builder, kind, matrix, I64(row), column).store(count, value)

    return primitive(types.void(kind, _INDEX, _INDEX, values), emit)


class _FeaturesType(types.Type):
    """Like the tuple of `load_features`, but it loads a row only when asked."""

    def __init__(self, matrix: MatrixType) -> None:
        super().__init__(f"features({matrix})")
        self.matrix = matrix


@register_model(_FeaturesType)
class _FeaturesModel(models.StructModel):
    def __init__(self, manager: Any, kind: _FeaturesType) -> None:
        super().__init__(
            manager, kind, [("of", kind.matrix), ("column", _INDEX), ("count", _INDEX)]
        )


@intrinsic
def features_at(_: Any, kind: Any, column: Any, count: Any) -> Any:
    """Neighbouring features, one to a lane."""
    signature = _FeaturesType(kind)(kind, _INDEX, _INDEX)
    return primitive(signature, lambda b, *fields: cgutils.make_anonymous_struct(b, fields))


@intrinsic
def one_feature(_: Any, kind: Any, column: Any) -> Any:
    """The same feature in every lane."""

    def emit(builder: Builder, matrix: Value, column: Value) -> Value:
        return cgutils.make_anonymous_struct(builder, [matrix, column, I64(LANES)])

    repeated = MatrixType(kind.element, Spacing.REPEATED, kind.rows, real=kind.real)
    return primitive(_FeaturesType(repeated)(kind, _INDEX), emit)


@intrinsic
def _row_of(_: Any, kind: Any, row: Any) -> Any:
    def emit(builder: Builder, view: Value, row: Value) -> Value:
        matrix, column, count = cgutils.unpack_tuple(builder, view, 3)
        return Access(builder, kind.matrix, matrix, row, column).load(count)

    return primitive(kind.matrix.vector(kind, _INDEX), emit)


@intrinsic
def _rows_from(_: Any, kind: Any, row: Any) -> Any:
    def emit(builder: Builder, view: Value, row: Value) -> Value:
        matrix, *rest = cgutils.unpack_tuple(builder, view, 3)
        start = Access(builder, kind.matrix, matrix, row, I64(0)).start
        return cgutils.make_anonymous_struct(
            builder, [builder.insert_value(matrix, start, 0), *rest]
        )

    return primitive(kind(kind, _INDEX), emit)


@intrinsic
def _gather(_: Any, kind: Any, rows: Any) -> Any:
    """Each lane's own row. Lanes past the end read the first feature's."""

    def emit(builder: Builder, view: Value, rows: Value) -> Value:
        matrix, column, count = cgutils.unpack_tuple(builder, view, 3)
        first = Access(builder, kind.matrix, matrix, I64(0), column).start
        words, lanes = vector_of(I64), vector_of(I64)(list(range(LANES)))
        index = builder.sext(builder.fptosi(rows, vector_of(I32)), words)
        # A row is far below 2 GiB, and a product of 32-bit factors is the quicker one.
        step = builder.trunc(builder.extract_value(matrix, 1), I32)
        offsets = builder.mul(index, builder.sext(splat(builder, step), words))
        if kind.matrix.spacing is Spacing.DENSE:
            within = builder.select(
                builder.icmp_signed("<", lanes, splat(builder, count)), lanes, words(0)
            )
            offsets = builder.add(offsets, builder.shl(within, words(3)))
        values = rows.type(None)
        for i in map(I32, range(LANES)):
            at = builder.gep(first, [builder.extract_element(offsets, i)])
            values = builder.insert_element(
                values, builder.load(builder.bitcast(at, F64.as_pointer())), i
            )
        return values

    return primitive(reals(kind, reals), emit)


@overload(operator.getitem, jit_options={"forceinline": True})
def _getitem(view, row):  # type: ignore[no-untyped-def]
    if not isinstance(view, _FeaturesType):
        return None
    if isinstance(row, types.SliceType):
        return lambda view, row: _rows_from(view, row.start)
    return lambda view, row: _row_of(view, row)


inline(
    ops.pick,
    lambda rows, index: (lambda rows, index: _gather(rows, index)) if index == reals else None,
)
inline(ops.integer, lambda x: (lambda x: int(lane(x, 0))) if x == reals else None)
inline(ops.anywhere, lambda x: (lambda x: first_true(x) < LANES) if x == flags else None)
