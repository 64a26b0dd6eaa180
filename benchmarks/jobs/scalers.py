"""Quantiles, the unit norm and the other scalers."""

from functools import partial
from typing import NamedTuple

import numpy as np

import fastnorm as fn
from benchmarks import limits
from benchmarks.job import Job, Table

QUARTILES = [0.25, 0.5, 0.75]
DISTRIBUTIONS = {
    "normal": lambda x: x,
    "sorted": lambda x: np.sort(x, axis=0),
    "heavy ties": np.round,
    "heavy tails": lambda x: 1 / x**3,
    "offset 1e6": lambda x: x + 1e6,
    "positive": lambda x: 1 + np.exp(x),
    "lognormal": lambda x: np.exp(3 + x / 2),
}


class Drawn(NamedTuple):
    table: Table
    distribution: str = "normal"
    share: float = 1  # of the size asked for

    def make(self, size):
        with np.errstate(all="ignore"):
            return DISTRIBUTIONS[self.distribution](self.table.make(int(size * self.share)))

    def __str__(self):
        size = f", {256 * self.share:g} MiB" if self.share != 1 else ""
        return f"{self.table}, {self.distribution}{size}"


def sklearn_normalize(x):
    from sklearn.preprocessing import normalize

    return partial(normalize, x)


def torch_normalize(x):
    import torch

    return partial(torch.nn.functional.normalize, torch.from_numpy(x))


def _fitted(x, *statistics):
    return [np.asarray(statistic(x.astype(float), axis=0), x.dtype) for statistic in statistics]


def numpy_log(x):
    gain = 1 / np.log10(x.max(0))
    return lambda: np.log10(x) * gain


def numpy_atan(x):
    return lambda: np.arctan(x) * (2 / np.pi)


def numpy_fuzzy(x):
    low, high = _fitted(x, np.min, np.max)
    middle, gain = (high + low) / 2, np.pi / (high - low)
    return lambda: 0.5 + 0.5 * np.sin((np.clip(x, low, high) - middle) * gain)


def numpy_half_normal(x):
    low, mean, var = _fitted(x, np.min, np.mean, np.var)
    gain = -0.5 / (var + (mean - low) ** 2)
    return lambda: 1 - np.exp(np.maximum(x - low, 0) ** 2 * gain)


def numpy_piecewise(x):
    q = [0, 0.25, 0.75, 1]
    knots = np.quantile(x, q, axis=0)
    columns = list(zip(x.T, knots.T, strict=True))
    return lambda: np.array([np.interp(column, at, q) for column, at in columns]).T


def numpy_maxabs(x):
    gain = 1 / abs(x).max(0)
    return lambda: x * gain


def ours(name):
    return lambda x: partial(getattr(fn.fit, name)(x), x)


CURVES = {
    "log": numpy_log,
    "atan": numpy_atan,
    "fuzzy": numpy_fuzzy,
    "half_normal": numpy_half_normal,
    "piecewise": numpy_piecewise,
}
POSITIVE = Drawn(Table(64), "positive"), Drawn(Table(4, "float64", "F"), "positive")
JOBS = [
    Job(
        "Three quantiles",
        (
            *(Drawn(Table(32), name, 0.5) for name in list(DISTRIBUTIONS)[:-1]),
            Drawn(Table(1, "float64"), share=0.5),
            Drawn(Table(4096), share=0.5),
            Drawn(Table(100_000), share=0.5),
            Drawn(Table(8, "float64"), share=2**-12),
        ),
        lambda x: partial(fn.quantiles, x, QUARTILES),
        {"NumPy": lambda x: partial(np.quantile, x, QUARTILES, axis=0)},
        speedup=8,
    ),
    Job(
        "Unit norm",
        (*map(Table, (3, 16, 64, 4096)), Table(64, "float64")),
        lambda x: partial(fn.unit_norm, x),
        {"scikit-learn": sklearn_normalize, "PyTorch": torch_normalize},
        limits.copy,
        speedup=3,
        slack=1.5,
    ),
    Job(
        "Scale by maxabs",
        POSITIVE,
        ours("maxabs"),
        {"NumPy": numpy_maxabs},
        limits.copy,
        slack=1.15,
    ),
    *(
        Job(f"Curve: {name}", POSITIVE, ours(name), {"NumPy": peer}, limits.copy, speedup=2)
        for name, peer in CURVES.items()
    ),
]
