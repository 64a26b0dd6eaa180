"""Vector forms of log, exp and atan, for which LLVM would call libm once for each lane.

Each reduces its argument to a small range and sums a shortened Taylor series there, to a few ulp.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from numba import types
from numba.extending import intrinsic

from fastnorm.core.numba_internals import inline
from fastnorm.formulas import ops
from fastnorm.formulas.codec import F64, I64, Builder, Value
from fastnorm.formulas.ops import INF, Real, clip, formula, where
from .vector import primitive, reals, vector_of

_WORDS, _REALS = vector_of(I64), vector_of(F64)
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, which then stands in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_LN2 = math.log(2)
# In two parts, the first short enough that its product with an exponent is exact.
_LN2_HIGH = round(_LN2 * 2**32) / 2**32
_LN2_LOW = -4.2009150726810846e-11
_TAN_EIGHTH_PI = math.sqrt(2) - 1


def _vector_form(operation: Callable[[Real], Real]) -> Callable[[Any], None]:
    return lambda form: inline(operation, lambda x: form if x == reals else None)


def _economized(terms: list[Fraction], low: float, high: float, count: int) -> list[float]:
    """Shorten a polynomial by taking off Chebyshev polynomials, which barely move it in range."""
    centre, radius = Fraction(low + high) / 2, Fraction(high - low) / 2
    chebyshev = [[Fraction(1)], [-centre / radius, 1 / radius]]
    while len(chebyshev) < len(terms):
        older, last = chebyshev[-2:]
        zero = Fraction(0)
        columns = zip([zero, *last], [*last, zero], [*older, zero, zero], strict=True)
        chebyshev.append([2 * (up - centre * same) / radius - old for up, same, old in columns])
    while len(terms) > count:
        top = chebyshev[len(terms) - 1]
        terms = [a - terms[-1] / top[-1] * b for a, b in zip(terms, top, strict=True)][:-1]
    return list(map(float, terms))


def _series(term: Callable[[int], Fraction], low: float, high: float, count: int) -> Any:
    """The sum of term(k) * x**k for x in a range, in Estrin's order, whose products overlap."""

    def emit(builder: Builder, x: Value) -> Value:
        terms = list(map(_REALS, _economized([term(k) for k in range(24)], low, high, count)))
        while len(terms) > 1:
            products = [builder.fmul(odd, x, flags=["contract"]) for odd in terms[1::2]]
            pairs = zip(terms[::2], products, strict=False)
            sums = [builder.fadd(a, b, flags=["contract"]) for a, b in pairs]
            terms, x = sums + terms[2 * len(sums) :], builder.fmul(x, x)
        return terms[0]

    return intrinsic(lambda _, x: primitive(reals(reals), emit))


_atanh_series = _series(lambda k: Fraction(1, 2 * k + 1), 0, 0.0295, 8)
_atan_series = _series(lambda k: Fraction((-1) ** k, 2 * k + 1), 0, 0.1716, 11)
_expm1_series = _series(lambda k: Fraction(1, math.factorial(k + 1)), -0.347, 0.347, 12)


@intrinsic
def _split(_: Any, x: Any) -> Any:
    """m and e such that a normal, positive x is m * 2**e, with m between sqrt(1/2) and sqrt(2)."""
    result = types.UniTuple(reals, 2)

    def emit(context: Any, builder: Builder, _: Any, arguments: list[Value]) -> Value:
        bits = builder.bitcast(arguments[0], _WORDS)
        exponent = builder.ashr(builder.sub(bits, _WORDS(_SQRT_HALF_BITS)), _WORDS(52))
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _WORDS(52))), _REALS)
        return context.make_tuple(builder, result, [mantissa, builder.sitofp(exponent, _REALS)])

    return result(reals), emit


@intrinsic
def _power_of_two(_: Any, k: Any) -> Any:
    """2**k, for a whole k from -1022 to 1023."""

    def emit(builder: Builder, k: Value) -> Value:
        biased = builder.bitcast(builder.fadd(k, _REALS(_ROUNDER + 1023)), _WORDS)
        return builder.bitcast(builder.shl(biased, _WORDS(52)), _REALS)

    return primitive(reals(reals), emit)


@formula
def _nearest_whole(x: Real) -> Real:
    return (x + _ROUNDER) - _ROUNDER


@formula
def _reduced_exp(x: Real) -> tuple[Real, Real]:
    """k and p such that exp(x) is 2**k * (1 + p)."""
    k = _nearest_whole(x * (1 / _LN2))
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    return k, r * _expm1_series(r)


@_vector_form(ops.exp)
def _exp(x: Real) -> Real:
    k, p = _reduced_exp(clip(x, -750.0, 750.0))
    half = _nearest_whole(k * 0.5)  # two steps reach the subnormals and infinity
    return (1.0 + p) * _power_of_two(half) * _power_of_two(k - half)


@_vector_form(ops.expm1)
def _expm1(x: Real) -> Real:
    k, p = _reduced_exp(clip(x, -50.0, 710.0))
    half = _power_of_two(k - 1.0)  # which is still finite for the largest results
    return 2.0 * (half * p + (half - 0.5))


@_vector_form(ops.log)
def _log(x: Real) -> Real:
    subnormal = x < 2.0**-1022
    mantissa, exponent = _split(where(subnormal, x * 2.0**54, x))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    result = where(subnormal, exponent - 54.0, exponent) * _LN2 + (s + s) * _atanh_series(s * s)
    return where(x < INF, result, x)


@_vector_form(ops.atan)
def _atan(x: Real) -> Real:
    a = abs(x)
    middle, large = a > _TAN_EIGHTH_PI, a > 1 / _TAN_EIGHTH_PI
    above = where(large, -1.0, where(middle, a - 1.0, a))
    t = above / where(large, a, where(middle, a + 1.0, 1.0))
    angle = where(large, math.pi / 2, where(middle, math.pi / 4, 0.0)) + t * _atan_series(t * t)
    return where(x < 0.0, -angle, angle)
