"""Any shape, strides and axis as two short lists of axes: the kept and the reduced.

A *feature* is one position along the kept axes and a *sample* one along the reduced axes.
Kernels number both in memory order, so they see Fortran and C order alike.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastnorm.dtypes import DType, Floats

Ints: TypeAlias = tuple[int, ...]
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
    kept_order: Ints  # the array's own axes, outermost in memory first
    reduced_order: Ints

    @property
    def features(self) -> int:
        return math.prod(axis.size for axis in self.kept)

    @property
    def samples(self) -> int:
        return math.prod(axis.size for axis in self.reduced)

    def to_memory_order(self, table: Floats) -> Floats:
        """Reorder a (rows, features) table from C order to the kernels' order."""
        return self._reorder(table, sorted(self.kept_order), list(self.kept_order))

    def to_c_order(self, table: Floats) -> Floats:
        return self._reorder(table, list(self.kept_order), sorted(self.kept_order))

    def _reorder(self, table: Floats, old: list[int], new: list[int]) -> Floats:
        if old == new:
            return table
        cube = table.reshape(len(table), *(self.shape[axis] for axis in old))
        moved = cube.transpose(0, *(1 + old.index(axis) for axis in new))
        return np.ascontiguousarray(moved).reshape(table.shape)

    def array_index(self, position: int) -> Ints:
        """The array index of the element at `feature * samples + sample`."""
        order = self.kept_order + self.reduced_order
        found = np.unravel_index(position, [self.shape[axis] for axis in order])
        return tuple(int(found[order.index(axis)]) for axis in range(len(order)))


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
    reduced_order = tuple(axis for axis in order if axis in reduced)
    unit = Axis(1, (0,) * len(operands))
    return Layout(
        shape,
        _join([axes[axis] for axis in kept_order]) or (unit,),
        _join([axes[axis] for axis in reduced_order]) or (unit,),
        kept_order,
        reduced_order,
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
