"""`fastnorm.sklearn` beside scikit-learn, on arrays, frames and sparse matrices."""

from functools import partial
from importlib import import_module
from typing import NamedTuple

import numpy as np

from benchmarks import limits
from benchmarks.job import Job, Table
from benchmarks.jobs.scaling import OneRow


class Frame(NamedTuple):
    library: str
    columns: int
    kinds: tuple[str, ...] = ("float64",)

    def make(self, size):
        x = 100 * Table(self.columns, "float64", "F").make(size)
        kinds = (self.kinds[j % len(self.kinds)] for j in range(self.columns))
        columns = {f"c{j}": x[:, j].astype(kind) for j, kind in enumerate(kinds)}
        return import_module(self.library).DataFrame(columns)

    def __str__(self):
        return f"{self.library}, {self.columns:,} columns, {' and '.join(self.kinds)}"


class Sparse(NamedTuple):
    format: str
    columns: int
    per_row: int
    dtype: str = "float64"

    def make(self, size):
        from scipy.sparse import csr_array

        rows = max(size // (self.per_row * (4 + np.dtype(self.dtype).itemsize)), 4)
        rng, band = np.random.default_rng(0), self.columns // self.per_row
        places = rng.integers(0, band, (rows, self.per_row)) + band * np.arange(self.per_row)
        values = rng.exponential(3, places.size).astype(self.dtype)
        starts = np.arange(rows + 1, dtype=np.int32) * self.per_row
        parts = values, places.ravel().astype(np.int32), starts
        return csr_array(parts, (rows, self.columns)).asformat(self.format)

    def __str__(self):
        return f"{self.format.upper()}, {self.per_row} of {self.columns:,} a row, {self.dtype}"


def fit_transform(make, x):
    return lambda: make().fit_transform(x)


def fit(make, x):
    return lambda: make().fit(x).scale_


def transform_one_row(make, x):
    return partial(make().fit(x).transform, x[:1])


def job(title, inputs, speedup, use, estimator, **options):
    def contender(home):
        return lambda x: use(partial(getattr(import_module(home), estimator), **options), x)

    peers = {"scikit-learn": contender("sklearn.preprocessing")}
    name = f"{estimator}.{title}"
    limit = limits.read_then_copy if inputs is DENSE else None
    return Job(name, inputs, contender("fastnorm.sklearn"), peers, limit, speedup)


DENSE = Table(4), Table(64), Table(4096), Table(64, "float64"), Table(64, "float64", "F")
FRAMES = (
    Frame("pandas", 32),
    Frame("pandas", 32, ("float32", "int64")),
    Frame("polars", 32),
    Frame("polars", 2000),
)
SPARSE = Sparse("csr", 100_000, 50), Sparse("csr", 1000, 10, "float32"), Sparse("csc", 10_000, 50)
JOBS = [
    job("fit_transform", DENSE, 8, fit_transform, "StandardScaler"),
    job("fit_transform", DENSE, 8, fit_transform, "MinMaxScaler"),
    job("fit_transform, frames", FRAMES, 4, fit_transform, "StandardScaler"),
    job("fit_transform, sparse", SPARSE, 2, fit_transform, "StandardScaler", with_mean=False),
    job("fit_transform, sparse", SPARSE, 2, fit_transform, "MaxAbsScaler"),
    job("fit_transform, sparse", SPARSE[:2], 2, fit_transform, "Normalizer"),
    job("fit", (Table(32), Table(32, "float64", "F")), 8, fit, "RobustScaler"),
    job("transform, one row", (OneRow(),), 8, transform_one_row, "StandardScaler"),
]
