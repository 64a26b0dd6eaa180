"""`Each`: a transform for each group of columns."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastnorm.arrays.device import DeviceArray, part_of
from fastnorm.arrays.output import overlaps
from fastnorm.arrays.sparse import SparseMatrix
from fastnorm.core import archive, slabs
from fastnorm.core.schema import Schema, element_names, spans
from fastnorm.core.types import Array, Ints, Slab
from fastnorm.engines import faults, scratch
from fastnorm.engines.faults import FaultError
from fastnorm.export import tracing
from fastnorm.export.symbols import Symbol
from fastnorm.scaling import Scaling
from fastnorm.transform import Job, Transform, selected


class Part(NamedTuple):
    features: Ints  # their places in the input
    transform: Transform


def for_features(transform: Any, chosen: NDArray[np.intp]) -> Transform:
    if not transform.elementwise:
        raise ValueError(f"{transform.method} mixes its features, so none can be selected")
    return transform.select(chosen)


def _runs(places: Ints) -> Iterator[tuple[slice, slice]]:
    """For each stretch of neighbours: where it is among the places, and the places themselves."""
    for gap, run in itertools.groupby(enumerate(places), lambda pair: pair[1] - pair[0]):
        first, *rest = (i for i, _ in run)
        yield slice(first, stop := first + len(rest) + 1), slice(first + gap, stop + gap)


def _along(x: Array, axis: int, cut: slice) -> Array:
    return part_of(x, slabs.slab_along([cut], [axis], len(x.shape)))


def gathered(x: Array, axis: int, places: Ints) -> Array:
    """Those features: a view if they are neighbours."""
    first, *others = runs = list(_runs(places))
    if not others:
        return _along(x, axis, first[1])
    if isinstance(x, np.ndarray) and x.flags.c_contiguous:
        return x.take(places, axis)
    shape = *x.shape[:axis], len(places), *x.shape[axis + 1 :]
    new = (
        scratch.like(x, shape=shape)
        if isinstance(x, DeviceArray)
        else np.empty(shape, x.dtype, "F")
    )
    for within, cut in runs:
        scratch.copy(_along(x, axis, cut), _along(new, axis, within))
    return new


def _layout(schema: Schema, parts: Sequence[Part]) -> tuple[Schema, list[Ints]]:
    """The result's schema, and each part's places in it. New features go at the end."""
    names, lists, stay, new = schema.names, set(schema.lists), list[int](), list[tuple[int, str]]()
    for number, (features, transform) in enumerate(parts):
        own, result = transform.schema, transform.result_schema
        if own.groups:
            raise ValueError("a transform that was fitted with by cannot be a step of a plan")
        if len(result.feature_shape) != 1 or own.feature_shape != (len(features),):
            raise ValueError(
                f"{transform.method} was not fitted to the {len(features)} features that it is "
                "given"
            )
        if (own.features, own.names) == (result.features, result.names):
            stay += features
            continue
        made = result.names or element_names("", result.features)
        taken = {*(name for _, name in new), *(names or ())} - set(own.names or ())
        prefix = f"{names[features[0]]}_" if names and not taken.isdisjoint(made) else ""
        new += [(number, prefix + name) for name in made]
    order = {feature: place for place, feature in enumerate(sorted(stay))}
    places = [
        tuple(len(order) + i for i, (owner, _) in enumerate(new) if owner == number)
        or tuple(order[feature] for feature in features)
        for number, (features, _) in enumerate(parts)
    ]
    if not new:
        return schema._replace(missing=()), places
    shape = tuple(size and len(order) + len(new) for size in schema.shape)
    result_names = names and (*(names[feature] for feature in order), *(name for _, name in new))
    kept = tuple(name for name in spans(result_names or (), tuple(lists)) if name in lists)
    return Schema(shape, lists=kept).named(result_names), places


class Each(Transform, kind="each"):
    """Features that no part has are copied as they are."""

    method = "each"
    parts: tuple[Part, ...]
    _all: list[Part]
    _places: list[Ints]  # of each one's results

    def __init__(self, schema: Schema, parts: Sequence[Part]) -> None:
        used = [feature for part in parts for feature in part.features]
        rest, everything = tuple(sorted(set(range(schema.features)) - set(used))), list(parts)
        if len(schema.feature_shape) != 1 or len(used) + len(rest) != schema.features:
            raise ValueError("the parts must have different features, which lie along one axis")
        if rest:
            same = schema.only(np.array(rest)), "linear", np.outer([0, 1], np.ones(len(rest)))
            everything.append(Part(rest, Scaling("linear", *same)))
        result, places = _layout(schema, everything)
        vars(self).update(
            schema=schema, result_schema=result, parts=tuple(parts), _all=everything, _places=places
        )
        vars(self).update(elementwise=all(part.transform.elementwise for part in parts))
        vars(self).update(keeps_gaps=all(part.transform.keeps_gaps for part in parts))

    def _write_slab(self, job: Job, out_axes: Ints) -> None:
        (axis,), (out_axis,) = (
            slabs.kept_items(range(len(x.shape)), own)
            for x, own in ((job.x, job.axes), (job.out, out_axes))
        )
        x = job.x
        if not self.elementwise and overlaps(x, job.out):  # results can take other features' places
            scratch.copy(job.x, x := scratch.like(x, x.dtype))
        for (features, transform), results in zip(self._all, self._places, strict=True):
            reads, writes = (results, features) if job.inverse else (features, results)
            runs, values = list(_runs(writes)), gathered(x, axis, reads)
            shape = *job.out.shape[:out_axis], len(writes), *job.out.shape[out_axis + 1 :]
            out = (
                scratch.like(job.out, job.out.dtype, shape)
                if runs[1:]
                else _along(job.out, out_axis, runs[0][1])
            )
            own = job._replace(
                x=values,
                out=out,
                mask=None if job.mask is None else gathered(job.mask, axis, reads),
            )
            try:
                transform.write(own)
            except FaultError as fault:
                raise transform.explain(fault, own) from None
            for within, cut in runs if runs[1:] else ():
                scratch.copy(_along(out, out_axis, within), _along(job.out, out_axis, cut))

    def write(self, job: Job) -> None:
        if isinstance(job.x, SparseMatrix):
            raise TypeError("a plan needs dense data")
        out_axes = self.schemas(job.inverse)[1].with_samples_of(job.x.shape, job.axes)[1]

        def write(slab: Slab, place: Slab) -> None:
            x, mask = part_of(job.x, slab), None if job.mask is None else job.mask[slab]
            own = job._replace(x=x, mask=mask, out=part_of(job.out, place), place=job.place or slab)
            self._write_slab(own, out_axes)

        places = slabs.same_samples(job.axes, out_axes, job.out)
        faults.write_by_slabs(write, scratch.sample_slabs(job.x, job.axes), places)

    def traced(self, inverse: bool, x: Symbol) -> Symbol:
        parts, places = [], list[int]()
        for (features, transform), results in zip(self._all, self._places, strict=True):
            reads, writes = (results, features) if inverse else (features, results)
            parts.append(transform.traced(inverse, tracing.taken(x, reads, self.schema)))
            places += writes
        return tracing.joined(parts, places, self.schema)

    def select(self, features: int | slice | ArrayLike) -> Transform:
        """The transform for some features, if no part mixes them."""
        chosen, parts = selected(self.schema, features), []
        for own, transform in self._all:
            within = {feature: i for i, feature in enumerate(own)}
            if places := [i for i, feature in enumerate(chosen.flat) if feature in within]:
                inner = np.array([within[int(chosen.flat[i])] for i in places])
                whole = (
                    not transform.elementwise
                    and inner.tolist() == list(range(len(own)))
                    and chosen.ndim
                )
                parts.append(
                    Part(
                        tuple(places),
                        transform
                        if whole
                        else for_features(transform, inner if chosen.ndim else inner[0]),
                    )
                )
        return Each(self.schema.only(chosen), parts) if chosen.ndim else parts[0].transform

    def __repr__(self) -> str:
        methods = ", ".join(
            f"{part.transform.method} for {len(part.features)}" for part in self.parts
        )
        shape = f"{self.schema}{self.schema.described()}"
        return f"<Transform each with {methods}, for data shaped {shape}>"

    def __getstate__(self) -> archive.Members:
        parts = (t.__getstate__() | {"features": np.array(own, np.int64)} for own, t in self.parts)
        return self._members("each", **archive.nested(parts))

    def __setstate__(self, members: archive.Members) -> None:
        parts = [
            Part(archive.Saved(own).integers("features"), Transform.restored(own))
            for own in archive.parts_of(members)
        ]
        Each.__init__(self, archive.Saved(members).schema(), parts)
