"""Rows or columns of unit norm."""

import math
from typing import Any, Self

from sklearn import preprocessing

from fastnorm import functions
from fastnorm.core.schema import Schema
from fastnorm.core.types import Data
from fastnorm.export.tracing import Traced
from fastnorm.scaling.norms import UnitNorm
from fastnorm.scaling.one_pass import NORMS
from fastnorm.sklearn.base import Adapter
from fastnorm.sklearn.functions import validated
from fastnorm.sklearn.inputs import Input, checked_input
from fastnorm.sklearn.internals import StrOptions, check_parameters, fitting

_ORDERS = {"l1": 1, "l2": 2, "max": math.inf}
_METHODS = {name: NORMS[p]._replace(refuses_nan=True) for name, p in _ORDERS.items()}


def _normalized(checked: Input, norm: str, axis: int, copy: bool) -> Data:
    destination: dict[str, Any] = {"out": None, "dtype": None} | checked.destination(copy)
    return functions.fit_and_apply(_METHODS[norm], checked.data, axis, **destination)


@validated(norm=[StrOptions(set(_METHODS))], return_norm=["boolean"])
def normalize(
    X: Data, norm: str = "l2", *, axis: int = 1, copy: bool = True, return_norm: bool = False
) -> Any:
    """Divide each row or column by its norm, as `sklearn.preprocessing.normalize`."""
    formats = ("csr",) if axis else ("csc",)
    with Input(X, "the normalize function", sparse=formats, allow_nan=False) as checked:
        if not return_norm:
            return _normalized(checked, norm, axis, copy)
        if checked.is_sparse and norm != "max":
            raise NotImplementedError(
                "return_norm=True is not implemented for sparse matrices with norm 'l1' or 'l2'"
            )
        norms = functions.norms(_METHODS[norm], checked.data, axis).astype(checked.dtype)
        return _normalized(checked, norm, axis, copy), norms


class Normalizer(Adapter, preprocessing.Normalizer):
    """Each sample over its own norm, as `sklearn.preprocessing.Normalizer`."""

    def _traced(self, features: int | None) -> Traced:
        schema = Schema((None, features or self.n_features_in_))
        return UnitNorm(schema, _ORDERS[self.norm]).program(False)

    def _input(self, X: Data, reset: bool) -> Input:
        return checked_input(self, X, reset=reset, sparse=("csr",), allow_nan=False, narrow=True)

    @fitting
    def fit(self, X: Data, y: None = None) -> Self:
        """Only checks `X`, and records its features."""
        with self._input(X, reset=True) as checked:
            checked.require_finite(checked.values.data if checked.is_sparse else checked.values)
        return self

    @fitting
    def fit_transform(self, X: Data, y: None = None) -> Data:
        with self._input(X, reset=True) as checked:
            return _normalized(checked, self.norm, 1, self.copy)

    def transform(self, X: Data, copy: bool | None = None) -> Data:
        if self.norm not in _METHODS:
            check_parameters(self)
        with self._input(X, reset=False) as checked:
            return _normalized(checked, self.norm, 1, self.copy if copy is None else copy)
