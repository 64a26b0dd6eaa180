"""Sums of products about the mean: taken a slab at a time, and merged with Chan's formula."""

from typing import NamedTuple

import numpy as np

from fastnorm import engines
from fastnorm.arrays.device import DeviceArray, part_of
from fastnorm.core import archive, arguments, dtypes
from fastnorm.core.schema import Schema
from fastnorm.core.slabs import kept_items, matrix_shape, sample_slabs
from fastnorm.core.types import Array, Device, Floats, Ints
from fastnorm.engines.cpu.summaries import merge_moments
from fastnorm.engines.faults import FaultError
from fastnorm.engines.protocol import DenseEngine
from fastnorm.formulas.moments import Moments, gap_between
from fastnorm.sources.chunk import Chunk

# A slab is read for its mean and again for its products, so it must stay in the page cache.
_SLAB_BYTES = 2**27


class Scatter(NamedTuple):
    matrix: Floats  # the weighted sum of outer(x - mean, x - mean)
    resolution: float  # of the coarsest type that went into it


@np.errstate(all="ignore")
def merged(a_moments: Floats, a: Scatter, b_moments: Floats, b: Scatter) -> Scatter:
    first, second = Moments(*a_moments), Moments(*b_moments)
    lighter, heavier = sorted([first.weight[0], second.weight[0]])
    matrix = a.matrix + b.matrix
    if lighter > 0:
        gap = gap_between(first, second) * np.sqrt(lighter * (heavier / (lighter + heavier)))
        matrix += np.outer(gap, gap)
    return Scatter(matrix, max(a.resolution, b.resolution))


class IncompleteSamplesError(ValueError):
    pass


def refuse_missing(missing: Array, schema: Schema) -> None:
    if missing.any():
        raise IncompleteSamplesError(
            f"a covariance needs complete samples, but {schema.label(missing.argmax())} has "
            "NaN or masked values; drop or fill those samples, or give them a weight of 0"
        )


def _of_slab(
    engine: DenseEngine, x: Array, weights: Array | None, axes: Ints, schema: Schema
) -> tuple[Floats, Scatter]:
    moments = engine.moments(x, None, weights, axes)
    m = Moments(*moments)
    try:
        with np.errstate(all="ignore"):
            matrix = engine.comoments(x, weights, axes, m)
    except FaultError:
        raise ValueError("the covariance is beyond the range of float64") from None
    # The moments skip NaN and the products do not.
    refuse_missing(np.isnan(matrix.diagonal()) & np.isfinite(m.m2), schema)
    return moments, Scatter(matrix, dtypes.resolution(x.dtype))


def summarize(chunk: Chunk, weights: Array | None, device: Device) -> tuple[Floats, Scatter]:
    """The moments and scatter of a chunk that is not empty."""
    x, mask, axes = chunk.x, chunk.mask, chunk.axes
    engines.choose_dense(x, device)  # a sparse matrix is refused for being one, not for its size
    samples, features = matrix_shape(x.shape, axes)
    arguments.require_memory(4 * 8 * features**2, f"the covariance of {features:,} features")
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
        engine = engines.choose_dense(part, device)
        moments, scatter = _of_slab(engine, part, part_weights, axes, chunk.schema)
        if total:
            moments, scatter = merge_moments(moments, total[0]), merged(moments, scatter, *total)
        total = moments, scatter
    assert total
    return total


def restored(saved: archive.Saved, m: Moments) -> Scatter:
    scatter = Scatter(saved.matrix("scatter", len(m.m2), len(m.m2)), saved.number("resolution"))
    with np.errstate(all="ignore"):
        allowed = 1e-6 * m.m2 + m.weight * (1e-12 * m.mean) ** 2
        mismatch = abs(scatter.matrix.diagonal() - m.m2) > allowed
    symmetric = np.array_equal(scatter.matrix, scatter.matrix.T, equal_nan=True)
    plausible = symmetric and not mismatch.any() and 0 < scatter.resolution < 1
    saved.require(plausible, "'scatter' and 'moments' disagree")
    return scatter
