"""`Source`: data of any kind and size, as chunks that can be summarised or transformed."""

import abc
import contextlib
import functools
import sys
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from typing import Any, NamedTuple, Self, cast

import numpy as np

from fastnorm.arrays.frames.choice import AUTOMATIC, Choice, NotFeaturesError
from fastnorm.arrays.xarray import is_data_array
from fastnorm.core import arguments, missing, slabs
from fastnorm.core.labels import Labels
from fastnorm.core.schema import Schema, schema_of
from fastnorm.core.types import Axes, Data, Ints, Names
from fastnorm.sources.chunk import Chunk, ChunkFunction, FrameChunk, as_chunk, wanted_columns
from fastnorm.sources.items import Keyed
from fastnorm.sources.keys import as_one_group, named_keys, names_in, with_keys
from fastnorm.sources.labelled import DataArrayChunk
from fastnorm.sources.weights import with_weights

type Summarize[Result] = Callable[[Chunk], Result | None]
type Merge[Result] = Callable[[Result, Result], Result]
type Step = Callable[[Any, Chunk, Data], Data]
NOT_A_TABLE = "columns and exclude are for tables, and this data has no column names"


class Reading(NamedTuple):
    """How a caller wants its data read."""

    axes: Axes = (0,)
    schema: Schema | None = None  # what the chunks must fit; by default, the first one sets it
    choice: Choice = AUTOMATIC
    weights: Data = None
    progress: bool | None = None
    provisional: bool = False  # whether `schema` is of empty data, so that only its names hold
    transforming: bool = False  # if so, the data is the argument `x`, and may have more batch axes
    marks: missing.Marks = ()  # for gaps, besides those of `schema`
    subsets: bool = False  # whether labelled data may have only some of the features
    by: Data = None  # the samples' labels, unless `choice` names them
    pooled: bool = False  # whether all the labels count as one

    def grouped(self, by: Data, data: Data) -> "Reading":
        """With `by` or, if that is None, the columns that the fitted labels came from."""
        fitted = self.schema.groups if self.schema else None
        names = (fitted.by if fitted else None) if by is None else names_in(by, data, bool(fitted))
        if fitted and by is names is None:
            raise ValueError("this was fitted to groups, so by= must give each sample's label")
        return self._replace(choice=self.choice._replace(by=names), by=None if names else by)

    @property
    def columns(self) -> Names:
        """None if they are yet to be chosen."""
        return wanted_columns(self.choice, self.schema)

    @property
    def all_marks(self) -> missing.Marks:
        fitted = self.schema.missing if self.schema else ()
        return missing.joined(fitted, self.marks) if self.marks else fitted

    def locate(self, shape: Ints, labels: Labels | None = None) -> tuple[Schema, Ints]:
        """The schema and the reduced axes of a chunk."""
        schema = self.schema
        if schema is None or self.provisional:
            schema = schema_of(shape, self.axes, labels.dims if labels else ())
            if labels and schema.shape:
                schema = schema._replace(labels=labels.of_features(schema.axes or ()))
        elif 0 in shape and not self.transforming:
            return schema, tuple(range(len(shape)))  # nothing in it can fail to fit
        argument = "x" if self.transforming else "data"
        return schema, schema.reduced_axes(shape, argument, self.transforming)

    def chunk(self, piece: Data) -> Chunk:
        if type(piece) is not np.ndarray:
            if isinstance(piece, Keyed):
                return self._replace(choice=AUTOMATIC).chunk(piece.data)
            piece = DataArrayChunk(piece) if is_data_array(piece) else piece
        chunk = as_chunk(piece, "x" if self.transforming else "data", self.choice, self.schema)
        if chunk.labels and self.schema and not self.provisional:
            chunk.arrange(self.schema, self.subsets)
        if self.choice.given and not (chunk.names and len(chunk.x.shape) == 2):
            raise ValueError(NOT_A_TABLE)
        if marks := self.all_marks:
            chunk.mark_gaps(marks)
        choosing = chunk.names and isinstance(chunk, FrameChunk) and not self.columns
        if choosing and (identifiers := cast(FrameChunk, chunk).identifiers()):
            return self._replace(choice=self.choice.without(identifiers)).chunk(piece)
        schema, chunk.axes = self.locate(chunk.x.shape, chunk.labels)
        if chunk.names and schema is not self.schema and schema.shape[:1] == (None,):
            automatic = self.schema.automatic if self.schema else not self.choice.named
            schema = schema._replace(lists=chunk.lists, automatic=automatic).named(chunk.names)
        chunk.schema = schema if marks == schema.missing else schema._replace(missing=marks)
        if self.choice.by:
            chunk.keys = named_keys(chunk, self.choice.by)
        return chunk


