"""`Summary`: the immutable value inside a `Stats`. One is taken of each chunk, and they merge."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnorm import engines
from fastnorm.arrays.frames.choice import NotFeaturesError
from fastnorm.core import arguments, missing
from fastnorm.core import groups as grouping
from fastnorm.core.dtypes import EXACT_INTEGERS
from fastnorm.core.labels import Labels, arrangement
from fastnorm.core.schema import Schema
from fastnorm.core.types import Device, Floats
from fastnorm.engines.cpu.summaries import merge_moments, merge_stack
from fastnorm.formulas.moments import BOTH_POWERS, FIELDS, Moments, Powers, Wanted, no_moments
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.source import Source
from fastnorm.sources.weights import broadcast_weights
from fastnorm.statistics import covariance
from fastnorm.statistics.covariance import Scatter, merged

_FEWEST_STEPS = 2**20  # of float64 across a feature's range, for rounding not to show


class Summary(NamedTuple):
    schema: Schema
    moments: Floats  # a row for each field of `Moments`, and a column for each feature
    scatter: Scatter | None = None
    weighted: bool = False
    # For features with integers beyond EXACT_INTEGERS, a lower bound on their range; else NaN.
    integer_ranges: Floats | None = None
    empty: bool = False  # whether it is of no samples at all, so that later ones may reshape it

    def refuse_rounded_integers(self) -> None:
        """Raise if rounding to float64 has spoilt a feature's spread, as it does for timestamps."""
        if self.integer_ranges is None:
            return
        m = Moments(*self.moments)
        with np.errstate(all="ignore"):
            ranges, step = np.maximum(self.integer_ranges, m.high - m.low), abs(np.spacing(m.high))
        if (spoilt := (ranges > 0) & (ranges < _FEWEST_STEPS * step)).any():
            first = int(spoilt.argmax())
            raise ValueError(
                f"{self.schema.label(first)} has integers near {m.low[first]:.6g}, too close "
                f"together for float64, whose steps there are {step[first]:g}; subtract an offset "
                "such as the minimum first"
            )

    def in_order(self, names: tuple[str, ...]) -> "Summary":
        places = {name: i for i, name in enumerate(self.schema.names or ())}
        if places.keys() != set(names):
            raise ValueError(f"cannot merge statistics of the columns {names} and {tuple(places)}")
        return self.only(np.array([places[name] for name in names]))

    def labelled_as(self, other: Schema) -> "Summary":
        own = self.schema
        if set(own.feature_dims) != set(other.feature_dims):
            dims = f"{other.feature_dims} and {own.feature_dims}"
            raise ValueError(f"cannot merge statistics along the dimensions {dims}")
        features = (Labels(s.feature_dims, s.labels.coords) for s in (own, other) if s.labels)
        order = np.arange(math.prod(own.sample_shape)).reshape(own.sample_shape)
        order = arrangement(next(features), next(features), (), False).apply(order)
        fits = order.shape == other.sample_shape
        return self.only(order.ravel(), other._replace(groups=own.groups)) if fits else self

    def only(self, features: NDArray[Any], schema: Schema | None = None) -> "Summary":
        scatter, ranges = self.scatter, self.integer_ranges
        scatter = scatter and scatter._replace(matrix=scatter.matrix[np.ix_(features, features)])
        schema, places = schema or self.schema.only(features), self.schema.in_every_group(features)
        ranges = None if ranges is None else ranges[places]
        return Summary(schema, self.moments.take(places, axis=1), scatter, self.weighted, ranges)

    def over(self, groups: grouping.Groups, places: grouping.Codes) -> "Summary":
        """With more groups, among which its own stand at `places`."""
        schema, ranges = self.schema._replace(groups=groups), self.integer_ranges
        moments = np.empty((FIELDS, groups.size, math.prod(schema.sample_shape)))
        moments[...] = np.array(no_moments(0.0))[:, None, None]
        moments[:, places] = self.moments.reshape(FIELDS, len(places), -1)
        if ranges is not None:
            ranges = np.full(moments.shape[1:], np.nan)
            ranges[places] = np.reshape(self.integer_ranges, (len(places), -1))  # type: ignore[arg-type]
            ranges = ranges.ravel()
        return Summary(schema, moments.reshape(FIELDS, -1), None, self.weighted, ranges)

    def pooled(self) -> "Summary":
        """Of all its groups together, as one."""
        schema = self.schema._replace(groups=grouping.Groups((np.zeros(1, int),)))
        stack = self.moments.reshape(FIELDS, -1, schema.features).transpose(1, 0, 2)
        return Summary(schema, merge_stack(np.ascontiguousarray(stack)), None, self.weighted)

    @property
    def filled(self) -> NDArray[np.bool_]:
        """For each of a sample's features, whether it has values in any group."""
        return np.atleast_1d(
            self.moments[0].reshape(-1, math.prod(self.schema.sample_shape)).any(axis=0)
        )

    def unfilled(self) -> list[str]:
        """The columns that were chosen automatically and have no values."""
        names = self.schema.names if self.schema.automatic else None
        return [names[i] for i in np.flatnonzero(~self.filled)] if names else []


