"""A transform of every kind and curve, with its data."""

import functools

import numpy as np

import fastnorm as fn
from fastnorm import fit

X = np.random.default_rng(0).lognormal(size=(60, 4)) * [1, 10, 0.1, 3] + 1
CUBE = X.reshape(10, 4, 6)
FITS = {
    "linear": fit.standard,
    "clipped_linear": lambda x: fit.standard(x, clip=1.5),
    "ratio": fit.maxabs,
    "clipped_ratio": lambda x: fit.maxabs(x, clip=True),
    "interval": lambda x: fit.minmax(x, to=(-1, 3)),
    "clipped_interval": lambda x: fit.minmax(x, clip=True),
    "log": fit.log,
    "shifted_log": lambda x: fit.log(x, offset=1),
    "atan": fit.atan,
    "fuzzy": fit.fuzzy,
    "half_normal": fit.half_normal,
    "polyline": lambda x: fit.piecewise(x),
    "uniform": lambda x: fit.quantile(x.round(1) + 0.01),
    "normal": lambda x: fit.quantile(x, to="normal"),
    "box-cox": lambda x: fit.power(x, method="box-cox"),
    "yeo-johnson": lambda x: fit.power(x - 2),
    "zca": fit.whiten,
    "pca": lambda x: fit.whiten(x, method="pca", n_components=2),
    "unit_norm": fit.unit_norm,
    "l1": lambda x: fit.unit_norm(x, ord=1),
    "peak": lambda x: fit.unit_norm(x, ord=np.inf),
    "chain": lambda x: fit.chain(x, [fit.log, fit.whiten, fit.minmax]),
    "each": lambda x: fit.each(
        x, {(3, 0): functools.partial(fit.whiten, method="pca", n_components=1), 1: fit.log}
    ),
    "all axes": lambda x: fit.standard(x, axis=None),
}
OTHER_LAYOUTS = {
    "channels": (CUBE, lambda x: fit.quantile(x, axis=(0, 2))),
    "mixed channels": (CUBE, lambda x: fit.whiten(x, axis=(0, 2), method="pca", n_components=3)),
    "few samples": (CUBE, lambda x: fit.whiten(x, eps=0.1)),
    "rows": (X.T, lambda x: fit.whiten(x, axis=1)),
    "column": (X[:, 0], fit.power),
    "marks": (
        np.where(X > 20, -999.0, X),
        lambda x: fn.from_dict(fit.standard(X).to_dict() | {"missing": ["-999"]}),
    ),
}
CASES = {name: (X, method) for name, method in FITS.items()} | OTHER_LAYOUTS
NO_INVERSE = "unit_norm", "l1", "peak"


@functools.cache
def fitted(name):
    x, method = CASES[name]
    return method(x), x
