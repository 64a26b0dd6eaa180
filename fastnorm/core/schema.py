"""Which axes of an array are reduced, and whether its features are the expected ones."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from fastnorm.core.layout import Ints

AxisLike: TypeAlias = int | Sequence[int] | None
Axes: TypeAlias = Ints | None
# The shape of fitted data, with None for each reduced axis. Empty if `axis` was None.
Pattern: TypeAlias = tuple[int | None, ...]
Names: TypeAlias = tuple[str, ...] | None


class _Named(tuple[int | None, ...]):
    """A pattern whose features have names, which thus go wherever it goes."""

    names: Names


def named(pattern: Pattern, names: Names) -> Pattern:
    if not names or feature_shape(pattern) != (len(names),):
        return tuple(pattern)
    result = _Named(pattern)
    result.names = names
    return result


def names_of(pattern: Pattern | None) -> Names:
    return getattr(pattern, "names", None)


def component_names(count: int) -> tuple[str, ...]:
    return tuple(f"component_{i + 1}" for i in range(count))


def result_names(used: Iterable[str], target: Pattern, width: int) -> tuple[str, ...]:
    """The names of the `width` columns that a transform makes of the `used` ones."""
    names = tuple(used)
    return names_of(target) or (names if len(names) == width else component_names(width))


def as_axes(axis: AxisLike) -> Axes:
    if axis is None:
        return None
    entries = axis if isinstance(axis, Sequence) else (axis,)
    try:
        if bool not in map(type, entries):
            return tuple(map(operator.index, entries))
    except TypeError:
        pass
    raise TypeError(f"axis must be an integer, a tuple of integers or None, not {axis!r}")


@functools.lru_cache(maxsize=256)
def pattern_of(shape: Ints, axes: Axes) -> Pattern:
    if axes is None:
        return ()
    for axis in axes:
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"axis {axis} is out of range for data of shape {shape}")
    reduced = {axis % len(shape) for axis in axes}
    if len(reduced) < len(axes):
        raise ValueError(f"axis {axes} names an axis twice")
    return tuple(None if axis in reduced else size for axis, size in enumerate(shape))


def feature_shape(pattern: Pattern) -> Ints:
    return tuple(size for size in pattern if size is not None)


def feature_count(pattern: Pattern) -> int:
    return math.prod(feature_shape(pattern))


def axes_of(pattern: Pattern) -> Axes:
    return tuple(axis for axis, size in enumerate(pattern) if size is None) if pattern else None


def describe(pattern: Pattern) -> str:
    sizes = ", ".join("*" if size is None else str(size) for size in pattern)
    return f"({sizes})" if pattern else "(...)"


@functools.lru_cache(maxsize=256)
def reduced_axes(shape: Ints, pattern: Pattern, argument: str, *, batches: bool = False) -> Ints:
    """The reduced axes of an array that must have the pattern's features.

    The array may lack the first reduced axis (one sample) or, with `batches`, have more in front.
    """
    expected = list(pattern)
    if len(shape) == len(pattern) - 1 and None in expected:
        expected.remove(None)
    elif batches or not pattern:
        expected[:0] = [None] * (len(shape) - len(pattern))
    pairs = zip(expected, shape, strict=False)
    if len(expected) != len(shape) or any(want not in (None, size) for want, size in pairs):
        raise ValueError(
            f"{argument} has shape {shape}, but the fitted data had shape {describe(pattern)}"
        )
    return tuple(axis for axis, size in enumerate(expected) if size is None)


def result_shape(shape: Ints, axes: Ints, target: Pattern) -> tuple[Ints, Ints]:
    """The result's shape and reduced axes, for input with these."""
    sizes = [shape[axis] for axis in axes]
    pattern = list(target)
    if len(sizes) < pattern.count(None):
        pattern.remove(None)
    pattern[:0] = [None] * (len(sizes) - pattern.count(None))
    remaining = iter(sizes)
    result = tuple(next(remaining) if size is None else size for size in pattern)
    return result, tuple(axis for axis, size in enumerate(pattern) if size is None)


def feature_label(index: Sequence[int], names: Names = None) -> str:
    """How a message names the feature at an index into the kept axes."""
    if names:
        return f"feature {names[index[0]]!r}"
    if not index:
        return "the data"
    return f"feature {index[0] if len(index) == 1 else tuple(index)}"


def label_of(pattern: Pattern, flat_index: int) -> str:
    return feature_label(
        [int(i) for i in np.unravel_index(flat_index, feature_shape(pattern))], names_of(pattern)
    )
