"""Fit and apply in one call, under scikit-learn's names."""

import math
from numbers import Integral
from typing import Any

from fastnorm import functions
from fastnorm.core.types import Data
from fastnorm.sklearn.base import Scaler
from fastnorm.sklearn.inputs import BOTH_FORMATS, Input
from fastnorm.sklearn.internals import Options, validate_params
from fastnorm.sklearn.scalers import RobustScaler, StandardScaler, checked_range, refuse_centring


def validated(**constraints: Any) -> Any:
    shared = {"X": ["array-like", "sparse matrix"], "axis": [Options(Integral, {0, 1})]}
    constraints = shared | {"copy": ["boolean"]} | constraints
    return validate_params(constraints, prefer_skip_nested_validation=False)


def _through(scaler: Scaler, checked: Input, axis: int) -> Data:
    values = checked.gathered()
    if values is not checked.given:
        values = values.astype(checked.dtype, copy=False)
        scaler.set_params(copy=True)
    table = values.reshape(-1, 1) if values.ndim == 1 else values
    scaler.set_output(transform="default")
    scaler.sparse_formats = BOTH_FORMATS  # a function converts neither
    result = scaler.fit_transform(table.T).T if axis else scaler.fit_transform(table)
    return result[:, 0] if values.ndim == 1 else result


def _axes(checked: Input, axis: int) -> tuple[int, ...]:
    """scikit-learn takes a vector as a column, so along axis 1 each value stands alone."""
    return () if axis >= len(checked.shape) else (axis,)


@validated(with_mean=["boolean"], with_std=["boolean"])
def scale(
    X: Data, *, axis: int = 0, with_mean: bool = True, with_std: bool = True, copy: bool = True
) -> Data:
    """Standardise along `axis`, as `sklearn.preprocessing.scale`."""
    with Input(X, "the scale function", sparse=("csc",), flat=True) as checked:
        if checked.is_sparse and with_mean:
            refuse_centring("center", "with_mean")
        if checked.is_sparse and axis != 0:
            raise ValueError(f"Can only scale sparse matrix on axis=0,  got axis={axis}")
        if not with_mean:
            scaler = StandardScaler(with_mean=False, with_std=with_std, copy=copy)
            return _through(scaler, checked, axis)
        function = functions.standardize if with_std else functions.center
        return function(checked.data, axis, **checked.destination(copy))


@validated(X=["array-like"], feature_range=[tuple])
def minmax_scale(
    X: Data, feature_range: tuple[float, float] = (0, 1), *, axis: int = 0, copy: bool = True
) -> Data:
    """Send the range along `axis` to `feature_range`, as `sklearn.preprocessing.minmax_scale`."""
    ends = checked_range(feature_range)
    with Input(X, flat=True) as checked:
        axes = _axes(checked, axis)
        return functions.rescale(checked.data, axes, to=ends, **checked.destination(copy))


@validated()
def maxabs_scale(X: Data, *, axis: int = 0, copy: bool = True) -> Data:
    """Divide by the largest magnitude along `axis`, as `sklearn.preprocessing.maxabs_scale`."""
    with Input(X, sparse=BOTH_FORMATS, flat=True) as checked:
        axes = _axes(checked, axis)
        return functions.unit_norm(checked.data, axes, ord=math.inf, **checked.destination(copy))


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
    scaler = RobustScaler(with_centering=with_centering, with_scaling=with_scaling, copy=copy)
    scaler.set_params(quantile_range=quantile_range, unit_variance=unit_variance)
    return _through(scaler, Input(X, sparse=BOTH_FORMATS, flat=True), axis)
