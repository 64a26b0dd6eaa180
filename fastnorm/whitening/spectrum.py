"""The principal axes of training data, and which of them the data really resolves."""

from typing import NamedTuple

import numpy as np

from fastnorm.core.dtypes import Floats

_EPSILON = 2.0**-52
_FLOAT32_EPSILON = 2.0**-23
# Beyond this ratio of deviations, the covariance's small eigenvalues drown in its large ones.
_MAX_DIRECT_RATIO = 30.0
_BLOCK = 2**20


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

    def resolved(self, eigenvalues: Floats, axes: Floats) -> tuple[Floats, float]:
        """Zero each eigenvalue that rounding could have made, and say how large those could be."""
        stored = self.resolution * np.hypot(self.mean, self.std) * (self.std > 0)
        # Arithmetic on whole samples, such as removing their mean, errs alike in every feature.
        shared = 4 * min(self.resolution, _FLOAT32_EPSILON) * self.std
        blocks = np.array_split(axes, axes.size // _BLOCK + 1)
        noise = np.concatenate(
            [np.maximum(((b * stored) ** 2).sum(1), (abs(b) * shared).sum(1) ** 2) for b in blocks]
        )
        floor = _EPSILON * max(len(eigenvalues), 16) * eigenvalues.max()
        noise = np.maximum(noise, floor)
        lost = eigenvalues <= noise
        return np.where(lost, 0, eigenvalues), float(noise[lost].max(initial=0))


def _direct(matrix: Floats, rounding: Rounding) -> Spectrum:
    eigenvalues, vectors = np.linalg.eigh(matrix)
    eigenvalues, noise = rounding.resolved(eigenvalues, np.ascontiguousarray(vectors.T))
    order = np.argsort(-eigenvalues, kind="stable")
    axes = vectors.T[order]
    return Spectrum(eigenvalues[order], axes, axes, axes, noise)


def _through_correlation(covariance: Floats, rounding: Rounding) -> Spectrum:
    """Whiten the correlation matrix, which is accurate; then rotate, which keeps it white."""
    std = np.where(rounding.std > 0, rounding.std, 1)
    inner = _direct(covariance / np.outer(std, std), rounding.over(std))
    rank = inner.rank
    root = np.sqrt(inner.eigenvalues[:rank, None])
    live_axes = inner.axes[:rank] * (rounding.std > 0)
    factor = live_axes * root * std  # covariance = factor.T @ factor
    order = np.argsort(-rounding.std, kind="stable")  # the SVD is most accurate largest first
    axes, singular, rotation = np.linalg.svd(factor.T[order])
    axes = np.ascontiguousarray(axes[np.argsort(order)].T)
    least = np.linalg.norm(factor, axis=1).min(initial=1) * _EPSILON
    singular = np.maximum(singular, least)[:, None]
    analysis, synthesis, unresolved = axes.copy(), axes.copy(), axes[rank:]
    analysis[:rank] = singular * (rotation @ (live_axes / root / std))
    analysis[:rank] -= analysis[:rank] @ unresolved.T @ unresolved
    synthesis[:rank] = rotation @ factor / singular
    noise = inner.noise * float(np.sum((unresolved * rounding.std) ** 2, axis=1).max(initial=0))
    return Spectrum(
        np.pad(singular[:, 0] ** 2, (0, len(std) - rank)), axes, analysis, synthesis, noise
    )


def of_covariance(covariance: Floats, rounding: Rounding) -> Spectrum:
    live = rounding.std[rounding.std > 0]
    if live.size and live.max() > _MAX_DIRECT_RATIO * live.min():
        return _through_correlation(covariance, rounding)
    return _direct(covariance, rounding)


def of_few_samples(centred: Floats, freedom: float, rounding: Rounding) -> Spectrum:
    """From the small Gram matrix of (samples, features), which is overwritten with the axes."""
    squares, vectors = np.linalg.eigh(centred @ centred.T)
    squares, vectors = squares[::-1], vectors[:, ::-1]
    usable = squares > _EPSILON * squares[0]
    mixing = vectors.T * (usable / np.sqrt(np.where(usable, squares, 1)))[:, None]
    step = max(_BLOCK // len(centred), 1)
    for start in range(0, centred.shape[1], step):
        centred[:, start : start + step] = mixing @ centred[:, start : start + step]
    eigenvalues, noise = rounding.resolved(squares / freedom, centred)
    for new, old in enumerate(np.flatnonzero(eigenvalues)):
        centred[new] = centred[old]
    eigenvalues = -np.sort(-eigenvalues)
    centred[np.count_nonzero(eigenvalues) :] = 0
    return Spectrum(eigenvalues, centred, centred, centred, noise)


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
