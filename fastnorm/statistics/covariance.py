"""Sums of products about the mean: taken a slab at a time, and merged with Chan's formula."""

from typing import NamedTuple

import numpy as np

from fastnorm import engines as backend
from fastnorm.arrays.containers import Array
from fastnorm.arrays.device import DeviceArray, part_of
from fastnorm.core import archive as storage
from fastnorm.core.arguments import require_memory
from fastnorm.core.dtypes import Floats, resolution
from fastnorm.core.layout import Ints, kept_items, matrix_shape, sample_slabs
from fastnorm.core.schema import Pattern, label_of
from fastnorm.engines.jobs import FaultError
from fastnorm.formulas.moments import Moments, gap_between

# A slab is read for its mean and again for its products, so it must stay in the page cache.
_SLAB_BYTES = 2**27


class Scatter(NamedTuple):
    matrix: Floats  # the weighted sum of outer(x - mean, x - mean)
    resolution: float  # of the coarsest type that went into it


@np.errstate(all="ignore")
def merged(a: Scatter, a_table: Floats, b: Scatter, b_table: Floats) -> Scatter:
    first, second = Moments(*a_table), Moments(*b_table)
    lighter, heavier = sorted([first.weight[0], second.weight[0]])
    matrix = a.matrix + b.matrix
    if lighter > 0:
        gap = gap_between(first, second) * np.sqrt(lighter * (heavier / (lighter + heavier)))
        matrix += np.outer(gap, gap)
    return Scatter(matrix, max(a.resolution, b.resolution))


def refuse_missing(missing: Array, pattern: Pattern) -> None:
    if missing.any():
        raise ValueError(
            f"a covariance needs complete samples, but {label_of(pattern, missing.argmax())} has "
            "NaN or masked values; drop or fill those samples, or give them a weight of 0"
        )


def _of_slab(
    x: Array, weights: Array | None, axes: Ints, pattern: Pattern, device: str | None
) -> tuple[Floats, Scatter]:
    table = backend.choose(x, device).moments(x, None, weights, axes)
    m = Moments(*table)
    try:
        with np.errstate(all="ignore"):
            matrix = backend.choose_products(x, device).comoments(x, weights, axes, m)
    except FaultError:
        raise ValueError("the covariance is beyond the range of float64") from None
    # The moments skip NaN and the products do not.
    refuse_missing(np.isnan(matrix.diagonal()) & np.isfinite(m.m2), pattern)
    return table, Scatter(matrix, resolution(x.dtype))


def summarize(
    x: Array,
    mask: Array | None,
    weights: Array | None,
    axes: Ints,
    pattern: Pattern,
    device: str | None,
) -> tuple[Floats, Scatter]:
    """The moments and scatter of a non-empty array."""
    backend.choose_products(x, device)  # refuses what has no products
    samples, features = matrix_shape(x.shape, axes)
    require_memory(4 * 8 * features**2, f"the covariance of {features:,} features")
    if weights is not None:
        steps = zip(kept_items(weights.strides, axes), kept_items(x.shape, axes), strict=True)
        if any(stride and size > 1 for stride, size in steps):
            raise ValueError("a covariance needs one weight for each sample, not for each feature")
    most = max(_SLAB_BYTES // (features * x.dtype.itemsize), 8 * features)
    total = None
    for slab in sample_slabs(x, axes, samples if isinstance(x, DeviceArray) else most):
        part, part_weights = part_of(x, slab), None if weights is None else part_of(weights, slab)
        if mask is not None:
            part = np.where(mask[slab], np.nan, part) if mask[slab].any() else part
        table, scatter = _of_slab(part, part_weights, axes, pattern, device)
        if total:
            scatter = merged(scatter, table, total[1], total[0])
            backend.merge_into(table, total[0])
        total = table, scatter
    assert total
    return total


def restored(saved: storage.Saved, m: Moments) -> Scatter:
    scatter = Scatter(saved.table("scatter", len(m.m2), len(m.m2)), saved.number("resolution"))
    with np.errstate(all="ignore"):
        mismatch = (
            abs(scatter.matrix.diagonal() - m.m2) > 1e-6 * m.m2 + m.weight * (1e-12 * m.mean) ** 2
        )
    symmetric = np.array_equal(scatter.matrix, scatter.matrix.T, equal_nan=True)
    plausible = symmetric and not mismatch.any() and 0 < scatter.resolution < 1
    saved.require(plausible, "'scatter' and 'moments' disagree")
    return scatter
