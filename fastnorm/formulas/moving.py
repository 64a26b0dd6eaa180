"""A value's z-score among itself and earlier ones. Nothing is ever subtracted from a sum.

A window is cut at fixed multiples of its length. It is then the end of one block and the start of
the next, whose sums are each added up once (van Herk, 1992; Gil and Werman, 1993), so a value
that has left it leaves no trace. Without a window, Welford's update decays its own past.
"""

from typing import NamedTuple

from fastnorm.formulas.moments import Sums, add_where, moved
from fastnorm.formulas.ops import NAN, Real, clip, formula, sqrt, where

_FEW_ULP = 2.0**-51
_NEGLIGIBLE = 1e-290  # what decays below this would only slow the arithmetic


class Rule(NamedTuple):
    decay: float
    min_count: float
    ddof: float
    eps: float
    clip: float


class Terms(NamedTuple):
    """A score, short of its slow steps."""

    deviation: Real
    freedom: Real
    divisor: Real


@formula
def score_of(terms: Terms, rule: Rule) -> Real:
    return clip(terms.deviation * sqrt(terms.freedom / terms.divisor), -rule.clip, rule.clip)


@formula
def _terms(
    x: Real, count: Real, deviation: Real, m2: Real, freedom: Real, unit: Real, rule: Rule
) -> Terms:
    """`deviation` is from the mean and `m2` the sum of squares, times `unit` and its square."""
    # NaN travels by arithmetic, since joining flags is slow where a processor has no masks.
    freedom = where(count >= rule.min_count, freedom, 0.0)
    freedom = where(freedom > 0.0, freedom, NAN)
    square, least = unit * unit * freedom, x * where(rule.eps > 0.0, NAN, _FEW_ULP)
    divisor = where(m2 <= square * least * least, square, m2 + rule.eps * square)
    return Terms(deviation + (m2 * 0.0 + x * 0.0), freedom, divisor)


@formula
def including(sums: Sums, shift: Real, x: Real) -> tuple[Sums, Real]:
    """The sums are about their first value, which is in every window that they are used for."""
    shift = where(sums.weight > 0.0, shift, x)
    return add_where(x == x, sums, x, 1.0, shift), shift


@formula
def window_terms(
    x: Real, start: Sums, start_shift: Real, end: Sums, end_shift: Real, rule: Rule
) -> Terms:
    """`start` is of this block so far, and `end` of what is left of the one before."""
    rest = moved(end, end_shift, start_shift)
    count, linear = start.weight + rest.weight, start.linear + rest.linear
    m2 = (count * (start.square + rest.square) - linear * linear) * count
    deviation = (x - start_shift) * count - linear
    return _terms(x, count, deviation, m2, count - rule.ddof, count, rule)


class Past(NamedTuple):
    """All earlier values, by their weights now."""

    values: Real  # how many
    weight: Real
    square_weight: Real
    last: Real
    offset: Real  # of the mean from the last value, which keeps its digits far from zero
    m2: Real


@formula
def aged(past: Past, decay: Real) -> Past:
    weight, m2 = past.weight * decay, past.m2 * decay
    weight, m2 = where(weight < _NEGLIGIBLE, 0.0, weight), where(m2 < _NEGLIGIBLE, 0.0, m2)
    offset = where(m2 == 0.0, 0.0, past.offset)
    return Past(past.values, weight, past.square_weight * decay * decay, past.last, offset, m2)


@formula
def followed_by(past: Past, x: Real) -> tuple[Past, Real]:
    """With one more value, unless it is NaN. Also gives 1 / the new weight."""
    present, share = x == x, 1.0 / (past.weight + 1.0)
    gap = where(past.weight > 0.0, (x - past.last) - past.offset, x * 0.0)
    rest, one = past.weight * share, where(present, 1.0, 0.0)
    offset = where(present, -gap * rest, past.offset)
    m2 = where(present, past.m2 + gap * gap * rest, past.m2)
    last = where(present, x, past.last)
    return Past(
        past.values + one, past.weight + one, past.square_weight + one, last, offset, m2
    ), share


@formula
def freedom_of(past: Past, share: Real, ddof: float) -> Real:
    """For equal weights it is the count less `ddof`."""
    return past.weight - ddof * past.square_weight * share


@formula
def past_terms(x: Real, past: Past, share: Real, rule: Rule) -> Terms:
    return _terms(
        x, past.values, -past.offset, past.m2, freedom_of(past, share, rule.ddof), 1.0, rule
    )


def joined(earlier: Past, later: Past) -> Past:
    """`earlier` must be aged to the end of `later` already."""
    weight, both = earlier.weight + later.weight, (earlier.weight > 0.0) & (later.weight > 0.0)
    gap = where(both, (earlier.last - later.last) + (earlier.offset - later.offset), 0.0)
    share, any_later = where(both, earlier.weight / weight, 0.0), later.weight > 0.0
    last = where(any_later, later.last, earlier.last)
    offset = where(any_later, later.offset + gap * share, earlier.offset)
    m2 = earlier.m2 + later.m2 + gap * gap * share * later.weight
    return Past(
        earlier.values + later.values,
        weight,
        earlier.square_weight + later.square_weight,
        last,
        offset,
        m2,
    )
