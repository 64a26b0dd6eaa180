"""A Numba type for a vector of float64, so that formulas compile straight to SIMD code.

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
from fastnorm.formulas import ops
from fastnorm.formulas.codec import F32, F64, I32, I64, Builder, Value, call_llvm

_TRIPLE, _, _FEATURES = TARGET
HAS_MASKS = "+avx512f" in _FEATURES  # before that, a masked store takes dozens of cycles
# Two registers' worth on x86: enough to hide latency, few enough not to spill.
LANES = 16 if HAS_MASKS else 8
# Elsewhere LLVM would convert float16 with a library routine that Numba does not link.
HAS_HALF = "+f16c" in _FEATURES or _TRIPLE.startswith(("aarch64", "arm64"))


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


reals = VectorType("reals", F64)
flags = VectorType("flags", ir.IntType(1))


def shuffle(builder: Builder, vector: Value, picks: list[int]) -> Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(picks))(picks))


def splat(builder: Builder, scalar: Value) -> Value:
    first = builder.insert_element(vector_of(scalar.type)(ir.Undefined), scalar, I32(0))
    return shuffle(builder, first, [0] * LANES)


@lower_cast(types.Number, reals)
def _spread_scalar(context: Any, builder: Builder, scalar: Any, _: Any, value: Value) -> Value:
    return splat(builder, context.cast(builder, value, scalar, types.float64))


def define(function: Any, result: types.Type, *parameters: types.Type) -> Callable[[Any], None]:
    """Give `function` a vector form, emitted by the decorated `emit(builder, *values)`.

    Where a parameter is `reals`, a scalar argument is spread over the lanes.
    """

    def accepts(parameter: types.Type, argument: types.Type) -> bool:
        return argument == parameter or (parameter == reals and isinstance(argument, types.Number))

    class Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[types.Type, ...], keywords: Any) -> Any:
            fits = len(arguments) == len(parameters) and all(map(accepts, parameters, arguments))
            vectors = any(isinstance(argument, VectorType) for argument in arguments)
            return result(*parameters) if fits and vectors else None

    def register(emit: Callable[..., Value]) -> None:
        infer_global(function, types.Function(Typing))
        lower_builtin(function, *parameters)(lambda _, builder, __, values: emit(builder, *values))

    return register


def _arithmetic(instruction: str) -> Callable[..., Value]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Value]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _llvm_function(name: str) -> Callable[..., Value]:
    return lambda builder, x: call_llvm(builder, f"llvm.{name}.v{LANES}f64", x.type, x)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    define(getattr(operator, _name), reals, reals, reals)(_arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    define(getattr(operator, _name), flags, reals, reals)(_comparison(_symbol))
define(operator.and_, flags, flags, flags)(ir.IRBuilder.and_)
define(operator.or_, flags, flags, flags)(ir.IRBuilder.or_)
define(operator.neg, reals, reals)(ir.IRBuilder.fneg)
define(abs, reals, reals)(_llvm_function("fabs"))
define(ops.sqrt, reals, reals)(_llvm_function("sqrt"))
define(ops.nearest_single, reals, reals)(
    lambda builder, x: builder.fpext(builder.fptrunc(x, vector_of(F32)), x.type)
)
define(ops.where, reals, flags, reals, reals)(ir.IRBuilder.select)


def primitive(signature: Any, emit: Callable[..., Value]) -> tuple[Any, Callable[..., Value]]:
    """What an `@intrinsic` returns, for code that needs only the builder and the values."""
    return signature, lambda _, builder, __, values: emit(builder, *values)


@intrinsic
def every_lane(_: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    return primitive(reals(types.float64), splat)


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
