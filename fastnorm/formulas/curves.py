"""What a transform does to one value.

A curve takes the value, its feature's parameters and the constants shared by all features.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from fastnorm.formulas.ops import INF, Flag, Real, clip, formula, where

Values: TypeAlias = Sequence[Real]
Curve: TypeAlias = Callable[[Real, Values, Values], Real]

# r * (1 / r) rounds to 1 or to this, the float64 just below it.
_ALMOST_ONE = 1.0 - 2.0**-53


@formula
def is_fault(x: Real, y: Real, limit: Real) -> Flag:
    """Whether a finite `x` gave a `y` that would be stored as infinity."""
    return (abs(y) >= limit) & (abs(x) < INF)


@formula
def linear(x: Real, feature: Values, constants: Values) -> Real:
    center, gain = feature
    return (x - center) * gain


@formula
def linear_inverse(y: Real, feature: Values, constants: Values) -> Real:
    center, scale = feature
    return y * scale + center


@formula
def interval(x: Real, feature: Values, ends: Values) -> Real:
    """Send the minimum exactly to the first end and the maximum exactly to the second."""
    low, high = ends
    share = linear(x, feature, ends)
    return where((share >= _ALMOST_ONE) & (share <= 1.0), high, share * (high - low) + low)


@formula
def clipped_interval(x: Real, feature: Values, ends: Values) -> Real:
    return clip(interval(x, feature, ends), ends[0], ends[1])


@formula
def interval_inverse(y: Real, feature: Values, ends: Values) -> Real:
    low, high = ends
    return linear_inverse((y - low) / (high - low), feature, ends)