class Source(abc.ABC):
    """A new kind of source implements `accepts` and `pieces`, and joins `sources.KINDS`."""

    repeatable = True  # whether it can be read again
    length: int | None = None  # in chunks, if that is known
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
        return with_keys(with_weights(self._located(), self.reading.weights), self.reading.by)

    def _located(self) -> Generator[Chunk, None, None]:
        reading, samples = self.reading, 0
        reading = reading._replace(choice=reading.choice._replace(open_ended=True))
        for piece in with_progress(self.pieces(), reading.progress, self.length):
            chunk = reading.chunk(piece)
            chunk.preceding, empty = samples, not chunk.x.size
            if not samples:
                provisional = empty and (reading.provisional or not reading.schema)
                reading = reading._replace(schema=chunk.schema, provisional=provisional)
            samples += 0 if empty else slabs.matrix_shape(chunk.x.shape, chunk.axes)[0]
            yield chunk

    def schema(self) -> Schema | None:
        """From the first chunk that has samples, if there is one."""
        with contextlib.closing(self._located()) as chunks:
            return next((chunk.schema for chunk in chunks if chunk.x.size), None)

    def fold[Result](self, summarize: Summarize[Result], merge: Merge[Result]) -> Result | None:
        """One pass: merge the chunks' summaries, leaving out None. `merge` may reuse its first."""
        try:
            return self._fold(
                functools.partial(_pooled, summarize) if self.reading.pooled else summarize, merge
            )
        except NotFeaturesError as found:
            if not self.can_leave_out():
                raise
            self.leave_out(found.names)
        return self.fold(summarize, merge)

    def _fold[Result](self, summarize: Summarize[Result], merge: Merge[Result]) -> Result | None:
        return merge_all(merge, map(summarize, self.chunks()))

    def again(self, purpose: str) -> Self:
        """Itself, if it can be read more than once."""
        if not self.repeatable:
            raise TypeError(
                f"{purpose} must read the data several times, and an iterator can be read only "
                "once; pass an array, a memory map, a list of chunks, or an object whose __iter__ "
                "starts again"
            )
        return self

    def can_leave_out(self) -> bool:
        """Whether a pass can start again with fewer columns."""
        one_shot = any(
            isinstance(each, Iterator) for each in (self.reading.weights, self.reading.by)
        )
        return self.repeatable and not (
            one_shot or self.reading.schema or self.reading.choice.named
        )

    def leave_out(self, columns: Collection[str]) -> None:
        self.reading = self.reading._replace(choice=self.reading.choice.without(columns))

    def scan(self, step: Step, state: Any, out: Data = None) -> tuple[Any, Data]:
        """Like `map`, in order, for a function that updates `state`. That comes back too."""
        return state, self.map(functools.partial(step, state), None, out)

    def map(self, function: ChunkFunction, target: Schema | None, out: Data = None) -> Data:
        """Transform each chunk into one with the schema `target`: by default, as an iterator.

        With no `target`, the function keeps the schema, and needs all of a feature's samples.
        """
        return (chunk.map(function, target) for chunk in self.chunks())


def _pooled[Result](summarize: Summarize[Result], chunk: Chunk) -> Result | None:
    chunk.keys = chunk.keys and as_one_group(chunk.keys)
    return summarize(chunk)


def merge_all[Result](merge: Merge[Result], parts: Iterable[Result | None]) -> Result | None:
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
