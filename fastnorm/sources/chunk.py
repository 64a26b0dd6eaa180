"""`Chunk`: some data in memory as engines read it, and the way from a result back to its kind."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from fastnorm.arrays import sparse
from fastnorm.arrays.columns import ColumnMatrix
from fastnorm.arrays.containers import in_kind, is_instance
from fastnorm.arrays.factorize import factorize
from fastnorm.arrays.frames import frame_of, is_series
from fastnorm.arrays.frames.base import OTHER, Frame
from fastnorm.arrays.frames.choice import AUTOMATIC, Choice, find_columns, plan_results
from fastnorm.arrays.frames.pandas import PandasFrame
from fastnorm.arrays.output import check_out, float_dtype, prepare_output, unwrap
from fastnorm.arrays.sparse import is_sparse
from fastnorm.core import missing
from fastnorm.core.dtypes import EXACT_INTEGERS, is_wide_integer, result_dtype
from fastnorm.core.groups import Codes, Column, Keys
from fastnorm.core.labels import Labels
from fastnorm.core.schema import Schema, element_names, result_names, spans
from fastnorm.core.types import Array, Data, Ints, Names
from fastnorm.engines.cpu.sparse import copy_of_indices, may_have_repeats
from fastnorm.engines.protocol import Engine

# Transforms a chunk into `out`, or into a new array if that is None.
type ChunkFunction = Callable[["Chunk", Data], Data]
_HEAD_CELLS = 2**14


class Chunk:
    """An array or tensor `data`, whose memory is `x`. Subclasses are for other kinds of data."""

    names: Names = None  # of its features, if it is a table
    lists: tuple[str, ...] = ()  # the columns whose elements are features
    labels: Labels | None = None  # of the dimensions of `x`
    # Its source sets these.
    schema: Schema
    axes: Ints  # the reduced ones
    weights: Data = None
    by: tuple[Data, ...] = ()  # its share of the labels that were given apart from the data
    keys: Keys | None = None  # each sample's group
    preceding: float = 0  # how many samples came before, or infinity if chunks come in no order

    def __init__(self, data: Data, x: Array, mask: Array | None = None) -> None:
        self.data, self.x, self.mask = data, x, mask

    def gathered(self) -> Self:
        """With separate columns copied into one array."""
        if isinstance(self.x, ColumnMatrix):
            self.x = self.x.whole()
        return self

    def column(self, name: str) -> Data:
        """A table's column, or a coordinate."""
        raise ValueError(
            f"this data has no column or coordinate {name!r}; pass the labels themselves as by="
        )

    def factorized(self, labels: Data) -> tuple[Codes, Column]:
        return factorize(labels)

    def chosen(self, choice: Choice, fitted: Schema | None) -> "Chunk":
        """With those of its columns, if they are not settled already."""
        return self

    def arrange(self, fitted: Schema, subsets: bool) -> None:
        """Bring labelled dimensions into the fitted order. With `subsets`, labels may be absent."""

    def mark_gaps(self, marks: missing.Marks) -> None:
        """Read NaN wherever one of the marks stands."""
        if not missing.numbers_among(marks):
            return
        if isinstance(x := self.x, ColumnMatrix):
            self.x = replace(x, read=lambda *slab: missing.with_gaps(x.read(*slab), marks))
        elif isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
            self.x = missing.with_gaps(x, marks)
        else:
            raise TypeError(
                f"the gap marks {list(marks)} cannot be looked for in sparse, bfloat16 or GPU "
                "data; pass a dense array on the host"
            )

    def wide_integers(self) -> Any:
        """Whether it holds 64-bit integers: one flag, or one for each column."""
        return is_wide_integer(self.x.dtype)

    def integer_ranges(self) -> Any:
        """Each feature's range before rounding to float64, or 0 where that is not known."""
        if not (isinstance(self.x, np.ndarray) and is_wide_integer(self.x.dtype)):
            return 0
        values = self.x if self.mask is None else np.ma.array(self.x, mask=self.mask)
        return np.ma.filled(values.max(self.axes) - values.min(self.axes), 0).ravel()

    def index(self, axis: int) -> Any:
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
        return in_kind(self.data, result)

    def map(self, function: ChunkFunction, target: Schema | None, out: Data = None) -> Data:
        if out is not None:
            return function(self.gathered(), out)  # separate columns could overlap it unseen
        return self.restore(function(self, None), target or self.schema)


