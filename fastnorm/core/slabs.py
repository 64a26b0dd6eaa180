"""Cutting an array into *slabs*, which are rectangular parts, and laying out new arrays."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fastnorm.core.types import Array, Ints, Slab


def _innermost_first(strides: Ints) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: (abs(strides[axis]), -axis))


def dense_strides(shape: Ints, itemsize: int, like: Ints | None = None) -> Ints:
    """The strides of a gapless array: in C order, or in the order of the strides `like`."""
    strides = [0] * len(shape)
    for axis in _innermost_first(like or (0,) * len(shape)):
        strides[axis], itemsize = itemsize, itemsize * shape[axis]
    return tuple(strides)


def slabs(shape: Ints, strides: Ints, most: int) -> Iterator[Slab]:
    """Cut a non-empty array, in memory order, into blocks of at most `most` elements."""
    order = _innermost_first(strides)
    cuts = []
    for axis in order:
        step = min(max(most, 1), shape[axis])
        cuts.append([slice(start, start + step) for start in range(0, shape[axis], step)])
        most //= shape[axis]
    for outermost_first in itertools.product(*reversed(cuts)):
        chosen = dict(zip(reversed(order), outermost_first, strict=True))
        yield (*(chosen[axis] for axis in range(len(shape))), ...)


def kept_items(items: Sequence[Any], reduced: Ints) -> tuple[Any, ...]:
    """Of a shape, strides or slab, the entries that are not for a reduced axis."""
    return tuple(item for axis, item in enumerate(items) if axis not in reduced)


def slab_along(cuts: Sequence[Any], axes: Sequence[int], ndim: int) -> Slab:
    """The slab that makes `cuts` on `axes` and takes all of every other axis."""
    chosen = dict(zip(axes, cuts, strict=False))
    return (*(chosen.get(axis, slice(0, None)) for axis in range(ndim)), ...)


def same_samples(axes: Ints, other_axes: Ints, other: Any) -> Callable[[Slab], Slab]:
    """From a slab to the same samples of `other`, whose reduced axes are `other_axes`."""
    return lambda slab: slab_along([slab[axis] for axis in axes], other_axes, len(other.shape))


def sample_slabs(x: Any, reduced: Ints, most: int) -> Iterator[Slab]:
    """Cut an array into slabs of at most `most` whole samples."""
    shape, strides = (tuple(items[axis] for axis in reduced) for items in (x.shape, x.strides))
    return (slab_along(cuts, reduced, len(x.shape)) for cuts in slabs(shape, strides, most))


def cut_samples(reduced: Ints, most: int, x: Any, *others: Any) -> Iterable[Sequence[Any]]:
    """Arrays of one shape, or None, in slabs of whole samples with about `most` elements."""
    if x.size <= most:
        return [(x, *others)]
    cuts = sample_slabs(x, reduced, most // matrix_shape(x.shape, reduced)[1])
    return ([None if each is None else each[slab] for each in (x, *others)] for slab in cuts)


def matrix_strides(shape: Ints, reduced: Ints, itemsize: int) -> Ints:
    """The strides with which an array of `shape` lies over a C-order (samples, features) matrix."""
    ranking = tuple(2 if axis in reduced else 1 for axis in range(len(shape)))
    return dense_strides(shape, itemsize, ranking)


@functools.lru_cache(maxsize=256)
def matrix_shape(shape: Ints, reduced: Ints) -> tuple[int, int]:
    return math.prod(shape[axis] for axis in reduced), math.prod(kept_items(shape, reduced))


def _samples_first(x: Array, axes: Ints) -> Array:
    return x.transpose((*axes, *kept_items(range(x.ndim), axes)))


def matrix_of(x: Array | None, axes: Ints) -> Any:
    """As (samples, features): a view if there is one, and else a copy."""
    return None if x is None else _samples_first(x, axes).reshape(matrix_shape(x.shape, axes))


def write_back(matrix: Array, out: Array, axes: Ints) -> None:
    """If `matrix_of(out)` was a copy."""
    if not np.may_share_memory(matrix, out):
        moved = _samples_first(out, axes)
        moved[...] = matrix.reshape(moved.shape)


def flattened(x: Array, axes: Ints) -> Array | None:
    """`x` as (samples, features), if that is a view."""
    if x.ndim == 2 and axes == (0,):
        return x
    kept = kept_items(range(x.ndim), axes)
    for group in axes, kept:
        steps = [(x.shape[axis], x.strides[axis]) for axis in group if x.shape[axis] != 1]
        if any(outer != size * inner for (_, outer), (size, inner) in itertools.pairwise(steps)):
            return None
    return matrix_of(x, axes)
