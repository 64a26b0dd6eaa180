"""Any shape, strides and axis as two short lists of axes: the kept and the reduced.

A *feature* is one position along the kept axes and a *sample* one along the reduced axes.
Kernels number both in memory order, so they see Fortran and C order alike.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnorm.core.types import DType, Ints

# An array's element type and byte strides: all that a kernel is planned from, beside the shape.
type OperandType = tuple[DType, Ints]
# A kernel's operands: the data, its mask, and the weights or the output.
type OperandTypes = tuple[OperandType, OperandType | None, OperandType | None]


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

    def to_memory_order(self, values: NDArray[Any]) -> NDArray[Any]:
        """Reorder (rows, features) values from C order to the kernels' order."""
        return self._reorder(values, sorted(self.kept_order), list(self.kept_order))

    def to_c_order(self, values: NDArray[Any]) -> NDArray[Any]:
        if len(self.kept_order) < 2:
            return values
        return self._reorder(values, list(self.kept_order), sorted(self.kept_order))

    def _reorder(self, values: NDArray[Any], old: list[int], new: list[int]) -> NDArray[Any]:
        if old == new:
            return values
        cube = values.reshape(len(values), *(self.shape[axis] for axis in old))
        moved = cube.transpose(0, *(1 + old.index(axis) for axis in new))
        return np.ascontiguousarray(moved).reshape(values.shape)


def operand_types(x: Any, mask: Any, other: Any) -> OperandTypes:
    return (
        (x.dtype, x.strides),
        None if mask is None else (mask.dtype, mask.strides),
        None if other is None else (other.dtype, other.strides),
    )


def canonical(shape: Ints, reduced: Ints, operands: OperandTypes) -> Layout:
    """Sort the axes by the first operand's strides, and join those that every operand allows."""
    strides = [operand[1] if operand else (0,) * len(shape) for operand in operands]
    axes = [Axis(size, tuple(steps)) for size, *steps in zip(shape, *strides, strict=True)]
    order = sorted(range(len(shape)), key=lambda axis: -distance(axes[axis]))
    kept_order = tuple(axis for axis in order if axis not in reduced)
    unit = Axis(1, (0,) * len(operands))
    reduced_order = [axis for axis in order if axis in reduced]
    kept, samples = (_join([axes[i] for i in o]) or (unit,) for o in (kept_order, reduced_order))
    return Layout(shape, kept, samples, kept_order)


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
