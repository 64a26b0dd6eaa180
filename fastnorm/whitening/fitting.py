"""Fitting a whitening.

Kessy, Lewin and Strimmer, "Optimal whitening and decorrelation", 2018, name the five methods.
"""

import itertools
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np

from fastnorm import engines as backend
from fastnorm.arrays.containers import Data
from fastnorm.core.arguments import non_negative, require_memory
from fastnorm.core.dtypes import Floats, resolution
from fastnorm.core.layout import matrix_shape
from fastnorm.core.schema import (
    Axes,
    AxisLike,
    Pattern,
    as_axes,
    feature_shape,
    named,
    pattern_of,
    reduced_axes,
)
from fastnorm.engines.jobs import centering
from fastnorm.formulas.moments import mean_of, variance_of
from fastnorm.formulas.rules import is_constant
from fastnorm.scaling.fitting import Training, training
from fastnorm.sources import dask as clusters
from fastnorm.sources import files as stored
from fastnorm.sources.chunk import take
from fastnorm.sources.streams import is_chunked, with_progress
from fastnorm.statistics import Stats, covariance, stats
from fastnorm.whitening import METHODS, Dense, Thin, Whitening, reciprocal, spectrum
from fastnorm.whitening.spectrum import Rounding, Spectrum

_SQUARES = 8  # (features, features) matrices alive at once in a decomposition
_THREADED_FEATURES = 25  # from here on, LAPACK's eigh wakes BLAS's threads


class FewSamples(NamedTuple):
    """All the data, when there are fewer samples than features."""

    pattern: Pattern
    matrix: Floats
    resolution: float


def _require_squares(features: int) -> None:
    require_memory(
        _SQUARES * 8 * features**2, f"whitening {features:,} features by their covariance"
    )


def _gather(data: Data, axis: Axes, thin: bool) -> Stats | FewSamples:
    """Hold the samples for as long as they take less room than their covariance would."""
    chunks = iter(with_progress(data, None) if is_chunked(data) else [data])
    held: list[FewSamples] = []
    count, names = 0, data.names if isinstance(data, stored.Source) else None
    for chunk in chunks:
        taken = take(chunk, "data", names)
        x, mask, names = taken.x, taken.mask, names or taken.names
        if not x.size:
            continue
        pattern = held[0].pattern if held else pattern_of(x.shape, axis)
        pattern = taken.named(pattern) if taken.names else named(pattern, names)
        axes = reduced_axes(x.shape, pattern, "data")
        samples, features = matrix_shape(x.shape, axes)
        count += samples
        if count >= features or not thin or None not in pattern:
            _require_squares(features)
            rest = (take(each, "data", names) for each in chunks)
            return _summary(
                itertools.chain(map(_as_chunk, held), [taken], rest), axis, pattern, held
            )
        size = 8 * count * (features * (2 if held else 1) + _SQUARES * count)
        require_memory(size, f"whitening {count:,} samples of {features:,} features")
        matrix = backend.choose_products(x, None).as_matrix(centering(np.zeros(features)), x, axes)
        if mask is not None:
            covariance.refuse_missing(mask.any(axes).ravel(), pattern)
        held.append(FewSamples(pattern, matrix, resolution(x.dtype)))
    if not held:
        raise ValueError("cannot fit whiten: the data is empty")
    if len(held) == 1:
        return held[0]
    matrix = np.concatenate([each.matrix for each in held])
    return FewSamples(held[0].pattern, matrix, max(each.resolution for each in held))


def _summary(chunks: Iterable[Data], axis: Axes, pattern: Pattern, held: list[FewSamples]) -> Stats:
    summary = stats(chunks, axis, cov=True, progress=False)
    scatter = summary._checked_scatter()
    # What was held is float64 by now, but no finer than it was.
    coarsest = max([scatter.resolution, *(each.resolution for each in held)])
    summary._pattern, summary._scatter = pattern, scatter._replace(resolution=coarsest)
    return summary


def _as_chunk(few: FewSamples) -> Floats:
    """The samples in the data's own shape, along its first reduced axis."""
    first, *others = (axis for axis, size in enumerate(few.pattern) if size is None)
    stacked = few.matrix.reshape(-1, *feature_shape(few.pattern))
    return np.expand_dims(np.moveaxis(stacked, 0, first), tuple(others))


def _training(source: Stats | FewSamples, axis: AxisLike, ddof: float) -> tuple[Training, Floats]:
    """The checked statistics, and each feature's deviation, which is 0 for a constant."""
    if isinstance(source, Stats):
        train = training("whiten", source, axis)
    else:
        train = Training("whiten", source.pattern, stats(source.matrix)._state()[1])
        covariance.refuse_missing(train.moments.weight < len(source.matrix), source.pattern)
    m = train.finite().moments
    train.refuse_too_few(ddof)
    with np.errstate(all="ignore"):
        std = np.where(is_constant(m.low, m.high), 0, np.sqrt(variance_of(m, ddof)))
    train.refuse_spread(np.isnan(std))
    return train, std


def _count_components(wanted: float | None, found: Spectrum, eps: float, thin: bool) -> int:
    available = len(found.eigenvalues)
    if wanted is None:
        return available
    if not isinstance(wanted, Integral):
        reached = np.cumsum(found.eigenvalues) > wanted * found.eigenvalues.sum()
        return max(min(int(reached.argmax()) + 1 if reached.any() else available, found.rank), 1)
    if wanted > (available if eps and not thin else found.rank):
        raise ValueError(
            f"n_components is {wanted}, but the data has rank {found.rank} "
            f"in its {found.axes.shape[1]} features"
        )
    return int(wanted)


