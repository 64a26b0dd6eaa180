"""The kernel that counts a feature's values on each side of a *bracket*, and keeps those in it."""

from typing import Any, NamedTuple

from fastnorm.engines.faults import NO_FAULT
from fastnorm.formulas.ops import formula, lesser, where
from ..simd import pointers
from ..simd.features import one_feature, stack_like, stack_matrix
from ..simd.memory import Matrix, itemsize_of, load, overflow_limit_of, prefetch, store, view_at
from ..simd.transpose import load_columns
from ..simd.vector import LANES, first_true, lane, lane_sum, widened
from .moments import AHEAD

MAX_BRACKETS = 8  # for a feature
# A bracket's tally: values below its low end, up to that, up to its high end, and strictly inside.
# The rest pads it to a cache line.
BELOW, UP_TO_LOW, UP_TO_HIGH, INSIDE, TALLY = 0, 1, 2, 3, 8
_CHUNK = 512  # samples of each feature that are held at a time
_ROW = _CHUNK + LANES  # the odd vector keeps the features out of one cache set
_COUNTS = LANES * MAX_BRACKETS * INSIDE


class Sizes(NamedTuple):
    samples: int
    features: int
    share: int
    brackets: int
    room: int  # for each bracket's values
    sample_step: int
    feature_step: int


@formula
def hold_across(held: Matrix, x: Matrix, sizes: Sizes, width: int, length: int) -> None:
    """For features that are side by side."""
    size = itemsize_of(held)
    for start in range(0, length, LANES):
        rows = view_at(x, start * sizes.sample_step, sizes.sample_step, sizes.feature_step)
        for row in range(LANES):
            prefetch(rows, row + 64, 0)
        place = view_at(held, size * start, size * _ROW, size)
        load_columns(place, rows, min(length - start, LANES), 0, width)


@formula
def hold_along(held: Matrix, x: Matrix, sizes: Sizes, width: int, length: int) -> None:
    rows = view_at(x, 0, sizes.feature_step, sizes.sample_step)
    for row in range(width):
        for start in range(0, length, LANES):
            prefetch(rows, row, start + AHEAD)
            store(held, row, start, LANES, load(rows, row, start, length - start))


@formula
def _sift(held: Matrix, row: int, length: int, ends: Any, tally: Any, kept: Any) -> int:
    """Add to `tally`, and return how many values went to `kept`. No branch depends on the data."""
    low, high, marked = ends[0], ends[1], pointers.stack_integers(_CHUNK)
    below = up_to_low = up_to_high = lesser(overflow_limit_of(held), 0.0)
    marks = found = 0
    for start in range(0, length, LANES):
        x = load(held, row, start, LANES)
        below = where(x < low, below + 1.0, below)
        up_to_low = where(x <= low, up_to_low + 1.0, up_to_low)
        up_to_high = where(x <= high, up_to_high + 1.0, up_to_high)
        marked[marks] = start
        marks += first_true((x > low) & (x < high)) < LANES
    for field, counts in enumerate((below, up_to_low, up_to_high)):
        tally[field] += int(lane_sum(widened(counts)))
    values = pointers.elements_of(view_at(held, itemsize_of(held) * _ROW * row, 0, 0))
    least, most = lane(widened(low), 0), lane(widened(high), 0)
    for mark in range(marks):
        for i in range(LANES):
            kept[found] = value = values[marked[mark] + i]
            found += (value > least) & (value < most)
    return found


@formula
def bracket_task(
    task: int, sizes: Sizes, x: Matrix, ends: Matrix, tallies: Any, candidates: Any, hold: Any
) -> int:
    """Do a share of a vector of features. `ends` has the shape (features, brackets, 2)."""
    strips = (sizes.features + LANES - 1) // LANES
    first, begin = task % strips * LANES, task // strips * sizes.share
    width, stop = min(sizes.features - first, LANES), min(begin + sizes.share, sizes.samples)
    held, size = stack_like(x, LANES, _ROW), itemsize_of(ends)
    kept, own = pointers.as_reals(stack_matrix(1, _ROW)), pointers.stack_integers(_COUNTS)
    for i in range(_COUNTS):
        own[i] = 0
    for start in range(begin, stop, _CHUNK):
        length = min(stop - start, _CHUNK)
        corner = view_at(x, start * sizes.sample_step + first * sizes.feature_step, 0, 0)
        hold(held, corner, sizes, width, length)
        for k in range(width * sizes.brackets):
            bracket = first * sizes.brackets + k
            pair = one_feature(view_at(ends, 2 * size * bracket, size, size), 0)
            counts = pointers.advanced(own, INSIDE * k)
            found = _sift(held, k // sizes.brackets, length, pair, counts, kept)
            at = pointers.fetch_and_add(tallies, TALLY * bracket + INSIDE, found) if found else 0
            for i in range(min(found, sizes.room - at)):
                candidates[bracket * sizes.room + at + i] = kept[i]
    for k in range(width * sizes.brackets):
        for field in range(INSIDE):
            at = TALLY * (first * sizes.brackets + k) + field
            pointers.fetch_and_add(tallies, at, own[INSIDE * k + field])
    return NO_FAULT
