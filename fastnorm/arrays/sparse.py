"""A description of a SciPy matrix in CSR or CSC form."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from fastnorm.core.dtypes import DType
from fastnorm.core.layout import Ints


@dataclass(frozen=True)
class Compressed:
    """Stored values in *lines*, which are the rows of CSR and the columns of CSC."""

    values: NDArray[Any]
    indices: NDArray[Any]  # each value's place along its line
    starts: NDArray[Any]  # of each line, and then the end of the last
    shape: Ints
    line_axis: int  # the axis along which lines run

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def lines(self) -> int:
        return len(self.starts) - 1

    def holding(self, values: NDArray[Any]) -> "Compressed":
        return replace(self, values=values)

    def __getitem__(self, entry: Any) -> Any:
        """One stored value, from the slab that holds just it."""
        index = (*(cut.start for cut in entry[:-1]), 0)
        line = slice(*self.starts[index[1 - self.line_axis] :][:2])
        return self.values[line][self.indices[line] == index[self.line_axis]]

    def index_of(self, stored: int) -> Ints:
        """The index in the matrix of one of the stored values."""
        line, place = int(self.starts.searchsorted(stored, "right")) - 1, int(self.indices[stored])
        return (line, place) if self.line_axis else (place, line)[: len(self.shape)]


def is_sparse(data: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))
