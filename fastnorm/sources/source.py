"""`Source`: data of any kind and size, as chunks that can be summarised or transformed."""

import abc
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias, TypeVar

from fastnorm.core import arguments, slabs
from fastnorm.core.schema import Schema, schema_of
from fastnorm.core.types import Axes, Data, Ints, Names
from fastnorm.sources.chunk import Chunk, ChunkFunction, as_chunk
from fastnorm.sources.weights import with_weights

Result = TypeVar("Result")
Summarize: TypeAlias = Callable[[Chunk], Result | None]
Merge: TypeAlias = Callable[[Result, Result], Result]
NOT_A_TABLE = "columns is for tables, and this data has no column names"


class Reading(NamedTuple):
    """How a caller wants its data read."""

    axes: Axes = (0,)
    schema: Schema | None = None  # what the chunks must fit; by default, the first one sets it
    columns: Names = None
    weights: Data = None
    progress: bool | None = None
    provisional: bool = False  # whether `schema` is of empty data, so that only its names hold
    transforming: bool = False  # if so, the data is the argument `x`, and may have more batch axes

    @property
    def names(self) -> Names:
        return self.columns or (self.schema.names if self.schema else None)

    def locate(self, shape: Ints, names: Names = None) -> tuple[Schema, Ints]:
        """The schema and the reduced axes of a chunk."""
        schema = self.schema
        if schema is None or self.provisional:
            schema = schema_of(shape, self.axes)
            if names and schema.shape[:1] == (None,):
                schema = schema.named(names)
        elif 0 in shape and not self.transforming:
            return schema, tuple(range(len(shape)))  # nothing in it can fail to fit
        argument = "x" if self.transforming else "data"
        return schema, schema.reduced_axes(shape, argument, self.transforming)

    def chunk(self, piece: Data) -> Chunk:
        chunk = as_chunk(piece, "x" if self.transforming else "data", self.names)
        if self.columns and not (chunk.names and len(chunk.x.shape) == 2):
            raise ValueError(NOT_A_TABLE)
        chunk.schema, chunk.axes = self.locate(chunk.x.shape, chunk.names)
        return chunk


class Source(abc.ABC):
    """A new kind of source implements `accepts` and `pieces`, and joins `sources.KINDS`."""

    repeatable = True  # whether it can be read again
    splits_samples = True  # whether a feature's samples are spread over several chunks

    def __init__(self, data: Data, reading: Reading) -> None:
        self.data, self.reading = data, reading

    @staticmethod
    @abc.abstractmethod
    def accepts(data: Data) -> bool:
        """Whether this is the source for what a user passed."""

    @abc.abstractmethod
    def pieces(self) -> Iterable[Data]:
        """The data as arrays, frames or chunks, each of whole samples."""

    def chunks(self) -> Iterator[Chunk]:
        return with_weights(self._located(), self.reading.weights)

    def _located(self) -> Iterator[Chunk]:
        reading, samples = self.reading, 0
        for piece in with_progress(self.pieces(), reading.progress):
            chunk = reading.chunk(piece)
            chunk.preceding, empty = samples, not chunk.x.size
            if not samples:
                provisional = empty and (reading.provisional or not reading.schema)
                reading = reading._replace(schema=chunk.schema, provisional=provisional)
            samples += 0 if empty else slabs.matrix_shape(chunk.x.shape, chunk.axes)[0]
            yield chunk

    def fold(self, summarize: Summarize[Result], merge: Merge[Result]) -> Result | None:
        """One pass: merge the chunks' summaries, leaving out None. `merge` may reuse its first."""
        return merge_all(merge, map(summarize, self.chunks()))

    def map(self, function: ChunkFunction, target: Schema | None, out: Data = None) -> Data:
        """Transform each chunk into one with the schema `target`: by default, as an iterator.

        With no `target`, the function keeps the schema, and needs all of a feature's samples.
        """
        return (chunk.map(function, target) for chunk in self.chunks())


def merge_all(merge: Merge[Result], parts: Iterable[Result | None]) -> Result | None:
    total = None
    for part in parts:
        if part is not None:
            total = part if total is None else merge(total, part)
    return total


def with_progress(
    items: Iterable[Data], progress: bool | None, total: int | None = None, unit: str = "chunk"
) -> Iterable[Data]:
    """By default the bar shows only on a terminal, and only once the work has proved long."""
    arguments.check_flags(progress=False if progress is None else progress)
    if not (sys.stderr and sys.stderr.isatty() if progress is None else progress):
        return items
    from tqdm import tqdm

    return tqdm(items, total=total, unit=unit, delay=0 if progress else 2, leave=bool(progress))
