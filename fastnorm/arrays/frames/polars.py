"""Polars frames."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnorm.core.dtypes import FLOAT64, INT64, result_dtype
from fastnorm.core.forks import is_forked
from fastnorm.core.types import Data, DType
from .base import OTHER, UNTYPED, Frame, Lists
from .choice import Plan

_SHORT = 2**11  # rows, which take less time to copy than a Series takes to make


def _dtype(kind: Any) -> DType:
    name = str(kind).lower().replace("boolean", "bool")
    if not kind.is_numeric() and name != "bool":
        return UNTYPED if name == "null" else OTHER
    if name in np.sctypeDict:
        return np.dtype(name)
    return FLOAT64 if getattr(kind, "scale", 0) else INT64  # a decimal, or 128 bits


class PolarsFrame(Frame):
    def __init__(self, native: Any) -> None:
        kinds = native.dtypes
        # Comparing two of Polars' types is slow, and only a decimal's class does not say all.
        self._distinct = {type(kind): kind for kind in kinds}
        known = {own: _dtype(kind) for own, kind in self._distinct.items() if not kind.is_decimal()}
        dtypes = [known[type(kind)] if type(kind) in known else _dtype(kind) for kind in kinds]
        super().__init__(native, native.columns, kinds, dtypes)

    @functools.cached_property
    def _series(self) -> list[Any]:
        return self.native.get_columns()

    def exact_range(self, place: int) -> int:
        column = self._series[place]
        return int(column.max()) - int(column.min()) if column.count() else 0

    def has_values(self, place: int) -> bool:
        return bool(self._series[place].count())

    def _lists(self, place: int) -> Lists | None:
        if (inner := getattr(self.kinds[place], "inner", None)) is None:
            return None
        column = self._series[place]
        lists = column.drop_nulls().cast(sys.modules["polars"].List(inner))
        elements = lists.explode().to_numpy()
        return Lists(column.is_not_null().to_numpy(), lists.list.len().to_numpy(), elements)

    def _numbers(self, places: Sequence[int]) -> Frame:
        names = {own: str(kind).lower() for own, kind in self._distinct.items()}
        exotic = {own for own, name in names.items() if name not in np.sctypeDict}
        if not exotic and list(places) == list(range(len(self.kinds))):
            return self
        columns = ((self._series[i], type(self.kinds[i])) for i in places)
        numbers = [column.cast(float) if own in exotic else column for column, own in columns]
        return PolarsFrame(sys.modules["polars"].DataFrame(numbers))

    def read(self, common: DType, rows: slice, columns: slice) -> NDArray[Any]:
        whole, count = rows.stop is None, len(range(len(self))[rows])
        # Polars gathers on threads of its own, which a forked process would wait for in vain.
        if count < _SHORT and len(range(len(self.kinds))[columns]) > 8 and not is_forked():
            part = self.native if columns.stop is None else self.native[:, columns]
            return (part if whole else part[rows]).to_numpy().astype(common, copy=False)
        arrays = [(each if whole else each[rows]).to_numpy() for each in self._series[columns]]
        # A lone column is a view, unless its gaps or its cast have widened it.
        alone = len(arrays) == 1 and result_dtype(arrays[0].dtype).itemsize <= common.itemsize
        return arrays[0][:, None] if alone else np.array(arrays, common).T

    def rebuilt(self, plan: Plan, names: Sequence[str], results: Any) -> Data:
        polars = sys.modules["polars"]

        def column(place: int | None, result: int | None) -> Any:
            if place is None:
                return polars.Series(names[result or 0], results[result])
            old = self._series[place]
            if result is None:
                return old
            new = polars.Series(old.name, results[result])
            if old.dtype == polars.List:
                new = new.arr.to_list()
            if not old.has_nulls():
                return new
            return polars.select(polars.when(old.is_not_null()).then(new)).to_series()

        return polars.DataFrame([column(*each) for each in plan])
