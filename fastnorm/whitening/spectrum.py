"""The principal axes of training data, and which of them the data really resolves.

An axis is unresolved if its variance is no more than rounding could have put there. That is judged
among features of like size, so that neither a feature's unit nor its own noise condemns the others.
"""

from typing import NamedTuple

import numpy as np

from fastnorm.core.arguments import require_memory
from fastnorm.core.types import Floats

_EPSILON = 2.0**-52
_FLOAT32_EPSILON = 2.0**-23
# Beyond this ratio of deviations, the covariance's small eigenvalues drown in its large ones.
_MAX_DIRECT_RATIO = 30.0
# However few steps of its type a feature spans, at most this much of its deviation counts as
# rounding. A nearly constant feature is then data, as it is to the other scalers.
_MAX_ROUNDING = 0.1
_TOLERANCE = 1e-6  # how much of a whitened variance may be error
_BLOCK = 2**20
SQUARES = 8  # square matrices alive at once in a decomposition


class Spectrum(NamedTuple):
    """Eigenvalues, falling, with 0 for each unresolved direction; and their axes, as rows.

    The three sets of axes are equal in exact arithmetic. Between features of very different
    units, `analysis` is accurate for taking a sample apart and `synthesis` for putting it together.
    """

    eigenvalues: Floats
    axes: Floats
    analysis: Floats
    synthesis: Floats
    noise: float  # the most variance that rounding could have put along an unresolved axis

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.eigenvalues))


