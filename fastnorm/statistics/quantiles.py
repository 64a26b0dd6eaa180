"""Exact quantiles of any source that can be read more than once."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastnorm import engines as backend
from fastnorm.arrays.columns import Columns
from fastnorm.arrays.containers import Array, Data
from fastnorm.arrays.device import part_of
from fastnorm.arrays.sparse import Compressed
from fastnorm.core.arguments import probabilities
from fastnorm.core.dtypes import Floats
from fastnorm.core.layout import kept_items, slab_along, slabs
from fastnorm.core.schema import (
    Axes,
    AxisLike,
    Pattern,
    as_axes,
    feature_shape,
    names_of,
    pattern_of,
    reduced_axes,
)
from fastnorm.formulas.moments import Moments, no_moments
from fastnorm.sources import dask as clusters
from fastnorm.sources import files as stored
from fastnorm.sources.chunk import take
from fastnorm.sources.streams import is_chunked
from fastnorm.statistics import Stats, stats
from fastnorm.statistics import selection as narrowing

_FEWEST_FEATURES = 16  # in a group: fewer would waste most of each cache line
_MOST_GATHERED = 2**21  # cells


@np.errstate(all="ignore")
def _interpolate(at_ranks: Callable[[Moments, Any], Floats], m: Moments, q: Floats) -> Floats:
    """NumPy's "linear" quantiles, as (len(q), features)."""
    order = np.argsort(q)
    last = np.maximum(m.weight - 1, 0)[:, None]
    position = last * q[order]
    rank = np.stack([np.floor(position), np.ceil(position)], axis=-1).astype(np.int64)
    found = at_ranks(m, rank.reshape(len(rank), -1))
    a, b, t = found[:, 0::2], found[:, 1::2], position - rank[..., 0]
    gap = b - a
    between = np.where(t < 0.5, a + gap * t, b - gap * (1 - t))
    if not np.isfinite(gap).all():
        between = np.where(np.isfinite(gap), between, np.where(a == b, a, a * (1 - t) + b * t))
    return between.T[np.argsort(order)]


def _narrowing(read: narrowing.Reader, few: int) -> Callable[[Moments, Any], Floats]:
    return functools.partial(narrowing.order_statistics, read, few=few)


def _of_array(
    x: Array, mask: Array | None, q: Floats, axis: Axes
) -> tuple[Pattern, Floats, Floats]:
    """Take the features in groups, so that working space stays small however many there are."""
    pattern, engine = pattern_of(x.shape, axis), backend.choose(x, None)
    axes, shape = reduced_axes(x.shape, pattern, "data"), feature_shape(pattern)
    table, values = np.array(no_moments(np.zeros(shape))), np.full((len(q), *shape), np.nan)
    if not x.size:
        return pattern, table, values
    if isinstance(x, Compressed):
        table = engine.moments(x, None, None, axes)
        at_ranks = functools.partial(engine.order_statistics, x, axes)
        return pattern, table, _interpolate(at_ranks, Moments(*table), q)
    engine = backend.choose(part_of(x, (slice(0, 1),) * len(x.shape) + (...,)), None)
    samples, few = x.size // values[0].size, engine.FEW_CANDIDATES
    if samples <= few:
        most = narrowing.MAX_CANDIDATES // max(samples, 8 * len(q))
    else:
        most = narrowing.MAX_BINS // (len(q) * min(samples // 2, 2048))
    most = max(most, _FEWEST_FEATURES)
    if isinstance(x, Columns):  # a group of them is a copy
        most = min(most, _MOST_GATHERED // samples)
    for group in slabs(shape, kept_items(x.strides, axes), most):
        slab = slab_along(group, kept_items(range(len(x.shape)), axes), len(x.shape))
        chunk = engine, part_of(x, slab), None if mask is None else mask[slab], axes
        m = engine.moments(chunk[1], chunk[2], None, axes)
        found = _interpolate(_narrowing(functools.partial(iter, [chunk]), few), Moments(*m), q)
        for whole, part in (table, m), (values, found):
            whole[:, *group] = part.reshape(whole[:, *group].shape)
    return pattern, table, values


def quantiles_and_moments(
    data: Data, q: Floats, axis: Axes, columns: Sequence[str] | None
) -> tuple[Pattern, Floats, Floats]:
    """The data's pattern, its table of moments, and its quantiles as (len(q), features)."""
    if isinstance(data, Stats):
        raise TypeError("quantiles need the data itself, which a Stats does not keep")
    if isinstance(data, Iterator):
        raise TypeError(
            "quantiles read the data several times, and an iterator can be read only once; pass an "
            "array, a memory map, a list of chunks, or an object whose __iter__ starts again"
        )
    data = (
        clusters.Blocks(data, axis, columns)
        if clusters.is_dask(data)
        else stored.opened(data, axis, columns)
    )
    if not is_chunked(data) and not isinstance(data, clusters.Blocks):
        taken = take(data, "data")
        pattern, table, values = _of_array(taken.x, taken.mask, q, axis)
        return taken.named(pattern), table.reshape(len(table), -1), values.reshape(len(q), -1)
    pattern, table = stats(data, axis)._state()

    def read() -> Iterator[Any]:
        if isinstance(data, clusters.Blocks):
            yield data, None, None, data.axes
            return
        for chunk in (take(each, "data", names_of(pattern)).gathered() for each in data):
            x = chunk.x
            if isinstance(x, Compressed):
                raise TypeError("quantiles need one sparse matrix; join these with scipy's vstack")
            if x.size:
                axes = reduced_axes(x.shape, pattern, "data")
                yield backend.choose(x, None), x, chunk.mask, axes

    if not table.size:
        return pattern, table, np.empty((len(q), 0))
    at_ranks = _narrowing(read, narrowing.MAX_CANDIDATES)
    return pattern, table, _interpolate(at_ranks, Moments(*table), q)


def quantiles(
    data: Data, q: ArrayLike, axis: AxisLike = 0, *, columns: Sequence[str] | None = None
) -> Floats:
    """Exact quantiles that skip NaN, with the shape and values of `np.nanquantile`, in float64.

    The data is neither sorted nor copied but read a few times, so it cannot be an iterator.

    >>> quantiles([[1, 10], [2, np.nan], [4, 30]], [0.5, 0.75])
    array([[ 2., 20.],
           [ 3., 25.]])
    """
    levels = probabilities(q, "q")
    pattern, _, values = quantiles_and_moments(data, levels.ravel(), as_axes(axis), columns)
    return values.reshape(levels.shape + feature_shape(pattern))[()]
