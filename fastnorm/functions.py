"""Fit and apply in one call: in one trip through memory, where each feature fits in cache."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastnorm import engines as backend
from fastnorm import fit
from fastnorm.arrays.containers import Array, Data
from fastnorm.core.arguments import interval
from fastnorm.core.dtypes import FLOAT64, Floats
from fastnorm.core.layout import Ints
from fastnorm.core.schema import (
    Axes,
    AxisLike,
    Pattern,
    as_axes,
    names_of,
    pattern_of,
    reduced_axes,
)
from fastnorm.engines.jobs import FaultError, Mapping, Scaler, UnusableFeatureError
from fastnorm.formulas import curves, rules
from fastnorm.formulas.moments import Moments, magnitude
from fastnorm.scaling import Scaling, explain_fault
from fastnorm.scaling.fitting import Training, training
from fastnorm.sources import dask as clusters
from fastnorm.sources.chunk import take

_STANDARD = Scaler("standardize", rules.standard, curves.linear)
_CENTERED = Scaler("center", rules.centered, curves.linear)
NORMS = {
    order: Scaler("unit_norm", rule, curves.normed, lens=magnitude)
    for order, rule in ((1, rules.l1_norm), (2, rules.l2_norm), (math.inf, rules.max_norm))
}


def fit_and_apply(
    scaler: Scaler, data: Data, axis: AxisLike, out: Data | None, dtype: DTypeLike | None
) -> Data:
    if type(data) is not np.ndarray and clusters.is_dask(data):
        return _lazily(scaler, data, as_axes(axis), out, dtype)
    taken = take(data, "x").bound_for(out)
    x = taken.x
    pattern = taken.named(pattern_of(x.shape, as_axes(axis)))
    axes = reduced_axes(x.shape, pattern, "x")
    result, target = taken.output(out, dtype, backend.choose(x, None))
    try:
        if x.size:
            _run(scaler, x, taken.mask, target, axes, pattern)
    except FaultError as fault:
        names = names_of(pattern)
        raise explain_fault(fault, x, target, axes, out is not None, names=names) from None
    return taken.dressed(result, pattern) if out is None else result


def _run(
    scaler: Scaler, x: Array, mask: Array | None, out: Array, axes: Ints, pattern: Pattern
) -> None:
    engine = backend.choose(x, None)
    with contextlib.suppress(UnusableFeatureError):
        if engine.fit_and_map(scaler, x, mask, out, axes):
            return
    train = Training(scaler.name, pattern, engine.moments(x, mask, None, axes, scaler.lens))
    if scaler.complete:
        train.refuse(train.table[0] < x.size // train.table.shape[1], "contains NaN")
    parameters, usable = backend.evaluate(scaler.rule, train.table, scaler.constants)
    if not usable and scaler.lens is magnitude:
        # Its powers overflow or underflow. They cannot once the largest value is 1.
        train.finite()
        _run(NORMS[math.inf], x, mask, out, axes, pattern)
        return _run(scaler, out, mask, out, axes, pattern)
    if not usable:
        train.transform(parameters[0], parameters[1])  # to say which feature, and why
    np.reciprocal(parameters[1], out=parameters[1])
    mapping = Mapping(scaler.curve, parameters, scaler.constants, checked=True)
    engine.mapper(mapping, x, mask, out, axes)(x, mask, out)


@np.errstate(all="ignore")
def norms(scaler: Scaler, data: Data, axis: int) -> Floats:
    """What one of `NORMS` divides by: the largest magnitude over its own result."""

    def peaks(values: Data) -> Floats:
        x = take(values, "x").x
        return Moments(*backend.choose(x, None).moments(x, None, None, (axis,), magnitude)).high

    before = peaks(data)
    return np.where(before > 0, before / peaks(fit_and_apply(scaler, data, axis, None, FLOAT64)), 1)


def _lazily(scaler: Scaler, data: Data, axes: Axes, out: Data | None, dtype: Any) -> Data:
    """Slices within a block need no fit beforehand. Across the blocks, fit now and apply lazily."""
    if scaler.lens is magnitude or (axes is not None and not {0, -data.ndim} & set(axes)):
        each = functools.partial(fit_and_apply, scaler, axis=axes, out=None, dtype=dtype)
        return clusters.by_slices(each, data, axes, out)
    train, family = training(scaler.name, data, axes), scaler.curve.__name__
    t = train.scaling(scaler.rule, scaler.constants, family, scaler.constants)
    return t(data, out=out, dtype=dtype)


def standardize(
    x: Data, axis: AxisLike = 0, *, out: Data | None = None, dtype: DTypeLike | None = None
) -> Data:
    """Give each feature mean 0 and standard deviation 1.

    >>> standardize([[1, 10], [3, 30]])
    array([[-1., -1.],
           [ 1.,  1.]])
    """
    return fit_and_apply(_STANDARD, x, axis, out, dtype)


def center(
    x: Data, axis: AxisLike = 0, *, out: Data | None = None, dtype: DTypeLike | None = None
) -> Data:
    """Subtract each feature's mean or, with `axis=1`, each sample's own.

    >>> center([[1, 3], [10, 30]], axis=1)
    array([[ -1.,   1.],
           [-10.,  10.]])
    """
    return fit_and_apply(_CENTERED, x, axis, out, dtype)


def rescale(
    x: Data,
    axis: AxisLike = 0,
    *,
    to: Sequence[float] = (0, 1),
    source: Sequence[float] | None = None,
    out: Data | None = None,
    dtype: DTypeLike | None = None,
) -> Data:
    """Send each feature's range, or the known range `source`, to the range `to`.

    >>> rescale([0, 51, 204], source=(0, 255))
    array([0. , 0.2, 0.8])
    """
    ends = interval(to, "to")
    if source is not None:
        return _known_range(interval(source, "source"), ends)(x, out=out, dtype=dtype)
    return fit_and_apply(
        Scaler("rescale", rules.minmax, curves.interval, ends), x, axis, out, dtype
    )


@functools.lru_cache(maxsize=32)
def _known_range(source: tuple[float, float], to: tuple[float, float]) -> Scaling:
    return fit.minmax(source, None, to=to)


def unit_norm(
    x: Data,
    axis: AxisLike = -1,
    *,
    ord: float = 2,
    out: Data | None = None,
    dtype: DTypeLike | None = None,
) -> Data:
    """Divide each row by its norm, of order 1, 2 or `inf`. A zero row stays zero.

    >>> unit_norm([[3e200, -4e200], [0, 0]])
    array([[ 0.6, -0.8],
           [ 0. ,  0. ]])
    """
    if ord not in tuple(NORMS):
        raise ValueError(f"ord must be 1, 2 or inf, not {ord!r}")
    return fit_and_apply(NORMS[ord], x, axis, out, dtype)


def whiten(
    x: Data,
    axis: AxisLike = 0,
    *,
    method: str = "zca",
    eps: float | str = 0.0,
    n_components: float | None = None,
    ddof: float = 0,
    out: Data | None = None,
    dtype: DTypeLike | None = None,
) -> Data:
    """Make the features uncorrelated, with variance 1. The options are those of `fit.whiten`.

    >>> np.cov(whiten([[0, 1], [1, 0], [-1, 2.5]]).T, ddof=0).round(9) + 0
    array([[1., 0.],
           [0., 1.]])
    """
    whole = np.asarray(x) if isinstance(x, list | tuple) else x
    t = fit.whiten(whole, axis, method=method, eps=eps, n_components=n_components, ddof=ddof)
    return t(whole, out=out, dtype=dtype)
