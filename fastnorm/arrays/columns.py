"""A table whose columns lie apart in memory, as a matrix that is read a slab at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from fastnorm.core.slabs import dense_strides, slab_along
from fastnorm.core.types import DType, Ints, Slab

SLAB_ELEMENTS = 2**19
LONG = 2**15  # rows; reading such a column where it lies beats gathering it with others
_FEWEST_ROWS = 2**10  # in a slab, since cutting each column has a cost of its own


@dataclass(frozen=True)
class ColumnMatrix:
    read: Callable[[slice, slice], NDArray[Any]]  # some rows of some columns
    shape: Ints
    dtype: DType  # a float type that holds them all

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def strides(self) -> Ints:
        """Those of a Fortran-order matrix."""
        return dense_strides(self.shape, self.itemsize, (1, 2))

    def __getitem__(self, slab: Any) -> Any:
        return self.read(*slab[:2])

    def whole(self) -> NDArray[Any]:
        return self.read(slice(None), slice(None))

    def slabs(self, across: int) -> Iterator[Slab]:
        """Groups of whole rows, if `across` is 0, or of whole columns."""
        rows, columns = self.shape
        if across == 0:
            step = max(SLAB_ELEMENTS // columns, _FEWEST_ROWS)
        else:
            step = 1 if rows >= LONG else SLAB_ELEMENTS // rows
        for start in range(0, self.shape[across], step):
            yield slab_along([slice(start, start + step)], [across], 2)
