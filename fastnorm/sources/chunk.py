"""`Chunk`: some data in memory as engines read it, and the way from a result back to its kind."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from fastnorm.arrays import sparse
from fastnorm.arrays.columns import ColumnMatrix
from fastnorm.arrays.containers import is_instance
from fastnorm.arrays.frames import Frame, PandasFrame, frame_of, is_series
from fastnorm.arrays.output import check_out, float_dtype, prepare_output, unwrap
from fastnorm.arrays.sparse import is_sparse
from fastnorm.core.dtypes import is_wide_integer, result_dtype
from fastnorm.core.schema import Schema, result_names
from fastnorm.core.types import Array, Data, Ints, Names
from fastnorm.engines.cpu.sparse import copy_of_indices, may_have_repeats
from fastnorm.engines.protocol import Engine

# Transforms a chunk into `out`, or into a new array if that is None.
ChunkFunction: TypeAlias = Callable[["Chunk", Data], Data]


class Chunk:
    """An array or tensor `data`, whose memory is `x`. Subclasses are for other kinds of data."""

    names: Names = None  # of its columns
    # Its source sets these.
    schema: Schema
    axes: Ints  # the reduced ones
    weights: Data = None
    preceding: float = 0  # how many samples came before, or infinity if chunks come in no order

    def __init__(self, data: Data, x: Array, mask: Array | None = None) -> None:
        self.data, self.x, self.mask = data, x, mask

    def gathered(self) -> Self:
        """With separate columns copied into one array."""
        if isinstance(self.x, ColumnMatrix):
            self.x = self.x.whole()
        return self

    def wide_integers(self) -> Any:
        """Whether it holds 64-bit integers: one flag, or one for each column."""
        return is_wide_integer(self.x.dtype)

    def integer_ranges(self) -> Any:
        """Each feature's range before rounding to float64, or 0 where that is not known."""
        if not (isinstance(self.x, np.ndarray) and is_wide_integer(self.x.dtype)):
            return 0
        values = self.x if self.mask is None else np.ma.array(self.x, mask=self.mask)
        return np.ma.filled(values.max(self.axes) - values.min(self.axes), 0).ravel()

    def labels(self, axis: int) -> Any:
        """The pandas index along an axis, if it has one."""
        return None

    def output(self, out: Data, dtype: Any, engine: Engine, shape: Any = None) -> tuple[Any, Any]:
        """The result, and the memory to write it to."""
        if isinstance(self.x, ColumnMatrix):
            chosen = self.x.dtype if dtype is None else float_dtype(dtype)
            return (np.empty(shape or self.x.shape, chosen, "F"),) * 2
        return prepare_output(self.data, self.x, self.mask, out, dtype, engine, shape)

    def restore(self, result: Data, target: Schema) -> Data:
        """A new result, which has the schema `target`, as the kind of data that came in."""
        return result

    def map(self, function: ChunkFunction, target: Schema | None, out: Data = None) -> Data:
        if out is not None:
            return function(self.gathered(), out)  # separate columns could overlap it unseen
        return self.restore(function(self, None), target or self.schema)


class FrameChunk(Chunk):
    """The columns at `places`."""

    names: tuple[str, ...]

    def __init__(self, frame: Frame, places: Sequence[int]) -> None:
        super().__init__(None, frame.values(places))
        self.frame, self.places = frame, places
        self.names = tuple(frame.headings[i] for i in places)

    def wide_integers(self) -> Any:
        wide = set(filter(is_wide_integer, set(self.frame.dtypes)))
        return bool(wide) and np.array([self.frame.dtypes[i] in wide for i in self.places])

    def integer_ranges(self) -> Any:
        pairs = zip(self.places, self.wide_integers(), strict=True)
        ranges = [float(self.frame.exact_range(place)) if wide else 0 for place, wide in pairs]
        return ranges if self.axes == (0,) else 0

    def labels(self, axis: int) -> Any:
        if not isinstance(self.frame, PandasFrame):
            return None
        return self.frame.native.columns[list(self.places)] if axis else self.frame.native.index

    def restore(self, result: Data, target: Schema) -> Data:
        if result.ndim != 2 or len(result) != self.x.shape[0]:
            return result  # its rows are no longer the frame's
        names = result_names(self.names, target, result.shape[1])
        return self.frame.rebuilt(self.names, names, result)


