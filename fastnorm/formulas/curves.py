"""What a transform does to one value.

A curve takes the value, its feature's parameters and the constants shared by all features. Most
have two parameters: a centre and a gain going forward, a centre and a scale going back. A value
outside a curve's domain gives infinity, which makes it a fault.
"""

import math
from collections.abc import Callable, Sequence

from fastnorm.formulas import normal, ops
from fastnorm.formulas.ops import INF, NAN, Flag, Real, clip, formula, greater, lesser, sqrt, where

type Values = Sequence[Real]
type Curve = Callable[[Real, Values, Values], Real]
type Predicate = Callable[[Real], Flag]  # picks inputs that are faults, whatever their result

# r * (1 / r) rounds to 1 or to this, the float64 just below it.
_ALMOST_ONE = 1.0 - 2.0**-53
_HALF_PI = math.pi / 2
_LN10 = math.log(10)
_SINE_TERMS = tuple(
    (-1) ** k * _HALF_PI ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)
)


@formula
def is_fault(x: Real, y: Real, limit: Real) -> Flag:
    """Whether a finite `x` gave a `y` that would be stored as infinity."""
    return (abs(y) >= limit) & (abs(x) < INF)


@formula
def never(x: Real) -> Flag:
    return x < x


@formula
def is_infinite(x: Real) -> Flag:
    return abs(x) == INF


@formula
def linear(x: Real, feature: Values, constants: Values) -> Real:
    return (x - feature[0]) * feature[1]


@formula
def linear_inverse(y: Real, feature: Values, constants: Values) -> Real:
    return y * feature[1] + feature[0]


@formula
def clipped_linear(x: Real, feature: Values, ends: Values) -> Real:
    return clip(linear(x, feature, ends), ends[0], ends[1])


@formula
def _snapped(share: Real) -> Real:
    """Make a value times its own reciprocal exactly 1 or -1."""
    return ops.snap(share == _ALMOST_ONE, 1.0, ops.snap(share == -_ALMOST_ONE, -1.0, share))


@formula
def ratio(x: Real, feature: Values, constants: Values) -> Real:
    return _snapped(linear(x, feature, constants))


@formula
def clipped_ratio(x: Real, feature: Values, constants: Values) -> Real:
    return clip(ratio(x, feature, constants), -1.0, 1.0)


@formula
def normed(x: Real, feature: Values, constants: Values) -> Real:
    """Two gains in turn, for a norm whose reciprocal is beyond float64."""
    return _snapped(x * feature[0] * feature[1])


@formula
def interval(x: Real, feature: Values, ends: Values) -> Real:
    """Send the minimum exactly to the first end and the maximum exactly to the second."""
    share = linear(x, feature, ends)
    at_top = (share >= _ALMOST_ONE) & (share <= 1.0)
    return ops.snap(at_top, ends[1], share * (ends[1] - ends[0]) + ends[0])


@formula
def unit_interval(x: Real, feature: Values, ends: Values) -> Real:
    share = linear(x, feature, ends)
    return ops.snap(share == _ALMOST_ONE, 1.0, share)


def simplest(curve: Curve, constants: tuple[float, ...]) -> Curve:
    """The curve that does the same with the least work, for these constants."""
    return unit_interval if curve is interval and constants == (0, 1) else curve


@formula
def clipped_interval(x: Real, feature: Values, ends: Values) -> Real:
    return clip(interval(x, feature, ends), ends[0], ends[1])


@formula
def interval_inverse(y: Real, feature: Values, ends: Values) -> Real:
    return linear_inverse((y - ends[0]) / (ends[1] - ends[0]), feature, ends)


@formula
def log(x: Real, feature: Values, constants: Values) -> Real:
    return linear(where(x <= 0.0, -INF, ops.log(x) * (1 / _LN10)), feature, constants)


@formula
def log_inverse(y: Real, feature: Values, constants: Values) -> Real:
    return ops.exp(linear_inverse(y, feature, constants) * _LN10)


@formula
def shifted_log(x: Real, feature: Values, offset: Values) -> Real:
    return log(x + offset[0], feature, offset)


