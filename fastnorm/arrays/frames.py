"""pandas and Polars frames: their numeric columns as a matrix, and a result as a frame again.

Neither library is imported here. Whoever passes one of its frames has imported it already.
"""

import abc
import collections
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnorm.arrays.columns import SLAB_ELEMENTS, ColumnMatrix
from fastnorm.arrays.containers import is_instance
from fastnorm.core.dtypes import FLOAT64, check_readable, result_dtype
from fastnorm.core.types import Array, ColumnNames, Data, DType, Names

_TEXT: DType = np.dtype(object)  # stands for every type that is no number


def column_names(columns: ColumnNames) -> Names:
    if columns is None:
        return None
    names = (columns,) if isinstance(columns, str) else tuple(map(str, columns))
    if not names or len(set(names)) < len(names):
        raise ValueError(f"columns must name one or more columns, each once, not {list(names)}")
    return names


def find_columns(headings: Sequence[str], wanted: Sequence[str], table: str) -> list[int]:
    """Where each wanted name stands among the headings. `table` is what a message calls them."""
    counts, places = collections.Counter(headings), {name: i for i, name in enumerate(headings)}
    for name in wanted:
        if counts[name] != 1:
            found = counts[name] or "no"
            raise ValueError(f"{table} has {found} columns named {name!r}, among {list(headings)}")
    return [places[name] for name in wanted]


def result_columns(
    headings: Sequence[str], used: Sequence[str], names: Sequence[str]
) -> list[tuple[int | None, int | None]]:
    """For each column of a table with its results: its place in the input, and among the results.

    A result takes the place of the column of its name, or else goes at the end.
    """
    results, replaced = {name: i for i, name in enumerate(names)}, set(used)
    if clash := results.keys() & set(headings) - replaced:
        raise ValueError(f"the result's column {min(clash)!r} would replace another of that name")
    gone = replaced - results.keys()
    kept = [(i, results.get(name)) for i, name in enumerate(headings) if name not in gone]
    return [*kept, *((None, i) for name, i in results.items() if name not in replaced)]


class Frame(abc.ABC):
    """A library's frame. Columns are known by their places, since labels can be anything."""

    def __init__(self, native: Any) -> None:
        self.native, self.headings = native, tuple(map(str, self._labels(native)))
        self.kinds = list(native.dtypes)  # the library's type for each column
        self.distinct = {kind: self._dtype(kind) for kind in set(self.kinds)}
        self.dtypes = [self.distinct[kind] for kind in self.kinds]  # and NumPy's

    def find(self, wanted: ColumnNames) -> list[int]:
        """The places of the wanted columns, or of the numeric ones; failing those, of the bools."""
        headings, kinds = self.headings, [dtype.kind for dtype in self.dtypes]
        if wanted is None:
            numeric = "b" if set(kinds).isdisjoint("iuf") else "iuf"
            wanted = [name for name, kind in zip(headings, kinds, strict=True) if kind in numeric]
            if not wanted:
                raise ValueError(f"none of the frame's columns {list(headings)} is numeric")
        places = find_columns(headings, wanted, "the frame")
        for i in places:
            if kinds[i] not in "biuf":
                raise TypeError(f"column {headings[i]!r} holds {self.kinds[i]}, not real numbers")
        return places

    def exact_range(self, place: int) -> int:
        """An integer column's maximum less its minimum, with no rounding."""
        column = getattr(self.native, "iloc", self.native)[:, place]
        return int(column.max()) - int(column.min()) if column.count() else 0

    def values(self, places: Sequence[int]) -> Array:
        """Those columns, with NaN for gaps: one array if that is cheap, else a ColumnMatrix."""
        dtypes = {self.dtypes[i] for i in places}
        for dtype in dtypes:
            check_readable(dtype, "the frame")
        everything = list(places) == list(range(len(self.dtypes)))
        part = self if everything else type(self)(self._take(places))
        common = np.result_type(*map(result_dtype, dtypes))
        matrix = ColumnMatrix(functools.partial(part.read, common), part.native.shape, common)
        return matrix.whole() if matrix.size <= SLAB_ELEMENTS or part.is_one_block() else matrix

    @abc.abstractmethod
    def _labels(self, native: Any) -> list[Any]: ...

    @abc.abstractmethod
    def _dtype(self, kind: Any) -> DType: ...

    @abc.abstractmethod
    def _take(self, places: Sequence[int]) -> Any: ...

    @abc.abstractmethod
    def is_one_block(self) -> bool: ...

    @abc.abstractmethod
    def read(self, common: DType, rows: slice, columns: slice) -> NDArray[Any]:
        """A view where there can be one, and otherwise a copy in the type `common`."""

    @abc.abstractmethod
    def rebuilt(self, used: Sequence[str], names: Sequence[str], results: NDArray[Any]) -> Data:
        """A new frame in which the columns of `results`, so named, replace the used ones."""


