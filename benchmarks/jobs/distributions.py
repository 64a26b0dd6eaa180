"""The quantile and power transforms, and chains."""

from functools import partial

import numpy as np

import fastnorm as fn
from benchmarks import limits
from benchmarks.job import Job, Table
from benchmarks.jobs.scalers import Drawn

STEPS = "standard", "minmax", "maxabs"
MILLION_ROWS = (Drawn(Table(32), "lognormal", 0.5),)
FEWER_ROWS = (Drawn(Table(32), "lognormal", 0.125),)


def sklearn_quantile(x, to="uniform"):
    from sklearn.preprocessing import QuantileTransformer

    n = min(1000, len(x))
    return QuantileTransformer(n_quantiles=n, output_distribution=to, subsample=None)


def sklearn_power(method="yeo-johnson"):
    from sklearn.preprocessing import PowerTransformer

    return PowerTransformer(method)


def in_turn(x):
    first, *others = fn.fit.chain(x, STEPS).steps

    def run():
        y = first(x)
        for step in others:
            step(y, out=y)
        return y

    return run


def check_chain(x, result):
    np.testing.assert_allclose(result, (x - x.min(0)) / np.ptp(x, axis=0), atol=1e-6)


JOBS = [
    *(
        Job(
            f"Quantile transform, to {to}",
            MILLION_ROWS,
            lambda x, to=to: partial(fn.fit.quantile(x, to=to), x),
            {"scikit-learn": lambda x, to=to: partial(sklearn_quantile(x, to).fit(x).transform, x)},
            speedup=25,
            answer=lambda y: np.clip(y, -3, 3),  # scikit-learn rounds the share to float32 first
        )
        for to in ("uniform", "normal")
    ),
    Job(
        "Fit 1,000 quantiles",
        MILLION_ROWS,
        lambda x: lambda: fn.fit.quantile(x).knots,
        {"scikit-learn": lambda x: lambda: sklearn_quantile(x).fit(x).quantiles_},
        speedup=8,
    ),
    *(
        Job(
            f"Fit {method.title()}",
            FEWER_ROWS,
            lambda x, method=method: lambda: fn.fit.power(x, method=method).lambdas,
            {
                "scikit-learn": lambda x, method=method: (
                    lambda: sklearn_power(method).fit(x).lambdas_
                )
            },
            speedup=target,
            tolerance=1e-2,  # it takes float32's likelihood in float32
        )
        for method, target in (("yeo-johnson", 10), ("box-cox", 50))
    ),
    Job(
        "Power transform",
        MILLION_ROWS,
        lambda x: partial(fn.fit.power(x[:9999].astype(float)), x),
        {
            "scikit-learn": lambda x: partial(
                sklearn_power().fit(x[:9999].astype(float)).transform, x
            )
        },
        speedup=6,
    ),
    Job(
        "A chain of three scalers",
        (Table(64), Table(4, "float64", "F")),
        lambda x: partial(fn.fit.chain(x, STEPS), x),
        {"the steps in turn": in_turn},
        limits.copy,
        slack=1.25,
        check=check_chain,
    ),
]
