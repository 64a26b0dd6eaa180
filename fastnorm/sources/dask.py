"""Dask arrays and DataFrames: a fold is a tree of merges, and a map is lazy.

Dask runs a task on each core already, so every task keeps its kernels on its own thread.
"""

import abc
import copy
import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastnorm.arrays import xarray
from fastnorm.arrays.containers import is_instance
from fastnorm.core.optional import import_optional
from fastnorm.core.schema import Schema
from fastnorm.core.slabs import kept_items
from fastnorm.core.types import Data, Ints
from fastnorm.engines.cpu.runtime.threads import on_one_thread
from fastnorm.sources.chunk import Chunk, ChunkFunction
from fastnorm.sources.labelled import arranged, labelled_result
from fastnorm.sources.source import (
    NOT_A_TABLE,
    Merge,
    Reading,
    Result,
    Source,
    Summarize,
    merge_all,
)
from fastnorm.sources.weights import aligned_shape, by_dimension, by_label, by_position

_FAN_IN = 8


def _is_array(data: Data) -> bool:
    return is_instance(data, "dask.array", "Array")


def _with_known_shape(x: Data) -> Data:
    return x.copy().compute_chunk_sizes() if np.isnan(x.size) else x


def _summarize(reading: Reading, summarize: Callable[[Chunk], Any], block: Data, w: Data) -> Any:
    with on_one_thread():
        chunk = reading.chunk(block)
        chunk.weights, chunk.preceding = by_label(w, chunk), math.inf
        return summarize(chunk)


def _merge(merge: Callable[[Any, Any], Any], *parts: Any) -> Any:
    found = [part for part in parts if part is not None]
    with on_one_thread():  # a task that is run again must find its inputs unchanged
        return merge_all(merge, copy.deepcopy(found[:1]) + found[1:])


def _transform(
    reading: Reading, function: ChunkFunction, target: Schema | None, block: Data
) -> Data:
    with on_one_thread():
        return reading.chunk(block).map(function, target)


class _Collection(Source):
    """Its pieces are delayed."""

    @abc.abstractmethod
    def _weights(self, weights: Data) -> Iterable[Data]:
        """Those of each piece."""

    @abc.abstractmethod
    def _lazily(self, transform: Callable[[Data], Data], target: Schema | None) -> Data: ...

    def _fold(self, summarize: Summarize[Result], merge: Merge[Result]) -> Result | None:
        delayed, reading = sys.modules["dask"].delayed, self.reading._replace(weights=None)
        given = self.reading.weights
        weights = itertools.repeat(None) if given is None else self._weights(given)
        # As tasks of their own, the two functions are sent once to each worker.
        first = delayed(functools.partial(_summarize, reading, summarize), traverse=False)
        rest = delayed(functools.partial(_merge, merge), traverse=False)
        call = delayed(operator.call)
        parts = [call(first, *pair) for pair in zip(self.pieces(), weights, strict=False)]
        while len(parts) > 1:
            parts = [call(rest, *parts[i : i + _FAN_IN]) for i in range(0, len(parts), _FAN_IN)]
        return parts[0].compute()

    def map(self, function: ChunkFunction, target: Schema | None, out: Data = None) -> Data:
        if out is not None:
            raise TypeError("out cannot be used with Dask, whose results are lazy")
        return self._lazily(functools.partial(_transform, self.reading, function, target), target)


class DaskArray(_Collection):
    accepts = staticmethod(_is_array)

    def __init__(self, data: Data, reading: Reading) -> None:
        super().__init__(data, reading)
        if reading.choice.given:
            raise ValueError(NOT_A_TABLE)
        self._axes = reading.locate(data.shape)[1]  # their lengths need not be known
        self._kept = kept_items(range(data.ndim), self._axes)
        self.splits_samples = 0 in self._axes

    def schema(self) -> Schema | None:
        return self.reading.locate(self.data.shape)[0]

    def _whole_along(self, axes: Ints) -> Data:
        """Rechunked, if need be, so that no block cuts `axes`."""
        if all(self.data.numblocks[axis] == 1 for axis in axes):
            return self.data
        sizes = {axis: -1 if axis in axes else "auto" for axis in range(self.data.ndim)}
        return _with_known_shape(self.data).rechunk(sizes)

    def pieces(self) -> Iterable[Data]:
        return self._whole_along(self._kept).to_delayed().ravel()

    def _weights(self, weights: Data) -> Iterable[Data]:
        self.data = _with_known_shape(self.data)
        x = self._whole_along(self._kept)
        weights = weights.to_dask_array() if DaskFrame.accepts(weights) else weights
        weights = _with_known_shape(sys.modules["dask.array"].asarray(weights))
        shape = aligned_shape(weights.shape, x.shape, self._axes)
        chunks = tuple(1 if size == 1 else cuts for size, cuts in zip(shape, x.chunks, strict=True))
        blocks = weights.reshape(shape).rechunk(chunks).to_delayed()
        return np.broadcast_to(blocks, x.numblocks).ravel()

    def _lazily(self, transform: Callable[[Data], Data], target: Schema | None) -> Data:
        if target is None:
            x = self._whole_along(self._axes)
            return x.map_blocks(transform, meta=transform(np.empty((0,) * x.ndim, x.dtype)))
        x, axes = self._whole_along(self._kept), self._axes
        blank = np.empty([0 if i in axes else size for i, size in enumerate(x.shape)], x.dtype)
        shape, out_axes = target.with_samples_of(blank.shape, axes)
        kept = dict(zip(out_axes, axes, strict=True))
        indices = [kept.get(i, x.ndim + i) for i in range(len(shape))]
        return sys.modules["dask.array"].blockwise(
            *(operator.call, indices),
            *(sys.modules["dask"].delayed(transform, traverse=False), None, x, range(x.ndim)),
            new_axes={i: size for i, size in zip(indices, shape, strict=True) if i >= x.ndim},
            concatenate=True,
            meta=np.empty((0,) * len(shape), transform(blank).dtype),
        )


