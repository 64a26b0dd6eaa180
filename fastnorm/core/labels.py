"""Dimension names and coordinates, and matching one array's features to another's by them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnorm.core.types import Array, Ints, Slab


class Labels(NamedTuple):
    dims: tuple[str, ...]
    coords: Mapping[str, NDArray[Any]]  # of those that have one; 0-D for one that was indexed away

    def cut(self, slab: Slab) -> "Labels":
        cuts = dict(zip(self.dims, slab, strict=False))
        return Labels(self.dims, {d: c[cuts.get(d, ...)] for d, c in self.coords.items()})

    def of_features(self, reduced: Ints) -> "Labels":
        kept = {dim for axis, dim in enumerate(self.dims) if axis not in reduced}
        return Labels(self.dims, {dim: c for dim, c in self.coords.items() if dim in kept})


def places_of(
    wanted: NDArray[Any], among: NDArray[Any], dim: str, what: str
) -> NDArray[Any] | None:
    """Where each wanted label stands, or None if the two are the same."""
    wanted, among = np.atleast_1d(wanted, among)
    if np.float32 in (wanted.dtype, among.dtype) and wanted.dtype.kind == among.dtype.kind:
        wanted, among = wanted.astype(np.float32), among.astype(np.float32)  # one grid, saved twice
    elif wanted.dtype.kind == among.dtype.kind in "Mm":
        wanted = wanted.astype(among.dtype) if among.dtype > wanted.dtype else wanted
        among = among.astype(wanted.dtype)
    if np.array_equal(wanted, among):
        return None
    places = {label: i for i, label in enumerate(among.tolist())}
    found = np.array([places.get(label, -1) for label in wanted.tolist()], np.intp)
    if (found < 0).any():
        raise ValueError(f"there is no {dim}={wanted[found.argmin()]} in {what}")
    if len(places) < len(among):
        raise ValueError(f"the labels of {dim!r} repeat in {what}, so they cannot be matched")
    return found


def _taken(values: Array, picks: Mapping[int, NDArray[Any]]) -> Array:
    for axis, places in picks.items():
        values = values[(slice(None),) * axis + (places,)]
    return values


class Arrangement(NamedTuple):
    """The way from an array to the dimensions and labels of fitted data, and back."""

    given: tuple[str, ...]
    labels: Labels  # of the arranged array
    picks: dict[int, NDArray[Any]]  # for an axis, where each fitted label stands in the given
    places: dict[int, NDArray[Any]]  # and the reverse

    @property
    def is_identity(self) -> bool:
        return self.given == self.labels.dims and not self.picks

    def apply(self, values: Array) -> Array:
        return (
            values
            if self.is_identity
            else _taken(moved(values, self.given, self.labels.dims), self.picks)
        )

    def undo(self, values: Array) -> Array:
        return (
            values
            if self.is_identity
            else moved(_taken(values, self.places), self.labels.dims, self.given)
        )


def moved(values: Array, dims: tuple[str, ...], to: tuple[str, ...]) -> Array:
    """A view with the dimensions `to`. Those that come or go have one entry."""
    shared = [dim for dim in dims if dim in to]
    values = values[(*(slice(None) if dim in to else 0 for dim in dims), ...)]
    values = values.transpose([shared.index(dim) for dim in to if dim in shared])
    return values[(*(slice(None) if dim in shared else None for dim in to), ...)]


def arrangement(own: Labels, fitted: Labels, reduced: Ints, subsets: bool) -> Arrangement:
    """With `subsets`, the array may lack some labels, whose places are filled with any others."""
    kept = [dim for axis, dim in enumerate(fitted.dims) if axis not in reduced]
    for dim in kept:
        if dim not in own.dims and not (dim in own.coords and dim in fitted.coords):
            raise ValueError(f"the data has the dimensions {own.dims}, but {dim!r} was fitted")
    others = [dim for dim in own.dims if dim not in fitted.dims]
    slots = [others.pop() if others and d not in (*own.dims, *kept) else d for d in fitted.dims]
    dims, picks, places = (*others, *slots), {}, {}
    for dim in own.coords.keys() & fitted.coords.keys():
        theirs, axis = fitted.coords[dim], dims.index(dim)
        if (found := places_of(own.coords[dim], theirs, dim, "the fitted data")) is None:
            continue
        if not subsets:
            places_of(theirs, own.coords[dim], dim, "this data")
        if len(set(found.tolist())) < len(found):
            raise ValueError(f"the labels of {dim!r} repeat, so they cannot be matched")
        picks[axis], places[axis] = np.zeros(len(theirs), np.intp), found
        picks[axis][found] = np.arange(len(found))
    return Arrangement(own.dims, Labels(dims, {**own.coords, **fitted.coords}), picks, places)
