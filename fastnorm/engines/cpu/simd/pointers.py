"""Operations on plain pointers that Numba's CPU target lacks."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from fastnorm.core.numba_internals import cgutils
from fastnorm.formulas.codec import F64, I64, Builder, Value
from .vector import primitive

INTEGERS = types.CPointer(types.int64)
REALS = types.CPointer(types.float64)


@intrinsic
def fetch_and_add(_: Any, counters: Any, index: Any, amount: Any) -> Any:
    def emit(builder: Builder, counters: Value, index: Value, amount: Value) -> Value:
        return builder.atomic_rmw("add", builder.gep(counters, [index]), amount, "monotonic")

    return primitive(types.int64(INTEGERS, types.intp, types.int64), emit)


@intrinsic
def advanced(_: Any, pointer: Any, count: Any) -> Any:
    return primitive(pointer(pointer, types.intp), lambda builder, at, by: builder.gep(at, [by]))


@intrinsic
def elements_of(_: Any, kind: Any) -> Any:
    """A float matrix's first row, in its own type."""

    def emit(builder: Builder, matrix: Value) -> Value:
        return builder.bitcast(builder.extract_value(matrix, 0), kind.vector.element.as_pointer())

    return primitive(types.CPointer(getattr(types, kind.real.name))(kind), emit)


@intrinsic(prefer_literal=True)
def stack_integers(_: Any, count: Any) -> Any:
    """Uninitialised room for a constant number of integers."""
    size = count.literal_value
    return primitive(INTEGERS(count), lambda builder, _: cgutils.alloca_once(builder, I64, size))


@intrinsic
def as_reals(_: Any, kind: Any) -> Any:
    """A float64 matrix's first row."""

    def emit(builder: Builder, matrix: Value) -> Value:
        return builder.bitcast(builder.extract_value(matrix, 0), F64.as_pointer())

    return primitive(REALS(kind), emit)


@intrinsic
def look_up(_: Any, values: Any, index: Any) -> Any:
    """`values[index]`, which LLVM will not turn into a gather: plain loads are faster."""

    def emit(builder: Builder, values: Value, index: Value) -> Value:
        return builder.load_atomic(builder.gep(values, [index]), "monotonic", align=size)

    size = values.dtype.bitwidth // 8
    return primitive(values.dtype(values, types.intp), emit)
