"""The four scalers. Each inherits its parameters, tags and routing from scikit-learn's own."""

from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn import preprocessing
from sklearn.base import _fit_context
from sklearn.utils.metadata_routing import _raise_for_params, _routing_enabled, process_routing

from fastnorm import fit
from fastnorm.arrays.containers import Data
from fastnorm.arrays.sparse import is_sparse
from fastnorm.core.arguments import interval
from fastnorm.formulas.rules import extent
from fastnorm.scaling import Scaling
from fastnorm.scaling.fitting import Training
from fastnorm.sklearn.base import Scaler
from fastnorm.sklearn.inputs import BOTH_FORMATS
from fastnorm.statistics.quantiles import quantiles_and_moments

_fitting = _fit_context(prefer_skip_nested_validation=True)


def refuse_centring(verb: str, parameter: str) -> None:
    raise ValueError(
        f"Cannot {verb} sparse matrices: their zeros would change, and they would become dense. "
        f"Pass `{parameter}=False` instead."
    )


def checked_range(feature_range: Any) -> tuple[float, float]:
    if feature_range[0] >= feature_range[1]:
        raise ValueError(
            f"Minimum of desired feature range must be smaller than maximum. Got {feature_range}."
        )
    return interval(feature_range, "feature_range")


class StandardScaler(Scaler, preprocessing.StandardScaler):
    """(x - mean) / std, as `sklearn.preprocessing.StandardScaler`."""

    _settings = "with_mean", "with_std", "mean_", "scale_"
    _formats = ("csr",)

    def _refuse_sparse(self, verb: str) -> None:
        if self.with_mean:
            refuse_centring(verb, "with_mean")

    @_fitting
    def fit(self, X: Data, y: None = None, sample_weight: Data = None, **params: Any) -> Self:
        self._forget()
        return self._learn("fit", X, y, sample_weight, params)

    @_fitting
    def partial_fit(
        self, X: Data, y: None = None, sample_weight: Data = None, **params: Any
    ) -> Self:
        """Take in more samples. If that fails, the earlier ones still count."""
        return self._learn("partial_fit", X, y, sample_weight, params)

    def _for_callbacks(self, method: str, sample_weight: Data, params: Any) -> tuple[Any, Any]:
        """The metadata for the start and the end of a fit, which is routed from version 1.10 on."""
        _raise_for_params(params, self, method)
        given = {"sample_weight": sample_weight}
        if not hasattr(self, "_add_callback_routing"):
            return given, given
        if _routing_enabled():
            routed = process_routing(self, method, **given, **params).callback
        else:
            routed = self._get_manual_callback_params(sample_weight)
        return routed["on_fit_task_begin"], routed["on_fit_task_end"]

    def _learn(self, method: str, X: Data, y: None, sample_weight: Data, params: Any) -> Self:
        taken = self._chunk(X, BOTH_FORMATS)
        context, task = self._init_callback_context(), {"estimator": self, "X": X, "y": y}
        at_start, at_end = self._for_callbacks(method, sample_weight, params)
        context.call_on_fit_task_begin(**task, metadata=at_start)
        s = self._with_chunk(taken, sample_weight)
        transform = fit.standard(self._training(s), center=self.with_mean, scale=self.with_std)
        counts, variance = s.count(), s.var() if self.with_std else None
        self.mean_ = s.mean() if self.with_mean or self.with_std else None
        self.var_, self.scale_ = variance, transform.scale.copy() if self.with_std else None
        self.n_samples_seen_ = counts[0] if (counts == counts[0]).all() else counts
        self._stats = s
        self._keep(transform)
        context.call_on_fit_task_end(**task, metadata=at_end, reconstruction_attributes={})
        return self

    def _from_attributes(self) -> Scaling:
        center = self.mean_ if self.with_mean else 0
        return self._scaling("standard", center, self.scale_ if self.with_std else 1)

    def transform(self, X: Data, copy: bool | None = None) -> Data:
        return self._forward(X, self.copy if copy is None else copy)

    def inverse_transform(self, X: Data, copy: bool | None = None) -> Data:
        return self._backward(X, self.copy if copy is None else copy)


class _PlainScaler(Scaler):
    """One whose methods take nothing but the data."""

    def fit(self, X: Data, y: None = None) -> Self:
        self._forget()
        return self.partial_fit(X, y)

    def transform(self, X: Data) -> Data:
        return self._forward(X, self.copy)

    def inverse_transform(self, X: Data) -> Data:
        return self._backward(X, self.copy)


