"""`fit.whiten` as an estimator."""

import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, OneToOneFeatureMixin
from sklearn.utils.validation import check_is_fitted

from fastnorm import fit
from fastnorm.core.types import Data, Floats
from fastnorm.sklearn.base import Adapter
from fastnorm.sklearn.inputs import Input, checked_input
from fastnorm.sklearn.internals import Hooks, Interval, RealNotInt, StrOptions, fitting
from fastnorm.whitening import METHODS, Whitening

_SMALL_COVARIANCE = 1024  # features


_CONSTRAINTS = {
    "method": [StrOptions(set(METHODS))],
    "eps": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
    "n_components": [
        Interval(Integral, 1, None, closed="left"),
        Interval(RealNotInt, 0, 1, closed="right"),
        None,
    ],
    "ddof": [Interval(Real, 0, None, closed="left")],
    "copy": ["boolean"],
}


class Whitener(Hooks, Adapter, constraints=_CONSTRAINTS):
    """Decorrelates the features. The parameters but `copy` are those of `fastnorm.fit.whiten`.

    Once fitted it has `mean_`, `n_samples_seen_`, `eigenvalues_`, `eps_`, `rank_` and
    `n_components_`. `Whitener("pca", ddof=1)` is scikit-learn's `PCA(whiten=True)`.

    >>> Whitener(ddof=1).fit([[0, 1], [1, 0], [-1, 0]]).transform([[1, 0]]).round(4)
    array([[ 1.    , -0.5774]])
    """

    def __init__(
        self,
        method: str = "zca",
        *,
        eps: float | str = 0.0,
        n_components: float | None = None,
        ddof: float = 0,
        copy: bool = True,
    ) -> None:
        self.method, self.eps, self.n_components = method, eps, n_components
        self.ddof, self.copy = ddof, copy

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _decompose(self, data: Data) -> Whitening:
        options = {name: value for name, value in self.get_params().items() if name != "copy"}
        if self.n_components is not None and not self.method.startswith("pca"):
            # As elsewhere in scikit-learn, so that a search can cross the two parameters.
            warnings.warn(f"n_components is ignored by method={self.method!r}", stacklevel=2)
            del options["n_components"]
        return fit.whiten(data, **options).named(self._schema(self.n_features_in_).names)

    def _add(self, checked: Input, sample_weight: Data) -> None:
        self._stats = s = self._with_chunk(checked, sample_weight, cov=True)
        self.mean_, self.n_samples_seen_ = s.mean(), s.count()[0]
        self._fitted: Whitening | None = None

    @fitting
    def fit(self, X: Data, y: None = None, sample_weight: Data = None) -> Self:
        self._forget()
        with checked_input(self, X, reset=True, allow_nan=False) as checked:
            samples, features = checked.shape
            if samples == 1:
                raise ValueError("cannot whiten 1 sample; partial_fit takes them one at a time")
            if features > max(samples, _SMALL_COVARIANCE) and sample_weight is None:
                self._fitted = self._decompose(checked.data)
                self.mean_, self.n_samples_seen_ = self._fitted.center.copy(), samples
            else:
                self._add(checked, sample_weight)
                self.to_transform()
        return self

    @fitting
    def partial_fit(self, X: Data, y: None = None, sample_weight: Data = None) -> Self:
        """Take in more samples, however few. The decomposition waits until it is needed."""
        first = not hasattr(self, "n_samples_seen_")
        if not first and "_stats" not in vars(self):
            raise ValueError(
                "fit kept no covariance, having had fewer samples than its many features; "
                "pass all the chunks to partial_fit"
            )
        self._add(checked_input(self, X, reset=first, allow_nan=False), sample_weight)
        return self

    def to_transform(self) -> Whitening:
        """The fitted `fastnorm.Transform`, which can be saved without pickle."""
        if vars(self).get("_fitted") is None:
            check_is_fitted(self, "n_samples_seen_")
            self._fitted = self._decompose(self._stats)
        assert self._fitted
        return self._fitted

    def _mapped(self, function: Any, checked: Input) -> Data:
        with checked:
            same_shape = not self.to_transform().method.startswith("pca")
            result = function(checked.data, **checked.destination(self.copy or not same_shape))
            checked.require_finite(result[:, 0])  # a gap or an infinity spoils its whole sample
            return result

    def transform(self, X: Data) -> Data:
        whitening = self.to_transform()
        return self._mapped(whitening, checked_input(self, X, reset=False, allow_nan=False))

    def inverse_transform(self, X: Data) -> Data:
        return self._mapped(self.to_transform().inverse, Input(X, self, allow_nan=False))

    @property
    def eigenvalues_(self) -> Floats:
        return self.to_transform().eigenvalues

    @property
    def eps_(self) -> float:
        return self.to_transform().eps

    @property
    def rank_(self) -> int:
        return self.to_transform().rank

    @property
    def n_components_(self) -> int:
        return self.to_transform().result_schema.features

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray[Any, Any]:
        """The input's names or, for the PCA methods, `whitener0`, `whitener1` and so on."""
        mixes = self.to_transform().method.startswith("pca")
        naming = ClassNamePrefixFeaturesOutMixin if mixes else OneToOneFeatureMixin
        return naming.get_feature_names_out(self, input_features)
