"""The names of common types."""

import os
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Data = Any  # whatever the user passed
type Array = Any  # its memory: a NumPy array, DeviceArray, ColumnMatrix or SparseMatrix
type DType = np.dtype[Any]
type Floats = NDArray[np.float64]
type Ints = tuple[int, ...]
type Slab = tuple[Any, ...]  # a slice for each axis, then `...` so that it is always a view
type AxisLike = int | str | Sequence[int | str] | None
type Axes = tuple[int | str, ...] | None  # the reduced ones by place or name, or None for all
type Device = str | None
type FloatType = DTypeLike | None
type ColumnNames = Sequence[str] | None
type Names = tuple[str, ...] | None
type PathLike = str | os.PathLike[str]
type File = PathLike | BinaryIO
