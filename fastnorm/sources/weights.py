"""Sample weights: matched to their chunks, checked, and laid over the data without a copy."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastnorm import engines
from fastnorm.arrays import containers, output, xarray
from fastnorm.arrays.device import DeviceArray, restrided
from fastnorm.core.labels import Labels, moved, places_of
from fastnorm.core.types import Array, Data, Ints
from fastnorm.formulas.moments import Moments
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.items import is_chunked

_END = object()


def _reordered(weights: Data, axis: int, labels: Any, name: str) -> Data:
    own = weights.axes[axis]
    if labels is None or len(own) != len(labels) or own.equals(labels):
        return weights  # any other length either broadcasts or is refused for its shape
    if own.is_unique and labels.is_unique and (order := own.get_indexer(labels)).min() >= 0:
        return weights.take(order, axis)
    raise ValueError(
        f"{name} and data have different pandas labels; give them the same ones, or pass "
        f"{name}.to_numpy() to match by position"
    )


def by_dimension(weights: Data, labels: Labels, name: str = "weights") -> Array:
    """A DataArray's values at these labels, with an axis for each of their dimensions."""
    own, values = xarray.labels_of(weights), weights.data
    for axis, dim in enumerate(own.dims):
        if dim not in labels.dims:
            raise ValueError(f"{name} has the dimension {dim!r}, but the data has {labels.dims}")
        if dim in own.coords and dim in labels.coords:
            places = places_of(
                labels.coords[dim],
                own.coords[dim],
                dim,
                f"the {name}" if name == "weights" else name,
            )
            values = values if places is None else values[(slice(None),) * axis + (places,)]
    return moved(values, own.dims, labels.dims)


def by_label(weights: Data, chunk: Chunk, name: str = "weights") -> Data:
    """pandas or xarray weights in the order of such data, and any others as they are."""
    if chunk.labels and xarray.is_data_array(weights):
        return by_dimension(weights, chunk.labels, name)
    if containers.is_instance(weights, "pandas", "Series") and chunk.axes:
        return _reordered(weights, 0, chunk.index(chunk.axes[0]), name)
    if containers.is_instance(weights, "pandas", "DataFrame"):
        return _reordered(_reordered(weights, 0, chunk.index(0), name), 1, chunk.index(1), name)
    return weights


def by_position(weights: Data) -> Data:
    return weights.iloc if containers.is_instance(weights, "pandas", "Series") else weights


def _sliced(chunks: Iterable[Chunk], weights: Data, name: str) -> Iterator[tuple[Chunk, Data]]:
    if len(weights.shape if hasattr(weights, "shape") else np.shape(weights)) != 1:
        raise ValueError(f"{name} for chunks must be one 1-D array, or an array for each chunk")
    used = 0
    for chunk in chunks:
        length = chunk.x.shape[chunk.axes[0]] if chunk.axes else 1
        if used + length > len(weights):
            raise ValueError(f"{name} has {len(weights)} entries, but the data has more samples")
        yield chunk, by_position(weights)[used : used + length]
        used += length
    if used != len(weights):
        raise ValueError(f"{name} has {len(weights)} entries, but the data has {used} samples")


def paired(chunks: Iterator[Chunk], weights: Data, name: str) -> Iterator[tuple[Chunk, Data]]:
    """Weights or labels: one 1-D array for all the chunks, or an iterable with one for each."""
    pairs: Iterable[tuple[Any, Data]] = zip(chunks, itertools.repeat(None))
    column = hasattr(weights, "factorize") or hasattr(weights, "null_count")
    if is_chunked(weights) and not column:
        pairs = itertools.zip_longest(chunks, weights, fillvalue=_END)
    elif xarray.is_data_array(weights):  # labelled chunks each find their own
        first = list(itertools.islice(chunks, 1))
        chunks, labelled = itertools.chain(first, chunks), first and first[0].labels
        pairs = (
            zip(chunks, itertools.repeat(weights)) if labelled else _sliced(chunks, weights, name)
        )
    elif weights is not None:
        pairs = _sliced(chunks, weights, name)
    for chunk, own in pairs:
        if chunk is _END or own is _END:
            raise ValueError(f"{name} and data have different numbers of chunks")
        yield chunk, own


def with_weights(chunks: Iterator[Chunk], weights: Data) -> Iterator[Chunk]:
    for chunk, own in paired(chunks, weights, "weights"):
        chunk.weights = None if own is None else by_label(own, chunk)
        yield chunk


def _check_values(weights: Array, mask: Array | None) -> None:
    everything = tuple(range(len(weights.shape)))
    found = Moments(*engines.choose(weights).moments(weights, mask, None, everything)[:, 0])
    if found.weight < weights.size:
        raise ValueError("weights must not be NaN or masked")
    if found.low < 0 or found.high == np.inf:
        culprit = found.low if found.low < 0 else found.high
        raise ValueError(f"weights must be finite and not negative, but one is {culprit}")


def aligned_shape(weights: Ints, shape: Ints, axes: Ints, name: str = "weights") -> Ints:
    """The weights' shape with a 1 for each axis of the data that they do not vary along."""
    for covered in axes, axes[:1]:
        if weights == tuple(shape[axis] for axis in covered):
            return tuple(size if axis in covered else 1 for axis, size in enumerate(shape))
    pairs = zip(weights, shape, strict=False)
    if not weights or (len(weights) == len(shape) and all(a in (1, b) for a, b in pairs)):
        return weights or (1,) * len(shape)
    raise ValueError(
        f"{name} has shape {weights}, but data of shape {shape} needs "
        f"{tuple(shape[axis] for axis in axes)}, or {len(shape)} axes that broadcast to it"
    )


def broadcast_weights(weights: Data, x: Array, axes: Ints) -> Array:
    """A view of `weights` with the shape of `x`."""
    values, mask = output.unwrap(weights, "weights")
    aligned = aligned_shape(values.shape, x.shape, axes)
    if values.size:
        _check_values(values, mask)
    if not isinstance(values, DeviceArray):
        return np.broadcast_to(values.reshape(aligned), x.shape)
    if not isinstance(x, DeviceArray):
        raise ValueError("weights is on a GPU, but the data is on the host")
    steps = (step for size, step in zip(values.shape, values.strides, strict=True) if size != 1)
    return restrided(values, x.shape, tuple(0 if n == 1 else next(steps) for n in aligned))