class PandasFrame(Frame):
    def _labels(self, native: Any) -> list[Any]:
        return native.columns.tolist()

    def _dtype(self, kind: Any) -> DType:
        if kind.kind not in "biuf":
            return _TEXT
        return np.dtype(getattr(kind, "numpy_dtype", getattr(kind, "subtype", kind)))

    def _take(self, places: Sequence[int]) -> Any:
        # Unlike iloc, this copies no column.
        columns = {i: self.native.iloc[:, i] for i in places}
        return sys.modules["pandas"].DataFrame(columns, copy=False)

    def is_one_block(self) -> bool:
        if not self._is_plain:
            return False
        head = self.native[:1]
        return np.may_share_memory(head.to_numpy(), head.to_numpy())

    @property
    def has_numpy_types(self) -> bool:
        return all(isinstance(kind, np.dtype) for kind in self.distinct)

    @property
    def _is_plain(self) -> bool:
        return self.has_numpy_types and len(self.distinct) == 1

    def read(self, common: DType, rows: slice, columns: slice) -> NDArray[Any]:
        first, *others = range(len(self.kinds))[columns]
        if not others and isinstance(self.kinds[first], np.dtype):
            return self.native.iloc[:, first].to_numpy()[rows, None]
        part = self.native if rows == columns == slice(None) else self.native.iloc[rows, columns]
        return part.to_numpy(None if self._is_plain else common)

    def rebuilt(self, used: Sequence[str], names: Sequence[str], results: NDArray[Any]) -> Data:
        pandas, frame = sys.modules["pandas"], self.native
        if self.headings == used == names and self.has_numpy_types:
            return pandas.DataFrame(results, frame.index, frame.columns, copy=False)

        def column(place: int | None, result: int | None) -> Any:
            if result is None:
                return frame.iloc[:, place]
            values, kind = results[:, result], None if place is None else self.kinds[place]
            if isinstance(kind, pandas.ArrowDtype):
                values = pandas.array(values, f"{values.dtype}[pyarrow]")
            elif hasattr(kind, "numpy_dtype") and values.itemsize >= 4:  # nullable
                values = pandas.arrays.FloatingArray(np.ascontiguousarray(values), values != values)
            return pandas.Series(values, frame.index, copy=False)

        plan, labels = result_columns(self.headings, used, names), self._labels(frame)
        new = pandas.DataFrame({i: column(*each) for i, each in enumerate(plan)}, copy=False)
        if [place for place, _ in plan] == list(range(len(labels))):
            new.columns = frame.columns
        else:
            new.columns = [names[result or 0] if at is None else labels[at] for at, result in plan]
        return new


class PolarsFrame(Frame):
    _series: Sequence[Any] = ()

    def _labels(self, native: Any) -> list[Any]:
        return native.columns

    def _dtype(self, kind: Any) -> DType:
        name = str(kind).lower().replace("boolean", "bool")
        if not kind.is_numeric() and name != "bool":
            return _TEXT
        return np.dtype(name) if name in np.sctypeDict else FLOAT64  # a decimal or 128 bits

    def _take(self, places: Sequence[int]) -> Any:
        return self.native[:, list(places)]

    def is_one_block(self) -> bool:
        return False

    def read(self, common: DType, rows: slice, columns: slice) -> NDArray[Any]:
        whole, self._series = rows.stop is None, self._series or self._columns()
        arrays = [(each if whole else each[rows]).to_numpy() for each in self._series[columns]]
        # A lone column is a view, unless its gaps or its cast have widened it.
        alone = len(arrays) == 1 and result_dtype(arrays[0].dtype).itemsize <= common.itemsize
        return arrays[0][:, None] if alone else np.array(arrays, common).T

    def _columns(self) -> list[Any]:
        """With decimals and other types that NumPy lacks as floats."""
        exotic = {k for k in self.distinct if str(k).lower() not in np.sctypeDict}
        columns = zip(self.native.get_columns(), self.kinds, strict=True)
        return [c.cast(float) if exotic and kind in exotic else c for c, kind in columns]

    def rebuilt(self, used: Sequence[str], names: Sequence[str], results: NDArray[Any]) -> Data:
        polars, old = sys.modules["polars"], self.native.get_columns()

        def column(place: int | None, result: int | None) -> Any:
            if result is None:
                return old[place]
            new = polars.Series(names[result], results[:, result])
            if place is None or not old[place].has_nulls():
                return new
            return new.set(old[place].is_null(), None)

        plan = result_columns(self.headings, used, names)
        return polars.DataFrame([column(*each) for each in plan])


_LIBRARIES = {"pandas": PandasFrame, "polars": PolarsFrame}


def frame_of(data: Data) -> Frame | None:
    for library, adapter in _LIBRARIES.items():
        if is_instance(data, library, "DataFrame"):
            return adapter(data)
    return None


def is_series(data: Data) -> bool:
    return any(is_instance(data, library, "Series") for library in _LIBRARIES)
