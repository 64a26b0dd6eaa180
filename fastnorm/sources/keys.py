"""`by=`: labels matched to their samples, as the codes of groups."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastnorm.arrays import xarray
from fastnorm.arrays.factorize import factorize
from fastnorm.arrays.frames import frame_of
from fastnorm.arrays.output import is_array
from fastnorm.core.groups import Groups, Keys, combined
from fastnorm.core.labels import Labels
from fastnorm.core.types import Data, Ints, Names
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.weights import aligned_shape, by_dimension, by_label, paired


class Grouped(NamedTuple):
    """What a fit is given in place of data that has labels."""

    data: Data
    by: Data
    pooled: bool = False  # whether all the labels are to count as one


def names_in(by: Data, data: Data, fitted: bool) -> Names:
    """The columns or coordinates that `by` names, or None if it holds the labels themselves."""
    names = (by,) if isinstance(by, str) else by if isinstance(by, list | tuple) else ()
    if not (len(names) and all(isinstance(name, str) for name in names)) or len(set(names)) < len(
        names
    ):
        return None
    if (frame := frame_of(data)) is not None:
        labels = (
            not isinstance(by, str)
            and len(names) == len(frame)
            and set(names).isdisjoint(frame.headings)
        )
    else:
        plain = type(data) is np.ndarray or np.ma.isMA(data) or hasattr(data, "__dlpack__")
        numbers = isinstance(data, list | tuple) and not (
            data
            and (
                isinstance(data[0], str | dict)
                or is_array(data[0])
                or hasattr(data[0], "__fspath__")
            )
        )
        labels = (plain or numbers) and (fitted or not isinstance(by, str))
    return None if labels else tuple(names)


def parts_of(by: Data) -> list[Data]:
    """One for each column of labels."""
    if (frame := frame_of(by)) is not None:
        return [frame.column(name) for name in frame.headings]
    several = (
        isinstance(by, list | tuple)
        and by
        and (is_array(by[0]) or isinstance(by[0], list | tuple) or hasattr(by[0], "null_count"))
    )
    if several and isinstance(by, list) and isinstance(by[0], tuple):  # a tuple for each sample
        return [list(column) for column in zip(*by, strict=True)]
    return list(by) if several else [by]


def keys_for(
    parts: Sequence[Data],
    shape: Ints,
    axes: Ints,
    labels: Labels | None,
    by: Names = None,
    factorizing: Any = factorize,
) -> Keys:
    found = []
    for part in parts:
        placed = labels and xarray.is_data_array(part)
        codes, distinct = factorizing(
            by_dimension(part, labels, "by") if labels and placed else part
        )
        aligned = aligned_shape(codes.shape, shape, axes, "by")
        if any(size > 1 and axis not in axes for axis, size in enumerate(aligned)):
            raise ValueError(
                f"by must label the samples, along the axes {axes}, but has shape {codes.shape}"
            )
        found.append((codes.reshape(aligned), distinct))
    codes, columns = combined(found)
    return Keys(codes, Groups(columns, by))


def keys_of(chunk: Chunk, by: Data) -> Keys:
    parts = [
        part if xarray.is_data_array(part) else by_label(part, chunk, "by") for part in parts_of(by)
    ]
    return keys_for(parts, chunk.x.shape, chunk.axes, chunk.labels)


def named_keys(chunk: Chunk, names: tuple[str, ...]) -> Keys:
    parts = list(map(chunk.column, names))
    shape, axes = (chunk.x.shape, chunk.axes)
    if chunk.names and len(shape) == 1:  # one row, without its batch axis
        return keys_for(parts, (1,), (0,), None, names)
    return keys_for(parts, shape, axes, chunk.labels, names, chunk.factorized)


def with_keys(chunks: Iterator[Chunk], by: Data) -> Iterator[Chunk]:
    """`by` is one array for all the chunks, a tuple of such, or an iterable with one for each."""
    if by is None:
        return chunks
    parts = parts_of(by) if isinstance(by, tuple) or frame_of(by) is not None else [by]
    for part in parts:
        chunks = _with_part(chunks, part)
    return map(_keyed, chunks)


def _with_part(chunks: Iterator[Chunk], part: Data) -> Iterator[Chunk]:
    for chunk, own in paired(chunks, part, "by"):
        chunk.by = (*chunk.by, *parts_of(own))
        yield chunk


def _keyed(chunk: Chunk) -> Chunk:
    chunk.keys = keys_of(chunk, chunk.by)
    return chunk


def as_one_group(keys: Keys) -> Keys:
    return Keys(np.minimum(keys.codes, 0), Groups((np.zeros(1, int),)))
