"""Fitting and applying a whitening."""

from functools import partial
from typing import NamedTuple

import numpy as np

import fastnorm as fn
from benchmarks.job import FULL_SIZE, Job

BLAS_SPIN = 0.2  # OpenBLAS keeps its idle threads busy for about a tenth of a second


class Correlated(NamedTuple):
    """Mixed features with a mean of 100, where uncentred float32 products fail."""

    rows: int
    columns: int
    dtype: str = "float32"

    def make(self, size):
        rng, columns = np.random.default_rng(0), self.columns
        rows = max(self.rows * size // FULL_SIZE, 2 * columns)
        x = rng.standard_normal((rows, columns), np.float32)
        x += 0.5 * np.roll(x, 1, axis=1)
        x *= np.linspace(0.5, 2, columns, dtype=np.float32)
        return (x + 100 if self.dtype == "float32" else (25 * x + 128).clip(0, 255)).astype(
            self.dtype
        )

    def __str__(self):
        return f"{self.rows:,} x {self.columns:,}, {self.dtype}"


def numpy_fit(x):
    return lambda: np.linalg.eigh(np.cov(x.T))[0][::-1]


def sklearn_fit(x):
    from sklearn.decomposition import PCA

    return lambda: PCA(whiten=True, svd_solver="covariance_eigh").fit(x).explained_variance_


def sklearn_apply(x):
    """With a right fit, so that only its speed is in question."""
    from sklearn.decomposition import PCA

    pca = PCA(whiten=True, svd_solver="covariance_eigh").fit(x.astype(np.float64))
    for name in "components_", "mean_", "explained_variance_":
        setattr(pca, name, getattr(pca, name).astype(x.dtype))
    return partial(pca.transform, x)


def fit(speedup, *inputs):
    kind = ", uint8" if inputs[0].dtype == "uint8" else ""
    return Job(
        f"Fit a whitening, {inputs[0].columns:,} features{kind}",
        inputs,
        lambda x: lambda: fn.fit.whiten(x, method="pca", ddof=1).eigenvalues,
        {"NumPy": numpy_fit, "scikit-learn": sklearn_fit},
        speedup=speedup,
        settle=BLAS_SPIN,
    )


def apply(speedup, *inputs):
    return Job(
        f"Apply a whitening, {inputs[0].columns:,} features",
        inputs,
        lambda x: partial(fn.fit.whiten(x, method="pca", ddof=1), x),
        {"scikit-learn": sklearn_apply},
        speedup=speedup,
        settle=BLAS_SPIN,
        tolerance=1e-2,
    )


NARROW, MIDDLE, WIDE = Correlated(2_000_000, 16), Correlated(500_000, 128), Correlated(50_000, 1024)
JOBS = [
    fit(4, NARROW),
    fit(2, MIDDLE),
    fit(1.2, WIDE),
    fit(2, WIDE._replace(dtype="uint8")),
    apply(2, NARROW),
    apply(1.5, MIDDLE),
    apply(1, WIDE),
]