def _signs(axes: Floats, method: str) -> Floats:
    """Make each axis's largest entry positive or, for "pca-cor", its diagonal one."""
    leading = np.array([axis[abs(axis).argmax()] for axis in axes])
    if method == "pca-cor":
        leading = np.where(abs(axes.diagonal()) > 1e-12, axes.diagonal(), leading)
    return np.where(leading < 0, -1.0, 1.0)


def _cholesky(matrix: Floats, unit: Floats, found: Spectrum, eps: float, usable: bool) -> Dense:
    """The upper triangular W with W.T @ W equal to the inverse covariance."""
    if not usable:
        raise ValueError(
            f"cholesky needs full rank, but the data has rank {found.rank} in its {len(unit)} "
            "features; pass a larger eps, or use another method"
        )
    scaled = (matrix + eps * np.eye(len(unit))) / np.outer(unit, unit)
    upper = np.linalg.cholesky(scaled[::-1, ::-1])[::-1, ::-1]
    return Dense(np.triu(np.linalg.inv(upper)), np.ascontiguousarray(upper.T))


def _check_options(method: str, eps: float | str, n_components: float | None) -> None:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}, not {method!r}")
    if isinstance(eps, str) and eps != "auto":
        raise ValueError(f"eps must be a number or 'auto', not {eps!r}")
    if not isinstance(eps, str):
        non_negative(eps, "eps")
    if n_components is not None:
        if not method.startswith("pca"):
            raise ValueError(f"n_components is for 'pca' and 'pca-cor', not {method!r}")
        number = non_negative(n_components, "n_components")
        if number == 0 or (number > 1 and not isinstance(n_components, Integral)):
            raise ValueError(f"n_components must be a count or a share up to 1, not {n_components}")


def whiten(
    data: Data,
    axis: AxisLike = 0,
    *,
    method: str = "zca",
    eps: float | str = 0.0,
    n_components: float | None = None,
    ddof: float = 0,
    columns: Sequence[str] | None = None,
) -> Whitening:
    """Decorrelate the features, giving each principal direction the gain 1 / sqrt(variance + eps).

    `method` is "pca", "zca", "pca-cor", "zca-cor" or "cholesky". The axes that are not reduced form
    the feature vector, and a `Stats` must have `cov=True`. `eps="auto"` picks a value just above
    the spectrum's noise. `n_components`, for the PCA methods, is a count or a share of variance.
    Directions that the data does not resolve lower `.rank`, and with no `eps` get a gain of 0.

    >>> whiten([[0, 1], [1, 0], [-1, 0]], ddof=1)([1, 0]).round(4)
    array([ 1.    , -0.5774])
    """
    _check_options(method, eps, n_components)
    ddof = non_negative(ddof, "ddof")
    if clusters.is_dask(data):
        data, columns = stats(data, axis, cov=True, columns=columns), None
    data = stored.opened(data, as_axes(axis), columns)
    source = data if isinstance(data, Stats) else _gather(data, as_axes(axis), method != "cholesky")
    train, std = _training(source, axis, ddof)
    with np.errstate(all="ignore"):
        mean, unit = mean_of(train.moments), np.where(std > 0, std, 1)
    scale = unit if method.endswith("-cor") else np.ones_like(unit)
    freedom, thin = train.moments.weight[0] - ddof, isinstance(source, FewSamples)

    if isinstance(source, FewSamples):
        centred = source.matrix
        centred -= mean
        centred *= (std > 0) / scale
        found = spectrum.of_few_samples(
            centred, freedom, Rounding(source.resolution, mean, std).over(scale)
        )
    else:
        scatter = source._checked_scatter()
        _require_squares(len(std))
        matrix = scatter.matrix * np.outer(*[(std > 0) / scale] * 2) / freedom
        found = spectrum.of_covariance(matrix, Rounding(scatter.resolution, mean, std).over(scale))

    eps = spectrum.noise_level(found.eigenvalues) if eps == "auto" else float(eps)
    # An eps too small to outweigh rounding would blow the unresolved directions up.
    damps = eps > found.noise
    roots = np.sqrt(np.where((found.eigenvalues > 0) | damps, found.eigenvalues + eps, 0))
    count = _count_components(n_components, found, eps if damps else 0, thin)
    form: Dense | Thin
    if thin:
        if method.startswith("pca"):
            found.axes[:count] *= _signs(found.axes[:count], method)[:, None]
        gains = reciprocal(np.append(roots[:count], np.sqrt(eps) * damps))
        form = Thin(found.axes if n_components is None else found.axes[:count].copy(), gains)
    elif method == "cholesky":
        form, scale = _cholesky(matrix, unit, found, eps, bool(roots.all())), unit
    else:
        analysis = found.analysis * reciprocal(roots)[:, None] * (unit / scale)
        synthesis = found.synthesis * roots[:, None] * (scale / unit)
        if method.startswith("pca"):
            signs = _signs(found.axes[:count], method)[:, None]
            form = Dense(analysis[:count] * signs, synthesis[:count] * signs)
        else:
            form = Dense(found.axes.T @ analysis, found.axes.T @ synthesis)
        scale = unit
    if len(std) > _THREADED_FEATURES:
        backend.note_blas_call()
    return Whitening(method, train.pattern, mean, scale, form, found.eigenvalues, eps)
