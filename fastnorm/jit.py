"""fastnorm's own formulas, for use inside your `@numba.njit` and `@cuda.jit` code.

All arithmetic is float64, NaN is skipped, and nothing allocates or raises: where the library would
raise an error, these give NaN. They keep their NaN checks even in a `fastmath` caller.

>>> import numba, numpy as np
>>> @numba.njit
... def spread(x):
...     m = empty()
...     for value in x:
...         m = update(m, value)
...     return mean(m), std(m)
>>> spread(np.array([1.0, np.nan, 3.0]))
(2.0, 1.0)
"""

from typing import Any

import numpy as np
from numba import njit

from fastnorm.formulas import curves, moments, rules
from fastnorm.formulas.moments import Moments
from fastnorm.formulas.ops import INF, NAN, formula, sqrt

__all__ = ["Moments", "empty", "update", "merge", "mean", "var", "std"]
__all__ += ["row_moments", "standardize_row", "center_row", "rescale_row", "unit_norm_row"]

_compiled = njit(error_model="numpy", fastmath=False)


@_compiled
def empty() -> Moments:
    """The moments of no values. Their `weight` is the count; `low` and `high` are the range."""
    return moments.no_moments(0.0)


@_compiled
def merge(a: Moments, b: Moments) -> Moments:
    """Chan's merge: the moments of two sets of values together."""
    return moments.merge(a, b)


@_compiled
def update(m: Moments, x: float, weight: float = 1.0) -> Moments:
    """Welford's update, which is a merge with one value. A weight of 0 or less leaves it out."""
    value = np.float64(x)
    if value == value and weight > 0:
        return moments.merge(m, Moments(np.float64(weight), value, 0.0, 0.0, value, value))
    return m


@_compiled
def mean(m: Moments) -> float:
    """The mean, or NaN with no values."""
    return moments.mean_of(m)


@_compiled
def var(m: Moments, ddof: float = 0.0) -> float:
    """The variance, or NaN unless the count exceeds `ddof`."""
    return moments.variance_of(m, np.float64(ddof))


@_compiled
def std(m: Moments, ddof: float = 0.0) -> float:
    """The square root of `var`."""
    return sqrt(var(m, ddof))


@formula
def row_moments(row: Any) -> Moments:
    """The moments of a 1-D array."""
    m = empty()
    for i in range(len(row)):
        m = update(m, row[i], 1.0)
    return m


@formula
def _map_row(row: Any, out: Any, m: Moments, rule: Any, curve: Any, constants: Any) -> None:
    first, scale = rule(m, constants)
    parameters = first, (1.0 / scale if rules.is_usable(m, first, scale) else NAN)
    for i in range(min(len(row), len(out))):
        out[i] = curve(np.float64(row[i]), parameters, constants)


@formula
def standardize_row(row: Any, out: Any) -> None:
    """Write the z-scores of a 1-D array to `out`, which may be the same array."""
    _map_row(row, out, row_moments(row), rules.standard, curves.linear, ())


@formula
def center_row(row: Any, out: Any) -> None:
    """Subtract the row's mean."""
    _map_row(row, out, row_moments(row), rules.centered, curves.linear, ())


@formula
def rescale_row(row: Any, out: Any, low: float = 0.0, high: float = 1.0) -> None:
    """Send the row's minimum and maximum to `low` and `high`."""
    ends = np.float64(low), np.float64(high)
    _map_row(row, out, row_moments(row), rules.minmax, curves.interval, ends)


@formula
def unit_norm_row(row: Any, out: Any, ord: float = 2.0) -> None:
    """Divide by the norm of order 1, 2 or infinity, without overflow or underflow."""
    whole = row_moments(row)
    peak = update(update(empty(), abs(whole.low), 1.0), abs(whole.high), 1.0)
    boost, top = rules.max_norm(peak, ())
    m = empty()
    for i in range(len(row)):
        m = update(m, abs(np.float64(row[i])) * boost / top, 1.0)
    norm = rules.l1_norm(m, ())[1] if ord == 1 else rules.l2_norm(m, ())[1]
    norm = norm if ord == 1 or ord == 2 else 1.0 if ord == INF else NAN
    for i in range(min(len(row), len(out))):
        out[i] = np.float64(row[i]) * boost / top / norm if top < INF else NAN