class MinMaxScaler(_PlainScaler, preprocessing.MinMaxScaler):
    """Each feature's range sent to `feature_range`, as `sklearn.preprocessing.MinMaxScaler`."""

    _settings = "feature_range", "clip", "min_", "scale_"
    _formats = ()

    @_fitting
    def partial_fit(self, X: Data, y: None = None) -> Self:
        """Take in more samples. If that fails, the earlier ones still count."""
        low, high = checked_range(self.feature_range)
        if is_sparse(X):
            raise TypeError(
                "MinMaxScaler does not support sparse input. Consider using MaxAbsScaler instead."
            )
        taken = self._chunk(X, ())
        s = self._with_chunk(taken, None)
        transform = fit.minmax(self._training(s), to=(low, high), clip=self.clip)
        kind = np.result_type(taken.dtype, getattr(self, "scale_", taken.dtype))
        with np.errstate(over="ignore"):
            gain, least, most = (high - low) / transform.scale, s.min(), s.max()
            shown = np.array([gain, low - least * gain, least, most, most - least], kind)
        self.scale_, self.min_, self.data_min_, self.data_max_, self.data_range_ = shown
        self.n_samples_seen_ = getattr(self, "n_samples_seen_", 0) + taken.shape[0]
        self._stats = s
        self._keep(transform)
        return self

    def _from_attributes(self) -> Scaling:
        low, high = ends = checked_range(self.feature_range)
        offset, gain = np.asarray(self.min_, np.float64), np.asarray(self.scale_, np.float64)
        family = "clipped_interval" if self.clip else "interval"
        return self._scaling("minmax", (low - offset) / gain, (high - low) / gain, family, ends)


class MaxAbsScaler(_PlainScaler, preprocessing.MaxAbsScaler):
    """x / max(abs(x)), as `sklearn.preprocessing.MaxAbsScaler`."""

    _settings = "clip", "scale_"
    _formats = BOTH_FORMATS

    @_fitting
    def partial_fit(self, X: Data, y: None = None) -> Self:
        """Take in more samples. If that fails, the earlier ones still count."""
        taken = self._chunk(X, BOTH_FORMATS)
        s = self._with_chunk(taken, None)
        transform = fit.maxabs(self._training(s), clip=self.clip)
        kind = np.result_type(taken.dtype, getattr(self, "scale_", taken.dtype))
        peak = np.maximum(abs(s.min()), abs(s.max()))
        self.max_abs_, self.scale_ = np.array([peak, transform.scale], kind)
        self.n_samples_seen_ = getattr(self, "n_samples_seen_", 0) + taken.shape[0]
        self._stats = s
        self._keep(transform)
        return self

    def _from_attributes(self) -> Scaling:
        return self._scaling("maxabs", 0, self.scale_, "clipped_ratio" if self.clip else "ratio")


class RobustScaler(_PlainScaler, preprocessing.RobustScaler):
    """(x - median) / (a quantile range), as `sklearn.preprocessing.RobustScaler`."""

    _settings = "with_centering", "with_scaling", "center_", "scale_"
    _formats = BOTH_FORMATS

    def _refuse_sparse(self, verb: str) -> None:
        if self.with_centering:
            refuse_centring(verb, "with_centering")

    @_fitting
    def fit(self, X: Data, y: None = None) -> Self:
        lower, upper = self.quantile_range
        if not 0 <= lower <= upper <= 100:
            raise ValueError(f"Invalid quantile range: {self.quantile_range}")
        if self.unit_variance and self.with_scaling and not 0 < lower < upper < 100:
            raise ValueError(
                f"unit_variance needs two different quantiles inside 0 to 100, not {lower}, {upper}"
            )
        self._forget()
        levels = np.array([lower, upper, 50]) / 100
        with self._input(X, True, ("csc", "csr")) as taken:
            _, table, (low, high, median) = quantiles_and_moments(taken.data, levels, (0,), None)
            train = Training("robust", self._pattern(len(median)), table).finite()
        with np.errstate(all="ignore"):
            scale = extent(low, high) / (np.ptp(ndtri(levels[:2])) if self.unit_variance else 1)
        center = median if self.with_centering else 0
        transform = train.transform(center, scale if self.with_scaling else 1)
        self.center_ = median.astype(taken.dtype) if self.with_centering else None
        self.scale_ = transform.scale.copy() if self.with_scaling else None
        self._keep(transform)
        return self

    def _from_attributes(self) -> Scaling:
        center = self.center_ if self.with_centering else 0
        return self._scaling("robust", center, self.scale_ if self.with_scaling else 1)
