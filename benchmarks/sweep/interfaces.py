"""The same work through `fastnorm.sklearn`, Dask and the command line."""

import json
import os
import subprocess
import sys
from functools import partial
from importlib import import_module

import numba
import numpy as np

import fastnorm as fn
from benchmarks.jobs import adapter, files
from benchmarks.sweep import peers
from benchmarks.sweep.arrays import convert, flat, job, moments_of
from benchmarks.sweep.inputs import FLOATS, draw, log_uniform


def _through_both(use, source, limit=None, **options):
    def contender(home):
        return lambda s: use(import_module(home), s)

    rivals = {"scikit-learn": contender("sklearn.preprocessing")}
    return job(source, contender("fastnorm.sklearn"), rivals, limit, **options)


def _as_float64(s):
    return convert(s._replace(x=s.x if s.x.dtype.kind == "f" else s.x.astype(float)))


def estimator(name, method, rng, size):
    def use(home, s):
        made = getattr(home, name)()
        weights = {"sample_weight": s.weights} if source.weighted else {}
        if method == "transform":
            return partial(made.fit(s.x, **weights).transform, s.x)
        return partial(made.fit_transform, s.x, **weights)

    source = draw(rng, size, axes=(0,), gaps=name != "Normalizer", weights=name == "StandardScaler")
    return _through_both(use, source, _as_float64)


def function(name, rng, size):
    source = draw(rng, size, axes=(0, 1), gaps=name != "normalize", most_columns=10**5)
    if name == "robust_scale" and source.shape[0] > 10**6:
        source = source._replace(axis=0)  # scikit-learn's loop over the rows would take minutes
    return _through_both(
        lambda home, s: partial(getattr(home, name), s.x, axis=s.axis), source, _as_float64
    )


class Sized:
    """One of the table's own inputs, at a drawn size."""

    dtype, gaps = "", False

    def __init__(self, source, size):
        self.source, self.bytes = source, size

    def make(self, _):
        return self.source.make(self.bytes)

    def __str__(self):
        return f"{self.source}, {self.bytes // 2**10:,} KiB"


def frames(rng, size):
    kinds = rng.choice([("float64",), ("float32",), ("float64", "int64"), ("float32", "int16")])
    frame = adapter.Frame(
        rng.choice(["pandas", "polars"]), log_uniform(rng, 1, min(size >> 6, 5000)), kinds
    )
    name = rng.choice(["StandardScaler", "MinMaxScaler"])
    return _through_both(
        lambda home, x: partial(getattr(home, name)().fit_transform, x), Sized(frame, size)
    )


def sparse(name, options, rng, size):
    columns = log_uniform(rng, 20, 10**6)
    per_row = log_uniform(rng, 1, min(columns // 5, 500))
    matrix = adapter.Sparse(rng.choice(["csr", "csc"]), columns, per_row, rng.choice(FLOATS))
    return _through_both(
        lambda home, x: partial(getattr(home, name)(**options).fit_transform, x),
        Sized(matrix, size),
    )


def on_dask(applies, rng, size):
    blocks = log_uniform(rng, 1, max(size >> 23, 2))

    def contender(work):
        def prepare(s):
            import dask
            import dask.array as da

            x = da.from_array(s.x, (-(-len(s.x) // blocks), -1), name=False)

            def run():
                with dask.config.set(num_workers=numba.get_num_threads()):
                    return dask.compute(*work(s, x))

            return run

        return prepare

    def ours(s, x):
        return [fn.standardize(x)] if applies else moments_of(fn.stats(x))

    def theirs(s, x):
        mean, var = peers.numpy_moments(s, x)
        if not applies:
            return mean, var, peers.reducer(s, "min")(x), peers.reducer(s, "max")(x)
        kind = peers.working_type(s.x)
        return [(x - mean.astype(kind)) / np.sqrt(var).astype(kind)]

    source = draw(rng, size, axes=(0,))
    return job(source, contender(ours), {"Dask": contender(theirs)}, answer=flat)


_STATS_SCRIPT = """
import json, sys, numpy as np
x = np.load(sys.argv[1], "r")
found = np.{0}mean(x, 0, "f8"), np.{0}std(x, 0, "f8"), np.{0}min(x, 0), np.{0}max(x, 0)
print(json.dumps(dict(zip(["mean", "std", "min", "max"], np.array(found).tolist()))))
"""
_APPLY_SCRIPT = """
import sys, numpy as np
x, (center, scale) = np.load(sys.argv[2]), np.load(sys.argv[1])["parameters"]
kind = np.result_type(x, "f4")
np.save(sys.argv[3], (x - center.astype(kind)) * (1 / scale).astype(kind))
"""


def command(name, rng, size):
    """Each run is a new process, and so is the peer: a few lines of NumPy."""

    def contender(*start, end=()):
        def prepare(s):
            np.save(path := files.fresh("x.npy"), s.x)
            fn.fit.standard(s.x).save(saved := path.with_name("t.npz"))
            paths = [path] if name == "stats" else [saved, path, path.with_name("y.npy")]

            def run():
                threads = {"NUMBA_NUM_THREADS": str(numba.get_num_threads())}
                line = [sys.executable, *start, *paths, *end]
                printed = subprocess.check_output(line, env=os.environ | threads)
                return printed if name == "stats" else np.load(paths[-1], "r")[:100].copy()

            return run

        return prepare

    def answer(result):
        if name != "stats":
            return result
        return np.array([json.loads(result)[key] for key in ("mean", "std", "min", "max")], float)

    source = draw(rng, size, types=FLOATS, axes=(0,), most_columns=10**4, most_values=size)
    script = _STATS_SCRIPT.format("nan" * source.gaps) if name == "stats" else _APPLY_SCRIPT
    ours = contender("-m", "fastnorm", name, end=["--json" if name == "stats" else "--overwrite"])
    return job(source, ours, {"NumPy": contender("-c", script)}, answer=answer)


_ESTIMATORS = "StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Normalizer"
_FUNCTIONS = "scale", "minmax_scale", "maxabs_scale", "robust_scale", "normalize"
OPERATIONS = {
    **{f"sklearn: {n}.fit_transform": partial(estimator, n, "fit_transform") for n in _ESTIMATORS},
    "sklearn: StandardScaler.transform": partial(estimator, "StandardScaler", "transform"),
    **{f"sklearn: {name}": partial(function, name) for name in _FUNCTIONS},
    "sklearn on frames: fit_transform": frames,
    "sklearn on sparse: StandardScaler": partial(sparse, "StandardScaler", {"with_mean": False}),
    "sklearn on sparse: Normalizer": partial(sparse, "Normalizer", {}),
    "Dask: stats": partial(on_dask, False),
    "Dask: standardize": partial(on_dask, True),
    "command line: stats": partial(command, "stats"),
    "command line: apply": partial(command, "apply"),
}
