"""Any shape, strides and axis as two short lists of axes: the kept and the reduced.

A *feature* is one position along the kept axes and a *sample* one along the reduced axes.
Kernels number both in memory order, so they see Fortran and C order alike.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastnorm.core.dtypes import DType

Table: TypeAlias = np.ndarray[Any, Any]
Ints: TypeAlias = tuple[int, ...]
Slab: TypeAlias = tuple[Any, ...]  # a slice for each axis, then `...` so that it is always a view
# An array's element type and byte strides: all that a kernel is planned from, beside the shape.
Form: TypeAlias = tuple[DType, Ints]
# A kernel's operands: the data, its mask, and the weights or the output.
Forms: TypeAlias = tuple[Form, Form | None, Form | None]


class Axis(NamedTuple):
    size: int
    strides: Ints  # in bytes, one for each operand


class Layout(NamedTuple):
    shape: Ints
    kept: tuple[Axis, ...]  # innermost first, never empty
    reduced: tuple[Axis, ...]
    kept_order: Ints  # the array's own kept axes, outermost in memory first

    @property
    def features(self) -> int:
        return math.prod(axis.size for axis in self.kept)

    @property
    def samples(self) -> int:
        return math.prod(axis.size for axis in self.reduced)

    def to_memory_order(self, table: Table) -> Table:
        """Reorder a (rows, features) table from C order to the kernels' order."""
        return self._reorder(table, sorted(self.kept_order), list(self.kept_order))

    def to_c_order(self, table: Table) -> Table:
        return self._reorder(table, list(self.kept_order), sorted(self.kept_order))

    def _reorder(self, table: Table, old: list[int], new: list[int]) -> Table:
        if old == new:
            return table
        cube = table.reshape(len(table), *(self.shape[axis] for axis in old))
        moved = cube.transpose(0, *(1 + old.index(axis) for axis in new))
        return np.ascontiguousarray(moved).reshape(table.shape)


def forms_of(x: Any, mask: Any, other: Any) -> Forms:
    return (
        (x.dtype, x.strides),
        None if mask is None else (mask.dtype, mask.strides),
        None if other is None else (other.dtype, other.strides),
    )


def canonical(shape: Ints, reduced: Ints, operands: Forms) -> Layout:
    """Sort the axes by the first operand's strides, and join those that every operand allows."""
    strides = [form[1] if form else (0,) * len(shape) for form in operands]
    axes = [Axis(size, tuple(steps)) for size, *steps in zip(shape, *strides, strict=True)]
    order = sorted(range(len(shape)), key=lambda axis: -distance(axes[axis]))
    kept_order = tuple(axis for axis in order if axis not in reduced)
    unit = Axis(1, (0,) * len(operands))
    return Layout(
        shape,
        _join([axes[axis] for axis in kept_order]) or (unit,),
        _join([axes[axis] for axis in order if axis in reduced]) or (unit,),
        kept_order,
    )


def distance(axis: Axis) -> float:
    """How far apart an axis's elements lie. One that goes nowhere counts as outermost."""
    return abs(axis.strides[0]) if axis.size > 1 and axis.strides[0] else math.inf


def continues(inner: Axis, outer: Axis) -> bool:
    """Whether a step along `outer` lands just past the end of `inner`, in every operand."""
    return all(a * inner.size == b for a, b in zip(inner.strides, outer.strides, strict=True))


def _join(outermost_first: list[Axis]) -> tuple[Axis, ...]:
    joined: list[Axis] = []
    for axis in reversed(outermost_first):
        if joined and continues(joined[-1], axis):
            joined[-1] = Axis(joined[-1].size * axis.size, joined[-1].strides)
        elif axis.size != 1:
            joined.append(axis)
    return tuple(joined)


def index_at(offset: int, shape: Ints, strides: Ints) -> Ints:
    """The index of the element `offset` bytes from the first, in an array that has no overlaps."""
    moving = [axis for axis, size in enumerate(shape) if size > 1]
    offset -= sum(min(strides[axis], 0) * (shape[axis] - 1) for axis in moving)
    index = [0] * len(shape)
    for axis in sorted(moving, key=lambda axis: -abs(strides[axis])):
        steps, offset = divmod(offset, abs(strides[axis]))
        index[axis] = steps if strides[axis] > 0 else shape[axis] - 1 - steps
    return tuple(index)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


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


def same_samples(slab: Slab, axes: Ints, other_axes: Ints, ndim: int) -> Slab:
    """The samples of `slab`, in another array whose reduced axes are `other_axes`."""
    return slab_along([slab[axis] for axis in axes], other_axes, ndim)


def sample_slabs(x: Any, reduced: Ints, most: int) -> Iterator[Slab]:
    """Cut an array into slabs of at most `most` whole samples."""
    shape, strides = (tuple(items[axis] for axis in reduced) for items in (x.shape, x.strides))
    return (slab_along(cuts, reduced, len(x.shape)) for cuts in slabs(shape, strides, most))


def matrix_strides(shape: Ints, reduced: Ints, itemsize: int) -> Ints:
    """The strides with which an array of `shape` lies over a C-order (samples, features) matrix."""
    ranking = tuple(2 if axis in reduced else 1 for axis in range(len(shape)))
    return dense_strides(shape, itemsize, ranking)


def matrix_shape(shape: Ints, reduced: Ints) -> tuple[int, int]:
    return math.prod(shape[axis] for axis in reduced), math.prod(kept_items(shape, reduced))