@formula
def shifted_log_inverse(y: Real, feature: Values, offset: Values) -> Real:
    return log_inverse(y, feature, offset) - offset[0]


@formula
def _sine(u: Real) -> Real:
    """sin(u * pi / 2), for u from -1 to 1, by its Taylor series."""
    square = u * u
    total = _SINE_TERMS[10] * square
    for k in range(9):
        total = (total + _SINE_TERMS[9 - k]) * square
    return (total + _SINE_TERMS[0]) * u


@formula
def atan(x: Real, feature: Values, constants: Values) -> Real:
    return ops.atan(linear(x, feature, constants)) * (1 / _HALF_PI)


@formula
def atan_inverse(y: Real, feature: Values, constants: Values) -> Real:
    rest = 1.0 - lesser(_ALMOST_ONE, abs(y))
    tangent = _sine(clip(y, -1.0, 1.0)) / _sine(rest)
    return linear_inverse(where(abs(y) > 1.0, y * INF, tangent), feature, constants)


@formula
def fuzzy(x: Real, feature: Values, constants: Values) -> Real:
    """1/2 + sin(pi * (u - 1/2)) / 2, as a square, which keeps its precision near 0."""
    share = linear(x, feature, constants)
    sine = _sine(clip(share, 0.0, 1.0))
    return where(share >= _ALMOST_ONE, 1.0, lesser(1.0, sine * sine))


@formula
def fuzzy_inverse(y: Real, feature: Values, constants: Values) -> Real:
    y = clip(y, 0.0, 1.0)
    return linear_inverse(ops.atan(sqrt(y / (1.0 - y))) * (1 / _HALF_PI), feature, constants)


@formula
def half_normal(x: Real, feature: Values, constants: Values) -> Real:
    distance = greater(0.0, linear(x, feature, constants))
    return 0.0 - ops.expm1(-0.5 * distance * distance)


@formula
def half_normal_inverse(y: Real, feature: Values, constants: Values) -> Real:
    share = clip(y, 0.0, _ALMOST_ONE)
    rest = 1.0 - share
    lost = ((1.0 - rest) - share) / rest  # what rounding `rest` took from its logarithm
    distance = sqrt(-2.0 * (ops.log(rest) + lost))
    return linear_inverse(where(y > 1.0, INF, distance), feature, constants)


@formula
def polyline(x: Real, feature: Values, constants: Values) -> Real:
    """A binary search in which all values take the same steps. The constant is the number of knots.

    The parameters are the knots; the heights at which segments meet; and the results
    for values that are exactly on a knot, which differ where knots are tied.
    """
    count, low = ops.integer(constants[0]), feature[0]
    inside = clip(x, low, feature[count - 1])
    index, high, left = where(x == x, 0.0, 0.0), feature[count - 1], count - 1
    while left > 1:
        half = left // 2
        knot = feature[half] if left == count - 1 else ops.pick(feature, index + half)
        above = inside > knot
        index, low = where(above, index + half, index), where(above, knot, low)
        high, left = where(above, high, knot), left - half
    start, end = ops.pick(feature, index + count), ops.pick(feature, index + (count + 1))
    y = start + (end - start) * ((inside - low) / (high - low))
    y = ops.snap(y >= end, end, y)
    if ops.anywhere(inside == high):
        y = ops.snap(inside == high, ops.pick(feature, index + (2 * count + 1)), y)
    y = where(x > feature[count - 1], feature[2 * count - 1], y)
    y = ops.snap(x <= feature[0], feature[2 * count], y)
    return where((x == x) & (low == low), y, NAN)


@formula
def normal_polyline(x: Real, feature: Values, constants: Values) -> Real:
    return normal.score(polyline(x, feature, constants))


@formula
def normal_polyline_inverse(y: Real, feature: Values, constants: Values) -> Real:
    return polyline(normal.share_below(y), feature, constants)


@ops.family
def composed(first: Curve, second: Curve, rows: int, count: int) -> Curve:
    """One after the other. The first has `rows` parameters and `count` constants."""

    def curve(x: Real, feature: Values, constants: Values) -> Real:
        between = first(x, feature, constants)
        y = second(between, feature[rows:], constants[count:])
        return where(is_fault(x, between, INF), between, y)

    return curve
