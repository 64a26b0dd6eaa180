"""What the estimators share: a fitted `Transform` that stays true to their attributes."""

import abc
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastnorm.core.schema import Schema
from fastnorm.core.types import Data
from fastnorm.formulas.moments import BOTH_POWERS, Powers
from fastnorm.scaling import Scaling
from fastnorm.sklearn.inputs import Input, checked_input, checking_once
from fastnorm.sklearn.internals import check_sample_weight
from fastnorm.sklearn.onnx import Convertible
from fastnorm.sources import open_source
from fastnorm.sources.source import Reading
from fastnorm.statistics import Stats
from fastnorm.statistics.summary import summarize_source
from fastnorm.statistics.training import Training

# Not every name that ends in an underscore: a subclass may have set its own before calling `fit`.
_FITTED = {
    *("n_samples_seen_", "mean_", "var_", "scale_", "center_", "max_abs_", "min_"),
    *("data_min_", "data_max_", "data_range_", "_stats", "_fitted", "_rebuilt"),
    *("n_quantiles_", "quantiles_", "references_", "lambdas_"),
}


class Adapter(Convertible, TransformerMixin, BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        return tags

    def _forget(self) -> None:
        for name in _FITTED & vars(self).keys():
            delattr(self, name)

    def _schema(self, features: int) -> Schema:
        names = tuple(getattr(self, "feature_names_in_", ()))
        return Schema((None, features)).named(names if len(set(names)) == len(names) else None)

    def _with_chunk(
        self, X: Input, sample_weight: Data, cov: bool = False, powers: Powers = BOTH_POWERS
    ) -> Stats:
        """The statistics so far together with those of `X`, which are not yet kept."""
        if sample_weight is not None:
            as_long = np.empty((X.shape[0], 0))
            sample_weight = check_sample_weight(sample_weight, as_long, dtype=np.float64)
        with X:
            source = open_source(X.data, Reading(weights=sample_weight))
            chunk = Stats(cov=cov).add_summary(summarize_source(source, cov, None, powers))
            self._training(chunk).finite()
        total = self._stats + chunk if "_stats" in vars(self) else chunk
        self._training(total).summary.refuse_rounded_integers()
        return total

    def _training(self, s: Stats) -> Training:
        summary = s.summary()
        named = summary._replace(schema=self._schema(summary.schema.features))
        return Training(type(self).__name__, named)


class Scaler(Adapter, metaclass=abc.ABCMeta):
    # What `transform` depends on. Programs set these by hand, and then they rule.
    _settings: ClassVar[tuple[str, ...]]
    sparse_formats: tuple[str, ...]  # of sparse input to `transform`

    @abc.abstractmethod
    def _from_attributes(self) -> Scaling:
        """The transform that the attributes describe, to their precision."""

    def __getstate__(self) -> dict[str, Any]:
        """A transform rebuilt from values set by hand need not be one that can be saved."""
        return {name: value for name, value in super().__getstate__().items() if name != "_rebuilt"}

    def fit_transform(self, X: Data, y: None = None, **params: Any) -> Data:
        with checking_once():
            return super().fit_transform(X, y, **params)

    def _refuse_sparse(self, verb: str) -> None:
        """Raise if, with these parameters, it cannot `verb` a sparse matrix."""

    def _fingerprint(self) -> list[Any]:
        values = map(vars(self).get, self._settings)
        return [np.asarray(v).tobytes() if hasattr(v, "__len__") else v for v in values]

    def _keep(self, transform: Scaling) -> None:
        self._fitted = self._fingerprint(), transform

    def to_transform(self) -> Scaling:
        """The fitted `fastnorm.Transform`, which can be saved without pickle."""
        now, (as_fitted, transform) = self._fingerprint(), vars(self).get("_fitted", (None, None))
        if now == as_fitted:
            return transform
        check_is_fitted(self)
        if vars(self).get("_rebuilt", (None,))[0] != now:
            self._rebuilt = now, self._from_attributes()
        return self._rebuilt[1]

    def _scaling(
        self, method: str, center: Any, scale: Any, family: str = "linear", ends: Any = ()
    ) -> Scaling:
        features = getattr(self, "n_features_in_", 1)
        rows = np.array(np.broadcast_arrays(center, scale, np.empty(features))[:2], np.float64)
        if rows.ndim != 2 or (rows[1] == 0).any():
            raise ValueError("scale_ must have a number other than 0 for each feature")
        return Scaling(method, self._schema(rows.shape[1]), family, rows, ends)

    def _input(self, X: Data, reset: bool, formats: tuple[str, ...]) -> Input:
        checked = checked_input(self, X, reset=reset, sparse=formats)
        if formats and type(X) is not np.ndarray and checked.is_sparse:
            self._refuse_sparse("center")
        return checked

    def _chunk(self, X: Data, formats: tuple[str, ...]) -> Input:
        """Input to `partial_fit`, which can go on only from statistics that it took itself."""
        first = not hasattr(self, "n_samples_seen_")
        if first:
            self._forget()
        elif "_stats" not in vars(self):
            raise ValueError("partial_fit cannot go on from attributes that were set by hand")
        return self._input(X, first, formats)

    def _forward(self, X: Data, copy: bool) -> Data:
        transform = self.to_transform()
        with self._input(X, False, self.sparse_formats) as checked:
            return transform.strict()(checked.data, **checked.destination(copy))

    def _backward(self, X: Data, copy: bool) -> Data:
        transform = self.to_transform()
        with Input(X, self, sparse=self.sparse_formats) as checked:
            if checked.is_sparse:
                self._refuse_sparse("uncenter")
            return transform.strict().inverse(checked.data, **checked.destination(copy))
