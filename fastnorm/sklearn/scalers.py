"""The four scalers. Each inherits its parameters, tags and routing from scikit-learn's own."""

from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn import preprocessing

from fastnorm import fit
from fastnorm.arrays.frames.choice import AUTOMATIC
from fastnorm.arrays.sparse import is_sparse
from fastnorm.core.arguments import interval
from fastnorm.core.types import Data
from fastnorm.formulas.rules import extent
from fastnorm.scaling import Scaling, from_parameters
from fastnorm.sklearn import inputs, internals
from fastnorm.sklearn.base import Scaler
from fastnorm.statistics.quantiles import summary_and_quantiles
from fastnorm.statistics.training import Training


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
    sparse_formats = ("csr",)

    def _refuse_sparse(self, verb: str) -> None:
        if self.with_mean:
            refuse_centring(verb, "with_mean")

    @internals.fitting
    def fit(self, X: Data, y: None = None, sample_weight: Data = None, **params: Any) -> Self:
        self._forget()
        return self._learn("fit", X, y, sample_weight, params)

    @internals.fitting
    def partial_fit(
        self, X: Data, y: None = None, sample_weight: Data = None, **params: Any
    ) -> Self:
        """Take in more samples. If that fails, the earlier ones still count."""
        return self._learn("partial_fit", X, y, sample_weight, params)

    def _learn(self, method: str, X: Data, y: None, sample_weight: Data, params: Any) -> Self:
        checked = self._chunk(X, inputs.BOTH_FORMATS)
        end_callbacks = internals.start_callbacks(self, method, X, y, sample_weight, params)
        s = self._with_chunk(checked, sample_weight)
        transform = fit.standard(self._training(s), center=self.with_mean, scale=self.with_std)
        counts, variance = s.count(), s.var() if self.with_std else None
        self.mean_ = s.mean() if self.with_mean or self.with_std else None
        self.var_, self.scale_ = variance, transform.scale.copy() if self.with_std else None
        self.n_samples_seen_ = counts[0] if (counts == counts[0]).all() else counts
        self._stats = s
        self._keep(transform)
        end_callbacks()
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
    sparse_formats = ()

    @internals.fitting
    def partial_fit(self, X: Data, y: None = None) -> Self:
        """Take in more samples. If that fails, the earlier ones still count."""
        low, high = checked_range(self.feature_range)
        if is_sparse(X):
            raise TypeError(
                "MinMaxScaler does not support sparse input. Consider using MaxAbsScaler instead."
            )
        checked = self._chunk(X, ())
        s = self._with_chunk(checked, None, powers=())
        transform = fit.minmax(self._training(s), to=(low, high), clip=self.clip)
        kind = np.result_type(checked.dtype, getattr(self, "scale_", checked.dtype))
        with np.errstate(over="ignore"):
            gain, least, most = (high - low) / transform.scale, s.min(), s.max()
            shown = np.array([gain, low - least * gain, least, most, most - least], kind)
        self.scale_, self.min_, self.data_min_, self.data_max_, self.data_range_ = shown
        self.n_samples_seen_ = getattr(self, "n_samples_seen_", 0) + checked.shape[0]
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
    sparse_formats = inputs.BOTH_FORMATS

    @internals.fitting
    def partial_fit(self, X: Data, y: None = None) -> Self:
        """Take in more samples. If that fails, the earlier ones still count."""
        checked = self._chunk(X, inputs.BOTH_FORMATS)
        s = self._with_chunk(checked, None, powers=())
        transform = fit.maxabs(self._training(s), clip=self.clip)
        kind = np.result_type(checked.dtype, getattr(self, "scale_", checked.dtype))
        peak = np.maximum(abs(s.min()), abs(s.max()))
        self.max_abs_, self.scale_ = np.array([peak, transform.scale], kind)
        self.n_samples_seen_ = getattr(self, "n_samples_seen_", 0) + checked.shape[0]
        self._stats = s
        self._keep(transform)
        return self

    def _from_attributes(self) -> Scaling:
        return self._scaling("maxabs", 0, self.scale_, "clipped_ratio" if self.clip else "ratio")


class RobustScaler(_PlainScaler, preprocessing.RobustScaler):
    """(x - median) / (a quantile range), as `sklearn.preprocessing.RobustScaler`."""

    _settings = "with_centering", "with_scaling", "center_", "scale_"
    sparse_formats = inputs.BOTH_FORMATS

    def _refuse_sparse(self, verb: str) -> None:
        if self.with_centering:
            refuse_centring(verb, "with_centering")

    @internals.fitting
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
        with self._input(X, True, ("csc", "csr")) as checked:
            summary, (low, high, median) = summary_and_quantiles(
                checked.data, levels, (0,), AUTOMATIC
            )
            train = Training("robust", summary._replace(schema=self._schema(len(median)))).finite()
        train.summary.refuse_rounded_integers()
        with np.errstate(all="ignore"):
            scale = extent(low, high) / (np.ptp(ndtri(levels[:2])) if self.unit_variance else 1)
        center = median if self.with_centering else 0
        transform = from_parameters(train, center, scale if self.with_scaling else 1)
        self.center_ = median.astype(checked.dtype) if self.with_centering else None
        self.scale_ = transform.scale.copy() if self.with_scaling else None
        self._keep(transform)
        return self

    def _from_attributes(self) -> Scaling:
        center = self.center_ if self.with_centering else 0
        return self._scaling("robust", center, self.scale_ if self.with_scaling else 1)