class Rounding(NamedTuple):
    """How finely the data was stored: its type's resolution, and each feature's mean and std."""

    resolution: float
    mean: Floats
    std: Floats

    def over(self, scale: Floats) -> "Rounding":
        return Rounding(self.resolution, self.mean / scale, self.std / scale)

    @property
    def has_mixed_units(self) -> bool:
        live = self.std[self.std > 0]
        return bool(live.size and live.max() > _MAX_DIRECT_RATIO * live.min())

    def resolved(self, eigenvalues: Floats, axes: Floats) -> tuple[Floats, float]:
        """Zero each eigenvalue that rounding could have made, and say how large those could be."""
        stored = self.resolution * np.hypot(self.mean, self.std)
        stored = np.minimum(stored, _MAX_ROUNDING * self.std)
        # Arithmetic on whole samples, such as removing their mean, errs alike in every feature.
        shared = 4 * min(self.resolution, _FLOAT32_EPSILON) * self.std
        blocks = np.array_split(axes, axes.size // _BLOCK + 1)
        noises = [np.maximum(((b * stored) ** 2).sum(1), (abs(b) @ shared) ** 2) for b in blocks]
        floor = _EPSILON * max(len(eigenvalues), 16) * eigenvalues.max()
        noise = np.maximum(np.concatenate(noises), floor)
        lost = eigenvalues <= noise
        return np.where(lost, 0, eigenvalues), float(noise[lost].max(initial=0))


def _direct(matrix: Floats, rounding: Rounding) -> Spectrum:
    eigenvalues, vectors = np.linalg.eigh(matrix)
    eigenvalues, noise = rounding.resolved(eigenvalues, np.ascontiguousarray(vectors.T))
    order = np.argsort(-eigenvalues, kind="stable")
    axes = vectors.T[order]
    axes[: np.count_nonzero(eigenvalues)] *= rounding.std > 0  # a constant stays exactly that
    return Spectrum(eigenvalues[order], axes, axes, axes, noise)


def _through_correlation(covariance: Floats, rounding: Rounding, eps: float) -> Spectrum:
    """Whiten the correlation matrix, which is accurate; then rotate, which keeps it white."""
    std = np.where(rounding.std > 0, rounding.std, 1)
    inner = _direct(covariance / np.outer(std, std), rounding.over(std))
    rank = inner.rank
    root = np.sqrt(inner.eigenvalues[:rank, None])
    live_axes = inner.axes[:rank]
    factor = live_axes * root * std  # covariance = factor.T @ factor
    order = np.argsort(-rounding.std, kind="stable")  # the SVD is most accurate largest first
    axes, singular, rotation = np.linalg.svd(factor.T[order])
    axes = np.ascontiguousarray(axes[np.argsort(order)].T)
    least = np.linalg.norm(factor, axis=1).min(initial=1) * _EPSILON
    singular = np.maximum(singular, least)[:, None]
    analysis, synthesis, unresolved = axes.copy(), axes.copy(), axes[rank:]
    analysis[:rank] = singular * (rotation @ (live_axes / root / std))
    synthesis[:rank] = rotation @ factor / singular
    # Make each row ignore the unresolved axes, unless that feeds it a large feature's rounding.
    noise = inner.noise * np.sum((unresolved * rounding.std) ** 2, axis=1)
    overlap = analysis[:rank] @ unresolved.T
    harmless = overlap**2 @ noise <= _TOLERANCE * (singular[:, 0] ** 2 + eps)
    analysis[:rank] -= overlap * harmless[:, None] @ unresolved
    synthesis[rank:] -= (overlap * ~harmless[:, None]).T @ synthesis[:rank]
    eigenvalues = np.pad(singular[:, 0] ** 2, (0, len(std) - rank))
    return Spectrum(eigenvalues, axes, analysis, synthesis, float(noise.max(initial=0)))


def require_room(features: int) -> None:
    purpose = f"whitening {features:,} features by their covariance"
    require_memory(SQUARES * 8 * features**2, purpose)


def of_covariance(covariance: Floats, rounding: Rounding, eps: float) -> Spectrum:
    """`eps` is the least that will be added to each eigenvalue."""
    if rounding.has_mixed_units:
        return _through_correlation(covariance, rounding, eps)
    return _direct(covariance, rounding)


def _gram_eigen(rows: Floats) -> tuple[Floats, Floats]:
    """The squared singular values, falling, and the combination of the rows that has each."""
    squares, vectors = np.linalg.eigh(rows @ rows.T)
    return squares[::-1], vectors.T[::-1]


def _recombine(rows: Floats, mixing: Floats) -> None:
    """rows[:] = mixing @ rows, without a second matrix of that size."""
    step = max(_BLOCK // len(rows), 1)
    for start in range(0, rows.shape[1], step):
        rows[:, start : start + step] = mixing @ rows[:, start : start + step]


def _from_gram(
    rows: Floats, squares: Floats, mixing: Floats, freedom: float, rounding: Rounding
) -> Spectrum:
    usable = squares > _EPSILON * squares[0]
    _recombine(rows, mixing * (usable / np.sqrt(np.where(usable, squares, 1)))[:, None])
    eigenvalues, noise = rounding.resolved(squares / freedom, rows)
    for new, old in enumerate(np.flatnonzero(eigenvalues)):
        rows[new] = rows[old]
    eigenvalues = -np.sort(-eigenvalues)
    rows[np.count_nonzero(eigenvalues) :] = 0
    return Spectrum(eigenvalues, rows, rows, rows, noise)


def _orthonormalize(rows: Floats) -> Floats:
    """Turn independent rows into their right singular vectors, and return the singular values.

    A Gram matrix shows only the largest, so each round takes those out of the rest.
    """
    lengths = np.empty(0)
    while len(lengths) < len(rows):
        done, rest = rows[: len(lengths)], rows[len(lengths) :]
        for _ in range(2):
            rest -= rest @ done.T @ done
        squares, mixing = _gram_eigen(rest)
        _recombine(rest, mixing)
        clear = np.sqrt(squares[squares >= _TOLERANCE * squares[0]])
        rest[: len(clear)] /= clear[:, None]
        lengths = np.append(lengths, clear)
    return lengths


def of_few_samples(centred: Floats, freedom: float, rounding: Rounding, eps: float) -> Spectrum:
    """From the small Gram matrix of (samples, features), which may be overwritten with the axes."""
    squares, mixing = _gram_eigen(centred)
    # Centring takes one dimension. If all the others stand clear, none has drowned.
    if not rounding.has_mixed_units or squares[-2] > _TOLERANCE * squares[0]:
        return _from_gram(centred, squares, mixing, freedom, rounding)
    require_memory(3 * centred.nbytes, "whitening so many features in such different units")
    std = np.where(rounding.std > 0, rounding.std, 1)
    axes = centred / std
    inner = _from_gram(axes, *_gram_eigen(axes), freedom, rounding.over(std))
    live = axes[: inner.rank]
    live *= np.sqrt(inner.eigenvalues[: inner.rank, None])
    live *= rounding.std
    roots = _orthonormalize(live)
    components = centred @ live.T
    white = components / (roots * np.sqrt(freedom))
    lost = np.sum((centred - components @ live) ** 2, axis=0) / freedom
    whitens = np.allclose(white.T @ white, np.eye(len(roots)), 0, _TOLERANCE)
    if whitens and (lost <= (len(centred) * inner.noise) * std**2).all():
        noise = float(lost.sum() + (len(std) * _EPSILON * rounding.std.max()) ** 2)
        return Spectrum(np.pad(roots**2, (0, len(axes) - len(roots))), axes, axes, axes, noise)
    # Large features' rounding outweighs small features, and no one set of axes serves both ways.
    require_room(len(std))
    return of_covariance(centred.T @ centred / freedom, rounding, eps)


def noise_level(eigenvalues: Floats) -> float:
    """A value just above nine tenths of the spectrum's tail.

    The tail starts at the knee: the eigenvalue furthest below the straight line from the first to
    the last, on a log axis. If none is below it, the tail is the last alone.
    """
    resolved = eigenvalues[eigenvalues > 0]
    if not resolved.size:
        return 0.0
    heights = np.log(resolved)
    depths = np.linspace(heights[0], heights[-1], len(heights)) - heights
    knee = int(depths.argmax()) if depths.max() > 0 else -1
    return 1.1 * float(np.quantile(resolved[knee:], 0.9))
