"""Numba types for vectors of float64 and float32, so that formulas compile straight to SIMD code.

Explicit vectors do not depend on LLVM's loop vectoriser, which gives up on NaN-aware minima,
in-place output and short rows.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

from fastnorm.core.numba_internals import TARGET, AbstractTemplate, cgutils, infer_global
from fastnorm.core.types import DType
from fastnorm.formulas import ops
from fastnorm.formulas.codec import F32, F64, I32, I64, Builder, Value, call_llvm

_TRIPLE, _, _FEATURES = TARGET
HAS_MASKS = "+avx512f" in _FEATURES  # before that, a masked store takes dozens of cycles
# Two registers' worth on x86: enough to hide latency, few enough not to spill.
LANES = 16 if HAS_MASKS else 8
_IS_ARM = _TRIPLE.startswith(("aarch64", "arm64"))
# Elsewhere LLVM would call library routines, which Numba does not link.
HAS_HALF, HAS_FMA = "+f16c" in _FEATURES or _IS_ARM, "+fma" in _FEATURES.split(",") or _IS_ARM


def vector_of(element: ir.Type) -> ir.VectorType:
    return ir.VectorType(element, LANES)


class VectorType(types.Type):
    def __init__(self, name: str, element: ir.Type) -> None:
        super().__init__(name)
        self.element = element


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector_of(vector.element))


reals, singles = VectorType("reals", F64), VectorType("singles", F32)
flags = VectorType("flags", ir.IntType(1))


def vector_type(real: DType) -> VectorType:
    return singles if real.itemsize == 4 else reals


def shuffle(builder: Builder, vector: Value, picks: list[int]) -> Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(picks))(picks))


def splat(builder: Builder, scalar: Value) -> Value:
    first = builder.insert_element(vector_of(scalar.type)(ir.Undefined), scalar, I32(0))
    return shuffle(builder, first, [0] * LANES)


@lower_cast(types.Number, VectorType)
def _spread_scalar(context: Any, builder: Builder, scalar: Any, to: Any, value: Value) -> Value:
    element = types.float32 if to == singles else types.float64
    return splat(builder, context.cast(builder, value, scalar, element))


@lower_cast(singles, reals)
def _widen(context: Any, builder: Builder, narrow: Any, wide: Any, value: Value) -> Value:
    return builder.fpext(value, vector_of(F64))


def define(function: Any, result: types.Type, *parameters: types.Type) -> Callable[[Any], None]:
    """Give `function` a vector form, emitted by the decorated `emit(builder, *values)`.

    A scalar argument is spread over the lanes. It works in float32 if all its vectors are.
    """

    def accepts(parameter: types.Type, argument: types.Type) -> bool:
        spreads = parameter in (reals, singles) and isinstance(argument, types.Number)
        return argument == parameter or spreads or (argument, parameter) == (singles, reals)

    class Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[types.Type, ...], keywords: Any) -> Any:
            fits = len(arguments) == len(parameters) and all(map(accepts, parameters, arguments))
            vectors = any(isinstance(argument, VectorType) for argument in arguments)
            same_width = (singles in parameters) == (
                singles in arguments and reals not in arguments
            )
            return result(*parameters) if fits and vectors and same_width else None

    def register(emit: Callable[..., Value]) -> None:
        infer_global(function, types.Function(Typing))
        lower_builtin(function, *parameters)(lambda _, builder, __, values: emit(builder, *values))

    return register


def _arithmetic(instruction: str) -> Callable[..., Value]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Value]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _llvm_function(name: str) -> Callable[..., Value]:
    def emit(builder: Builder, x: Value, *others: Value) -> Value:
        suffix = f"v{LANES}{x.type.element.intrinsic_name}"
        return call_llvm(builder, f"llvm.{name}.{suffix}", x.type, x, *others)

    return emit


for _kind in reals, singles:
    for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
        define(getattr(operator, _name), _kind, _kind, _kind)(_arithmetic(_code))
    for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
        define(getattr(operator, _name), flags, _kind, _kind)(_comparison(_symbol))
    define(abs, _kind, _kind)(_llvm_function("fabs"))
    define(ops.where, _kind, flags, _kind, _kind)(ir.IRBuilder.select)
define(operator.and_, flags, flags, flags)(ir.IRBuilder.and_)
define(operator.or_, flags, flags, flags)(ir.IRBuilder.or_)
define(operator.neg, reals, reals)(ir.IRBuilder.fneg)
define(ops.sqrt, reals, reals)(_llvm_function("sqrt"))
define(ops.fma, singles, singles, singles, singles)(_llvm_function("fma"))
define(ops.nearest_single, reals, reals)(
    lambda builder, x: builder.fpext(builder.fptrunc(x, vector_of(F32)), x.type)
)


def primitive(signature: Any, emit: Callable[..., Value]) -> tuple[Any, Callable[..., Value]]:
    """What an `@intrinsic` returns, for code that needs only the builder and the values."""
    return signature, lambda _, builder, __, values: emit(builder, *values)


@intrinsic
def every_lane(_: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    return primitive(reals(types.float64), splat)


@intrinsic
def widened(_: Any, vector: Any) -> Any:
    """As float64."""
    return primitive(reals(vector), lambda builder, x: builder.fpext(x, vector_of(F64)))


def _as_integers(builder: Builder, vector: Value) -> Value:
    return builder.bitcast(vector, vector_of(I32 if vector.type.element == F32 else I64))


@intrinsic
def tallied(_: Any, tally: Any, condition: Any) -> Any:
    """One more where `condition` holds. A tally starts as a vector of zeros, and its bits count as
    integers, which add in a third of the time.
    """

    def emit(builder: Builder, tally: Value, condition: Value) -> Value:
        counts = _as_integers(builder, tally)
        return builder.bitcast(
            builder.sub(counts, builder.sext(condition, counts.type)), tally.type
        )

    return primitive(tally(tally, flags), emit)


@intrinsic
def count_in(_: Any, tally: Any) -> Any:
    def emit(builder: Builder, tally: Value) -> Value:
        counts = builder.trunc(_as_integers(builder, tally), vector_of(I32))
        return builder.sitofp(counts, vector_of(F64))

    return primitive(reals(tally), emit)


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    return primitive(types.float64(reals, types.intp), ir.IRBuilder.extract_element)


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0, 1, 2, ..."""
    return primitive(reals(), lambda _: vector_of(F64)([float(i) for i in range(LANES)]))


