"""`Frame`: what is done alike for every library's table."""

import abc
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnorm.arrays.columns import SLAB_ELEMENTS, ColumnMatrix
from fastnorm.core.dtypes import check_readable, result_dtype
from fastnorm.core.schema import listing
from fastnorm.core.types import Array, Data, DType
from .choice import Choice, Plan, find_columns, places_named

# Stand-ins for the types that are no numbers.
OTHER: DType = np.dtype(object)
UNTYPED: DType = np.dtype("V1")  # nothing but nulls
_UNNAMED = re.compile(r"(Unnamed: \d+)?")  # the second is how pandas reads the first


class Lists(NamedTuple):
    """A column of lists."""

    present: NDArray[np.bool_]  # for each row, whether it has one
    lengths: NDArray[Any]  # of those
    elements: NDArray[Any]  # of them all, in turn


class Frame(abc.ABC):
    """Columns are known by their places, since labels can be anything."""

    title = "the frame"  # in messages

    def __init__(
        self, native: Any, labels: Sequence[Any], kinds: Sequence[Any], dtypes: Sequence[DType]
    ) -> None:
        """`kinds` are the library's types, and `dtypes` NumPy's nearest."""
        self.native, self.headings = native, tuple(map(str, labels))
        self.kinds, self.dtypes = kinds, dtypes

    def __len__(self) -> int:
        return len(self.native)

    def row_labels(self) -> set[int]:
        """The columns that say which row is which, as a saved index does."""
        return set(range(len(list(itertools.takewhile(_UNNAMED.fullmatch, self.headings)))))

    def numeric(self, choice: Choice) -> tuple[str, ...]:
        """The automatic choice: the columns of numbers or, failing those, of bools."""
        others = *choice.excluded, *(name for name in choice.by or () if name in self.headings)
        aside = self.row_labels().union(
            *places_named(self.headings, others, self.title) if others else ()
        )
        kinds = {i: dtype.kind for i, dtype in enumerate(self.dtypes) if i not in aside}
        wanted = "b" if set(kinds.values()).isdisjoint("iuf") else "iuf"
        wanted += UNTYPED.kind * choice.open_ended
        if names := tuple(self.headings[i] for i, kind in kinds.items() if kind in wanted):
            return names
        rest = " and not left out" * bool(aside)
        raise ValueError(f"none of the columns {listing(self.headings)} is numeric{rest}")

    def values(self, places: Sequence[int]) -> Array:
        """Those columns, with NaN for gaps: one array if that is cheap, else a ColumnMatrix."""
        dtypes = {self.dtypes[i] for i in places}
        if not dtypes.isdisjoint((OTHER, UNTYPED)):
            for i in places:
                if self.dtypes[i] == OTHER and self.has_values(i):
                    found = f"{self.headings[i]!r} holds {self.kinds[i]}"
                    raise TypeError(f"column {found}, not real numbers")
            dtypes = dtypes - {OTHER, UNTYPED} or {np.dtype(float)}
        for dtype in dtypes:
            check_readable(dtype, self.title)
        part, common = self._numbers(places), np.result_type(*map(result_dtype, dtypes))
        matrix = ColumnMatrix(
            functools.partial(part.read, common), (len(self), len(places)), common
        )
        return matrix.whole() if matrix.size <= SLAB_ELEMENTS or part.is_one_block() else matrix

    def elements(self, place: int, length: int | None) -> NDArray[Any] | None:
        """A column of lists as a matrix, or None for any other. `length` is theirs, if known."""
        if self.dtypes[place].kind in "biuf":
            return None
        if not self.has_values(place) and length:
            return np.full((len(self), length), np.nan, np.float32)
        if (lists := self._lists(place)) is None:
            return None
        name, (present, lengths, elements) = self.headings[place], lists
        check_readable(elements.dtype, f"the lists in column {name!r}")
        if not (length := length or int(lengths[0] if len(lengths) else 0)):
            raise ValueError(f"column {name!r} starts with no list that has elements")
        if (lengths != length).any():
            other = lengths[lengths != length][0]
            raise ValueError(f"column {name!r} has a list of {other} among lists of {length}")
        if present.all():
            return elements.reshape(-1, length)
        matrix = np.full((len(self), length), np.nan, result_dtype(elements.dtype))
        matrix[present] = elements.reshape(-1, length)
        return matrix

    def column(self, name: str) -> Data:
        """As the library's own kind of column."""
        (place,) = find_columns(self.headings, (name,), self.title)
        return self._column(place)

    def _column(self, place: int) -> Data:
        return self.native[:, place]

    def is_one_block(self) -> bool:
        return False

    @abc.abstractmethod
    def exact_range(self, place: int) -> int:
        """An integer column's maximum less its minimum, with no rounding."""

    @abc.abstractmethod
    def has_values(self, place: int) -> bool: ...

    @abc.abstractmethod
    def _lists(self, place: int) -> Lists | None: ...

    @abc.abstractmethod
    def _numbers(self, places: Sequence[int]) -> "Frame":
        """Those columns, with the types that NumPy lacks as floats."""

    @abc.abstractmethod
    def read(self, common: DType, rows: slice, columns: slice) -> NDArray[Any]:
        """A view where there can be one, and otherwise a copy in the type `common`."""

    @abc.abstractmethod
    def rebuilt(self, plan: Plan, names: Sequence[str], results: Any) -> Data:
        """A new table. `results` has a vector for each name or, for lists, a matrix."""
