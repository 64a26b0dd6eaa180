"""The standard normal distribution's function and its inverse, for shares from 1e-7 to 1 - 1e-7.

Each takes out the tail's own form, and leaves a smooth rest for a polynomial that interpolates
the standard library's values. They are right to 1e-12. The inverse's variable is that of Giles,
"Approximating the erfinv function", 2011.
"""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from numpy.polynomial import chebyshev

from fastnorm.formulas import ops
from fastnorm.formulas.ops import Real, clip, formula, lesser, sqrt, where

TAIL = 1e-7
LARGEST = -NormalDist().inv_cdf(TAIL)


def _polynomial(
    function: Callable[[float], float], low: float, high: float, degree: int
) -> Callable[[Real], Real]:
    """Its odd and even terms are summed apart, so that their products overlap."""
    series = chebyshev.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    terms = tuple(chebyshev.cheb2poly(series.coef)[::-1].tolist())
    (offset, gain) = map(float, series.mapparms())
    pairs = len(terms) // 2

    @formula
    def evaluate(x: Real) -> Real:
        u = x * gain + offset
        square = u * u
        odd, even = square * terms[0] + terms[2], square * terms[1] + terms[3]
        for k in range(2, pairs):
            odd, even = odd * square + terms[2 * k], even * square + terms[2 * k + 1]
        return odd * u + even

    return evaluate


def _slope(root: float) -> float:
    """z / (2p - 1), given the root of 3 - log(4p(1 - p))."""
    distance = math.sqrt(-math.expm1(3 - root**2))
    return -NormalDist().inv_cdf(math.exp(3 - root**2) / (2 + 2 * distance)) / distance


def _rest(reciprocal: float) -> float:
    """The tail beyond z over exp(-z**2 / 2), given 1 / (4 + z)."""
    z = 1 / reciprocal - 4
    return math.erfc(z / math.sqrt(2)) / 2 * math.exp(z * z / 2)


_fitted_slope = _polynomial(_slope, math.sqrt(3), math.sqrt(3.01 - math.log(4 * TAIL)), 27)
_fitted_rest = _polynomial(_rest, 1 / (4.1 + LARGEST), 1 / 4, 15)


@formula
def score(share: Real) -> Real:
    """The z that has this share below it."""
    p = clip(share, TAIL, 1.0 - TAIL)
    return (2.0 * p - 1.0) * _fitted_slope(sqrt(3.0 - ops.log(4.0 * p * (1.0 - p))))


@formula
def share_below(z: Real) -> Real:
    """Exactly 0 or 1 at the ends of `score`, even once they are rounded to float32."""
    a = lesser(LARGEST, abs(z))
    tail = ops.exp(-0.5 * a * a) * _fitted_rest(1.0 / (4.0 + a))
    tail = where(a >= LARGEST - 1e-6, 0.0, tail)
    return where(z < 0.0, tail, 1.0 - tail)
