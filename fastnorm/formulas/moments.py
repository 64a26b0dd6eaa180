"""Count, mean, variance and range: accumulated about a shift, merged with Chan's formula.

Chan, Golub and LeVeque, "Algorithms for computing the sample variance", 1983.
"""

from collections.abc import Callable
from typing import NamedTuple

from fastnorm.formulas.ops import INF, NAN, Flag, Real, formula, greater, lesser, where

# Sums about a poor shift cancel. They may lose this factor (six bits) before being redone.
MAX_CANCELLATION = 64.0
# Below this, squares have been lost to underflow.
SMALLEST_VARIANCE = 1e-295


class Moments(NamedTuple):
    """The mergeable summary of a feature."""

    weight: Real
    mean: Real
    residue: Real  # what rounding took from `mean`, so that many small merges do not drift
    m2: Real  # weighted sum of squared deviations from the mean
    low: Real
    high: Real


FIELDS = len(Moments._fields)


class Sums(NamedTuple):
    """Running totals of x - shift, which need no division per value."""

    weight: Real
    linear: Real
    square: Real
    low: Real
    high: Real


# The sums that a job needs beside the count and the range. Where it has no use for the first
# power, there is no shift, and `m2` is the plain sum of squares about a mean of 0.
type Powers = tuple[int, ...]
BOTH_POWERS = 1, 2

# A kernel takes the moments of `measure(x)`: of the values, or for a norm of their magnitudes.
type Measure = Callable[[Real], Real]


@formula
def identity(x: Real) -> Real:
    return x


@formula
def magnitude(x: Real) -> Real:
    return abs(x)


@formula
def presence(x: Real) -> Real:
    """The same for every value, so that the moments count NaN too."""
    return 0.0


class Wanted(NamedTuple):
    """What a reduction is asked for."""

    measure: Measure = identity
    powers: Powers = BOTH_POWERS


EVERYTHING = Wanted()


@formula
def no_moments(zero: Real) -> Moments:
    """The summary of no data, in values of the same kind as `zero`."""
    return Moments(zero, zero, zero, zero, zero + INF, zero - INF)


@formula
def no_sums(zero: Real) -> Sums:
    return Sums(zero, zero, zero, zero + INF, zero - INF)


@formula
def add_where(present: Flag, sums: Sums, x: Real, weight: Real, shift: Real) -> Sums:
    """Take in one value. Where it is not present, it must be NaN."""
    deviation = where(present, x - shift, 0)  # a plain 0 leaves integers as they are
    weighted = weight * deviation
    total, linear = sums.weight + where(present, weight, 0), sums.linear + weighted
    square = sums.square + weighted * deviation
    return Sums(total, linear, square, lesser(x, sums.low), greater(x, sums.high))


@formula
def add(sums: Sums, x: Real, weight: Real, shift: Real) -> Sums:
    """Take in one value, unless it is NaN or weighs nothing."""
    weight = greater(weight, 0.0)  # a lane past the end of the weights holds NaN
    x = where(weight > 0.0, x, NAN)
    return add_where(x == x, sums, x, weight, shift)


@formula
def moved(sums: Sums, shift: Real, new_shift: Real) -> Sums:
    """The same totals about another shift."""
    gap = where(sums.weight > 0.0, shift - new_shift, 0.0)
    linear = sums.linear + gap * sums.weight
    square = sums.square + gap * (sums.linear + linear)
    return Sums(sums.weight, linear, square, sums.low, sums.high)


@formula
def from_sums(sums: Sums, shift: Real) -> Moments:
    offset = where(sums.weight > 0.0, sums.linear / sums.weight, 0.0)
    mean = shift + offset
    m2 = greater(0.0, sums.square - sums.linear * offset)
    return Moments(sums.weight, mean, offset - (mean - shift), m2, sums.low, sums.high)


@formula
def without_squares(sums: Sums, zero: Real) -> Sums:
    return Sums(sums.weight, sums.linear, zero, sums.low, sums.high)


@formula
def about_zero(sums: Sums, zero: Real) -> Moments:
    """For a job that has no use for the first power."""
    return Moments(sums.weight, zero, zero, sums.square, sums.low, sums.high)


@formula
def merge_about_zero(a: Moments, b: Moments) -> Moments:
    """`merge`, with none of the work on the means."""
    low, high = lesser(a.low, b.low), greater(a.high, b.high)
    return Moments(a.weight + b.weight, b.mean, b.residue, a.m2 + b.m2, low, high)


@formula
def is_precise(sums: Sums, total: Moments) -> Flag:
    """Whether the rounding in `sums` is negligible in the `total` that they went into."""
    return (sums.square <= MAX_CANCELLATION * total.m2) & (sums.square < INF)


@formula
def is_well_shifted(sums: Sums, shift: Real, total: Moments) -> Flag:
    """Like `is_precise` for sums with no squares. A masked value makes a poor shift."""
    among = (total.low <= shift) & (shift <= total.high)
    return (among | (sums.weight == 0.0)) & (abs(sums.linear) < INF)


@formula
def gap_between(a: Moments, b: Moments) -> Real:
    return (b.mean - a.mean) + (b.residue - a.residue)


@formula
def merge(a: Moments, b: Moments) -> Moments:
    """The summary of two disjoint sets of values."""
    weight = a.weight + b.weight
    lighter = lesser(a.weight, b.weight)
    share = where(lighter > 0.0, lighter / weight, 0.0)
    gap = where(lighter > 0.0, gap_between(a, b), 0.0)
    # Step from the heavier mean: the step is then small, and so is its rounding.
    from_a = a.weight >= b.weight
    start = where(from_a, a.mean, b.mean)
    step = where(from_a, a.residue + gap * share, b.residue - gap * share)
    mean = start + step
    m2 = a.m2 + b.m2 + (gap * share) * (gap * (weight - lighter))
    low, high = lesser(a.low, b.low), greater(a.high, b.high)
    return Moments(weight, mean, step - (mean - start), m2, low, high)


@formula
def value_near_mean(m: Moments) -> Real:
    """The mean held within the range: exact for a constant, and finite even after overflow."""
    return where(m.weight > 0.0, lesser(greater(m.mean, m.low), m.high), 0.0)


@formula
def mean_of(m: Moments) -> Real:
    """The mean; NaN with no data or after overflow; infinite where NumPy's is."""
    finite = where(abs(m.mean) < INF, value_near_mean(m), NAN)
    return where((abs(m.low) < INF) & (abs(m.high) < INF), finite, m.low + m.high)


@formula
def variance_of(m: Moments, ddof: Real) -> Real:
    """The variance; NaN with too little data, with infinities, or beyond float64's range."""
    freedom = m.weight - ddof
    variance = m.m2 / freedom
    in_range = (lesser(m.m2, variance) >= SMALLEST_VARIANCE) & (variance < INF)
    variance = where(m.high - m.low == 0.0, 0.0, where(in_range, variance, NAN))
    return where(freedom > 0.0, variance, NAN)
