"""Fit and apply in one call: in one trip through memory, where each feature fits in cache.

`columns` picks a table's columns, and `exclude` leaves some out. The others pass through.
`by` has a label for each sample, or names columns, and each group is then scaled apart.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastnorm import engines, fit, sources, transform
from fastnorm.arrays.frames.choice import AUTOMATIC, Choice, NotFeaturesError, choice_of
from fastnorm.arrays.output import unwrap
from fastnorm.core import arguments, schema
from fastnorm.core.compilers import uncompiled
from fastnorm.core.dtypes import FLOAT64
from fastnorm.core.types import AxisLike, ColumnNames, Data, Floats, FloatType
from fastnorm.engines.cpu.summaries import evaluate
from fastnorm.engines.faults import FaultError
from fastnorm.engines.jobs import FitAndMap
from fastnorm.formulas import curves, rules
from fastnorm.formulas.moments import Moments
from fastnorm.scaling import Scaling, from_rule
from fastnorm.scaling.norms import check_order
from fastnorm.scaling.one_pass import NORMS, Method, fit_and_write
from fastnorm.sources.chunk import Chunk, as_chunk
from fastnorm.sources.datasets import is_dataset, variables_of
from fastnorm.sources.memory import InMemory
from fastnorm.statistics.summary import summarize_source
from fastnorm.statistics.training import checked_training

_STANDARD = Method("standardize", FitAndMap(rules.standard, curves.linear), "linear")
_CENTERED = Method("center", FitAndMap(rules.centered, curves.linear), "linear")


def fit_and_apply(
    method: Method,
    x: Data,
    axis: AxisLike,
    out: Data,
    dtype: FloatType,
    choice: Choice = AUTOMATIC,
    by: Data = None,
) -> Data:
    if type(x) is not np.ndarray and is_dataset(x) and out is None:
        variables = (variables_of(x, schema.as_axes(axis), choice) or {}).items()
        return x.assign(
            {name: fit_and_apply(method, *own, None, dtype, by=by) for name, own in variables}
        )
    source, job = sources.open_input(x, schema.as_axes(axis), None, choice, by=by), method.job
    if method.family and (source.splits_samples or by is not None):
        train = checked_training(method.name, summarize_source(source, powers=job.powers))
        t = from_rule(train, job.rule, job.constants, method.family, job.constants)
        if isinstance(source, InMemory) and t.names == source.chunk.schema.names:
            return t.on_source(source, out, dtype)  # whose labels are factorised already
        return t.on_columns(x, out, dtype, choice, by)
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
            fit_and_write(method, chunk, chunk.x, target)
    except FaultError as fault:
        place = chunk.x, target, chunk.axes, out is not None
        raise transform.explain_fault(fault, *place, names=chunk.schema.names) from None
    return result


@np.errstate(all="ignore")
def norms(method: Method, data: Data, axis: int) -> Floats:
    """What one of `NORMS` divides by."""

    def moments_of(values: Data) -> Floats:
        x = as_chunk(values, "x").x
        return engines.choose(x).moments(x, None, None, (axis,), method.job.wanted)

    (factor, divisor), usable = evaluate(method.job.rule, moments := moments_of(data))
    peak = Moments(*moments).high
    if not usable:  # its powers are out of range, so take the peak over its own result
        after = moments_of(fit_and_apply(method, data, axis, None, FLOAT64))
        factor, divisor = Moments(*after).high, peak
    return np.where(peak > 0, divisor / factor, 1)


@uncompiled
def standardize(
    x: Data,
    axis: AxisLike = 0,
    *,
    by: Data = None,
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
    return fit_and_apply(_STANDARD, x, axis, out, dtype, choice_of(columns, exclude), by)


@uncompiled
def center(
    x: Data,
    axis: AxisLike = 0,
    *,
    by: Data = None,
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
    return fit_and_apply(_CENTERED, x, axis, out, dtype, choice_of(columns, exclude), by)


@uncompiled
def rescale(
    x: Data,
    axis: AxisLike = 0,
    *,
    by: Data = None,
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
        return t.on_columns(x, out, dtype, choice_of(columns, exclude), by)
    job = FitAndMap(rules.minmax, curves.simplest(curves.interval, ends), ends)
    method = Method("rescale", job, "interval")
    return fit_and_apply(method, x, axis, out, dtype, choice_of(columns, exclude), by)


@functools.lru_cache(maxsize=32)
def _known_range(source: tuple[float, float], to: tuple[float, float]) -> Scaling:
    return fit.minmax(source, None, to=to)


@uncompiled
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
    return fit_and_apply(NORMS[check_order(ord)], x, axis, out, dtype, choice_of(columns, exclude))


@uncompiled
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
