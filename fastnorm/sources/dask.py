"""Dask arrays and DataFrames: reductions are trees of the usual merge, and transforms are lazy.

Dask runs a task on each core already, so every task keeps its kernels on its own thread.
"""

import functools
import importlib
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastnorm import engines as backend
from fastnorm.arrays.containers import Data, is_instance
from fastnorm.arrays.output import unwrap
from fastnorm.core.dtypes import result_dtype
from fastnorm.core.layout import Ints
from fastnorm.core.schema import Axes, Names, Pattern, pattern_of, reduced_axes, result_shape
from fastnorm.formulas.radix import Tree, merged_tallies
from fastnorm.sources.chunk import take, take_columns
from fastnorm.sources.weights import aligned_shape

_FAN_IN = 8


def _is_frame(data: Data) -> bool:
    return is_instance(data, "dask.dataframe", "DataFrame")


def is_dask(data: Data) -> bool:
    return "dask" in sys.modules and (
        _is_frame(data)
        or is_instance(data, "dask.array", "Array")
        or is_instance(data, "dask.dataframe", "Series")
    )


def _alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with backend.on_one_thread():
        return function(*arguments)


def _values(part: Any, names: Names, dtype: Any = None) -> Any:
    return np.asarray(take(part, "data", names).gathered().x, dtype)


def _known(x: Data) -> Data:
    return x.copy().compute_chunk_sizes() if np.isnan(x.size) else x


def _whole_along(x: Data, axes: Ints) -> Data:
    """Rechunked, if need be, so that no block cuts `axes`."""
    if all(x.numblocks[axis] == 1 for axis in axes):
        return x
    return _known(x).rechunk({axis: -1 if axis in axes else "auto" for axis in range(x.ndim)})


def _reduced(x: Data, pattern: Pattern | None, axis: Axes) -> tuple[Ints, Ints]:
    """The reduced and the kept axes. The lengths of the first need not be known."""
    shape = tuple(0 if np.isnan(size) else size for size in x.shape)
    axes = reduced_axes(
        shape, pattern_of(shape, axis) if pattern is None else pattern, "x", batches=True
    )
    return axes, tuple(i for i in range(x.ndim) if i not in axes)


class Blocks:
    """A collection as delayed NumPy blocks of whole samples. It is also an engine for quantiles."""

    def __init__(self, data: Data, axis: Axes, columns: Sequence[str] | None = None) -> None:
        self._dask = sys.modules["dask"]
        blank = data._meta
        taken = take(blank, "data") if columns is None else take_columns(blank, columns)
        self.names = taken.names
        if self.names:
            data = data[[label for label in data.columns if str(label) in self.names]]
        data = _as_array(data, self.names)
        self.axes, kept = _reduced(data, None, axis)
        self._array = _whole_along(data, kept)

    def _reduce(
        self, each: Callable[..., Any], merge: Callable[[Any, Any], Any], *columns: Any
    ) -> Any:
        delayed = self._dask.delayed
        parts = [
            delayed(_alone)(each, *row)
            for row in zip(self._array.to_delayed().ravel(), *columns, strict=True)
        ]
        while len(parts) > 1:
            groups = (parts[i : i + _FAN_IN] for i in range(0, len(parts), _FAN_IN))
            parts = [delayed(_alone)(functools.reduce, merge, group) for group in groups]
        return parts[0].compute()

    def summarize(self, summarize: Callable[[Any, Any], Any], weights: Data | None) -> Any:
        """The sum of `summarize(block, weights)` over the blocks."""
        x = self._array
        if weights is None:
            return self._reduce(summarize, operator.add, [None] * x.npartitions)
        self._array = x = _known(x)
        weights = _known(
            _as_array(weights) if is_dask(weights) else sys.modules["dask.array"].asarray(weights)
        )
        shape = aligned_shape(weights.shape, x.shape, self.axes)
        chunks = tuple(1 if size == 1 else cuts for size, cuts in zip(shape, x.chunks, strict=True))
        blocks = np.broadcast_to(weights.reshape(shape).rechunk(chunks).to_delayed(), x.numblocks)
        return self._reduce(summarize, operator.add, blocks.ravel())

    def _shared(self, *values: Any) -> list[list[Any]]:
        return [
            [self._dask.delayed(value, traverse=False)] * self._array.npartitions
            for value in values
        ]

    def tally(self, x: None, mask: None, axes: Ints, tree: Tree) -> Any:
        return self._reduce(
            functools.partial(_tally, axes),
            functools.partial(merged_tallies, tree.leaves),
            *self._shared(tree),
        )

    def collect(
        self, x: None, mask: None, axes: Ints, tree: Tree, cursors: Any, ends: Any, candidates: Any
    ) -> None:
        found = self._reduce(
            functools.partial(_collect, axes), _chained, *self._shared(tree, cursors, ends)
        )
        leaves, values = found
        counts = np.bincount(leaves, minlength=len(cursors))
        if np.array_equal(counts, ends - cursors):
            candidates[_places(cursors, counts)] = values[np.argsort(leaves, kind="stable")]
        cursors += counts


