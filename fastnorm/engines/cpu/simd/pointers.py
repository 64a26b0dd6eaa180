"""Operations on plain pointers that Numba's CPU target lacks."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from fastnorm.core.dtypes import FLOAT64, INT64
from fastnorm.core.numba_internals import cgutils
from fastnorm.core.types import DType
from fastnorm.formulas.codec import I64, Builder, Value, llvm_type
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


def _first_row(kind: Any, element: DType) -> Any:
    def emit(builder: Builder, matrix: Value) -> Value:
        return builder.bitcast(builder.extract_value(matrix, 0), llvm_type(element).as_pointer())

    return primitive(types.CPointer(getattr(types, element.name))(kind), emit)


# A matrix's memory as a pointer: to the type that it loads as, or to another.
elements_of = intrinsic(lambda _, kind: _first_row(kind, kind.real))
as_reals = intrinsic(lambda _, kind: _first_row(kind, FLOAT64))
as_integers = intrinsic(lambda _, kind: _first_row(kind, INT64))


@intrinsic(prefer_literal=True)
def stack_integers(_: Any, count: Any) -> Any:
    """Uninitialised room for a constant number of integers."""
    size = count.literal_value
    return primitive(INTEGERS(count), lambda builder, _: cgutils.alloca_once(builder, I64, size))


@intrinsic
def look_up(_: Any, values: Any, index: Any) -> Any:
    """`values[index]`, which LLVM will not turn into a gather: plain loads are faster."""

    def emit(builder: Builder, values: Value, index: Value) -> Value:
        return builder.load_atomic(builder.gep(values, [index]), "monotonic", align=size)

    size = values.dtype.bitwidth // 8
    return primitive(values.dtype(values, types.intp), emit)
