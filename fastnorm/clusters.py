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

from fastnorm import backend
from fastnorm.arrays import unwrap
from fastnorm.axes import (
    Axes,
    Names,
    Pattern,
    names_of,
    pattern_of,
    reduced_axes,
    result_names,
    result_shape,
)
from fastnorm.containers import Data, is_instance
from fastnorm.formulas.sieve import Tree, merged_tallies
from fastnorm.layout import Ints
from fastnorm.weights import aligned_shape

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


def _columns(frame: Data, wanted: Sequence[Any] | None) -> list[Any]:
    """The frame's own labels for the wanted names, or for all its numeric columns."""
    labels = {str(label): label for label in frame.columns}
    if wanted is None:
        return [label for label, dtype in frame.dtypes.items() if dtype.kind in "iuf"]
    if absent := [name for name in wanted if str(name) not in labels]:
        raise ValueError(f"the DataFrame has no column {absent[0]!r}, among {list(labels)}")
    return [labels[str(name)] for name in wanted]


def _values(part: Any) -> Any:
    single = (
        all(str(dtype).lower() == "float32" for dtype in part.dtypes) if part.ndim == 2 else False
    )
    return part.to_numpy(np.float32 if single else np.float64, na_value=np.nan)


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
        self.names: Names = None
        if _is_frame(data):
            labels = _columns(data, columns)
            if not labels:
                raise ValueError("the DataFrame has no numeric columns")
            data, self.names = data[labels], tuple(map(str, labels))
        elif columns is not None:
            raise ValueError("columns is for tables in files and Dask DataFrames")
        data = _as_array(data)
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


def _as_array(data: Data) -> Data:
    """A DataFrame's partitions as the blocks of an array, of unknown lengths."""
    if hasattr(data, "numblocks"):
        return data
    array, blank = importlib.import_module("dask.array"), _values(data._meta)
    parts = (sys.modules["dask"].delayed(_values)(part) for part in data.to_delayed())
    return array.concatenate(
        [array.from_delayed(p, (np.nan, *blank.shape[1:]), blank.dtype) for p in parts]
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


def _on_frame(part: Any, function: Any, labels: list[Any], target: Pattern) -> Any:
    results = _alone(function, _values(part[labels]))
    names, known = (
        result_names(map(str, labels), target, results.shape[1]),
        {str(n): n for n in labels},
    )
    part = part.drop(columns=[label for label in labels if str(label) not in names])
    for name, values in zip(names, results.T, strict=True):
        part[known.get(name, name)] = values
    return part


def _on_series(part: Any, function: Any) -> Any:
    return type(part)(_alone(function, _values(part)), part.index, name=part.name)


def _refuse_out(out: Data | None) -> None:
    if out is not None:
        raise TypeError("out cannot be used with Dask, whose results are lazy")


def lazily(
    function: Callable[[Any], Any], data: Data, ends: tuple[Pattern, Pattern], out: Data | None
) -> Data:
    """Map a function of whole samples over the blocks. It goes between the patterns `ends`."""
    _refuse_out(out)
    shipped = sys.modules["dask"].delayed(function, traverse=False)  # once, not with each task
    if _is_frame(data):
        labels = _columns(data, names_of(ends[0]))
        meta = _on_frame(data._meta, function, labels, ends[1])
        return data.map_partitions(
            functools.partial(_on_frame, function=function, labels=labels, target=ends[1]),
            meta=meta,
        )
    if not hasattr(data, "numblocks"):
        return data.map_partitions(_on_series, function, meta=_on_series(data._meta, function))
    axes, kept = _reduced(data, ends[0], None)
    x = _whole_along(data, kept)
    blank = np.empty([0 if i in axes else size for i, size in enumerate(x.shape)], x.dtype)
    shape, out_axes = result_shape(blank.shape, axes, ends[1])
    indices = [axes[out_axes.index(i)] if i in out_axes else x.ndim + i for i in range(len(shape))]
    new_axes = {index: size for index, size in zip(indices, shape, strict=True) if index >= x.ndim}
    meta = np.empty((0,) * len(shape), function(blank).dtype)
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