class LazyDataArray(Source):
    """One whose values are in Dask, or are in a file and are to stay lazy."""

    @staticmethod
    def accepts(data: Data) -> bool:
        return xarray.is_data_array(data) and xarray.is_lazy(data)

    def __init__(self, data: Data, reading: Reading) -> None:
        super().__init__(data, reading)
        import_optional("dask.array", "a lazy result")
        chunked = data if data.chunks else data.chunk("auto")
        self._way = arranged(xarray.labels_of(data), reading.schema, reading.subsets)
        values = self._way.apply(xarray.decoded(chunked.data, xarray.packing_of(data.attrs)))
        self._schema, self._axes = reading.locate(values.shape, self._way.labels)
        weights = reading.weights
        weights = (
            by_dimension(weights, self._way.labels) if xarray.is_data_array(weights) else weights
        )
        # A fit must know all its features. A one-call function fits each block's own.
        whole = reading.schema or not reading.transforming
        known = reading._replace(schema=self._schema, provisional=False, weights=weights)
        self._whole = DaskArray(values, known)
        self._blocks = (
            self._whole if whole else DaskArray(values, reading._replace(axes=self._axes))
        )
        self.splits_samples = self._whole.splits_samples

    def schema(self) -> Schema | None:
        return self._schema

    def pieces(self) -> Iterable[Data]:
        return self._whole.pieces()

    def _fold(self, summarize: Summarize[Result], merge: Merge[Result]) -> Result | None:
        return self._whole.fold(summarize, merge)

    def map(self, function: ChunkFunction, target: Schema | None, out: Data = None) -> Data:
        result, shape = self._blocks.map(function, target, out), self._blocks.data.shape
        schemas = self._schema, target or self._schema
        return xarray.rebuilt(
            self.data, *labelled_result(result, self._way, shape, self._axes, *schemas)
        )


class DaskFrame(_Collection):
    @staticmethod
    def accepts(data: Data) -> bool:
        return any(is_instance(data, "dask.dataframe", name) for name in ("DataFrame", "Series"))

    def __init__(self, data: Data, reading: Reading) -> None:
        blank = reading.chunk(data._meta)  # noqa: SLF001
        # The declared types choose the columns, whatever types a partition turns out to have.
        choice = reading.choice._replace(settled=blank.names or None)
        super().__init__(data, reading._replace(choice=choice))
        self.splits_samples = 0 in blank.axes

    def schema(self) -> Schema | None:
        return self.reading.chunk(self.data._meta).schema  # noqa: SLF001

    def _used(self) -> Data:
        data, names = self.data, set(self.reading.columns or ())
        data = data[[label for label in data.columns if str(label) in names]] if names else data
        return data if self.splits_samples else data.repartition(npartitions=1)

    def pieces(self) -> Iterable[Data]:
        return self._used().to_delayed()

    def _weights(self, weights: Data) -> Iterable[Data]:
        if self.accepts(weights) and weights.npartitions == self._used().npartitions:
            return weights.to_delayed()
        weights = weights.compute() if self.accepts(weights) else weights
        weights = _with_known_shape(weights) if _is_array(weights) else weights
        ends = np.cumsum(self._used().map_partitions(len).compute()).tolist()
        if np.shape(weights)[:1] in ((), (1,)) or len(ends) == 1:
            return itertools.repeat(weights)
        if len(weights) != ends[-1]:
            raise ValueError(f"weights has {len(weights)} entries for {ends[-1]} rows")
        return [by_position(weights)[a:b] for a, b in itertools.pairwise([0, *ends])]

    def _lazily(self, transform: Callable[[Data], Data], target: Schema | None) -> Data:
        if target is None and self.splits_samples:
            raise ValueError("for a Dask DataFrame this works only along its rows, with axis=1")
        return self.data.map_partitions(transform, meta=transform(self.data._meta))  # noqa: SLF001
