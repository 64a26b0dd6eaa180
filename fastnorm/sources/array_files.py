"""Arrays in files, read and written a slab at a time."""

import contextlib
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fastnorm.arrays.output import unwrap
from fastnorm.core import files, prefetch, slabs
from fastnorm.core.schema import Schema
from fastnorm.core.types import Array, Data, DType, Ints, PathLike
from fastnorm.sources.chunk import Chunk, ChunkFunction
from fastnorm.sources.files import Files, FileSource, is_table, staged_result
from fastnorm.sources.formats import arrays
from fastnorm.sources.source import NOT_A_TABLE


class _SlabChunk(Chunk):
    def __init__(self, values: Array, cuts: list[slice]) -> None:
        super().__init__(values, unwrap(values, "data")[0])
        self._cuts = cuts  # along the reduced axes of all the files, joined along the first

    def restore(self, result: Data, target: Schema) -> Data:
        return self._cuts, result


class ArrayFiles(FileSource):
    _common: DType | None = None  # the type that all the files are brought to

    @staticmethod
    def accepts(data: Data) -> bool:
        return isinstance(data, Files) and not is_table(data.items[0])

    def staged(
        self, destination: PathLike, overwrite: bool
    ) -> contextlib.AbstractContextManager[Path]:
        return staged_result(destination, self.files.items, overwrite, arrays.SUFFIXES)

    def _opened(self) -> Iterator[tuple[Any, arrays.StoredArray]]:
        if self.reading.choice.given:
            raise ValueError(NOT_A_TABLE)
        for item in self.files.items:
            with contextlib.ExitStack() as stack:
                with files.naming_errors(item):
                    array = item
                    if isinstance(item, Path):
                        array = stack.enter_context(arrays.reading(item, self.files.dataset))
                yield item, array

    def _slabs(self) -> Generator[Chunk, None, None]:
        offset, common = 0, self._common
        # The results of integers can be eight bytes wide.
        itemsize = 8 if common is not None and common.kind != "f" else 0
        for item, array in self._opened():
            axes = self.reading.locate(array.shape)[1]
            for slab in arrays.cut(array, axes, itemsize):
                with files.naming_errors(item):
                    values = array[slab]
                starts = [slab[axis].start + offset * (axis == axes[0]) for axis in axes]
                cuts = [slice(at, at + values.shape[i]) for at, i in zip(starts, axes, strict=True)]
                yield _SlabChunk(np.asarray(values, common), cuts)
            offset += array.shape[axes[0]] if axes else 0

    def pieces(self) -> Iterable[Data]:
        return prefetch.read_ahead(self._slabs())

    def map(self, function: ChunkFunction, target: Schema | None, out: Data = None) -> None:
        assert self.reading.schema
        assert target
        shapes, dtypes = zip(*((a.shape, a.dtype) for _, a in self._opened()), strict=True)
        axes = self.reading.schema.reduced_axes(shapes[0], str(self.files.items[0]), batches=True)
        others = {slabs.kept_items(shape, axes[:1]) for shape in shapes}
        if len(others) > 1 or (shapes[1:] and not axes):
            raise ValueError(f"cannot join arrays of shapes {list(shapes)}")
        sizes = enumerate(zip(*shapes, strict=True))
        joined = tuple(sum(each) if axis in axes[:1] else each[0] for axis, each in sizes)
        shape, out_axes = target.with_samples_of(joined, axes)
        dataset = self.files.dataset
        self._common = np.result_type(*dtypes) if dtypes[1:] else dtypes[0]
        with contextlib.ExitStack() as stack:

            def create(dtype: DType, chunks: Ints) -> arrays.StoredArray:
                return stack.enter_context(arrays.writing(out, shape, dtype, chunks, dataset))

            written = None
            for cuts, result in super().map(function, target):
                written = create(result.dtype, result.shape) if written is None else written
                written[slabs.slab_along(cuts, out_axes, len(shape))] = result
            if written is None:
                blank = self.reading.chunk(np.empty(joined, self._common))
                create(function(blank, None).dtype, (1,) * len(shape))