@intrinsic
def first_true(_: Any, condition: Any) -> Any:
    """The first lane in which `condition` holds, or LANES."""

    def emit(builder: Builder, condition: Value) -> Value:
        bits = builder.bitcast(condition, ir.IntType(LANES))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), I64)

    return primitive(types.intp(flags), emit)


@intrinsic
def all_true(_: Any, condition: Any) -> Any:
    def emit(builder: Builder, condition: Value) -> Value:
        bits = builder.bitcast(condition, ir.IntType(LANES))
        return builder.icmp_signed("==", bits, bits.type(-1))

    return primitive(types.boolean(flags), emit)


@ops.formula
def all_of_first(count: int, condition: ops.Flag) -> bool:
    """Like `all_true`, for a vector whose lanes from `count` on are padding."""
    return all_true(condition | (lane_numbers() >= count))


def _across_lanes(combine: Callable[..., Value]) -> Any:
    def emit(builder: Builder, vector: Value) -> Value:
        while (count := vector.type.count) > 1:
            halves = range(count // 2), range(count // 2, count)
            vector = combine(builder, *(shuffle(builder, vector, list(half)) for half in halves))
        return builder.extract_element(vector, I32(0))

    return intrinsic(lambda _, vector: primitive(types.float64(reals), emit))


def _choice(symbol: str) -> Callable[..., Value]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


lane_sum = _across_lanes(ir.IRBuilder.fadd)
lane_min = _across_lanes(_choice("<"))
lane_max = _across_lanes(_choice(">"))
