"""Sources in memory: one array or frame, and an iterable of them."""

from collections.abc import Collection, Iterable, Iterator, Sized
from typing import Any

from fastnorm.core.schema import Schema
from fastnorm.core.types import Data
from fastnorm.sources import items
from fastnorm.sources.chunk import ChunkFunction
from fastnorm.sources.keys import keys_of
from fastnorm.sources.source import Reading, Source, Summarize
from fastnorm.sources.weights import by_label


class InMemory(Source):
    splits_samples = False

    def __init__(self, data: Data, reading: Reading) -> None:
        self.data, self.reading = data, reading
        self._read()

    def _read(self) -> None:
        self.chunk, weights = self.reading.chunk(self.data), self.reading.weights
        self.chunk.weights = None if weights is None else by_label(weights, self.chunk)
        if self.reading.by is not None:
            self.chunk.keys = keys_of(self.chunk, self.reading.by)

    def leave_out(self, columns: Collection[str]) -> None:
        super().leave_out(columns)
        self._read()

    @staticmethod
    def accepts(data: Data) -> bool:
        return True  # or NumPy will say what is wrong with it

    def pieces(self) -> Iterable[Data]:
        return [self.chunk]

    def schema(self) -> Schema | None:
        return self.chunk.schema

    def _fold[Result](self, summarize: Summarize[Result], merge: Any) -> Result | None:
        return summarize(self.chunk)

    def map(self, function: ChunkFunction, target: Schema | None, out: Data = None) -> Data:
        return self.chunk.map(function, target, out)


class Stream(Source):
    def __init__(self, data: Data, reading: Reading) -> None:
        super().__init__(data, reading)
        self.repeatable = not isinstance(data, Iterator)
        self.length = len(data) if isinstance(data, Sized) and not items.is_dataset(data) else None
        if isinstance(data, list | tuple) and len(data) > 1 and reading.axes is not None:
            shape, *others = {tuple(getattr(each, "shape", ())) for each in data}
            if len(shape) == 1 and not others:
                raise ValueError(
                    f"data is {len(data)} arrays of length {shape[0]}, which could be rows or "
                    "parts of one series; join rows with np.stack, or pass axis=None for a series"
                )

    accepts = staticmethod(items.is_chunked)

    def pieces(self) -> Iterable[Data]:
        return items.batches(self.data, self.reading.choice.named)
