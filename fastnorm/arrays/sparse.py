"""A description of a SciPy matrix in CSR or CSC form."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnorm.core.dtypes import check_readable
from fastnorm.core.types import DType, Ints


@dataclass(frozen=True)
class SparseMatrix:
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

    def with_values(self, values: NDArray[Any]) -> "SparseMatrix":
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


def view_of(matrix: Any, argument: str) -> SparseMatrix:
    """The arrays of a CSR or CSC matrix. Its `indptr` is checked here, but not its indices."""
    check_readable(matrix.dtype, argument)
    line_axis = matrix.ndim - 1 if matrix.format == "csr" else 0
    starts, lines = np.ascontiguousarray(matrix.indptr), (*matrix.shape, 1)[1 - line_axis]
    room, falls = min(len(matrix.data), len(matrix.indices)), (starts[1:] < starts[:-1]).any()
    if len(starts) != lines + 1 or starts[0] or starts[-1] > room or falls:
        raise ValueError(f"{argument} is a damaged sparse matrix: its indptr does not fit its data")
    used = matrix.data[: starts[-1]], matrix.indices[: starts[-1]]
    values, indices = (np.ascontiguousarray(each, each.dtype.newbyteorder("=")) for each in used)
    return SparseMatrix(values, indices, starts, matrix.shape, line_axis)


def is_sparse(data: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))
