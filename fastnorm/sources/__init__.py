"""One way in for data: whatever a user passes becomes a `Source` of chunks, here."""

import numpy as np

from fastnorm.arrays.frames.choice import AUTOMATIC, Choice
from fastnorm.core.schema import Schema
from fastnorm.core.types import Axes, Data
from fastnorm.sources.array_files import ArrayFiles
from fastnorm.sources.dask import DaskArray, DaskFrame, LazyDataArray
from fastnorm.sources.derived import Derived
from fastnorm.sources.files import FileSource, is_stored, source
from fastnorm.sources.image_files import ImageFiles
from fastnorm.sources.keys import Grouped
from fastnorm.sources.memory import InMemory, Stream
from fastnorm.sources.source import Reading, Source
from fastnorm.sources.table_files import TableFiles

# The first that accepts the data takes it.
KINDS: list[type[Source]] = [
    TableFiles,
    ImageFiles,
    ArrayFiles,
    DaskArray,
    DaskFrame,
    LazyDataArray,
]
KINDS += [Derived, Stream, InMemory]


def open_source(data: Data, reading: Reading, never: tuple[type[Source], ...] = ()) -> Source:
    """`never` are kinds to pass over, as `Stream` is where a list of arrays means their stack."""
    if type(data) is np.ndarray:
        return InMemory(data, reading)
    if isinstance(data, Grouped):
        reading = reading.grouped(data.by, data.data)._replace(pooled=data.pooled)
        return open_source(data.data, reading, never)
    if FileSource not in never and is_stored(data):
        data = source(data)  # so that globs and folders are searched once
    kind = next(kind for kind in KINDS if not issubclass(kind, never) and kind.accepts(data))
    return kind(data, reading)


def open_input(
    x: Data,
    axes: Axes,
    schema: Schema | None = None,
    choice: Choice = AUTOMATIC,
    subsets: bool = False,
    by: Data = None,
) -> Source:
    """For data that is transformed into a result of its own kind."""
    reading = Reading(axes, schema, choice, transforming=True, subsets=subsets)
    if by is not None or (schema and schema.groups):
        reading = reading.grouped(by, x)
    return open_source(x, reading, (Stream, FileSource))