def _frame(native: Data) -> Frame:
    frame = frame_of(native)
    assert frame
    return frame


class _SeriesChunk(FrameChunk):
    """A column, or one sample."""

    def __init__(self, series: Data) -> None:
        frame = _frame(series.to_frame())
        super().__init__(frame, frame.find(frame.headings))
        self.x, self.names, self._series = self.gathered().x[:, 0], (), series

    def restore(self, result: Data, target: Schema) -> Data:
        if result.shape != self.x.shape:
            return type(self._series)(result)
        new = self.frame.rebuilt(self.frame.headings, self.frame.headings, result[:, None])
        return new.iloc[:, 0].rename(self._series.name) if hasattr(new, "iloc") else new.to_series()


class _RowChunk(FrameChunk):
    """A pandas Series whose labels are the names of columns."""

    def __init__(self, row: Data, wanted: Names) -> None:
        frame = _frame(row.to_frame().T.infer_objects())
        super().__init__(frame, frame.find(wanted))
        self.x = self.gathered().x[0]

    def restore(self, result: Data, target: Schema) -> Data:
        names = result_names(self.names, target, len(result))
        return self.frame.rebuilt(self.names, names, result[None]).iloc[0]


class _SparseChunk(Chunk):
    def __init__(self, data: Data, argument: str) -> None:
        matrix = data if data.format in ("csr", "csc") else data.tocsr()
        x = sparse.view_of(matrix, argument)
        if may_have_repeats(x, argument):  # they stand for their sum
            matrix = matrix.copy()
            matrix.has_canonical_format = matrix.has_sorted_indices = False
            matrix.sum_duplicates()
            x = sparse.view_of(matrix, argument)
        super().__init__(data, x)
        self._matrix = matrix

    def output(self, out: Data, dtype: Any, engine: Engine, shape: Any = None) -> tuple[Any, Any]:
        x, chosen = self.x, None if dtype is None else float_dtype(dtype)
        if out is None:
            chosen = result_dtype(x.dtype) if chosen is None else chosen
            if chosen.itemsize < 4 or not chosen.isnative:
                raise TypeError(f"a sparse result must be float32 or float64, not {chosen}")
            values = np.empty(len(x.values), chosen)
            # Its own indices, or sorting one of the two matrices would scramble the other.
            out = type(self._matrix)((values, copy_of_indices(x), x.starts.copy()), x.shape)
            return out, x.with_values(out.data)
        if getattr(out, "format", None) != self._matrix.format or out.shape != x.shape:
            raise TypeError("for a sparse x, out must be CSR or CSC like x, and of its shape")
        check_out(out.data, out.data, chosen, out.data.shape)
        stored = out.indices[: len(x.values)]
        if out is self.data and out is not self._matrix:
            out.data, out.indices, out.indptr = x.values, x.indices, x.starts
        elif not (np.array_equal(out.indptr, x.starts) and np.array_equal(stored, x.indices)):
            raise ValueError("out must store the same entries as x")
        out.data = np.ascontiguousarray(out.data)
        target = x.with_values(out.data[: len(x.values)])
        check_out(target.values, x.values, chosen, x.values.shape)
        return out, target


def as_chunk(data: Data, argument: str, wanted: Names = None) -> Chunk:
    """`wanted` picks a frame's columns, which by default are its numeric ones."""
    if type(data) is np.ndarray and data.dtype.char in "?bBhHiIlLefd":  # the usual case, quickly
        return Chunk(data, data)
    if isinstance(data, Chunk):
        return data
    if frame := frame_of(data):
        return FrameChunk(frame, frame.find(wanted))
    if is_series(data):
        labelled = wanted and is_instance(data, "pandas", "Series")
        if labelled and not set(wanted or ()).isdisjoint(map(str, data.index)):
            return _RowChunk(data, wanted)
        return _SeriesChunk(data)
    return _SparseChunk(data, argument) if is_sparse(data) else Chunk(data, *unwrap(data, argument))
