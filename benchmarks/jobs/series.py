"""Z-scores within groups, and against the recent past."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastnorm as fn
from benchmarks.job import Job, Table

WINDOW, HALFLIFE = 250, 50


class Sample(NamedTuple):
    x: Any
    labels: Any
    given: Any  # what fastnorm gets: `x`, or a frame of it


class Rows(NamedTuple):
    table: Table
    groups: int = 1
    library: str | None = None

    def make(self, size):
        x = self.table.make(size)
        labels = np.random.default_rng(0).integers(0, self.groups, len(x))
        given = x if not self.library else __import__(self.library).DataFrame(x)
        return Sample(x, labels, given)

    def __str__(self):
        groups = f", {self.groups:,} groups" * (self.groups > 1)
        return f"{self.table}{groups}" + f", {self.library}" * bool(self.library)


def pandas_groups(s):
    import pandas as pd

    frame = pd.DataFrame(s.x)

    def run():
        groups = frame.groupby(s.labels)
        std = groups.transform("std", ddof=0)
        return (frame - groups.transform("mean")) / std.where(std > 0, 1)

    return run


def polars_groups(s):
    import polars as pl

    frame, x = pl.DataFrame(s.x).with_columns(label=s.labels), pl.exclude("label")
    return partial(frame.select, ((x - x.mean()) / x.std(ddof=0)).over("label"))


def numbagg_moments(s):
    import numbagg

    options = {"axis": 0, "num_labels": s.labels.max() + 1}
    mean = partial(numbagg.group_nanmean, s.x, s.labels, **options)
    return lambda: np.array([mean().T, numbagg.group_nanvar(s.x, s.labels, ddof=0, **options).T])


def numbagg_groups(s):
    moments = numbagg_moments(s)

    def run():
        mean, variance = moments()
        return (s.x - mean[s.labels]) / np.sqrt(variance)[s.labels]

    return run


def our_moments(s):
    def run():
        found = fn.stats(s.given, by=s.labels)
        return np.array([found.mean(), found.var()])

    return run


def check_moments(s, found):
    own = s.x[s.labels == s.labels.min()]
    np.testing.assert_allclose(found[:, 0], [own.mean(0), own.var(0)], atol=1e-12)


def check_groups(s, z):
    np.testing.assert_allclose(z, pandas_groups(s)(), atol=1e-6)


def pandas_past(past, s):
    import pandas as pd

    frame = pd.DataFrame(s.x)
    return lambda: (frame - past(frame).mean()) / past(frame).std()


pandas_rolling = partial(pandas_past, lambda frame: frame.rolling(WINDOW, 2))
pandas_decaying = partial(pandas_past, lambda frame: frame.ewm(halflife=HALFLIFE))


def _z(x, mean, std):
    np.subtract(x, mean, out=mean)
    return np.divide(mean, std, out=mean)


def bottleneck_rolling(s):
    import bottleneck as bn

    x, options = s.x, {"window": min(WINDOW, len(s.x)), "min_count": 2, "axis": 0}
    return lambda: _z(x, bn.move_mean(x, **options), bn.move_std(x, ddof=1, **options))


def numbagg_rolling(s):
    import numbagg

    x, options = s.x, {"window": min(WINDOW, len(s.x)), "min_count": 2, "axis": 0}
    return lambda: _z(x, numbagg.move_mean(x, **options), numbagg.move_std(x, **options))


def numbagg_decaying(s):
    import numbagg

    x, options = s.x, {"alpha": 1 - 0.5 ** (1 / HALFLIFE), "axis": 0}
    return lambda: _z(
        x, numbagg.move_exp_nanmean(x, **options), numbagg.move_exp_nanstd(x, **options)
    )


def polars_past(kind, options, s):
    import polars as pl

    mean, std = (getattr(pl.all(), f"{kind}_{name}")(**options) for name in ("mean", "std"))
    return partial(pl.DataFrame(s.x).select, (pl.all() - mean) / std)


def _moving(name, options, reference, peers, speedup):
    def check(s, z):
        np.testing.assert_allclose(np.asarray(z)[9:], reference(s)()[9:], atol=1e-5)

    def ours(s):
        return partial(fn.moving, s.given, ddof=1, **options)

    inputs = tuple(Rows(table, 1, library) for table, library in _LAYOUTS)
    return Job(name, inputs, ours, peers, speedup=speedup, answer=_past_the_start, check=check)


def _past_the_start(z):
    return np.asarray(z)[9:]


_EIGHT = Table(8, "float64")
_LAYOUTS = [
    *((table, None) for table in (_EIGHT, Table(8, "float64", "F"))),
    *((Table(columns, "float64"), None) for columns in (1, 2048)),
    *((_EIGHT, library) for library in ("pandas", "polars")),
]
GROUPS = {"pandas": pandas_groups, "numbagg": numbagg_groups, "Polars": polars_groups}
ROLLING = {"numbagg": numbagg_rolling, "Bottleneck": bottleneck_rolling}
ROLLING["Polars"] = partial(polars_past, "rolling", {"window_size": WINDOW, "min_samples": 2})
DECAYING = {
    "numbagg": numbagg_decaying,
    "Polars": partial(polars_past, "ewm", {"half_life": HALFLIFE}),
}


def our_groups(s):
    return partial(fn.standardize, s.given, by=s.labels)


JOBS = [
    Job(
        "Z-score by 100 groups",
        tuple(Rows(table, 100, library) for table, library in _LAYOUTS),
        our_groups,
        GROUPS,
        speedup=6,
        check=check_groups,
    ),
    Job(
        "Z-score by 100,000 groups",
        (Rows(_EIGHT, 100_000),),
        our_groups,
        GROUPS,
        speedup=2.5,
        check=check_groups,
    ),
    Job(
        "Statistics by 100 groups",
        (Rows(_EIGHT, 100),),
        our_moments,
        {"numbagg": numbagg_moments},
        speedup=1.5,
        check=check_moments,
    ),
    _moving("Rolling z-score", {"window": WINDOW}, pandas_rolling, ROLLING, 3.5),
    _moving("Exponentially weighted z-score", {"halflife": HALFLIFE}, pandas_decaying, DECAYING, 4),
]