def _as_array(data: Data, names: Names = None) -> Data:
    """A DataFrame's partitions as the blocks of an array, of unknown lengths."""
    if hasattr(data, "numblocks"):
        return data
    array, blank = importlib.import_module("dask.array"), _values(data._meta, names)
    dtype = result_dtype(blank.dtype)  # a float, since any partition may have gaps
    parts = (sys.modules["dask"].delayed(_values)(p, names, dtype) for p in data.to_delayed())
    return array.concatenate(
        [array.from_delayed(p, (np.nan, *blank.shape[1:]), dtype) for p in parts]
    )


def _tally(axes: Ints, block: Data, tree: Tree) -> Any:
    x, mask = unwrap(block, "data")
    copies = backend.choose(x, None).tally(x, mask, axes, tree) if x.size else tree.empty_tallies(1)
    return merged_tallies(tree.leaves, copies)


def _places(starts: Any, counts: Any) -> Any:
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def _collect(axes: Ints, block: Data, tree: Tree, starts: Any, ends: Any) -> tuple[Any, Any]:
    """Each candidate in a block, and its leaf."""
    (x, mask), cursors, room = unwrap(block, "data"), starts.copy(), np.empty(ends[-1])
    if x.size:
        backend.choose(x, None).collect(x, mask, axes, tree, cursors, ends, room)
    counts = np.minimum(cursors, ends) - starts
    return np.repeat(np.arange(len(counts)), counts), room[_places(starts, counts)]


def _chained(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(np.concatenate, zip(a, b, strict=True)))


def _refuse_out(out: Data | None) -> None:
    if out is not None:
        raise TypeError("out cannot be used with Dask, whose results are lazy")


def lazily(
    function: Callable[[Any], Any], data: Data, ends: tuple[Pattern, Pattern], out: Data | None
) -> Data:
    """Map a function of whole samples over the blocks. It goes between the patterns `ends`."""
    _refuse_out(out)
    if not hasattr(data, "numblocks"):
        return data.map_partitions(functools.partial(_alone, function), meta=function(data._meta))
    axes, kept = _reduced(data, ends[0], None)
    x = _whole_along(data, kept)
    blank = np.empty([0 if i in axes else size for i, size in enumerate(x.shape)], x.dtype)
    shape, out_axes = result_shape(blank.shape, axes, ends[1])
    indices = [axes[out_axes.index(i)] if i in out_axes else x.ndim + i for i in range(len(shape))]
    new_axes = {index: size for index, size in zip(indices, shape, strict=True) if index >= x.ndim}
    meta = np.empty((0,) * len(shape), function(blank).dtype)
    shipped = sys.modules["dask"].delayed(function, traverse=False)  # once, not with each task
    blockwise = sys.modules["dask.array"].blockwise
    return blockwise(
        _alone,
        indices,
        shipped,
        None,
        x,
        range(x.ndim),
        new_axes=new_axes,
        concatenate=True,
        meta=meta,
    )


def by_slices(function: Callable[[Any], Any], data: Data, axis: Axes, out: Data | None) -> Data:
    """Map a function that needs whole slices along `axis`, such as rows, over the blocks."""
    _refuse_out(out)
    if not hasattr(data, "numblocks"):
        if not _is_frame(data) or axis not in ((1,), (-1,)):
            raise ValueError("for a Dask DataFrame this works only along its rows, with axis=1")
        return lazily(function, data, ((), ()), None)
    x = _whole_along(data, _reduced(data, None, axis)[0])
    return x.map_blocks(
        functools.partial(_alone, function), meta=function(np.empty((0,) * x.ndim, x.dtype))
    )
