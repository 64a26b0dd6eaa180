"""The two estimators that change a distribution's shape, and their functions."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn import preprocessing

from fastnorm import fit
from fastnorm.arrays.frames.choice import AUTOMATIC
from fastnorm.core.types import Data, Floats
from fastnorm.scaling import Scaling
from fastnorm.sklearn import internals
from fastnorm.sklearn.base import Scaler
from fastnorm.sklearn.functions import validated
from fastnorm.sklearn.inputs import Input, checked_input
from fastnorm.statistics import stats
from fastnorm.statistics.quantiles import summary_and_quantiles
from fastnorm.statistics.training import Training

_POSITIVE_ONLY = "The Box-Cox transformation can only be applied to strictly positive data"


def _require_width(estimator: Any, checked: Input) -> None:
    if checked.shape[1] != estimator.n_features_in_:
        raise ValueError(
            f"X has {checked.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input."
        )


class QuantileTransformer(Scaler, preprocessing.QuantileTransformer):
    """As `sklearn.preprocessing.QuantileTransformer`, but from all the rows: it never samples."""

    _settings = "output_distribution", "quantiles_", "references_"
    sparse_formats = ("csc",)

    def _refuse_negatives(self, checked: Input) -> None:
        if checked.is_sparse and not self.ignore_implicit_zeros and (checked.values.data < 0).any():
            raise ValueError("QuantileTransformer only accepts non-negative sparse matrices.")

    def _of_stored(self, matrix: Any) -> Floats:
        found = np.zeros((len(self.references_), matrix.shape[1]))
        for j, stored in enumerate(np.split(matrix.data[: matrix.nnz], matrix.indptr[1:-1])):
            if len(stored):
                found[:, j] = summary_and_quantiles(stored, self.references_, None, AUTOMATIC)[1][
                    :, 0
                ]
        return found

    @internals.fitting
    def fit(self, X: Data, y: None = None) -> Self:
        if self.subsample is not None and self.n_quantiles > self.subsample:
            raise ValueError(
                "The number of quantiles cannot be greater than the number of samples used. "
                f"Got {self.n_quantiles} quantiles and {self.subsample} samples."
            )
        self._forget()
        with checked_input(self, X, reset=True, sparse=self.sparse_formats) as checked:
            self._refuse_negatives(checked)
            if self.n_quantiles > (rows := checked.shape[0]):
                warnings.warn(
                    f"n_quantiles ({self.n_quantiles}) is greater than the total number of "
                    f"samples ({rows}). n_quantiles is set to n_samples.",
                    stacklevel=2,
                )
            if self.ignore_implicit_zeros and not checked.is_sparse:
                message = "'ignore_implicit_zeros' takes effect only with sparse matrix."
                warnings.warn(f"{message} This parameter has no effect.", stacklevel=2)
            self.n_quantiles_ = min(self.n_quantiles, rows)
            self.references_ = np.linspace(0, 1, self.n_quantiles_)
            summary, knots = summary_and_quantiles(checked.data, self.references_, (0,), AUTOMATIC)
            Training("quantile", summary._replace(schema=self._schema(knots.shape[1]))).finite()
        summary.refuse_rounded_integers()
        only_stored = checked.is_sparse and self.ignore_implicit_zeros
        self.quantiles_ = self._of_stored(checked.values) if only_stored else knots
        self._keep(self._from_attributes())
        return self

    def _from_attributes(self) -> Scaling:
        knots, targets = np.asarray(self.quantiles_, float), tuple(self.references_.tolist())
        if len(knots) == 1:  # everything up to it is 0, and all above it too
            knots, targets = knots.repeat(2, axis=0), (0.0, 1e-300)
        schema = self._schema(knots.shape[1])
        return Scaling("quantile", schema, self.output_distribution, knots, targets)

    def _stored_values(self, checked: Input, inverse: bool) -> Data:
        """Zeros that are not stored stay zeros, whatever the curve would make of them."""
        transform, matrix = self.to_transform(), checked.values
        if self.copy or matrix.dtype != checked.dtype or not matrix.data.flags.writeable:
            matrix = matrix.astype(checked.dtype, copy=True)
        checked.require_finite(matrix.data)
        for j, stored in enumerate(np.split(matrix.data[: matrix.nnz], matrix.indptr[1:-1])):
            if len(stored):
                column = transform.select(j)
                (column.inverse if inverse else column)(stored, out=stored)
        return matrix

    def transform(self, X: Data) -> Data:
        transform = self.to_transform()
        with checked_input(self, X, reset=False, sparse=self.sparse_formats) as checked:
            self._refuse_negatives(checked)
            if checked.is_sparse:
                return self._stored_values(checked, False)
            return transform.strict()(checked.data, **checked.destination(self.copy))

    def inverse_transform(self, X: Data) -> Data:
        transform = self.to_transform()
        with Input(X, self, sparse=self.sparse_formats) as checked:
            _require_width(self, checked)
            if checked.is_sparse:
                return self._stored_values(checked, True)
            return transform.strict().inverse(checked.data, **checked.destination(self.copy))


class PowerTransformer(Scaler, preprocessing.PowerTransformer):
    """Yeo-Johnson or Box-Cox, as `sklearn.preprocessing.PowerTransformer`."""

    _settings = "method", "standardize", "lambdas_"
    sparse_formats = ()

    def _require_positive(self, checked: Input) -> None:
        if self.method == "box-cox" and (stats(checked.data).min() <= 0).any():
            raise ValueError(_POSITIVE_ONLY)

    @internals.fitting
    def fit(self, X: Data, y: None = None) -> Self:
        with checked_input(self, X, reset=True) as checked:
            self._require_positive(checked)
            self._forget()
            if self.method == "box-cox" and not stats(checked.data).count().all():
                raise ValueError("Column must not be all nan.")
            fitted = fit.power(checked.data, method=self.method, standardize=bool(self.standardize))
        self.lambdas_ = fitted.lambdas.astype(checked.dtype)
        self._keep(fitted.spread_over(self._schema(checked.shape[1])))
        return self

    def fit_transform(self, X: Data, y: None = None) -> Data:  # type: ignore[override]
        return self.fit(X, y).transform(X)

    def _from_attributes(self) -> Scaling:
        if self.standardize:
            raise ValueError("lambdas_ can be set by hand only with standardize=False")
        rows = np.broadcast_arrays(0, 1, np.asarray(self.lambdas_, float), self.method == "box-cox")
        return Scaling(
            "power", self._schema(len(self.lambdas_)), self.method, np.array(rows, float)
        )

    def transform(self, X: Data) -> Data:
        transform = self.to_transform()
        with checked_input(self, X, reset=False) as checked:
            self._require_positive(checked)
            return transform.strict()(checked.data, **checked.destination(self.copy))

    def inverse_transform(self, X: Data) -> Data:
        transform = self.to_transform()
        with Input(X, self) as checked:
            _require_width(self, checked)
            checked.require_finite(values := checked.gathered())
            least = -np.inf if self.method == "yeo-johnson" else np.finfo(float).tiny
            ends = np.array([[least], [np.inf]]).repeat(checked.shape[1], axis=1)
            low, high = _without_faults(transform, ends)
            if (beyond := (values < low) | (values > high)).any():
                values = np.where(beyond, np.nan, values)
                for i in np.flatnonzero(beyond.any(axis=0)):
                    message = f"Some values in column {i} of the inverse-transformed data are NaN."
                    warnings.warn(
                        f"{message} The transform never gives their inputs.", stacklevel=2
                    )
                return transform.inverse(values, dtype=checked.dtype)
            return transform.inverse(checked.data, **checked.destination(self.copy))


@np.errstate(all="ignore")
def _without_faults(transform: Scaling, x: Floats) -> Floats:
    own = transform.curve_map(False)
    return own.curve(x, list(own.parameters), own.constants)


@validated()
def quantile_transform(
    X: Data,
    *,
    axis: int = 0,
    n_quantiles: int = 1000,
    output_distribution: str = "uniform",
    ignore_implicit_zeros: bool = False,
    subsample: int | None = 100_000,
    random_state: Any = None,
    copy: bool = True,
) -> Data:
    """Each value's quantile along `axis`, as `sklearn.preprocessing.quantile_transform`."""
    estimator = QuantileTransformer(
        n_quantiles=n_quantiles, output_distribution=output_distribution
    )
    estimator.set_params(ignore_implicit_zeros=ignore_implicit_zeros, subsample=subsample)
    estimator.set_params(random_state=random_state, copy=copy)
    return estimator.fit_transform(X.T).T if axis else estimator.fit_transform(X)


@internals.validate_params({"X": ["array-like"]}, prefer_skip_nested_validation=False)
def power_transform(
    X: Data, method: str = "yeo-johnson", *, standardize: bool = True, copy: bool = True
) -> Data:
    """Each column's likeliest power, as `sklearn.preprocessing.power_transform`."""
    return PowerTransformer(method, standardize=standardize, copy=copy).fit_transform(X)
