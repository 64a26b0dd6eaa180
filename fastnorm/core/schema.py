"""Which axes of an array are reduced, and what its features are."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnorm.core.groups import Groups
from fastnorm.core.labels import Labels
from fastnorm.core.types import Axes, AxisLike, Ints, Names

type _Shape = tuple[int | None, ...]


class Schema(NamedTuple):
    """What all the chunks of some data have in common. A fit remembers it, to check later input."""

    shape: _Shape  # with None for each reduced axis; empty if `axis` was None
    names: Names = None  # of the features, if they are a table's columns
    lists: tuple[str, ...] = ()  # the columns whose elements are features, named as "state[0]"
    missing: tuple[str, ...] = ()  # the marks that stand for a gap
    automatic: bool = False  # whether the columns were chosen for being numeric, not by name
    labels: Labels | None = None  # every axis's name, and the features' coordinates
    groups: Groups | None = None  # if so, each has features of its own, along a leading axis

    @property
    def axes(self) -> Ints | None:
        reduced = tuple(axis for axis, size in enumerate(self.shape) if size is None)
        return reduced if self.shape else None

    @property
    def sample_shape(self) -> Ints:
        return _kept_sizes(self.shape)

    @property
    def feature_shape(self) -> Ints:
        return (self.groups.size, *self.sample_shape) if self.groups else self.sample_shape

    @property
    def features(self) -> int:
        return math.prod(self.feature_shape)

    def named(self, names: Names) -> "Schema":
        """With these names, if there is one for each feature."""
        fits = names and self.sample_shape == (len(names),)
        if fits:
            return self._replace(names=names)
        return Schema(self.shape, missing=self.missing, labels=self.labels, groups=self.groups)

    @property
    def columns(self) -> Names:
        """The names, with a list's own in place of its elements'."""
        return tuple(spans(self.names, self.lists)) if self.names and self.lists else self.names

    def only(self, features: NDArray[np.intp]) -> "Schema":
        """Some of the features, which lie along one axis. A 0-D index drops that axis."""
        old, axis = self.shape, self.shape.index(self.sample_shape[0])
        names = self.names and tuple(self.names[i] for i in features.flat)
        lists = tuple(name for name in spans(names or (), self.lists) if name in self.lists)
        shape = *old[:axis], *features.shape, *old[axis + 1 :]
        if labels := self.labels:
            dims = tuple(dim for i, dim in enumerate(labels.dims) if i != axis or features.ndim)
            labels = Labels(dims, {d: c[features] for d, c in labels.coords.items() if d in dims})
        return self._replace(shape=shape, lists=lists, labels=labels).named(names)

    def in_every_group(self, features: NDArray[np.intp]) -> NDArray[np.intp]:
        """Where those features of a sample stand among those of all the groups."""
        if not self.groups:
            return features
        return np.add.outer(
            np.arange(self.groups.size) * math.prod(self.sample_shape), features
        ).ravel()

    @property
    def feature_dims(self) -> tuple[str, ...]:
        dims = self.labels.dims if self.labels else ()
        return tuple(dim for dim, size in zip(dims, self.shape, strict=False) if size is not None)

    def described(self) -> str:
        """What a `repr` adds to the shape."""
        names = f", names={listing(self.columns, 6)}" if self.columns else ""
        names += f", dims={self.labels.dims}" if self.labels else ""
        if groups := self.groups:
            names += f", {len(groups.columns[0]):,} groups" + f" by {list(groups.by or ())}" * bool(
                groups.by
            )
        return names + (f", missing={list(self.missing)}" if self.missing else "")

    def reduced_axes(self, shape: Ints, argument: str, batches: bool = False) -> Ints:
        """The reduced axes of an array of `shape`, which must have these features.

        It may lack the first reduced axis (one sample) or, with `batches`, have more in front.
        """
        return _reduced_axes(self.shape, shape, argument, batches)

    def with_samples_of(self, shape: Ints, axes: Ints) -> tuple[Ints, Ints]:
        """The shape and reduced axes of an array with these features and another array's samples.

        The other has `shape`, and is reduced over `axes`.
        """
        sizes, own = [shape[axis] for axis in axes], list(self.shape)
        if len(sizes) < own.count(None):
            own.remove(None)
        own[:0] = [None] * (len(sizes) - own.count(None))
        reduced = tuple([axis for axis, size in enumerate(own) if size is None])
        return tuple([sizes.pop(0) if size is None else size for size in own]), reduced

    def label(self, feature: int) -> str:
        """How a message names a feature, given its number in C order."""
        if self.groups:
            group, own = divmod(feature, math.prod(self.sample_shape))
            return (
                f"{self._replace(groups=None).label(own)} in the group {self.groups.label(group)}"
            )
        index = [int(i) for i in np.unravel_index(feature, self.feature_shape)]
        if not (self.labels and index):
            return feature_label(index, self.names)
        places, coords = zip(self.feature_dims, index, strict=True), self.labels.coords
        return "feature " + ", ".join(
            f"{d}={coords[d][i] if d in coords else i}" for d, i in places
        )

    def __str__(self) -> str:
        sizes = ", ".join("*" if size is None else str(size) for size in self.shape)
        return f"({sizes or '...'})"


@functools.lru_cache(maxsize=256)
def _kept_sizes(shape: _Shape) -> Ints:
    return tuple(size for size in shape if size is not None)


@functools.lru_cache(maxsize=256)
def schema_of(shape: Ints, given: Axes, dims: tuple[str, ...] = ()) -> Schema:
    if given is None:
        return Schema(())
    for name in given:
        if isinstance(name, str) and name not in dims:
            known = f"the dimensions {dims}" if dims else "no names for its dimensions"
            raise ValueError(f"axis is {name!r}, but the data has {known}")
    axes = tuple(dims.index(axis) if isinstance(axis, str) else axis for axis in given)
    for axis in axes:
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"axis {axis} is out of range for data of shape {shape}")
    reduced = {axis % len(shape) for axis in axes}
    if len(reduced) < len(axes):
        raise ValueError(f"axis {axes} names an axis twice")
    return Schema(tuple(None if axis in reduced else size for axis, size in enumerate(shape)))


@functools.lru_cache(maxsize=256)
def _reduced_axes(fitted: _Shape, shape: Ints, argument: str, batches: bool) -> Ints:
    expected = list(fitted)
    if len(shape) == len(fitted) - 1 and None in expected:
        expected.remove(None)
    elif batches or not fitted:
        expected[:0] = [None] * (len(shape) - len(fitted))
    pairs = zip(expected, shape, strict=False)
    if len(expected) != len(shape) or any(want not in (None, size) for want, size in pairs):
        raise ValueError(
            f"{argument} has shape {shape}, but the fitted data had shape {Schema(fitted)}"
        )
    return tuple(axis for axis, size in enumerate(expected) if size is None)


def as_axes(axis: AxisLike) -> Axes:
    if axis is None or type(axis) is int:
        return None if axis is None else (axis,)
    entries: Sequence[Any] = (
        axis if isinstance(axis, Sequence) and not isinstance(axis, str) else (axis,)
    )
    try:
        if entries and all(isinstance(each, str) for each in entries):
            return tuple(map(str, entries))
        if bool not in map(type, entries):
            return tuple(map(operator.index, entries))
    except TypeError:
        pass
    raise TypeError(
        f"axis must be an integer, a dimension's name, a tuple of either, or None, not {axis!r}"
    )


def listing(names: Sequence[str], most: int = 30) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return f"{list(names[:most])}{rest}"


def element_names(column: str, length: int) -> tuple[str, ...]:
    return tuple(f"{column}[{i}]" for i in range(length))


@functools.lru_cache(maxsize=8)
def spans(names: tuple[str, ...], lists: tuple[str, ...]) -> dict[str, int | slice]:
    """Where each column stands among the features: one place, or several for one of `lists`."""
    found: dict[str, int | slice] = {}
    starts: dict[str, int] = {}
    for place, name in enumerate(names):
        if name.endswith("]") and (column := name.rpartition("[")[0]) in lists:
            found[column] = slice(starts.setdefault(column, place), place + 1)
        else:
            found[name] = place
    return found


def component_names(count: int) -> tuple[str, ...]:
    return tuple(f"component_{i + 1}" for i in range(count))


def result_names(used: tuple[str, ...], target: Schema, width: int) -> tuple[str, ...]:
    """The names of the `width` columns that a transform makes of the `used` ones."""
    return target.names or (used if len(used) == width else component_names(width))


def feature_label(index: Sequence[int], names: Names = None) -> str:
    """How a message names the feature at an index into the kept axes."""
    if names:
        return f"feature {names[index[0]]!r}"
    if not index:
        return "the data"
    return f"feature {index[0] if len(index) == 1 else tuple(index)}"