def _integer_ranges(chunk: Chunk, moments: Floats) -> Floats | None:
    if (wide := chunk.wide_integers()) is False:
        return None
    m = Moments(*moments)
    rounded = np.maximum(-m.low, m.high) >= EXACT_INTEGERS
    rounded &= np.resize(wide, len(rounded)) if chunk.schema.names else np.any(wide)
    if not rounded.any():
        return None
    if chunk.schema.automatic and chunk.names:
        places = np.unique(np.flatnonzero(rounded) % len(chunk.names))
        raise NotFeaturesError([chunk.names[i] for i in places])
    # Different integers can all round to one float, and would then pass for a constant.
    ranges = chunk.integer_ranges() if (rounded & (m.low == m.high)).any() else 0
    return np.where(rounded, np.resize(ranges, len(rounded)), np.nan)


def summary_of(chunk: Chunk, moments: Floats, scatter: Scatter | None = None) -> Summary:
    weighted = chunk.weights is not None
    schema = chunk.schema._replace(groups=chunk.keys.groups) if chunk.keys else chunk.schema
    return Summary(schema, moments, scatter, weighted, _integer_ranges(chunk, moments))


def _check_weight(moments: Floats) -> None:
    if np.isinf(Moments(*moments).weight).any():
        raise ValueError("the sum of the weights is beyond the range of float64")


def summarize(
    chunk: Chunk, cov: bool = False, device: Device = None, powers: Powers = BOTH_POWERS
) -> Summary:
    x, weights, scatter = chunk.x, chunk.weights, None
    engine = engines.choose(x, device)
    if keys := chunk.keys:
        if cov:
            raise ValueError("cov=True cannot be used with by")
        engine = engines.choose_grouped(x, keys, keys.groups, device)
    if not x.size or (keys and not keys.groups.size):
        nothing = np.array(no_moments(np.zeros(chunk.schema.features)))
        return Summary(chunk.schema, nothing, None, weights is not None, empty=True)
    if weights is not None:
        weights = broadcast_weights(weights, x, chunk.axes)
    if cov:
        moments, scatter = covariance.summarize(chunk, weights, device)
    else:
        moments = engine.moments(x, chunk.mask, weights, chunk.axes, Wanted(powers=powers))
    if weights is not None:
        _check_weight(moments)
    return summary_of(chunk, moments, scatter)


def _with_same_groups(a: Summary, b: Summary) -> tuple[Summary, Summary]:
    first, second = a.schema.groups, b.schema.groups
    if not (first and second):
        raise ValueError("cannot merge statistics with and without by")
    if grouping.are_same(first, second):
        return a, b
    both, a_places, b_places = grouping.union(first, second)
    features = math.prod(a.schema.sample_shape)
    arguments.require_memory(
        4 * 8 * FIELDS * both.size * features, f"{both.size:,} groups of {features:,} features"
    )
    return a.over(both, a_places), b.over(both, b_places)


def merge_summaries(a: Summary, b: Summary) -> Summary:
    """Features are matched by name if both have names, and otherwise by position."""
    if a.empty or b.empty:
        return b if a.empty else a
    schema, weighted = a.schema, a.weighted or b.weighted
    if schema is not b.schema:
        if schema.names and b.schema.names and schema.names != b.schema.names:
            b = b.in_order(schema.names)
        if schema.labels and b.schema.labels and schema.labels is not b.schema.labels:
            b = b.labelled_as(schema)
        if schema.shape != b.schema.shape:
            raise ValueError(f"cannot merge statistics of data with shapes {schema} and {b.schema}")
        if schema.groups or b.schema.groups:
            a, b = _with_same_groups(a, b)
            schema = a.schema
        marks = missing.joined(schema.missing, b.schema.missing)
        schema = schema if schema.names or schema.labels else b.schema
        automatic = schema.automatic and (b.schema.automatic or not b.schema.names)
        if (marks, automatic) != (schema.missing, schema.automatic):
            schema = schema._replace(missing=marks, automatic=automatic)
    scatter = a.scatter and b.scatter and merged(a.moments, a.scatter, b.moments, b.scatter)
    moments, ranges = merge_moments(b.moments, a.moments), a.integer_ranges
    if weighted:
        _check_weight(moments)
    if b.integer_ranges is not None:
        ranges = b.integer_ranges if ranges is None else np.fmax(ranges, b.integer_ranges)
    return Summary(schema, moments, scatter, weighted, ranges)


def summarize_source(
    source: Source, cov: bool = False, device: Device = None, powers: Powers = BOTH_POWERS
) -> Summary | None:
    """None if it has not even an empty chunk."""
    if source.reading.by is source.reading.choice.by is None:
        return source.fold(lambda chunk: summarize(chunk, cov, device, powers), merge_summaries)
    stack = source.fold(lambda chunk: [summarize(chunk, cov, device)], merge_when_even)
    return functools.reduce(merge_summaries, stack) if stack else None


def merge_when_even(stack: list[Summary], more: list[Summary]) -> list[Summary]:
    """Merging copies all the groups, so small summaries merge before they join a large one."""
    stack = stack + more
    while stack[1:] and 2 * stack[-1].moments.size >= stack[-2].moments.size:
        stack[-2:] = [merge_summaries(*stack[-2:])]
    return stack
