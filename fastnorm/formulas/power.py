"""The curves of Box and Cox, 1964, and of Yeo and Johnson, 2000, in a form that cannot overflow.

Both raise a base to a power: x itself, or 1 + |x| with the sign of x. Dividing the base by a
typical one first changes the result only by a factor and an offset, which standardising removes.
So 2000**107 is never formed, and neither is a difference of two numbers that nearly cancel.
"""

from fastnorm.formulas import ops
from fastnorm.formulas.curves import Values
from fastnorm.formulas.ops import INF, Real, formula, where

# A side's parameters: the typical magnitude, 1 / its base, an exponent, a gain and an offset.
# The side for x >= 0 comes first. The constant is what is added to |x| to make the base: 0 or 1.
SIDE = 5


@formula
def _own(negative: Real, feature: Values, row: int) -> Real:
    return where(negative, feature[SIDE + row], feature[row])


@formula
def _log_ratio(ratio: Real, excess: Real) -> Real:
    """The logarithm of `ratio`, which is 1 + `excess`, with what rounding took from it."""
    lost = where(abs(excess) < 1e-3, (excess - (ratio - 1.0)) * (2.0 - ratio), 0.0)
    return where(ratio <= 0.0, -INF, ops.log(ratio) + lost)


@formula
def signed_log(x: Real, feature: Values, shift: Values) -> Real:
    """The curve for an exponent of 0, less its gain and offset."""
    negative = x < 0.0
    typical, reciprocal = _own(negative, feature, 0), _own(negative, feature, 1)
    distance = _log_ratio((abs(x) + shift[0]) * reciprocal, (abs(x) - typical) * reciprocal)
    return where(negative, -distance, distance)


@formula
def _bent(distance: Real, exponent: Real) -> Real:
    """A tiny exponent stands for 0."""
    return ops.expm1(exponent * distance) / exponent


@formula
def bend(distance: Real, exponents: Values, constants: Values) -> Real:
    """From `signed_log`, with one exponent for values above 0 and one for those below."""
    return _bent(distance, where(distance < 0.0, exponents[1], exponents[0]))


@formula
def power(x: Real, feature: Values, shift: Values) -> Real:
    negative = x < 0.0
    bent = _bent(signed_log(x, feature, shift), _own(negative, feature, 2))
    y = bent * _own(negative, feature, 3) + _own(negative, feature, 4)
    return where((x <= 0.0) & (shift[0] == 0.0), INF, y)


@formula
def power_inverse(y: Real, feature: Values, shift: Values) -> Real:
    """After both sides comes the result for 0, which divides them."""
    negative = (y < feature[2 * SIDE]) & (shift[0] > 0.0)
    typical, exponent = _own(negative, feature, 0), _own(negative, feature, 2)
    excess = (y - _own(negative, feature, 4)) / _own(negative, feature, 3) * exponent
    distance = _log_ratio(1.0 + excess, excess) / exponent
    distance = where(negative, -distance, distance)
    base = typical + shift[0]
    small = abs(distance) < 0.5
    size = where(small, typical + base * ops.expm1(distance), base * ops.exp(distance) - shift[0])
    return where(excess < -1.0, INF, where(negative, -size, size))
