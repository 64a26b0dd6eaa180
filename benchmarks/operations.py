"""The PTX operations that CUDA jobs execute for each value. This needs numba-cuda but no GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastnorm as fn
from benchmarks.job import Table
from benchmarks.jobs.images import MEAN, STD

_SIZE = 2**25  # bytes, which keep one multiprocessor as busy as the 4 GiB of the timings keep 132


class Budget(NamedTuple):
    name: str
    make: Callable[[], Any]
    prepare: Callable[[Any], Callable[[Any], Any]]  # from the input on the host to the call
    float64: float
    other: float


def _table(columns):
    return partial(Table(columns).make, _SIZE)


def _images():
    return np.random.default_rng(0).integers(0, 256, (8, 375, 500, 3), np.uint8)


def _normalize(x):
    return fn.image.normalize(x, MEAN, STD, scale=1 / 255, to_layout="chw")


BUDGETS = [
    Budget("Statistics", _table(64), lambda _: fn.stats, 4, 12),
    Budget("Statistics of uint8 images", _images, lambda _: fn.image.stats, 0.5, 12),
    Budget("Scale", _table(64), fn.fit.standard, 4, 8),
    Budget("Normalise uint8 images", _images, lambda _: _normalize, 0.5, 16),
    *(
        Budget(f"{name} rows of {n:,}", _table(n), lambda _, f=function: partial(f, axis=1), 8, 32)
        for name, function in (("Standardise", fn.standardize), ("Unit-norm", fn.unit_norm))
        for n in (64, 4096)
    ),
    Budget("Covariance of 16 columns", _table(16), lambda _: partial(fn.stats, cov=True), 20, 60),
    Budget(
        "Three quantiles", _table(32), lambda _: partial(fn.quantiles, q=[0.25, 0.5, 0.75]), 8, 80
    ),
    Budget("Antialiased recipe", _images, lambda _: fn.image.preset("torchvision"), 1, 40),
]


def counted(budget: Budget) -> tuple[float, float]:
    from tests.ptx.card import plugged_in

    x = budget.make()
    with plugged_in() as card:
        budget.prepare(x)(card.put(x))
    return card.operations["float64"] / x.size, card.operations["other"] / x.size


def table() -> str:
    lines = ["| Job | float64 | Budget | Other | Budget |", "|---|--:|--:|--:|--:|"]
    for budget in BUDGETS:
        wide, other = counted(budget)
        cells = budget.name, f"{wide:.1f}", budget.float64, f"{other:.1f}", budget.other
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)
