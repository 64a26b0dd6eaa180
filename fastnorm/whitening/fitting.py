"""Fitting a whitening.

Kessy, Lewin and Strimmer, "Optimal whitening and decorrelation", 2018, name the five methods.
"""

from numbers import Integral

import numpy as np

from fastnorm.arrays.frames.choice import choice_of
from fastnorm.core import arguments, schema
from fastnorm.core.types import AxisLike, ColumnNames, Data, Floats
from fastnorm.engines.cpu.runtime.threads import note_blas_call
from fastnorm.formulas import moments, rules
from fastnorm.sources import open_source
from fastnorm.sources.source import Reading
from fastnorm.statistics import NO_COVARIANCE, Stats
from fastnorm.statistics.training import Training, checked_training, training
from fastnorm.whitening import METHODS, Dense, LowRank, Whitening, gathering, reciprocal, spectrum
from fastnorm.whitening.spectrum import Rounding, Spectrum

_THREADED_FEATURES = 25  # from here on, LAPACK's eigh wakes BLAS's threads


def _deviations(train: Training, ddof: float) -> Floats:
    """Each feature's standard deviation, which is 0 for a constant."""
    m = train.finite().moments
    train.refuse_too_few(ddof)
    with np.errstate(all="ignore"):
        std = np.where(rules.is_constant(m.low, m.high), 0, np.sqrt(moments.variance_of(m, ddof)))
    train.refuse_spread(np.isnan(std))
    return std


def _count_components(wanted: float | None, found: Spectrum, eps: float, few: int) -> int:
    """`few` is the number of samples, if that is below the number of features, and else 0."""
    available = few or len(found.eigenvalues)
    if wanted is None:
        return available
    if not isinstance(wanted, Integral):
        reached = np.cumsum(found.eigenvalues) > wanted * found.eigenvalues.sum()
        return max(min(int(reached.argmax()) + 1 if reached.any() else available, found.rank), 1)
    if wanted > (available if eps and not few else found.rank):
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
        arguments.non_negative(eps, "eps")
    if n_components is not None:
        if not method.startswith("pca"):
            raise ValueError(f"n_components is for 'pca' and 'pca-cor', not {method!r}")
        number = arguments.non_negative(n_components, "n_components")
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
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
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
    ddof = arguments.non_negative(ddof, "ddof")
    held = None
    if isinstance(data, Stats):
        train = training("whiten", data, axis, columns, exclude)
    else:
        source = open_source(data, Reading(schema.as_axes(axis), None, choice_of(columns, exclude)))
        summary, held = gathering.gather(source, may_hold=method != "cholesky")
        train = checked_training("whiten", summary)
    std = _deviations(train, ddof)
    with np.errstate(all="ignore"):
        mean, unit = moments.mean_of(train.moments), np.where(std > 0, std, 1)
    scale = unit if method.endswith("-cor") else np.ones_like(unit)
    freedom, least_eps = train.moments.weight[0] - ddof, 0 if isinstance(eps, str) else eps

    if held:
        centred = held.samples
        centred -= mean
        centred *= (std > 0) / scale
        rounding = Rounding(held.resolution, mean, std).over(scale)
        found = spectrum.of_few_samples(centred, freedom, rounding, least_eps)
    elif scatter := train.summary.scatter:
        spectrum.require_room(len(std))
        matrix = scatter.matrix * np.outer(*[(std > 0) / scale] * 2) / freedom
        rounding = Rounding(scatter.resolution, mean, std).over(scale)
        found = spectrum.of_covariance(matrix, rounding, least_eps)
    else:
        raise ValueError(NO_COVARIANCE)

    eps = spectrum.noise_level(found.eigenvalues) if eps == "auto" else float(eps)
    # An eps too small to outweigh rounding would blow the unresolved directions up.
    damps = eps > found.noise
    roots = np.sqrt(np.where((found.eigenvalues > 0) | damps, found.eigenvalues + eps, 0))
    count = _count_components(n_components, found, eps * damps, len(held.samples) if held else 0)
    form: Dense | LowRank
    if len(found.axes) < len(std):
        if method.startswith("pca"):
            found.axes[:count] *= _signs(found.axes[:count], method)[:, None]
        gains = reciprocal(np.append(roots[:count], np.sqrt(eps) * damps))
        form = LowRank(found.axes if n_components is None else found.axes[:count].copy(), gains)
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
        note_blas_call()
    return Whitening(method, train.schema, mean, scale, form, found.eigenvalues, eps)
