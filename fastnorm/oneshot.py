"""Fit and apply in one call: in one trip through memory, where each feature fits in cache."""

import contextlib
import functools
from collections.abc import Callable, Sequence

from numpy.typing import DTypeLike

from fastnorm import backend, fit
from fastnorm.arguments import interval
from fastnorm.arrays import prepare_output, unwrap
from fastnorm.axes import AxisLike, as_axes, pattern_of, reduced_axes
from fastnorm.containers import Data
from fastnorm.formulas import curves, rules
from fastnorm.jobs import FaultError, Scaler, UnusableFeatureError
from fastnorm.statistics import Stats
from fastnorm.transform import Transform, explain_fault

_STANDARD = Scaler(rules.standard, curves.linear)
_CENTERED = Scaler(rules.centered, curves.linear)


def _fit_and_apply(
    scaler: Scaler,
    fit_alone: Callable[..., Transform],
    data: Data,
    axis: AxisLike,
    out: Data | None,
    dtype: DTypeLike | None,
) -> Data:
    x, mask = unwrap(data, "x")
    axes = reduced_axes(x.shape, pattern_of(x.shape, as_axes(axis)), "x")
    engine = backend.choose(x, None)
    result, target = prepare_output(data, x, out, dtype, engine)
    try:
        with contextlib.suppress(UnusableFeatureError):
            if not x.size or engine.fit_and_map(scaler, x, mask, target, axes):
                return result
    except FaultError as fault:
        raise explain_fault(fault, x, target, axes, out is not None) from None
    summary = Stats(axis).update(data)
    return fit_alone(summary)(data, out=result)


def standardize(
    x: Data, axis: AxisLike = 0, *, out: Data | None = None, dtype: DTypeLike | None = None
) -> Data:
    """Give each feature mean 0 and standard deviation 1.

    >>> standardize([[1, 10], [3, 30]])
    array([[-1., -1.],
           [ 1.,  1.]])
    """
    return _fit_and_apply(_STANDARD, fit.standard, x, axis, out, dtype)


def center(
    x: Data, axis: AxisLike = 0, *, out: Data | None = None, dtype: DTypeLike | None = None
) -> Data:
    """Subtract each feature's mean or, with `axis=1`, each sample's own.

    >>> center([[1, 3], [10, 30]], axis=1)
    array([[ -1.,   1.],
           [-10.,  10.]])
    """
    fit_alone = functools.partial(fit.standard, scale=False)
    return _fit_and_apply(_CENTERED, fit_alone, x, axis, out, dtype)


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
    scaler = Scaler(rules.minmax, curves.interval, ends)
    return _fit_and_apply(scaler, functools.partial(fit.minmax, to=ends), x, axis, out, dtype)


@functools.lru_cache(maxsize=32)
def _known_range(source: tuple[float, float], to: tuple[float, float]) -> Transform:
    return fit.minmax(source, None, to=to)
