"""From a feature's moments to its centre and scale.

A rule takes the moments and the scaler's options. `fit` runs it in a kernel of its own; the
one-call functions run it inside theirs.
"""

from collections.abc import Callable
from typing import NamedTuple

from fastnorm.formulas.curves import Values
from fastnorm.formulas.moments import Moments, Powers, mean_of, variance_of
from fastnorm.formulas.ops import INF, NAN, Flag, Real, formula, greater, sqrt, where

type Rule = Callable[[Moments, Values], tuple[Real, Real]]

_FEW_ULP = 4 * 2.0**-52
# A scale and its reciprocal are both normal numbers below this.
LARGEST_SCALE = 2.0**1021


@formula
def is_constant(low: Real, high: Real) -> Flag:
    return high - low <= _FEW_ULP * greater(abs(low), abs(high))


@formula
def is_usable(m: Moments, center: Real, scale: Real) -> Flag:
    """Whether a rule's result can be applied. A feature with no values can: it gives NaN."""
    finite = (m.low > -INF) & (m.high < INF) & (abs(center) < INF)
    in_range = (scale >= 1.0 / LARGEST_SCALE) & (scale <= LARGEST_SCALE)
    return (finite & in_range) | (m.weight == 0.0)


class Limits(NamedTuple):
    """What else a kernel that fits and maps in one pass asks of each feature."""

    fewest: float = 0.0  # values, not counting NaN
    largest: float = INF  # magnitude


@formula
def is_within(m: Moments, limits: Limits) -> Flag:
    return (m.weight >= limits.fewest) & (greater(-m.low, m.high) <= limits.largest)


@formula
def deviation(m: Moments, ddof: Real) -> Real:
    """The standard deviation as a divisor."""
    return where(is_constant(m.low, m.high), 1.0, sqrt(variance_of(m, ddof)))


@formula
def extent(low: Real, high: Real) -> Real:
    """A range as a divisor. A huge constant's few ulp can exceed 1, and must still fit in it."""
    return where(is_constant(low, high), greater(high - low, 1.0), high - low)


@formula
def standard(m: Moments, constants: Values) -> tuple[Real, Real]:
    return mean_of(m), deviation(m, 0.0)


@formula
def z_score(m: Moments, options: Values) -> tuple[Real, Real]:
    """The last option is added to the variance."""
    ddof, center, scale = options[0], options[1] > 0.0, options[2] > 0.0
    damped = sqrt(where(is_constant(m.low, m.high), 0.0, variance_of(m, ddof)) + options[3])
    divisor = where(options[3] > 0.0, damped, deviation(m, ddof))
    return where(center, mean_of(m), 0.0), where(scale, divisor, 1.0)


@formula
def mean_and_variance(m: Moments, options: Values) -> tuple[Real, Real]:
    """Not a scaler's rule, but computed like one. The option is `ddof`."""
    return mean_of(m), variance_of(m, options[0])


@formula
def centered(m: Moments, constants: Values) -> tuple[Real, Real]:
    return mean_of(m), where(m.weight > 0.0, 1.0, NAN)


@formula
def minmax(m: Moments, constants: Values) -> tuple[Real, Real]:
    return where(m.weight > 0.0, m.low, NAN), extent(m.low, m.high)


@formula
def maxabs(m: Moments, constants: Values) -> tuple[Real, Real]:
    peak = greater(-m.low, m.high)
    return m.weight * 0.0, where(peak > 0.0, peak, 1.0)


@formula
def mean_range(m: Moments, constants: Values) -> tuple[Real, Real]:
    return mean_of(m), extent(m.low, m.high)


# The norms take the moments of magnitudes, and give a factor to apply first in place of a centre.


@formula
def max_norm(m: Moments, constants: Values) -> tuple[Real, Real]:
    boost = where(m.high > 2.0**900, 2.0**-200, where(m.high < 2.0**-900, 2.0**200, 1.0))
    return boost, where(m.high > 0.0, m.high * boost, 1.0)


@formula
def _summed_norm(m: Moments, norm: Real) -> tuple[Real, Real]:
    """Unusable if a sum of squares could have overflowed or underflowed."""
    safe = (m.high > 1e-140) & (m.high < 1e140)
    return where(safe | (m.high <= 0.0), 1.0, NAN), where(safe, norm, 1.0)


@formula
def l1_norm(m: Moments, constants: Values) -> tuple[Real, Real]:
    return _summed_norm(m, m.weight * m.mean)


@formula
def l2_norm(m: Moments, constants: Values) -> tuple[Real, Real]:
    return _summed_norm(m, sqrt(m.m2 + m.weight * m.mean * m.mean))


# For the rules that need less than the mean and the variance.
POWERS: dict[Rule, Powers] = {
    **dict.fromkeys([minmax, maxabs, max_norm], ()),
    **dict.fromkeys([centered, mean_range, l1_norm], (1,)),
    l2_norm: (2,),
}
