"""Fit and apply in one call: in one trip through memory, where each feature fits in cache.

`columns` picks a table's columns, and `exclude` leaves some out. The others pass through.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastnorm import engines, fit, sources, transform
from fastnorm.arrays.frames.choice import AUTOMATIC, Choice, NotFeaturesError, choice_of
from fastnorm.arrays.output import unwrap
from fastnorm.core import arguments, schema, slabs
from fastnorm.core.dtypes import EXACT_INTEGERS, FLOAT64
from fastnorm.core.types import Array, AxisLike, ColumnNames, Data, Floats, FloatType
from fastnorm.engines.cpu.summaries import evaluate
from fastnorm.engines.faults import FaultError
from fastnorm.engines.jobs import CurveMap, FitAndMap
from fastnorm.formulas import curves, rules
from fastnorm.formulas.moments import Moments, magnitude
from fastnorm.formulas.rules import Limits
from fastnorm.scaling import Scaling, from_parameters, from_rule
from fastnorm.sources.chunk import Chunk, as_chunk
from fastnorm.statistics.summary import summarize_source, summary_of
from fastnorm.statistics.training import Training, checked_training


class Method(NamedTuple):
    name: str
    job: FitAndMap
    family: str | None = None  # of the `Scaling` that does the same, if there is one
    refuses_nan: bool = False


_STANDARD = Method("standardize", FitAndMap(rules.standard, curves.linear), "linear")
_CENTERED = Method("center", FitAndMap(rules.centered, curves.linear), "linear")
NORMS = {
    order: Method("unit_norm", FitAndMap(rule, curves.normed, measure=magnitude))
    for order, rule in ((1, rules.l1_norm), (2, rules.l2_norm), (math.inf, rules.max_norm))
}


def fit_and_apply(
    method: Method, x: Data, axis: AxisLike, out: Data, dtype: FloatType, choice: Choice = AUTOMATIC
) -> Data:
    source, job = sources.open_input(x, schema.as_axes(axis), None, choice), method.job
    if method.family and source.splits_samples:
        train = checked_training(method.name, summarize_source(source))
        t = from_rule(train, job.rule, job.constants, method.family, job.constants)
        return t.on_columns(x, out, dtype, choice)
    function = functools.partial(_map_chunk, method, dtype)
    try:
        return source.map(function, None, out)
    except NotFeaturesError as found:
        source.leave_out(found.names)
        return source.map(function, None, out)


def _map_chunk(method: Method, dtype: Any, chunk: Chunk, out: Data) -> Data:
    result, target = chunk.output(out, dtype, engines.choose(chunk.x))
    try:
        if chunk.x.size:
            _write(method, chunk, chunk.x, target)
    except FaultError as fault:
        place = chunk.x, target, chunk.axes, out is not None
        raise transform.explain_fault(fault, *place, names=chunk.schema.names) from None
    return result


def _write(method: Method, chunk: Chunk, x: Array, out: Array) -> None:
    """`x` is the chunk's own values, or a first result of them."""
    engine, job, mask, axes = engines.choose(x), method.job, chunk.mask, chunk.axes
    may_round = method.family and chunk.wide_integers() is not False  # a norm does not mind
    if method.refuses_nan or may_round:
        fewest = float(slabs.matrix_shape(x.shape, axes)[0] * method.refuses_nan)
        job = job._replace(limits=Limits(fewest, EXACT_INTEGERS - 1 if may_round else math.inf))
    if engine.fit_and_map(job, x, mask, out, axes):
        return
    moments = engine.moments(x, mask, None, axes, job.measure)
    train = Training(method.name, summary_of(chunk, moments))
    if may_round:
        train.summary.refuse_rounded_integers()
    if method.refuses_nan:
        train.refuse(train.moments.weight < job.limits.fewest, "contains NaN")
    parameters, usable = evaluate(job.rule, moments, job.constants)
    if not usable and job.measure is magnitude:
        # Its powers overflow or underflow. They cannot once the largest value is 1.
        train.finite()
        _write(NORMS[math.inf], chunk, x, out)
        return _write(method, chunk, out, out)
    if not usable:
        from_parameters(train, parameters[0], parameters[1])  # to say which feature, and why
    np.reciprocal(parameters[1], out=parameters[1])
    curve_map = CurveMap(job.curve, parameters, job.constants, checked=True)
    engine.mapper(curve_map, x, mask, out, axes)(x, mask, out)


