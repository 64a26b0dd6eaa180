"""Data in memory, as the engines read it, and the way from their result back to its kind."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fastnorm import engines as backend
from fastnorm.arrays.columns import Columns
from fastnorm.arrays.containers import Array, Data, is_instance
from fastnorm.arrays.frames import Frame, column_names, frame_of, is_series
from fastnorm.arrays.output import check_out, float_dtype, prepare_output, unwrap
from fastnorm.arrays.sparse import Compressed, is_sparse
from fastnorm.core.dtypes import check_readable, result_dtype
from fastnorm.core.layout import Ints
from fastnorm.core.schema import Names, Pattern, named, result_names


class Intake:
    """An array or tensor `data`, whose memory is `x`."""

    names: Names = None

    def __init__(self, data: Data, x: Array, mask: Array | None = None) -> None:
        self.data, self.x, self.mask = data, x, mask

    def gathered(self) -> "Intake":
        """With separate columns copied into one array."""
        if isinstance(self.x, Columns):
            self.x = self.x.whole()
        return self

    def bound_for(self, out: Data | None) -> "Intake":
        """Ready to be written to `out`, which separate columns could overlap unseen."""
        return self if out is None else self.gathered()

    def named(self, pattern: Pattern) -> Pattern:
        """The pattern with the columns' names, if those are its features."""
        return named(pattern, self.names) if self.names and pattern[:1] == (None,) else pattern

    def output(
        self, out: Data | None, dtype: Any, engine: Any, shape: Ints | None = None
    ) -> tuple[Data, Array]:
        """The result, and the memory to write it to."""
        if isinstance(self.x, Columns):
            chosen = self.x.dtype if dtype is None else float_dtype(dtype)
            return (np.empty(shape or self.x.shape, chosen, "F"),) * 2
        return prepare_output(self.data, self.x, self.mask, out, dtype, engine, shape)

    def dressed(self, result: Data, pattern: Pattern) -> Data:
        """A new result, whose features are those of `pattern`, as the kind of data that came in."""
        return result


class _FrameIntake(Intake):
    names: tuple[str, ...]

    def __init__(self, frame: Frame, wanted: Names) -> None:
        places = frame.find(wanted)
        super().__init__(None, frame.values(places))
        self._frame, self.names = frame, tuple(frame.headings[i] for i in places)

    def dressed(self, result: Data, pattern: Pattern) -> Data:
        if result.ndim != 2 or len(result) != self.x.shape[0]:
            return result  # its rows are no longer the frame's
        names = result_names(self.names, pattern, result.shape[1])
        return self._frame.rebuilt(self.names, names, result)


class _SeriesIntake(Intake):
    """A column, or one sample."""

    def __init__(self, series: Data) -> None:
        frame = frame_of(series.to_frame())
        assert frame
        super().__init__(None, _FrameIntake(frame, frame.headings).gathered().x[:, 0])
        self._frame, self._series = frame, series

    def dressed(self, result: Data, pattern: Pattern) -> Data:
        if result.shape != self.x.shape:
            return type(self._series)(result)
        new = self._frame.rebuilt(self._frame.headings, self._frame.headings, result[:, None])
        return new.iloc[:, 0].rename(self._series.name) if hasattr(new, "iloc") else new.to_series()


class _RowIntake(_FrameIntake):
    """A pandas Series whose labels are the names of columns."""

    def __init__(self, row: Data, wanted: Names) -> None:
        frame = frame_of(row.to_frame().T.infer_objects())
        assert frame
        super().__init__(frame, wanted)
        self.x = self.gathered().x[0]

    def dressed(self, result: Data, pattern: Pattern) -> Data:
        names = result_names(self.names, pattern, len(result))
        return self._frame.rebuilt(self.names, names, result[None]).iloc[0]


