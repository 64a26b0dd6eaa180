"""Any source of data as a stream of chunks, each with its weights."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from fastnorm.arrays import Data
from fastnorm.axes import Axes

_END = object()


def _is_array(data: Data) -> bool:
    return hasattr(data, "__array__") and not isinstance(data, np.generic)


def is_chunked(data: Data) -> bool:
    """Whether `data` yields arrays. A list of numbers, or of lists of them, is one array."""
    if isinstance(data, list | tuple):
        return any(map(_is_array, data[:1]))
    whole = _is_array(data) or isinstance(data, str | bytes | os.PathLike | Mapping | memoryview)
    return isinstance(data, Iterable) and not whole and not isinstance(data, range)


def _with_progress(chunks: Iterable[Data], progress: bool | None) -> Iterable[Data]:
    if progress is False:
        return chunks
    from tqdm import tqdm

    # By default the bar shows only on a terminal, and only once the work has proved long.
    hidden, delay = (False, 0) if progress else (None, 2)
    return tqdm(chunks, unit="chunk", disable=hidden, delay=delay, leave=bool(progress))


def _slices(chunks: Iterable[Data], weights: Data, axes: Axes) -> Iterator[tuple[Data, Data]]:
    if np.ndim(weights) != 1:
        raise ValueError("weights for chunks must be one 1-D array, or an array for each chunk")
    used = 0
    for chunk in chunks:
        shape = np.shape(chunk)
        length = shape[min(axis % len(shape) for axis in axes or (0,))] if shape else 1
        if used + length > len(weights):
            raise ValueError(f"weights has {len(weights)} entries, but the data has more samples")
        yield chunk, weights[used : used + length]
        used += length
    if used != len(weights):
        raise ValueError(f"weights has {len(weights)} entries, but the data has {used} samples")


def _pairs(chunks: Iterable[Data], weights: Iterable[Data]) -> Iterator[tuple[Data, Data]]:
    for chunk, chunk_weights in itertools.zip_longest(chunks, weights, fillvalue=_END):
        if chunk is _END or chunk_weights is _END:
            raise ValueError("weights and data have different numbers of chunks")
        yield chunk, chunk_weights


def weighted_chunks(
    data: Data, weights: Data | None, axes: Axes, progress: bool | None
) -> Iterable[tuple[Data, Data | None]]:
    if not is_chunked(data):
        return [(data, weights)]
    chunks = _with_progress(data, progress)
    if weights is None:
        return ((chunk, None) for chunk in chunks)
    return _pairs(chunks, weights) if is_chunked(weights) else _slices(chunks, weights, axes)
