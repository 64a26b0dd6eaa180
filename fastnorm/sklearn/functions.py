"""Fit and apply in one call, under scikit-learn's names."""

import math
from numbers import Integral
from typing import Any

from sklearn.utils._param_validation import Options, validate_params

from fastnorm import functions as oneshot
from fastnorm.arrays.containers import Data
from fastnorm.sklearn.base import Scaler
from fastnorm.sklearn.inputs import BOTH_FORMATS, Input
from fastnorm.sklearn.scalers import RobustScaler, StandardScaler, checked_range, refuse_centring


def validated(**constraints: Any) -> Any:
    shared = {"X": ["array-like", "sparse matrix"], "axis": [Options(Integral, {0, 1})]}
    return validate_params(
        shared | {"copy": ["boolean"]} | constraints, prefer_skip_nested_validation=False
    )


def _through(scaler: Scaler, taken: Input, axis: int) -> Data:
    values = taken.gathered()
    if values is not taken.given:
        values = values.astype(taken.dtype, copy=False)
        scaler.set_params(copy=True)
    table = values.reshape(-1, 1) if values.ndim == 1 else values
    scaler.set_output(transform="default")._formats = BOTH_FORMATS  # a function converts neither
    result = scaler.fit_transform(table.T).T if axis else scaler.fit_transform(table)
    return result[:, 0] if values.ndim == 1 else result


def _axes(taken: Input, axis: int) -> tuple[int, ...]:
    """scikit-learn takes a vector as a column, so along axis 1 each value stands alone."""
    return () if axis >= len(taken.shape) else (axis,)


@validated(with_mean=["boolean"], with_std=["boolean"])
def scale(
    X: Data, *, axis: int = 0, with_mean: bool = True, with_std: bool = True, copy: bool = True
) -> Data:
    """Standardise along `axis`, as `sklearn.preprocessing.scale`."""
    with Input(X, "the scale function", sparse=("csc",), flat=True) as taken:
        if taken.is_sparse and with_mean:
            refuse_centring("center", "with_mean")
        if taken.is_sparse and axis != 0:
            raise ValueError(f"Can only scale sparse matrix on axis=0,  got axis={axis}")
        if not with_mean:
            return _through(
                StandardScaler(with_mean=False, with_std=with_std, copy=copy), taken, axis
            )
        function = oneshot.standardize if with_std else oneshot.center
        return function(taken.data, axis, **taken.destination(copy))


@validated(X=["array-like"], feature_range=[tuple])
def minmax_scale(
    X: Data, feature_range: tuple[float, float] = (0, 1), *, axis: int = 0, copy: bool = True
) -> Data:
    """Send the range along `axis` to `feature_range`, as `sklearn.preprocessing.minmax_scale`."""
    ends = checked_range(feature_range)
    with Input(X, flat=True) as taken:
        return oneshot.rescale(taken.data, _axes(taken, axis), to=ends, **taken.destination(copy))


@validated()
def maxabs_scale(X: Data, *, axis: int = 0, copy: bool = True) -> Data:
    """Divide by the largest magnitude along `axis`, as `sklearn.preprocessing.maxabs_scale`."""
    with Input(X, sparse=BOTH_FORMATS, flat=True) as taken:
        axes = _axes(taken, axis)
        return oneshot.unit_norm(taken.data, axes, ord=math.inf, **taken.destination(copy))


@validated()
def robust_scale(
    X: Data,
    *,
    axis: int = 0,
    with_centering: bool = True,
    with_scaling: bool = True,
    quantile_range: tuple[float, float] = (25.0, 75.0),
    copy: bool = True,
    unit_variance: bool = False,
) -> Data:
    """Centre and scale by quantiles along `axis`, as `sklearn.preprocessing.robust_scale`."""
    scaler = RobustScaler(
        with_centering=with_centering,
        with_scaling=with_scaling,
        quantile_range=quantile_range,
        copy=copy,
        unit_variance=unit_variance,
    )
    return _through(scaler, Input(X, sparse=BOTH_FORMATS, flat=True), axis)