def _compressed(matrix: Data, argument: str) -> Compressed:
    check_readable(matrix.dtype, argument)
    line_axis = matrix.ndim - 1 if matrix.format == "csr" else 0
    starts, lines = np.ascontiguousarray(matrix.indptr), (*matrix.shape, 1)[1 - line_axis]
    room = min(len(matrix.data), len(matrix.indices))
    if (
        len(starts) != lines + 1
        or starts[0]
        or starts[-1] > room
        or (starts[1:] < starts[:-1]).any()
    ):
        raise ValueError(f"{argument} is a damaged sparse matrix: its indptr does not fit its data")
    values, indices = (
        np.ascontiguousarray(each[: starts[-1]], each.dtype.newbyteorder("="))
        for each in (matrix.data, matrix.indices)
    )
    return Compressed(values, indices, starts, matrix.shape, line_axis)


class _SparseIntake(Intake):
    def __init__(self, data: Data, argument: str) -> None:
        matrix = data if data.format in ("csr", "csc") else data.tocsr()
        x = _compressed(matrix, argument)
        if backend.may_have_repeats(x, argument):  # they stand for their sum
            matrix = matrix.copy()
            matrix.has_canonical_format = matrix.has_sorted_indices = False
            matrix.sum_duplicates()
            x = _compressed(matrix, argument)
        super().__init__(data, x)
        self._matrix = matrix

    def output(
        self, out: Data | None, dtype: Any, engine: Any, shape: Ints | None = None
    ) -> tuple[Data, Array]:
        x, chosen = self.x, None if dtype is None else float_dtype(dtype)
        if out is None:
            chosen = result_dtype(x.dtype) if chosen is None else chosen
            if chosen.itemsize < 4 or not chosen.isnative:
                raise TypeError(f"a sparse result must be float32 or float64, not {chosen}")
            values = np.empty(len(x.values), chosen)
            # Its own indices, or sorting one of the two matrices would scramble the other.
            out = type(self._matrix)((values, engine.copy_of_indices(x), x.starts.copy()), x.shape)
            return out, x.holding(out.data)
        if getattr(out, "format", None) != self._matrix.format or out.shape != x.shape:
            raise TypeError("for a sparse x, out must be CSR or CSC like x, and of its shape")
        check_out(out.data, out.data, chosen, out.data.shape)
        if out is self.data and out is not self._matrix:
            out.data, out.indices, out.indptr = x.values, x.indices, x.starts
        elif out is not self.data and not all(
            map(np.array_equal, (out.indptr, out.indices[: len(x.values)]), (x.starts, x.indices))
        ):
            raise ValueError("out must store the same entries as x")
        out.data = np.ascontiguousarray(out.data)
        target = x.holding(out.data[: len(x.values)])
        check_out(target.values, x.values, chosen, x.values.shape)
        return out, target


def take(data: Data, argument: str, wanted: Names = None) -> Intake:
    """`wanted` picks a frame's columns, which by default are its numeric ones."""
    if type(data) is not np.ndarray:
        if isinstance(data, Intake):
            return data
        if isinstance(data, Columns):
            return Intake(None, data)
        if frame := frame_of(data):
            return _FrameIntake(frame, wanted)
        if is_series(data):
            labelled = wanted and is_instance(data, "pandas", "Series")
            if labelled and not set(wanted or ()).isdisjoint(map(str, data.index)):
                return _RowIntake(data, wanted)
            return _SeriesIntake(data)
        if is_sparse(data):
            return _SparseIntake(data, argument)
    return Intake(data, *unwrap(data, argument))


def take_columns(data: Data, columns: Sequence[str]) -> Intake:
    if not frame_of(data):
        raise ValueError("columns is for tables, and this data has no column names")
    return take(data, "data", column_names(columns))


class ColumnsOfChunks:
    """Some columns of each of several frames."""

    def __init__(self, chunks: Iterable[Data], columns: Sequence[str]) -> None:
        self._chunks, self._columns = chunks, columns

    def __iter__(self) -> Iterator[Intake]:
        return (take_columns(chunk, self._columns) for chunk in self._chunks)
