"""The names of common types."""

import os
from collections.abc import Sequence
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Data: TypeAlias = Any  # whatever the user passed
Array: TypeAlias = Any  # its memory: a NumPy array, DeviceArray, ColumnMatrix or SparseMatrix
DType: TypeAlias = np.dtype[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = tuple[int, ...]
Slab: TypeAlias = tuple[Any, ...]  # a slice for each axis, then `...` so that it is always a view
AxisLike: TypeAlias = int | str | Sequence[int | str] | None
Axes: TypeAlias = tuple[int | str, ...] | None  # the reduced ones by place or name, or None for all
Device: TypeAlias = str | None
FloatType: TypeAlias = DTypeLike | None
ColumnNames: TypeAlias = Sequence[str] | None
Names: TypeAlias = tuple[str, ...] | None
PathLike: TypeAlias = str | os.PathLike[str]
File: TypeAlias = PathLike | BinaryIO
