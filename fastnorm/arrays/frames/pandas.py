"""pandas frames."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnorm.core.dtypes import FLOAT64, INT64
from fastnorm.core.types import Data, DType
from .base import OTHER, UNTYPED, Frame, Lists
from .choice import Plan

_INFERRED = dict.fromkeys(["decimal", "floating", "mixed-integer-float"], FLOAT64)
_INFERRED["integer"] = INT64


def _dtype(kind: Any) -> DType:
    if kind.kind not in "biuf":
        return OTHER
    return np.dtype(getattr(kind, "numpy_dtype", getattr(kind, "subtype", kind)))


def _dtype_of_objects(column: Any) -> DType:
    if not len(column) or isinstance(column.iloc[0], str):
        return OTHER
    inferred = sys.modules["pandas"].api.types.infer_dtype(column, skipna=True)
    return _INFERRED.get(inferred, OTHER) if column.count() else UNTYPED


class PandasFrame(Frame):
    def __init__(self, native: Any) -> None:
        kinds = list(native.dtypes)
        self._distinct = {kind: _dtype(kind) for kind in set(kinds)}
        dtypes = [self._distinct[kind] for kind in kinds]
        vague = {k for k in self._distinct if str(k).startswith(("object", "decimal", "null"))}
        for place, kind in enumerate(kinds if vague else ()):
            if kind in vague:
                dtypes[place] = _dtype_of_objects(native.iloc[:, place])
        super().__init__(native, native.columns.tolist(), kinds, dtypes)

    @property
    def has_numpy_types(self) -> bool:
        return all(isinstance(kind, np.dtype) for kind in self._distinct)

    @property
    def _is_plain(self) -> bool:
        return self.has_numpy_types and len(self._distinct) == 1

    def is_one_block(self) -> bool:
        if not self._is_plain:
            return False
        head = self.native[:1]
        return np.may_share_memory(head.to_numpy(), head.to_numpy())

    def column(self, name: str) -> Data:
        levels = {str(level): level for level in self.native.index.names if level is not None}
        if name in levels and name not in self.headings:
            return self.native.index.get_level_values(levels[name])
        return super().column(name)

    def _column(self, place: int) -> Data:
        return self.native.iloc[:, place]

    def exact_range(self, place: int) -> int:
        column = self.native.iloc[:, place].dropna()
        return int(column.max()) - int(column.min()) if len(column) else 0

    def has_values(self, place: int) -> bool:
        return bool(self.native.iloc[:, place].count())

    def _lists(self, place: int) -> Lists | None:
        present = self.native.iloc[:, place].notna().to_numpy()
        lists = self.native.iloc[:, place].to_numpy(object)[present]
        if not (len(lists) and all(isinstance(each, list | tuple | np.ndarray) for each in lists)):
            return None
        elements = np.concatenate(lists)
        if elements.dtype == object and not any(isinstance(each, str) for each in elements):
            elements = elements.astype(float)  # some are None
        return Lists(present, np.fromiter(map(len, lists), int), elements)

    def _numbers(self, places: Sequence[int]) -> Frame:
        exotic = {kind for kind, dtype in self._distinct.items() if dtype == OTHER}
        if not exotic and list(places) == list(range(len(self.kinds))):
            return self
        columns = {i: self.native.iloc[:, i] for i in places}  # unlike a list in iloc, no copy
        for i, column in columns.items() if exotic else ():
            if self.kinds[i] in exotic:
                columns[i] = column.to_numpy(object, na_value=np.nan).astype(float)
        return PandasFrame(sys.modules["pandas"].DataFrame(columns, copy=False))

    def read(self, common: DType, rows: slice, columns: slice) -> NDArray[Any]:
        first, *others = range(len(self.kinds))[columns]
        if not others and isinstance(self.kinds[first], np.dtype):
            return self.native.iloc[:, first].to_numpy()[rows, None]
        part = self.native if rows == columns == slice(None) else self.native.iloc[rows, columns]
        return part.to_numpy(None if self._is_plain else common)

    def _result(self, place: int | None, values: NDArray[Any]) -> Any:
        pandas, kind = sys.modules["pandas"], None if place is None else self.kinds[place]
        if values.ndim == 2:
            present = (
                np.ones(len(self), bool) if place is None else self.native.iloc[:, place].notna()
            )
            rows = [row if there else None for row, there in zip(values, present, strict=True)]
            return pandas.Series(rows, self.native.index, object)
        if isinstance(kind, pandas.ArrowDtype):
            values = pandas.array(values, f"{values.dtype}[pyarrow]")
        elif hasattr(kind, "numpy_dtype") and values.itemsize >= 4:  # nullable
            values = pandas.arrays.FloatingArray(np.ascontiguousarray(values), values != values)
        return pandas.Series(values, self.native.index, copy=False)

    def rebuilt(self, plan: Plan, names: Sequence[str], results: Any) -> Data:
        pandas, frame = sys.modules["pandas"], self.native
        in_place = [place for place, _ in plan] == list(range(len(self.kinds)))
        all_new = in_place and all(place == result for place, result in plan)
        if all_new and self.has_numpy_types and isinstance(results, np.ndarray):
            return pandas.DataFrame(results.T, frame.index, frame.columns, copy=False)
        columns = (
            frame.iloc[:, place] if result is None else self._result(place, results[result])
            for place, result in plan
        )
        new, labels = pandas.DataFrame(dict(enumerate(columns)), copy=False), frame.columns
        new.columns = (
            labels if in_place else [names[i or 0] if at is None else labels[at] for at, i in plan]
        )
        return new