@np.errstate(all="ignore")
def norms(method: Method, data: Data, axis: int) -> Floats:
    """What one of `NORMS` divides by: the largest magnitude over its own result."""

    def peaks(values: Data) -> Floats:
        x = as_chunk(values, "x").x
        return Moments(*engines.choose(x).moments(x, None, None, (axis,), magnitude)).high

    before = peaks(data)
    return np.where(before > 0, before / peaks(fit_and_apply(method, data, axis, None, FLOAT64)), 1)


def standardize(
    x: Data,
    axis: AxisLike = 0,
    *,
    out: Data = None,
    dtype: FloatType = None,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Data:
    """Give each feature mean 0 and standard deviation 1.

    >>> standardize([[1, 10], [3, 30]])
    array([[-1., -1.],
           [ 1.,  1.]])
    """
    return fit_and_apply(_STANDARD, x, axis, out, dtype, choice_of(columns, exclude))


def center(
    x: Data,
    axis: AxisLike = 0,
    *,
    out: Data = None,
    dtype: FloatType = None,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Data:
    """Subtract each feature's mean or, with `axis=1`, each sample's own.

    >>> center([[1, 3], [10, 30]], axis=1)
    array([[ -1.,   1.],
           [-10.,  10.]])
    """
    return fit_and_apply(_CENTERED, x, axis, out, dtype, choice_of(columns, exclude))


def rescale(
    x: Data,
    axis: AxisLike = 0,
    *,
    to: Sequence[float] = (0, 1),
    source: Sequence[float] | None = None,
    out: Data = None,
    dtype: FloatType = None,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Data:
    """Send each feature's range, or the known range `source`, to the range `to`.

    >>> rescale([0, 51, 204], source=(0, 255))
    array([0. , 0.2, 0.8])
    """
    ends = arguments.interval(to, "to")
    if source is not None:
        t = _known_range(arguments.interval(source, "source"), ends)
        return t.on_columns(x, out, dtype, choice_of(columns, exclude))
    method = Method("rescale", FitAndMap(rules.minmax, curves.interval, ends), "interval")
    return fit_and_apply(method, x, axis, out, dtype, choice_of(columns, exclude))


@functools.lru_cache(maxsize=32)
def _known_range(source: tuple[float, float], to: tuple[float, float]) -> Scaling:
    return fit.minmax(source, None, to=to)


def unit_norm(
    x: Data,
    axis: AxisLike = -1,
    *,
    ord: float = 2,
    out: Data = None,
    dtype: FloatType = None,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Data:
    """Divide each row by its norm, of order 1, 2 or `inf`. A zero row stays zero.

    >>> unit_norm([[3e200, -4e200], [0, 0]])
    array([[ 0.6, -0.8],
           [ 0. ,  0. ]])
    """
    if ord not in tuple(NORMS):
        raise ValueError(f"ord must be 1, 2 or inf, not {ord!r}")
    return fit_and_apply(NORMS[ord], x, axis, out, dtype, choice_of(columns, exclude))


def whiten(
    x: Data,
    axis: AxisLike = 0,
    *,
    method: str = "zca",
    eps: float | str = 0.0,
    n_components: float | None = None,
    ddof: float = 0,
    out: Data = None,
    dtype: FloatType = None,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Data:
    """Make the features uncorrelated, with variance 1. The options are those of `fit.whiten`.

    >>> np.cov(whiten([[0, 1], [1, 0], [-1, 2.5]]).T, ddof=0).round(9) + 0
    array([[1., 0.],
           [0., 1.]])
    """
    whole = unwrap(x, "x")[0] if isinstance(x, list | tuple) else x
    options: Any = {"method": method, "eps": eps, "n_components": n_components, "ddof": ddof}
    t = fit.whiten(whole, axis, **options, columns=columns, exclude=exclude)
    return t.on_columns(whole, out, dtype, choice_of(columns, exclude))
