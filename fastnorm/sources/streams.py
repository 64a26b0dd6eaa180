"""Any source of data as a stream of chunks, each with its weights."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping

from fastnorm.arrays.containers import Data
from fastnorm.arrays.output import unwrap
from fastnorm.arrays.sparse import is_sparse
from fastnorm.core.schema import Axes
from fastnorm.sources.chunk import take

_END = object()
_NOT_CHUNKS = str, bytes, os.PathLike, Mapping, memoryview, range


def _is_array(data: Data) -> bool:
    if hasattr(data, "__array__"):
        return bool(getattr(data, "ndim", 1))  # a NumPy or PyTorch scalar is a number
    return hasattr(data, "__cuda_array_interface__") or is_sparse(data)


def is_chunked(data: Data) -> bool:
    """Whether `data` yields arrays. A list of numbers, or of lists of them, is one array."""
    if isinstance(data, list | tuple):
        return any(map(_is_array, data[:1]))
    if hasattr(data, "__array__") or _is_array(data):
        return False
    return isinstance(data, Iterable) and not isinstance(data, _NOT_CHUNKS)


def with_progress(
    chunks: Iterable[Data], progress: bool | None, total: int | None = None, unit: str = "chunk"
) -> Iterable[Data]:
    if progress is False:
        return chunks
    from tqdm import tqdm

    # By default the bar shows only on a terminal, and only once the work has proved long.
    hidden, delay = (False, 0) if progress else (None, 2)
    return tqdm(chunks, total=total, unit=unit, disable=hidden, delay=delay, leave=bool(progress))


def _slices(chunks: Iterable[Data], weights: Data, axes: Axes) -> Iterator[tuple[Data, Data]]:
    if len(unwrap(weights, "weights")[0].shape) != 1:
        raise ValueError("weights for chunks must be one 1-D array, or an array for each chunk")
    used = 0
    for chunk in chunks:
        shape = take(chunk, "data").x.shape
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
    chunks = with_progress(data, progress)
    if weights is None:
        return ((chunk, None) for chunk in chunks)
    return _pairs(chunks, weights) if is_chunked(weights) else _slices(chunks, weights, axes)
