"""Data that is computed from another source's chunks as they pass, and never stored."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fastnorm.arrays.frames.choice import Choice, find_columns, places_named
from fastnorm.core.schema import Schema, spans
from fastnorm.core.types import Array, Data
from fastnorm.sources.chunk import Chunk, wanted_columns
from fastnorm.sources.labelled import LabelledChunk
from fastnorm.sources.source import Merge, Reading, Source, Summarize


def features_of(schema: Schema, columns: Iterable[str], title: str) -> list[int]:
    """The places among the features of these columns, or of single elements of their lists."""
    names = schema.names or ()
    known = spans(names, ()) | spans(names, schema.lists)
    places, everything = list(known.values()), np.arange(len(names))
    found = find_columns(list(known), list(columns), title)
    return [int(feature) for i in found for feature in np.atleast_1d(everything[places[i]])]


class NamedMatrix(Chunk):
    """A table's features, once they have left their frame."""

    def __init__(self, x: Array, schema: Schema) -> None:
        super().__init__(x, x)
        self.names, self.lists, self._own = schema.names, schema.lists, schema

    def chosen(self, choice: Choice, fitted: Schema | None) -> Chunk:
        columns = self._own.columns or ()
        if not (wanted := wanted_columns(choice, fitted)):
            aside = set[int]().union(*places_named(columns, choice.excluded, "the data"))
            wanted = tuple(name for i, name in enumerate(columns) if i not in aside)
        if wanted == columns:
            return NamedMatrix(self.x, self._own)
        places = np.array(features_of(self._own, wanted, "the data"))
        return NamedMatrix(self.x[:, places], self._own.only(places))


def with_schema(values: Data, schema: Schema) -> Data:
    """An array as data that has the names or labels of `schema`."""
    if not (schema.names or schema.labels) or len(values.shape) != len(schema.shape):
        return values
    return LabelledChunk(values, schema.labels) if schema.labels else NamedMatrix(values, schema)


class View(NamedTuple):
    """What a fit is given in place of data."""

    fold: Callable[[Any, Any], Any]  # of the source that it is computed from
    convert: Callable[[Chunk], Data]
    schema: Schema


def _through[Result](
    reading: Reading, convert: Any, summarize: Summarize[Result], parent: Chunk
) -> Result | None:
    if not parent.x.size:
        return None
    chunk = reading.chunk(convert(parent))
    chunk.preceding = parent.preceding
    return summarize(chunk)


class Derived(Source):
    @staticmethod
    def accepts(data: Data) -> bool:
        return isinstance(data, View)

    def pieces(self) -> Iterable[Data]:
        raise TypeError("a step's data can only be given to fastnorm's own fits and statistics")

    def schema(self) -> Schema | None:
        shape = tuple(1 if size is None else size for size in self.data.schema.shape)
        return self.reading.chunk(with_schema(np.zeros(shape), self.data.schema)).schema

    def _fold[Result](self, summarize: Summarize[Result], merge: Merge[Result]) -> Result | None:
        if self.reading.weights is not None or self.reading.by is not None:
            raise TypeError("a step's data cannot be given weights or labels")
        through = functools.partial(_through, self.reading, self.data.convert, summarize)
        return self.data.fold(through, merge)
