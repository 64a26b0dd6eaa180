"""Rows or columns of unit norm."""

import math
from typing import Any, Self

from sklearn import preprocessing
from sklearn.base import _fit_context
from sklearn.utils._param_validation import StrOptions

from fastnorm import functions as oneshot
from fastnorm.arrays.containers import Data
from fastnorm.sklearn.base import Adapter
from fastnorm.sklearn.functions import validated
from fastnorm.sklearn.inputs import Input, checked_input

_SCALERS = {
    name: oneshot.NORMS[order]._replace(complete=True)
    for name, order in {"l1": 1, "l2": 2, "max": math.inf}.items()
}


def _normalized(taken: Input, norm: str, axis: int, copy: bool) -> Data:
    destination = {"out": None, "dtype": None} | taken.destination(copy)
    return oneshot.fit_and_apply(_SCALERS[norm], taken.data, axis, **destination)


@validated(norm=[StrOptions(set(_SCALERS))], return_norm=["boolean"])
def normalize(
    X: Data, norm: str = "l2", *, axis: int = 1, copy: bool = True, return_norm: bool = False
) -> Any:
    """Divide each row or column by its norm, as `sklearn.preprocessing.normalize`."""
    formats = ("csr",) if axis else ("csc",)
    with Input(X, "the normalize function", sparse=formats, allow_nan=False) as taken:
        if not return_norm:
            return _normalized(taken, norm, axis, copy)
        if taken.is_sparse and norm != "max":
            raise NotImplementedError(
                "return_norm=True is not implemented for sparse matrices with norm 'l1' or 'l2'"
            )
        norms = oneshot.norms(_SCALERS[norm], taken.data, axis).astype(taken.dtype)
        return _normalized(taken, norm, axis, copy), norms


class Normalizer(Adapter, preprocessing.Normalizer):
    """Each sample over its own norm, as `sklearn.preprocessing.Normalizer`."""

    def _input(self, X: Data, reset: bool) -> Input:
        return checked_input(self, X, reset=reset, sparse=("csr",), allow_nan=False, narrow=True)

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Data, y: None = None) -> Self:
        """Only checks `X`, and records its features."""
        with self._input(X, reset=True) as taken:
            taken.require_finite(taken.values.data if taken.is_sparse else taken.values)
        return self

    @_fit_context(prefer_skip_nested_validation=True)
    def fit_transform(self, X: Data, y: None = None) -> Data:
        with self._input(X, reset=True) as taken:
            return _normalized(taken, self.norm, 1, self.copy)

    def transform(self, X: Data, copy: bool | None = None) -> Data:
        if self.norm not in _SCALERS:
            self._validate_params()
        with self._input(X, reset=False) as taken:
            return _normalized(taken, self.norm, 1, self.copy if copy is None else copy)
