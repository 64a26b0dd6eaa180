"""Operations on plain pointers that Numba's CPU target lacks."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastnorm.engines.cpu.simd.vector import primitive
from fastnorm.formulas.codec import F64, I64, Builder, Value

INTEGERS = types.CPointer(types.int64)
REALS = types.CPointer(types.float64)


@intrinsic
def fetch_and_increment(_: Any, counters: Any, index: Any) -> Any:
    def emit(builder: Builder, counters: Value, index: Value) -> Value:
        return builder.atomic_rmw("add", builder.gep(counters, [index]), I64(1), "monotonic")

    return primitive(types.int64(INTEGERS, types.intp), emit)


@intrinsic(prefer_literal=True)
def stack_integers(_: Any, count: Any) -> Any:
    """Uninitialised room for a constant number of integers."""
    size = count.literal_value
    return primitive(INTEGERS(count), lambda builder, _: cgutils.alloca_once(builder, I64, size))


@intrinsic
def as_reals(_: Any, table: Any) -> Any:
    """A table's first row."""

    def emit(builder: Builder, table: Value) -> Value:
        return builder.bitcast(builder.extract_value(table, 0), F64.as_pointer())

    return primitive(REALS(table), emit)


@intrinsic
def look_up(_: Any, table: Any, index: Any) -> Any:
    """`table[index]`, which LLVM will not turn into a gather: those are slower than plain loads."""

    def emit(builder: Builder, table: Value, index: Value) -> Value:
        return builder.load_atomic(builder.gep(table, [index]), "monotonic", align=size)

    size = table.dtype.bitwidth // 8
    return primitive(table.dtype(table, types.intp), emit)
