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
from fastnorm.core.groups import Groups, Keys
from fastnorm.core.optional import import_optional
from fastnorm.core.schema import Schema
from fastnorm.core.slabs import kept_items
from fastnorm.core.types import Data, Ints
from fastnorm.engines.cpu.runtime.threads import on_one_thread
from fastnorm.sources.chunk import Chunk, ChunkFunction
from fastnorm.sources.keys import keys_for, parts_of
from fastnorm.sources.labelled import arranged, labelled_result
from fastnorm.sources.source import NOT_A_TABLE, Merge, Reading, Source, Step, Summarize, merge_all
from fastnorm.sources.weights import aligned_shape, by_dimension, by_label, by_position

_FAN_IN = 8


def _is_array(data: Data) -> bool:
    return is_instance(data, "dask.array", "Array")


def _with_known_shape(x: Data) -> Data:
    return x.copy().compute_chunk_sizes() if np.isnan(x.size) else x


def _chunk(reading: Reading, groups: Groups | None, block: Data, codes: Any) -> Chunk:
    chunk = reading.chunk(block)
    chunk.keys = Keys(np.asarray(codes), groups) if groups else chunk.keys
    return chunk


def _summarize(
    read: Any, summarize: Callable[[Chunk], Any], block: Data, w: Data, codes: Any
) -> Any:
    with on_one_thread():
        chunk = read(block, codes)
        chunk.weights, chunk.preceding = by_label(w, chunk), math.inf
        return summarize(chunk)


def _step(read: Any, step: Step, state: Any, block: Data, codes: Any) -> tuple[Any, Data]:
    state = copy.deepcopy(state)  # a task that is run again must find its inputs unchanged
    with on_one_thread():
        return state, read(block, codes).map(functools.partial(step, state), None)


def _merge(merge: Callable[[Any, Any], Any], *parts: Any) -> Any:
    found = [part for part in parts if part is not None]
    with on_one_thread():  # a task that is run again must find its inputs unchanged
        return merge_all(merge, copy.deepcopy(found[:1]) + found[1:])


def _transform(
    read: Any, function: ChunkFunction, target: Schema | None, block: Data, codes: Any = None
) -> Data:
    with on_one_thread():
        return read(block, codes).map(function, target)


class _Collection(Source):
    """Its pieces are delayed."""

    _keys: Keys | None = None  # of all the data, if its labels were given apart from it

    @property
    def _read(self) -> Any:
        reading = self.reading._replace(weights=None, by=None)
        return functools.partial(_chunk, reading, self._keys and self._keys.groups)

    def _codes(self) -> Iterable[Any]:
        return self._weights(self._keys.codes) if self._keys else itertools.repeat(None)

    @abc.abstractmethod
    def _scanned(
        self, step: Callable[[Data, Any], Any], blank: Callable[[Data, Any], Data]
    ) -> Data:
        """The result of calling `step` on each delayed block and its codes, in order."""

    def scan(self, step: Step, state: Any, out: Data = None) -> tuple[Any, Data]:
        if out is not None:
            raise TypeError("out cannot be used with Dask, whose results are lazy")
        delayed, run = sys.modules["dask"].delayed, functools.partial(_step, self._read, step)
        states = [delayed(copy.deepcopy(state), traverse=False)]

        def following(block: Data, codes: Any) -> Any:
            after, result = delayed(operator.call, nout=2)(
                delayed(run, traverse=False), states[-1], block, codes
            )
            states.append(after)
            return result

        result = self._scanned(following, lambda block, codes: run(state, block, codes)[1])
        return states[-1], result

    @abc.abstractmethod
    def _weights(self, weights: Data) -> Iterable[Data]:
        """Those of each piece."""

    @abc.abstractmethod
    def _lazily(self, transform: Callable[..., Data], target: Schema | None) -> Data: ...

    def _fold[Result](self, summarize: Summarize[Result], merge: Merge[Result]) -> Result | None:
        delayed, codes = sys.modules["dask"].delayed, self._codes()
        given = self.reading.weights
        weights = itertools.repeat(None) if given is None else self._weights(given)
        # As tasks of their own, the two functions are sent once to each worker.
        first = delayed(functools.partial(_summarize, self._read, summarize), traverse=False)
        rest = delayed(functools.partial(_merge, merge), traverse=False)
        call = delayed(operator.call)
        parts = [call(first, *own) for own in zip(self.pieces(), weights, codes, strict=False)]
        while len(parts) > 1:
            parts = [call(rest, *parts[i : i + _FAN_IN]) for i in range(0, len(parts), _FAN_IN)]
        return parts[0].compute()

    def map(self, function: ChunkFunction, target: Schema | None, out: Data = None) -> Data:
        if out is not None:
            raise TypeError("out cannot be used with Dask, whose results are lazy")
        return self._lazily(functools.partial(_transform, self._read, function, target), target)


