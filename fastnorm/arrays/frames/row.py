"""A mapping as a table of one row."""

import numbers
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnorm.core.dtypes import FLOAT64, INT64
from fastnorm.core.types import Data, DType
from .base import OTHER, UNTYPED, Frame, Lists
from .choice import Plan


def _dtype(cell: Any) -> DType:
    if isinstance(cell, bool | np.bool_):
        return np.dtype(bool)
    if isinstance(cell, float | Decimal | numbers.Real):
        return INT64 if isinstance(cell, int | np.integer) else FLOAT64
    return UNTYPED if cell is None else OTHER


class RowFrame(Frame):
    title = "the row"

    def __init__(self, native: Mapping[Any, Any]) -> None:
        self._labels, self._cells = list(native), list(native.values())
        kinds = [type(cell).__name__ for cell in self._cells]
        super().__init__(native, self._labels, kinds, list(map(_dtype, self._cells)))

    def __len__(self) -> int:
        return 1

    def _column(self, place: int) -> Data:
        return [self._cells[place]]

    def exact_range(self, place: int) -> int:
        return 0

    def has_values(self, place: int) -> bool:
        return self._cells[place] is not None

    def _lists(self, place: int) -> Lists | None:
        if np.ndim(cell := self._cells[place]) != 1:
            return None
        elements = np.array([np.nan if each is None else each for each in cell])
        return Lists(np.ones(1, bool), np.array([len(elements)]), elements)

    def _numbers(self, places: Sequence[int]) -> Frame:
        return RowFrame({i: self._cells[i] for i in places})

    def read(self, common: DType, rows: slice, columns: slice) -> NDArray[Any]:
        return np.array([self._cells[columns]], common)[rows]

    def rebuilt(self, plan: Plan, names: Sequence[str], results: Any) -> Data:
        row = {}
        for place, result in plan:
            if place is None:
                row[names[result or 0]] = results[result][0].tolist()
                continue
            label, cell = self._labels[place], self._cells[place]
            row[label] = cell if result is None or cell is None else results[result][0].tolist()
        return row
