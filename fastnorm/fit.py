"""Scalers: each turns training data, or its `Stats`, into a `Transform`.

`axis` names the axes that are reduced; a `Stats` brings its own. A range or deviation of zero is
replaced by 1, a feature with no values gives NaN, and infinity is an error that names the feature.
`columns` picks a table's columns, and `exclude` leaves some out.

The element-wise scalers also take `by`, a label for each sample or the names of columns, and then
fit each group apart. A later label that was not fitted is an error, unless `unseen="pooled"`.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastnorm.arrays.frames.choice import choice_of
from fastnorm.composition.fitting import chain, each
from fastnorm.composition.scalers import scaler
from fastnorm.core import arguments, schema
from fastnorm.core.types import AxisLike, ColumnNames, Data, Floats
from fastnorm.formulas import moments, rules
from fastnorm.scaling import Scaling, from_parameters, from_rule
from fastnorm.scaling.families import FAMILIES
from fastnorm.scaling.norms import UnitNorm, check_order
from fastnorm.scaling.power import SHIFTS, fit_power
from fastnorm.sources import open_source
from fastnorm.sources.source import Reading
from fastnorm.statistics import Stats
from fastnorm.statistics.quantiles import summary_and_quantiles
from fastnorm.statistics.summary import summarize_source
from fastnorm.statistics.training import Training, checked_training, training
from fastnorm.whitening import fitting

__all__ = ["standard", "minmax", "maxabs", "max_ratio", "mean_range", "robust"]
__all__ += ["log", "atan", "fuzzy", "half_normal", "piecewise", "quantile", "power"]
__all__ += ["unit_norm", "whiten", "chain", "each"]


def _with_quantiles(
    method: str, data: Data, axis: AxisLike, columns: ColumnNames, exclude: ColumnNames, q: Any
) -> tuple[Training, Floats]:
    choice = choice_of(columns, exclude)
    summary, values = summary_and_quantiles(data, q, schema.as_axes(axis), choice)
    filled = (
        values[:, summary.schema.in_every_group(np.flatnonzero(summary.filled))]
        if summary.unfilled()
        else values
    )
    return checked_training(method, summary), filled


def _clipping(clip: float | None) -> tuple[str, tuple[float, ...]]:
    """The family and constants of a linear scaler."""
    if clip is None:
        return "linear", ()
    if isinstance(clip, bool | np.bool_) or not arguments.non_negative(clip, "clip"):
        raise ValueError(f"clip must be a positive number or None, not {clip!r}")
    return "clipped_linear", (-float(clip), float(clip))


@scaler
def standard(
    data: Data,
    axis: AxisLike = 0,
    *,
    center: bool = True,
    scale: bool = True,
    ddof: float = 0,
    eps: float = 0,
    clip: float | None = None,
    importance: ArrayLike | None = None,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Scaling:
    """The z-score, (x - mean) / sqrt(var + eps), with either step optional, and held within `clip`.

    With `importance`, a positive number for each feature, each ends with that standard deviation.

    >>> standard([1.0, 3.0])([1.0, 2.0, 5.0])
    array([-1.,  0.,  3.])
    """
    arguments.check_flags(center=center, scale=scale)
    ddof = arguments.non_negative(ddof, "ddof")
    eps, curve = arguments.non_negative(eps, "eps"), _clipping(clip)
    if eps and not scale:
        raise ValueError("eps is added to each feature's variance, so it needs scale=True")
    if importance is not None and not scale:
        raise ValueError("importance sets each feature's deviation, so it needs scale=True")
    train = training("standard", data, axis, columns, exclude)
    if scale and ddof:
        train.finite().refuse_too_few(ddof, among=train.moments.low < train.moments.high)
    plain = from_rule(train, rules.z_score, (ddof, center, scale, eps), *curve)
    if importance is None:
        return plain
    wanted = train.per_feature(importance, "importance")
    train.refuse(~(wanted > 0) | np.isinf(wanted), "needs a positive importance, not {:g}", wanted)
    with np.errstate(all="ignore"):
        return from_parameters(train, plain.center.ravel(), plain.scale.ravel() / wanted, *curve)


@scaler
def minmax(
    data: Data,
    axis: AxisLike = 0,
    *,
    to: Sequence[float] = (0, 1),
    q: Sequence[float] | None = None,
    clip: bool = False,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Scaling:
    """Send each feature's minimum and maximum, or its quantiles `q`, exactly to the ends of `to`.

    New values can land outside `to` unless `clip` is set. A constant goes to the lower end.

    >>> minmax([10.0, 30.0], to=(-1, 1))([10.0, 25.0, 40.0])
    array([-1. ,  0.5,  2. ])
    """
    ends = arguments.interval(to, "to")
    arguments.check_flags(clip=clip)
    family = "clipped_interval" if clip else "interval"
    if q is not None:
        levels = arguments.probabilities(arguments.interval(q, "q"), "q")
        train, (low, high) = _with_quantiles("minmax", data, axis, columns, exclude, levels)
        with np.errstate(all="ignore"):
            return from_parameters(train, low, rules.extent(low, high), family, ends)
    return from_rule(
        training("minmax", data, axis, columns, exclude, powers=()), rules.minmax, (), family, ends
    )


@scaler
def maxabs(
    data: Data,
    axis: AxisLike = 0,
    *,
    clip: bool = False,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Scaling:
    """x / max(abs(x)), which keeps zeros and signs. `clip` holds new values from -1 to 1.

    >>> maxabs([-4.0, 2.0])([-4.0, 1.0])
    array([-1.  ,  0.25])
    """
    arguments.check_flags(clip=clip)
    family = "clipped_ratio" if clip else "ratio"
    return from_rule(
        training("maxabs", data, axis, columns, exclude, powers=()), rules.maxabs, (), family
    )


@scaler
def max_ratio(
    data: Data, axis: AxisLike = 0, *, columns: ColumnNames = None, exclude: ColumnNames = None
) -> Scaling:
    """x / max(x). A feature whose maximum is not positive is refused.

    >>> max_ratio([-8.0, 4.0])([-8.0, 1.0])
    array([-2.  ,  0.25])
    """
    train = training("max_ratio", data, axis, columns, exclude, powers=())
    m = train.finite().moments
    reason = "has the maximum {:g}, which is not positive"
    train.refuse((m.weight > 0) & (m.high <= 0), reason, m.high)
    return from_parameters(train, 0, m.high, "ratio")


@scaler
def mean_range(
    data: Data, axis: AxisLike = 0, *, columns: ColumnNames = None, exclude: ColumnNames = None
) -> Scaling:
    """(x - mean) / (max - min).

    >>> mean_range([0.0, 1.0, 5.0])([2.0, 3.0])
    array([0. , 0.2])
    """
    return from_rule(training("mean_range", data, axis, columns, exclude), rules.mean_range)


@scaler
def robust(
    data: Data,
    axis: AxisLike = 0,
    *,
    q: Sequence[float] = (0.25, 0.75),
    center: bool = True,
    scale: bool = True,
    clip: float | None = None,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Scaling:
    """(x - median) / (the range between the quantiles `q`), all exact, and held within `clip`.

    The data is read several times, so it cannot be a `Stats` or a one-shot iterator.

    >>> robust([1.0, 2.0, 3.0, 4.0, 1000.0])([3.0, 4.0])
    array([0. , 0.5])
    """
    arguments.check_flags(center=center, scale=scale)
    levels = arguments.probabilities([*arguments.interval(q, "q"), 0.5], "q")
    curve = _clipping(clip)
    train, (low, high, median) = _with_quantiles("robust", data, axis, columns, exclude, levels)
    with np.errstate(all="ignore"):
        divisor = rules.extent(low, high) if scale else 1
        return from_parameters(train, median if center else 0, divisor, *curve)


@scaler
def log(
    data: Data,
    axis: AxisLike = 0,
    *,
    offset: float = 0,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Scaling:
    """log10(x + offset) / log10(max + offset). In training, x + offset must be at least 1.

    >>> log([1.0, 100.0])([0.1, 10.0]).round(12)
    array([-0.5,  0.5])
    """
    if np.ndim(offset) or not np.isfinite(arguments.numbers(offset, "offset")):
        raise ValueError(f"offset must be one finite number, not {offset!r}")
    train = training("log", data, axis, columns, exclude, powers=())
    m = train.finite().moments
    reason = f"has the value {{:g}}, which is under {1 - offset:g}; a larger offset admits it"
    train.refuse(m.low + offset < 1, reason, m.low)
    divisor = np.log10(np.where(rules.is_constant(1, m.high + offset), 10, m.high + offset))
    curve = ("shifted_log", (float(offset),)) if offset else ("log", ())
    return from_parameters(train, 0, divisor, *curve)


@scaler
def atan(
    data: Data,
    axis: AxisLike = 0,
    *,
    standardize: bool = False,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Scaling:
    """(2 / pi) * atan(x), or the same of the z-score: any value goes between -1 and 1.

    >>> atan([0.0])([-1.0, 0.0, np.inf])
    array([-0.5,  0. ,  1. ])
    """
    arguments.check_flags(standardize=standardize)
    options = 0, standardize, standardize, 0
    return from_rule(training("atan", data, axis, columns, exclude), rules.z_score, options, "atan")


@scaler
def fuzzy(
    data: Data, axis: AxisLike = 0, *, columns: ColumnNames = None, exclude: ColumnNames = None
) -> Scaling:
    """Half a sine wave from 0 at the minimum to 1 at the maximum, and flat beyond them.

    >>> fuzzy([0.0, 6.0])([-1.0, 2.0, 3.0, 9.0]).round(12)
    array([0.  , 0.25, 0.5 , 1.  ])
    """
    train = training("fuzzy", data, axis, columns, exclude, powers=())
    return from_rule(train, rules.minmax, (), "fuzzy")


@scaler
def half_normal(
    data: Data, axis: AxisLike = 0, *, columns: ColumnNames = None, exclude: ColumnNames = None
) -> Scaling:
    """0 up to the minimum, then 1 - exp(-(x - min)**2 / (2 * m)), m being that square's mean.

    >>> half_normal([0.0, 2.0])([-1.0, 2.0]).round(4)
    array([0.    , 0.6321])
    """
    train = training("half_normal", data, axis, columns, exclude)
    m = train.moments
    with np.errstate(all="ignore"):
        spread = np.hypot(np.sqrt(moments.variance_of(m, 0)), (m.mean - m.low) + m.residue)
        divisor = np.where(rules.is_constant(m.low, m.high), 1, spread)
        return from_parameters(train, m.low, divisor, "half_normal")


@scaler
def piecewise(
    data: Data,
    axis: AxisLike = 0,
    *,
    q: Sequence[float] = (0, 0.25, 0.75, 1),
    at: ArrayLike | None = None,
    to: Sequence[float] | None = None,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Scaling:
    """A polyline from the quantiles `q`, or the values `at`, to `to`; flat beyond its ends.

    `to` defaults to `q`. `at` has one knot in each row, for all features or for each. A value on
    tied knots goes to the first of their targets.

    >>> piecewise([0.0], at=[0, 10, 100], to=[0, 0.5, 1])([5.0, 55.0, 500.0]).round(12)
    array([0.25, 0.75, 1.  ])
    """
    levels = arguments.probabilities(arguments.increasing(q, "q"), "q")
    targets = levels if to is None else arguments.increasing(to, "to")
    given = levels if at is None else np.atleast_1d(arguments.numbers(at, "at"))
    if len(given) != len(targets):
        raise ValueError(
            f"there are {len(given)} knots, so to needs as many values, not {len(targets)}"
        )
    if at is None:
        train, knots = _with_quantiles("piecewise", data, axis, columns, exclude, levels)
    else:
        train = training("piecewise", data, axis, columns, exclude, powers=())
        knots = np.array([train.per_feature(knot, "each knot in at") for knot in given])
        if not (np.isfinite(knots).all() and (knots[1:] >= knots[:-1]).all()):
            raise ValueError("at must be finite and must not decrease")
    with np.errstate(all="ignore"):
        train.finite().refuse_spread(knots[-1] - knots[0] == np.inf)
    return Scaling("piecewise", train.schema, "polyline", knots, tuple(targets.tolist()))


@scaler
def quantile(
    data: Data,
    axis: AxisLike = 0,
    *,
    n: int = 1000,
    to: str = "uniform",
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Scaling:
    """Each value's place among `n` exact quantiles, from 0 to 1 or as a "normal" score.

    Tied values go to the middle of their places, except that the extremes go to the ends.

    >>> quantile([1.0, 2.0, 4.0, 8.0, 1000.0])([2.0, 6.0])
    array([0.25 , 0.625])
    """
    if to not in ("uniform", "normal"):
        raise ValueError(f"to must be 'uniform' or 'normal', not {to!r}")
    if not isinstance(n, Integral) or n < 2:
        raise ValueError(f"n must be a whole number of knots, at least 2, not {n!r}")

    def levels(samples: int) -> Floats:
        return np.linspace(0, 1, max(min(n, samples), 2))

    train, knots = _with_quantiles("quantile", data, axis, columns, exclude, levels)
    with np.errstate(all="ignore"):
        train.finite().refuse_spread(knots[-1] - knots[0] == np.inf)
    return Scaling("quantile", train.schema, to, knots, tuple(levels(len(knots)).tolist()))


@scaler
def power(
    data: Data,
    axis: AxisLike = 0,
    *,
    method: str = "yeo-johnson",
    standardize: bool = True,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Scaling:
    """The power of each feature that makes it most nearly normal: "yeo-johnson" or "box-cox".

    The exponents, `.lambdas`, have the greatest likelihood. Box-Cox needs positive values.

    >>> power([1.0, 10.0, 100.0], method="box-cox")([10.0, 100.0]).round(4) + 0
    array([0.    , 1.2247])
    """
    arguments.check_flags(standardize=standardize)
    if method not in SHIFTS:
        raise ValueError(f"method must be 'yeo-johnson' or 'box-cox', not {method!r}")
    if isinstance(data, Stats):
        raise TypeError("power needs the data itself, which a Stats does not keep")
    reading = Reading(schema.as_axes(axis), None, choice_of(columns, exclude))
    source = open_source(data, reading).again("power")
    summary = summarize_source(source)
    train = checked_training("power", summary)
    if summary and summary.unfilled():
        source.leave_out(summary.unfilled())
    return fit_power(source, train, method, standardize)


@scaler
def unit_norm(
    data: Data,
    axis: AxisLike = 0,
    *,
    ord: float = 2,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> UnitNorm:
    """Each sample over its own norm, of order 1, 2 or `inf`. The data only gives the features.

    >>> unit_norm([[0, 1]])([3, 4]).round(12)
    array([0.6, 0.8])
    """
    order = check_order(ord)
    return UnitNorm(training("unit_norm", data, axis, columns, exclude, powers=()).schema, order)


whiten = scaler(fitting.whiten)


def linear(
    center: ArrayLike, scale: ArrayLike, axis: AxisLike = 0, *, names: ColumnNames = None
) -> Scaling:
    """The transform (x - center) / scale, from known values for each feature, or for all.

    `axis` says where the samples lie, among the axes of `center`. `names` are a table's columns.

    >>> linear([1, 10], 2, names=["a", "b"])({"b": 20, "a": 2})
    {'b': 5.0, 'a': 0.5}
    """
    axes, named = schema.as_axes(axis), choice_of(names, None).named
    rows = arguments.numbers(center, "center"), arguments.numbers(scale, "scale")
    try:
        parameters = np.array(np.broadcast_arrays(*rows, np.empty(len(named) if named else ()))[:2])
    except ValueError:
        count = f" for {len(named)} names" if named else ""
        raise ValueError(
            f"center has shape {rows[0].shape} and scale {rows[1].shape}{count}"
        ) from None
    sizes = iter(features := parameters.shape[1:])
    if (axes is None and features) or (named and len(features) > 1):
        raise ValueError(
            f"center and scale have shape {features}, which does not fit axis or names"
        )
    open_shape = schema.schema_of((0,) * (len(features) + len(axes or ())), axes).shape
    fitted = schema.Schema(tuple(None if size is None else next(sizes) for size in open_shape))
    if np.isnan(parameters).any() or not FAMILIES["linear"].accepts(parameters.reshape(2, -1), ()):
        raise ValueError("center must be finite, and scale finite and not 0")
    return Scaling("linear", fitted.named(named), "linear", parameters)
