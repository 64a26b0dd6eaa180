"""Exact quantiles of any source that can be read more than once."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastnorm import engines, sources
from fastnorm.arrays import device
from fastnorm.arrays.columns import ColumnMatrix
from fastnorm.arrays.frames.choice import Choice, NotFeaturesError, choice_of
from fastnorm.arrays.sparse import SparseMatrix
from fastnorm.core import arguments, schema
from fastnorm.core.compilers import uncompiled
from fastnorm.core.groups import Groups
from fastnorm.core.slabs import flattened, kept_items, matrix_of, matrix_shape, slab_along, slabs
from fastnorm.core.types import Axes, AxisLike, ColumnNames, Data, Floats
from fastnorm.engines import cpu
from fastnorm.engines.cpu import brackets, sparse
from fastnorm.engines.cpu.selection import sorted_ranks
from fastnorm.formulas.moments import FIELDS, Moments
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.datasets import variables_of
from fastnorm.sources.keys import Grouped
from fastnorm.sources.memory import InMemory
from fastnorm.sources.source import Reading, Source
from fastnorm.statistics import Stats, grouped_quantiles, selection
from fastnorm.statistics.summary import (
    Summary,
    merge_summaries,
    merge_when_even,
    summarize,
    summary_of,
)

_FEWEST_FEATURES = 16  # in a group: fewer would waste most of each cache line
_MOST_GATHERED = 2**21  # cells
_FEW_RANKS = 16
_SMALL = 2**17  # values, which are not worth a pass to avoid copying
_SHORT, _LONGEST_SORTED = 2**14, 2**24  # samples


@np.errstate(all="ignore")
def _interpolate(at_ranks: Callable[[Moments, Any], Floats], m: Moments, q: Floats) -> Floats:
    """NumPy's "linear" quantiles, as (len(q), features)."""
    order = q.argsort()
    last = np.maximum(m.weight - 1, 0)[:, None]
    position = last * q[order]
    rank = np.empty((*position.shape, 2), np.int64)
    rank[..., 0], rank[..., 1] = position, np.ceil(position)
    found = at_ranks(m, rank.reshape(len(rank), -1))
    a, b, t = found[:, 0::2], found[:, 1::2], position - rank[..., 0]
    gap = b - a
    between = np.where(t < 0.5, a + gap * t, b - gap * (1 - t))
    if not np.isfinite(gap).all():
        between = np.where(np.isfinite(gap), between, np.where(a == b, a, a * (1 - t) + b * t))
    return between.T[order.argsort()]


def _of_source(
    source: Source, moments: Floats, q: Floats, few: int, groups: Groups | None = None
) -> Floats:
    at_ranks = functools.partial(selection.order_statistics, source, few=few, groups=groups)
    return _interpolate(at_ranks, Moments(*moments), q)