class FrameChunk(Chunk):
    """Some of a table's columns."""

    names: tuple[str, ...]
    columns: tuple[str, ...] = ()

    def __init__(
        self, frame: Frame, columns: tuple[str, ...], fitted: Schema | None = None
    ) -> None:
        self.frame, self.columns, self.names = frame, columns, columns
        self.places = find_columns(frame.headings, columns, frame.title)
        nested = any(frame.dtypes[place] is OTHER for place in self.places)
        nested = bool(fitted.lists) if fitted and fitted.names else nested
        super().__init__(None, self._with_elements(fitted) if nested else frame.values(self.places))

    def _with_elements(self, fitted: Schema | None) -> Array:
        known = spans(fitted.names, fitted.lists) if fitted and fitted.names else {}
        parts, names = [], list[str]()
        for column, place in zip(self.columns, self.places, strict=True):
            span = known.get(column)
            length = span.stop - span.start if isinstance(span, slice) else None
            matrix = None if isinstance(span, int) else self.frame.elements(place, length)
            self.lists += () if matrix is None else (column,)
            names += [column] if matrix is None else element_names(column, matrix.shape[1])
            parts.append(self.frame.values([place])[:, :] if matrix is None else matrix)
        self.names = tuple(names)
        if fitted and fitted.names not in (None, self.names):
            raise ValueError(f"the columns {list(fitted.lists)} must hold lists like those fitted")
        common = np.result_type(*(result_dtype(part.dtype) for part in parts))
        return np.concatenate(parts, axis=1, dtype=common) if parts[1:] else parts[0]

    def wide_integers(self) -> Any:
        if self.lists:
            return super().wide_integers()
        wide = set(filter(is_wide_integer, set(self.frame.dtypes)))
        return bool(wide) and np.array([self.frame.dtypes[i] in wide for i in self.places])

    def integer_ranges(self) -> Any:
        if self.lists:
            return super().integer_ranges()
        pairs = zip(self.places, self.wide_integers(), strict=True)
        ranges = [float(self.frame.exact_range(place)) if wide else 0 for place, wide in pairs]
        return ranges if self.axes == (0,) else 0

    def column(self, name: str) -> Data:
        if name in self.columns:
            raise ValueError(f"the column {name!r} cannot be both a label and a feature")
        return self.frame.column(name)

    def identifiers(self) -> list[str]:
        """The columns whose first rows have integers that a float cannot hold."""
        if not np.any(wide := self.wide_integers()):
            return []
        head = self.x[: _HEAD_CELLS // len(self.names) + 1, :]
        large = ((head >= EXACT_INTEGERS) | (head <= -EXACT_INTEGERS)).any(axis=0)
        return [self.names[i] for i in np.flatnonzero(large & wide)]

    def index(self, axis: int) -> Any:
        if not isinstance(self.frame, PandasFrame) or (axis and self.lists):
            return None
        return self.frame.native.columns[self.places] if axis else self.frame.native.index

    def restore(self, result: Data, target: Schema) -> Data:
        if result.ndim != 2 or len(result) != len(self.frame):
            return result  # its rows are no longer the frame's
        names, results = result_names(self.names, target, result.shape[1]), result.T
        if lists := target.lists if target.names else self.lists:
            found = spans(names, lists)
            names, results = tuple(found), [result[:, span] for span in found.values()]
        used = dict(zip(self.columns, self.places, strict=True))
        return self.frame.rebuilt(plan_results(self.frame.headings, used, names), names, results)


def _frame(native: Data) -> Frame:
    frame = frame_of(native)
    assert frame is not None
    return frame


class _SeriesChunk(FrameChunk):
    """A column, or one sample."""

    def __init__(self, series: Data) -> None:
        frame = _frame(series.to_frame())
        self.frame, self.places, self.names, self._series = frame, [0], (), series
        Chunk.__init__(self, None, frame.values([0])[:, :][:, 0])

    def restore(self, result: Data, target: Schema) -> Data:
        if result.shape != self.x.shape:
            return type(self._series)(result)
        new = self.frame.rebuilt([(0, 0)], self.frame.headings, result[None])
        return new.iloc[:, 0].rename(self._series.name) if hasattr(new, "iloc") else new.to_series()


class _RowChunk(FrameChunk):
    """A pandas Series whose labels are the names of columns."""

    def __init__(self, row: Data, columns: tuple[str, ...], fitted: Schema | None) -> None:
        super().__init__(_frame(row.to_frame().T.infer_objects()), columns, fitted)
        self.x = self.gathered().x[0]

    def restore(self, result: Data, target: Schema) -> Data:
        return super().restore(result[None], target).iloc[0]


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


def wanted_columns(choice: Choice, fitted: Schema | None) -> Names:
    """None if they are yet to be chosen."""
    return (fitted and fitted.columns) or choice.named or choice.settled


def as_chunk(
    data: Data, argument: str, choice: Choice = AUTOMATIC, fitted: Schema | None = None
) -> Chunk:
    """A table's columns are those of `fitted`, if it has names, and else those of `choice`."""
    if type(data) is np.ndarray and data.dtype.char in "?bBhHiIlLefd":  # the usual case, quickly
        return Chunk(data, data)
    if isinstance(data, Chunk):
        return data.chosen(choice, fitted)
    wanted = wanted_columns(choice, fitted)
    if (frame := frame_of(data)) is not None:
        return FrameChunk(frame, wanted or frame.numeric(choice), fitted)
    if is_series(data):
        labelled = is_instance(data, "pandas", "Series")
        if wanted and labelled and not set(wanted).isdisjoint(map(str, data.index)):
            return _RowChunk(data, wanted, fitted)
        return _SeriesChunk(data)
    return _SparseChunk(data, argument) if is_sparse(data) else Chunk(data, *unwrap(data, argument))
