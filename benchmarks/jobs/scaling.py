"""Statistics and linear scaling."""

from functools import partial
from typing import NamedTuple

import numpy as np

import fastnorm as fn
from benchmarks import limits
from benchmarks.job import Job, Table, close_to

TABLES = (
    *(Table(columns) for columns in (1, 4, 64, 4096, 100_000)),
    *(Table(columns, "float64") for columns in (4, 4096)),
    *(Table(columns, order="F") for columns in (4, 4096)),
    Table(100_000, "float64", "F"),
)


class OneRow:
    def make(self, size):
        return Table(32, "float64").make(25_600)

    def __str__(self):
        return "32 columns, float64"


class InCache(NamedTuple):
    kib: int

    def make(self, size):
        return Table(64).make(min(size, self.kib * 2**10))

    def __str__(self):
        return f"{Table(64)}, {self.kib:,} KiB"


def our_stats(x):
    def run():
        s = fn.stats(x)
        return s.mean(), s.var(ddof=1), s.min(), s.max()

    return run


def onedal_stats(x):
    from onedal.basic_statistics import BasicStatistics

    def run():
        result = BasicStatistics(["mean", "variance", "min", "max"]).fit(x)
        return result.mean_, result.variance_, result.min_, result.max_

    return run


def polars_stats(x):
    import polars as pl

    frame = pl.DataFrame(np.asfortranarray(x), orient="row")
    return lambda: [getattr(frame, name)().row(0) for name in ("mean", "var", "min", "max")]


def numpy_stats(x):
    return lambda: (x.mean(0, np.float64), x.var(0, np.float64, ddof=1), x.min(0), x.max(0))


def our_scale(x, into=False):
    return partial(fn.fit.standard(x), x, out=np.ones_like(x) if into else None)


def _mean_and_gain(x):
    return x.mean(0, np.float64).astype(x.dtype), (1 / x.std(0, np.float64)).astype(x.dtype)


def numpy_scale(x, into=False):
    mean, gain = _mean_and_gain(x)
    out = np.ones_like(x) if into else None

    def run():
        centred = np.subtract(x, mean, out=out)
        return np.multiply(centred, gain, out=centred)

    return run


def torch_scale(x, into=False):
    """One fused multiply-add: PyTorch's fastest form, though it cancels far from zero."""
    import torch

    x, mean, gain = map(torch.from_numpy, (x, *_mean_and_gain(x)))
    return partial(torch.addcmul, -mean * gain, x, gain, out=torch.ones_like(x) if into else None)


def sklearn_fit_and_scale(x):
    from sklearn.preprocessing import StandardScaler

    return lambda: StandardScaler().fit_transform(x)


def torch_standardize_rows(x):
    import torch

    return partial(torch.nn.functional.layer_norm, torch.from_numpy(x), x.shape[1:], eps=0.0)


def numpy_row(x):
    row, mean, std = x[:1], x.mean(0), x.std(0)
    return lambda: (row - mean) / std


def our_row(x):
    row, scale = x[:1], fn.fit.standard(x)
    return lambda: scale(row)


def our_row_update(x):
    row, s = x[:1], fn.stats(x)
    return lambda: s.update(row)


def z_scores(x, axis=0):
    mean, std = (f(x, axis, np.float64, keepdims=True) for f in (np.mean, np.std))
    return (x - mean) / std


def check_updates(x, s):
    repeats = s.count()[0] - len(x)
    assert repeats > 0
    np.testing.assert_allclose(s.mean(), (x.sum(0) + repeats * x[0]) / s.count())


SCALERS = {"NumPy": numpy_scale, "PyTorch": torch_scale}
JOBS = [
    Job(
        "Mean, variance, min and max",
        TABLES,
        our_stats,
        {"oneDAL": onedal_stats, "Polars": polars_stats, "NumPy": numpy_stats},
        limits.read,
        speedup=2.5,
        slack=1.25,
    ),
    Job("Scale into a new array", TABLES, our_scale, SCALERS, limits.copy, speedup=3, slack=1.15),
    Job(
        "Scale with out=",
        TABLES[1:4],
        partial(our_scale, into=True),
        {name: partial(peer, into=True) for name, peer in SCALERS.items()},
        limits.copy_into,
        slack=1.15,
    ),
    Job("Scale in cache", tuple(map(InCache, (128, 1024, 8192))), our_scale, SCALERS, speedup=1),
    Job(
        "Fit and scale",
        TABLES,
        lambda x: partial(fn.standardize, x),
        {"scikit-learn": sklearn_fit_and_scale},
        limits.read_then_copy,
        speedup=12,
    ),
    Job(
        "Standardise each row",
        tuple(map(Table, (3, 16, 64, 4096))),
        lambda x: partial(fn.standardize, x, axis=1),
        {"PyTorch": torch_standardize_rows},
        limits.copy,
        speedup=2,
        slack=1.5,
        check=close_to(partial(z_scores, axis=1)),
    ),
    # For one row the yardstick is NumPy's bare (x - mean) / std.
    Job(
        "Scale one row",
        (OneRow(),),
        our_row,
        {},
        numpy_row,
        slack=2,
        check=close_to(lambda x: z_scores(x)[:1]),
    ),
    Job(
        "Update with one row",
        (OneRow(),),
        our_row_update,
        {},
        numpy_row,
        slack=5,
        check=check_updates,
    ),
]
