"""A few order statistics of long features, in one pass: a sample brackets each wanted rank.

Floyd and Rivest, "Expected time bounds for selection", 1975. The pass also proves each bracket
right, so the result is exact whatever the sample was.
"""

import math

import numpy as np

from fastnorm.core.dtypes import exact_float
from fastnorm.core.layout import ceil_div
from fastnorm.core.records import pack
from fastnorm.core.types import Array, Floats
from .kernels import brackets as kernels
from .runtime.compile import compiled
from .runtime.threads import launcher, task_count
from .selection import select, sorted_ranks
from .simd.features import fields_type
from .simd.memory import Spacing, matrix_type
from .simd.pointers import INTEGERS, REALS
from .simd.vector import LANES

_SHORTEST, _FEWEST_VALUES = 2**12, 2**17
_DEVIATIONS = 4.5  # of a rank in the sample, on each side: a bracket then rarely misses
_MOST_CANDIDATES = 2**23  # room for them, of which about half is touched


def _sample_size(samples: int) -> int:
    """Sorting it then takes about as long as selecting among the candidates."""
    return int(2 * samples ** (2 / 3))


def _room(samples: int) -> int:
    return int(1.6 * samples * (_DEVIATIONS + 0.5) / math.sqrt(_sample_size(samples)))


def can_bracket(x: Array, pairs: int) -> bool:
    """For a (samples, features) matrix, and so many pairs of ranks in each feature."""
    fits = min(x.shape[1], LANES) * pairs * _room(max(len(x), 1)) <= _MOST_CANDIDATES
    long = len(x) >= _SHORTEST and x.size >= _FEWEST_VALUES
    return fits and long and 0 < pairs <= kernels.MAX_BRACKETS


def _ends(x: Array, shares: Floats) -> Floats:
    """Values a little below and above each share of a feature, as (features, brackets, 2)."""
    rows = np.sort(np.random.default_rng(0).integers(len(x), size=_sample_size(len(x))))
    sample = x.T[:, rows].T if x.flags.f_contiguous else x[rows]
    size = len(rows) - np.isnan(sample).sum(axis=0)[:, None]
    spread = _DEVIATIONS * np.sqrt(size * shares * (1 - shares)) + 4
    rank = np.stack([size * shares - spread, size * shares + spread], axis=-1).astype(np.int64)
    found = sorted_ranks(sample, None, rank.clip(0, len(rows) - 1).reshape(len(rank), -1))
    found = np.where(rank >= size[..., None], np.inf, found.reshape(rank.shape))
    return np.where(rank < 0, -np.inf, found)


def _sift(x: Array, ends: Floats, room: int) -> tuple[Array, Floats]:
    """Each bracket's tally, and the values inside."""
    (samples, features), brackets, real = x.shape, ends.shape[1], exact_float(x.dtype)
    across = features > 2 and abs(x.strides[1]) < abs(x.strides[0])
    spacing = Spacing.DENSE if x.strides[across] == x.itemsize else Spacing.STRIDED
    matrices = matrix_type(x.dtype, spacing, real=real), fields_type(0, real)
    hold = kernels.hold_across if across else kernels.hold_along
    kernel = compiled(kernels.bracket_task, kernels.Sizes, *matrices, INTEGERS, REALS, hold)
    strips, size = ceil_div(features, LANES), 2 * x.size * real.itemsize
    share = ceil_div(samples, ceil_div(task_count(size), strips) * LANES) * LANES
    sizes = pack(kernels.Sizes(samples, features, share, brackets, room, *x.strides))
    tallies = np.zeros((features, brackets, kernels.TALLY), np.int64)
    candidates = np.empty(features * brackets * room)
    launch = launcher(kernel, strips * ceil_div(samples, share), size)
    launch((sizes, x, ends.astype(real), tallies, candidates))
    return tallies, candidates


def _of_few_features(x: Array, counts: Floats, rank: Array) -> Floats | None:
    ends, room = _ends(x, rank[..., 0] / np.maximum(counts, 1)[:, None]), _room(len(x))
    tallies, candidates = _sift(x, ends, room)
    below, up_to_low, up_to_high, inside = (tallies[..., i, None] for i in range(4))
    empty = (counts == 0)[:, None, None]
    if not (empty | ((below <= rank) & (rank < up_to_high) & (inside <= room))).all():
        return None
    first = room * np.arange(inside.size).reshape(inside.shape)
    position = rank - up_to_low
    among = (position >= 0) & (position < inside)
    wanted = np.stack(np.broadcast_arrays(first, first + position, (first + inside) * among), -1)
    found = select(candidates, wanted.reshape(len(rank), -1, 3)).reshape(rank.shape)
    found = np.where(among, found, np.where(position < 0, ends[..., :1], ends[..., 1:]))
    return np.where(empty, np.nan, found + 0.0).reshape(len(rank), -1)


def bracketed_ranks(x: Array, counts: Floats, rank: Array) -> Floats | None:
    """The values at `rank`, which has pairs of neighbours, or None if a bracket missed.

    `counts` are those of each feature's values that are not NaN.
    """
    pairs, found = rank.reshape(len(rank), -1, 2), np.empty(rank.shape)
    width = max(_MOST_CANDIDATES // (pairs.shape[1] * _room(len(x)) * LANES), 1) * LANES
    for own in (slice(first, first + width) for first in range(0, len(rank), width)):
        if (values := _of_few_features(x[:, own], counts[own], pairs[own])) is None:
            return None
        found[own] = values
    return found
