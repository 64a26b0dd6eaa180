"""Tables in files, read and written a batch of rows at a time."""

import itertools
from collections.abc import Generator, Iterable
from typing import Any

import numpy as np

from fastnorm.core import files, prefetch
from fastnorm.core.schema import Schema, result_names
from fastnorm.core.types import Data
from fastnorm.sources.chunk import Chunk, ChunkFunction
from fastnorm.sources.files import FileSource, is_stored, is_table, source
from fastnorm.sources.formats import tables
from fastnorm.sources.source import Reading


class _BatchChunk(Chunk):
    names: tuple[str, ...]

    def __init__(self, batch: tables.Batch, names: tuple[str, ...], *options: Any) -> None:
        matrix, self._floats = tables.numbers(batch, names, *options)
        super().__init__(matrix, matrix)
        self._batch, self.names = batch, names

    def wide_integers(self) -> Any:
        return np.array([not tables.is_floating(self._batch.column(name)) for name in self.names])

    def restore(self, result: Data, target: Schema) -> Data:
        used = dict(zip(self.names, self._floats, strict=True))
        names = result_names(self.names, target, result.shape[1])
        return tables.with_results(self._batch, used, names, result)


class TableFiles(FileSource):
    suffixes = tables.SUFFIXES

    @staticmethod
    def accepts(data: Data) -> bool:
        return is_stored(data) and is_table(source(data).items[0])

    def __init__(self, data: Data, reading: Reading) -> None:
        super().__init__(data, reading)
        if reading.axes not in (None, (0,), (-2,), (0, 1)):
            raise ValueError(f"a table is reduced over its rows, so axis cannot be {reading.axes}")
        self.names = reading.names or self.files.columns  # or else the first file's numeric ones
        self.headings: list[str] = []  # all of that file's columns

    def _batches(self) -> Generator[Chunk, None, None]:
        dialect = self.files.dialect
        for path in self.files.items:
            with files.naming_errors(path):
                batches, before = tables.batches(path, dialect), 0
                first = next(batches)
                self.names = names = tables.choose_columns(path, first, self.names, dialect)
                self.headings = self.headings or first.schema.names
                sums, last = np.zeros(len(names)), None
                for batch in itertools.chain([first], batches):
                    chunk = _BatchChunk(batch, names, dialect, before)
                    if len(batch):
                        with np.errstate(all="ignore"):
                            sums += chunk.x.sum(axis=0, where=chunk.x == chunk.x)
                        last, before = (batch[-1:], chunk.x[-1]), before + len(batch)
                    yield chunk
                if last:
                    tables.refuse_totals(*last, sums)

    def pieces(self) -> Iterable[Data]:
        return prefetch.read_ahead(self._batches())

    def map(self, function: ChunkFunction, target: Schema | None, out: Data = None) -> None:
        batches = super().map(function, target)
        first = next(batches)
        with tables.writing(out, first.schema, self.files.dialect) as write:
            for batch in itertools.chain([first], batches):
                if sorted(batch.schema.names) != sorted(first.schema.names):
                    raise ValueError("cannot join tables that have different columns")
                write(batch)