class DaskArray(_Collection):
    accepts = staticmethod(_is_array)

    def __init__(self, data: Data, reading: Reading) -> None:
        super().__init__(data, reading)
        if reading.choice.given:
            raise ValueError(NOT_A_TABLE)
        self._axes = reading.locate(data.shape)[1]  # their lengths need not be known
        self._kept = kept_items(range(data.ndim), self._axes)
        self.splits_samples = 0 in self._axes
        if reading.choice.by:
            raise ValueError("a Dask array has no columns; pass the labels themselves as by=")
        if isinstance(reading.by, Keys):
            self._keys = reading.by
        elif reading.by is not None:
            self.data = _with_known_shape(data)
            self._keys = keys_for(parts_of(reading.by), self.data.shape, self._axes, None)
        self.splits_samples |= bool(self._keys)

    def _blank(self, x: Data) -> tuple[Data, Any]:
        shape = [0 if i in self._axes else size for i, size in enumerate(x.shape)]
        return np.empty(shape, x.dtype), np.zeros([int(size > 0) for size in shape], int)

    def _scanned(
        self, step: Callable[[Data, Any], Any], blank: Callable[[Data, Any], Data]
    ) -> Data:
        self.data = _with_known_shape(self.data)
        library, x, (axis,) = sys.modules["dask.array"], self._whole_along(self._kept), self._axes
        dtype, blocks = blank(*self._blank(x)).dtype, []
        for block, codes, length in zip(self.pieces(), self._codes(), x.chunks[axis], strict=False):
            shape = *x.shape[:axis], length, *x.shape[axis + 1 :]
            blocks.append(library.from_delayed(step(block, codes), shape, dtype))
        return library.concatenate(blocks, axis)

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

    def _lazily(self, transform: Callable[..., Data], target: Schema | None) -> Data:
        if target is None:
            x = self._whole_along(self._axes)
            return x.map_blocks(transform, meta=transform(np.empty((0,) * x.ndim, x.dtype)))
        x, axes = self._whole_along(self._kept), self._axes
        (blank, no_codes), codes = self._blank(x), []
        if self._keys:
            cuts = tuple(
                1 if n == 1 else own
                for n, own in zip(self._keys.codes.shape, x.chunks, strict=True)
            )
            codes = [sys.modules["dask.array"].from_array(self._keys.codes, cuts), range(x.ndim)]
        shape, out_axes = target.with_samples_of(blank.shape, axes)
        kept = dict(zip(out_axes, axes, strict=True))
        indices = [kept.get(i, x.ndim + i) for i in range(len(shape))]
        return sys.modules["dask.array"].blockwise(
            *(operator.call, indices),
            *(
                sys.modules["dask"].delayed(transform, traverse=False),
                None,
                x,
                range(x.ndim),
                *codes,
            ),
            new_axes={i: size for i, size in zip(indices, shape, strict=True) if i >= x.ndim},
            concatenate=True,
            meta=np.empty((0,) * len(shape), transform(blank, no_codes).dtype),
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
        if (names := reading.choice.by) or reading.by is not None:
            parts = (
                [xarray.coordinate(data, name) for name in names] if names else parts_of(reading.by)
            )
            keys = keys_for(parts, values.shape, self._axes, self._way.labels, names)
            known, whole = known._replace(choice=reading.choice._replace(by=None), by=keys), True
        self._whole = DaskArray(values, known)
        self._blocks = (
            self._whole if whole else DaskArray(values, reading._replace(axes=self._axes))
        )
        self.splits_samples = self._whole.splits_samples

    def schema(self) -> Schema | None:
        return self._schema

    def pieces(self) -> Iterable[Data]:
        return self._whole.pieces()

    def _fold[Result](self, summarize: Summarize[Result], merge: Merge[Result]) -> Result | None:
        return self._whole.fold(summarize, merge)

    def _rebuilt(self, result: Data, target: Schema) -> Data:
        given = self._way, self._blocks.data.shape, self._axes, self._schema
        return xarray.rebuilt(self.data, *labelled_result(result, *given, target))

    def scan(self, step: Step, state: Any, out: Data = None) -> tuple[Any, Data]:
        state, result = self._whole.scan(step, state, out)
        return state, self._rebuilt(result, self._schema)

    def map(self, function: ChunkFunction, target: Schema | None, out: Data = None) -> Data:
        source = self._whole if target else self._blocks
        return self._rebuilt(source.map(function, target, out), target or self._schema)


class DaskFrame(_Collection):
    @staticmethod
    def accepts(data: Data) -> bool:
        return any(is_instance(data, "dask.dataframe", name) for name in ("DataFrame", "Series"))

    def __init__(self, data: Data, reading: Reading) -> None:
        if reading.by is not None:
            raise ValueError("for a Dask DataFrame, by must name some of its columns")
        blank = reading.chunk(data._meta)  # noqa: SLF001
        # The declared types choose the columns, whatever types a partition turns out to have.
        choice = reading.choice._replace(settled=blank.names or None)
        super().__init__(data, reading._replace(choice=choice))
        self.splits_samples = 0 in blank.axes

    def schema(self) -> Schema | None:
        return self.reading.chunk(self.data._meta).schema  # noqa: SLF001

    def _used(self) -> Data:
        data, names = self.data, {*(self.reading.columns or ()), *(self.reading.choice.by or ())}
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

    def _lazily(self, transform: Callable[..., Data], target: Schema | None) -> Data:
        if target is None and self.splits_samples:
            raise ValueError("for a Dask DataFrame this works only along its rows, with axis=1")
        return self.data.map_partitions(transform, meta=transform(self.data._meta))  # noqa: SLF001

    def _scanned(
        self, step: Callable[[Data, Any], Any], blank: Callable[[Data, Any], Data]
    ) -> Data:
        blocks = [step(block, None) for block in self.data.to_delayed()]
        meta = blank(self.data._meta, None)  # noqa: SLF001
        divisions = self.data.divisions if self.data.known_divisions else None
        return sys.modules["dask.dataframe"].from_delayed(blocks, meta, divisions)