def _in_groups(chunk: Chunk, q: Floats) -> tuple[Floats, Floats]:
    """The moments and quantiles, of few enough features at a time that working space is small."""
    x, mask, axes, shape = chunk.x, chunk.mask, chunk.axes, chunk.schema.feature_shape
    moments, values = np.empty((FIELDS, *shape)), np.empty((len(q), *shape))
    engine = engines.choose_strided(x)
    samples, few = x.size // values[0].size, engine.FEW_CANDIDATES
    if samples <= few:
        most = selection.MAX_CANDIDATES // max(samples, 8 * len(q))
    else:
        most = selection.MAX_BINS // (len(q) * min(samples // 2, 2048))
    most = max(most, _FEWEST_FEATURES)
    if isinstance(x, ColumnMatrix):  # a group of them is a copy
        most = min(most, _MOST_GATHERED // samples)
    for group in slabs(shape, kept_items(x.strides, axes), most):
        slab = slab_along(group, kept_items(range(len(x.shape)), axes), len(x.shape))
        part = Chunk(None, device.part_of(x, slab), None if mask is None else mask[slab])
        own = engine.moments(part.x, part.mask, None, axes)
        found = _of_source(InMemory(part, Reading(axes)), own, q, few)
        for whole, rows in (moments, own), (values, found):
            whole[:, *group] = rows.reshape(whole[:, *group].shape)
    return moments.reshape(FIELDS, -1), values.reshape(len(q), -1)


def _is_quicker_sorted(chunk: Chunk, q: Floats) -> bool:
    x = chunk.x
    if not (isinstance(x, np.ndarray | ColumnMatrix) and x.dtype.kind in "biuf"):
        return False
    if len(x.shape) > 2 or len(chunk.axes) != 1:  # it would be copied whole
        return isinstance(x, np.ndarray) and x.size < _SMALL
    longest = _LONGEST_SORTED if len(q) > _FEW_RANKS else _SHORT
    return bool(x.size < _SMALL or x.shape[chunk.axes[0]] <= longest)


def _by_sorting(chunk: Chunk, q: Floats) -> tuple[Floats, Floats]:
    def columns(x: Any) -> Any:
        if isinstance(x, ColumnMatrix):
            return x[:, :].T if chunk.axes[0] else x
        return matrix_of(x, chunk.axes)

    moments = engines.choose(chunk.x).moments(chunk.x, chunk.mask, None, chunk.axes)
    x, mask = columns(chunk.x), None if chunk.mask is None else columns(chunk.mask)
    return moments, _interpolate(lambda _, rank: sorted_ranks(x, mask, rank), Moments(*moments), q)


def _by_brackets(chunk: Chunk, matrix: Any, q: Floats) -> tuple[Floats, Floats]:
    def at_ranks(m: Moments, rank: Any) -> Floats:
        if (found := brackets.bracketed_ranks(matrix, m.weight, rank)) is not None:
            return found
        source = InMemory(Chunk(None, matrix), Reading((0,)))
        return selection.order_statistics(source, m, rank, cpu.FEW_CANDIDATES)

    moments = cpu.moments(chunk.x, None, None, chunk.axes)
    return moments, _interpolate(at_ranks, Moments(*moments), q)


def _of_dense(chunk: Chunk, q: Floats) -> tuple[Floats, Floats]:
    x = chunk.x
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf" and chunk.mask is None:
        matrix = flattened(x, chunk.axes)
        if matrix is not None and brackets.can_bracket(matrix, len(q)):
            return _by_brackets(chunk, matrix, q)
    return (_by_sorting if _is_quicker_sorted(chunk, q) else _in_groups)(chunk, q)


class _Counted(NamedTuple):
    stack: list[Summary]
    samples: int
    on_gpu: bool = False


def _counted(chunk: Chunk) -> _Counted:
    samples = matrix_shape(chunk.x.shape, chunk.axes)[0]
    return _Counted([summarize(chunk)], samples, isinstance(chunk.x, device.DeviceArray))


def _merge_counted(a: _Counted, b: _Counted) -> _Counted:
    return _Counted(merge_when_even(a.stack, b.stack), a.samples + b.samples, a.on_gpu or b.on_gpu)


def summary_and_quantiles(
    data: Data, levels: Floats | Callable[[int], Floats], axes: Axes, choice: Choice
) -> tuple[Summary, Floats]:
    """The quantiles have the shape (levels, features). `levels` may depend on the sample count."""
    if isinstance(data, Stats) or (isinstance(data, Grouped) and isinstance(data.data, Stats)):
        raise TypeError("quantiles need the data itself, which a Stats does not keep")
    source = sources.open_source(data, Reading(axes, None, choice)).again("quantiles")
    if isinstance(source, InMemory) and (chunk := source.chunk).x.size and not chunk.keys:
        q = levels(matrix_shape(chunk.x.shape, chunk.axes)[0]) if callable(levels) else levels
        if isinstance(chunk.x, SparseMatrix):
            summary = summarize(chunk)
            at_ranks = functools.partial(sparse.order_statistics, chunk.x, chunk.axes)
            return summary, _interpolate(at_ranks, Moments(*summary.moments), q)
        moments, values = _of_dense(chunk, q)
        with contextlib.suppress(NotFeaturesError):  # a fold starts again without them
            return summary_of(chunk, moments), values
    stack, samples, on_gpu = source.fold(_counted, _merge_counted) or (
        [Stats().summary()],
        0,
        False,
    )
    summary = functools.reduce(merge_summaries, stack)
    q = levels(samples) if callable(levels) else levels
    if summary.empty:
        return summary, np.full((len(q), summary.schema.features), np.nan)
    groups = summary.schema.groups
    if groups and not on_gpu:
        at_ranks = functools.partial(grouped_quantiles.order_statistics, source, summary.schema)
        return summary, _interpolate(at_ranks, Moments(*summary.moments), q)
    few = engines.on_gpu().FEW_CANDIDATES if on_gpu else selection.MAX_CANDIDATES
    return summary, _of_source(source, summary.moments, q, few, groups)


@uncompiled
def quantiles(
    data: Data,
    q: ArrayLike,
    axis: AxisLike = 0,
    *,
    by: Data = None,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Any:
    """Exact quantiles that skip NaN, with the shape and values of `np.nanquantile`, in float64.

    The data is never changed or copied whole, but read a few times, so it cannot be an iterator.
    With `by`, a leading axis has the groups, sorted by label.

    >>> quantiles([[1, 10], [2, np.nan], [4, 30]], [0.5, 0.75])
    array([[ 2., 20.],
           [ 3., 25.]])
    """
    levels = arguments.probabilities(q, "q")
    axes, choice = schema.as_axes(axis), choice_of(columns, exclude)
    if (variables := variables_of(data, axes, choice)) is not None:
        return {name: quantiles(x, q, own, by=by) for name, (x, own) in variables.items()}
    data = data if by is None else Grouped(data, by)
    summary, values = summary_and_quantiles(data, levels.ravel(), axes, choice)
    values = values.reshape(levels.shape + summary.schema.feature_shape)
    return np.moveaxis(values, levels.ndim, 0) if summary.schema.groups else values[()]
