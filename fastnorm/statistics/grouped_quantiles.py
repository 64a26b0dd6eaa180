"""Exact order statistics within groups, on the host.

A pass collects the samples of as many groups as fit in memory, and selects among each one's.
A group too large for that gets passes of its own, through the narrowing histograms.
"""

import functools
import math
from typing import Any

import numpy as np

from fastnorm import engines
from fastnorm.core.groups import Groups, in_order
from fastnorm.core.schema import Schema
from fastnorm.core.slabs import matrix_of
from fastnorm.core.types import Floats
from fastnorm.engines.cpu.selection import select
from fastnorm.formulas.moments import Moments
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.derived import Derived, View
from fastnorm.sources.source import Reading, Source
from fastnorm.statistics import selection

MOST_VALUES = 2**24


def _samples(groups: Groups, first: int, stop: int, chunk: Chunk) -> list[tuple[Floats, Any]]:
    """Those of the groups from `first` up to `stop`, and their codes from 0."""
    assert chunk.keys
    x, axes, found = chunk.x, chunk.axes, []
    engine = engines.choose_grouped(x, chunk.keys, groups)
    for slab in engine.slabs(x, axes) if x.size else ():
        part = x[slab]
        codes = engine.of_slab(slab).codes(part, axes)
        rows = np.flatnonzero((codes >= first) & (codes < stop))
        values = matrix_of(part, axes).take(rows, axis=0).astype(np.float64, copy=False)
        if chunk.mask is not None:
            values[matrix_of(chunk.mask[slab], axes)[rows]] = np.nan
        found.append((values, codes[rows] - first))
    return found


def _one_group(groups: Groups, group: int, features: int, chunk: Chunk) -> Floats:
    parts = [values for values, _ in _samples(groups, group, group + 1, chunk)]
    return np.concatenate([np.empty((0, features)), *parts])


def _among(parts: list[tuple[Floats, Any]], counts: Any, rank: Any) -> Floats:
    """`counts` has the shape (groups, features), and `rank` one more axis."""
    order, _ = in_order(np.concatenate([codes for _, codes in parts]), len(counts))
    found = np.empty(rank.shape)
    for feature, sizes in enumerate(counts.T):
        column = np.concatenate([values[:, feature] for values, _ in parts])[order]
        column, ends = column[column == column] + 0.0, np.cumsum(sizes)[:, None]
        if len(column) != sizes.sum():
            raise ValueError(selection.CHANGED)
        starts = ends - sizes[:, None]
        wanted = np.broadcast_arrays(starts, starts + rank[:, feature], ends * (ends > starts))
        found[:, feature] = np.where(
            ends > starts, select(column, np.stack(wanted, axis=-1)), np.nan
        )
    return found


def order_statistics(source: Source, schema: Schema, m: Moments, rank: Any) -> Floats:
    """The values at `rank`, of shape (groups x features, n)."""
    assert schema.groups
    groups, features = schema.groups, math.prod(schema.sample_shape)
    counts = m.weight.astype(np.int64).reshape(-1, features)
    rank, first = rank.reshape(*counts.shape, -1), 0
    found, totals = np.empty(rank.shape), np.append(0, np.cumsum(counts.max(axis=1) * features))
    while first < len(counts):
        stop = int(totals.searchsorted(totals[first] + MOST_VALUES, "right")) - 1
        if stop > first:
            parts = source.fold(functools.partial(_samples, groups, first, stop), list.__add__)
            found[first:stop] = _among(parts or [], counts[first:stop], rank[first:stop])
        else:
            convert, stop = functools.partial(_one_group, groups, first, features), first + 1
            own = Moments(*(field[first * features : stop * features] for field in m))
            alone = Derived(View(source.fold, convert, Schema((None, features))), Reading())
            found[first] = selection.order_statistics(
                alone, own, rank[first], selection.MAX_CANDIDATES
            )
        first = stop
    return found.reshape(len(m.weight), -1)
