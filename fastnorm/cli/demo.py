"""A first look: standardise a table whose columns have badly mismatched units."""

import statistics
import timeit
from collections.abc import Callable

import numpy as np

from fastnorm import fit
from fastnorm.statistics import Stats, stats

# Each column's mean and standard deviation.
_COLUMNS = {
    "age (years)": (41, 12),
    "income ($)": (58_000, 21_000),
    "pressure (Pa)": (101_325, 9),
    "dose (kg)": (2e-7, 5e-8),
}
_TRAINING_ROWS, _TEST_ROWS = 3_000_000, 1_000_000


def _show(title: str, s: Stats) -> None:
    print(f"\n{title:<22}" + "".join(f"{name:>12}" for name in ("mean", "std", "min", "max")))
    for name, *values in zip(_COLUMNS, s.mean(), s.std(), s.min(), s.max(), strict=True):
        print(f"  {name:<20}" + "".join(f"{value:>12.5g}" for value in values))


def _milliseconds(job: Callable[[], object]) -> float:
    return 1000 * statistics.median(timeit.repeat(job, number=1, repeat=5))


def run_demo() -> None:
    means, deviations = np.transpose(list(_COLUMNS.values()))
    shape = _TRAINING_ROWS + _TEST_ROWS, len(_COLUMNS)
    table = np.random.default_rng(0).normal(means, deviations, shape).astype(np.float32)
    train, test = table[:_TRAINING_ROWS], table[_TRAINING_ROWS:]
    print(f"Fitting on {len(train):,} rows and scaling {len(test):,} others.")
    print("The first run compiles its kernels, which takes a few seconds.", flush=True)

    _show("Test rows, before", stats(test))
    _show("Test rows, after", stats(fit.standard(train)(test)))

    def with_numpy() -> object:
        # In float32, NumPy's sums over this many rows go visibly wrong.
        mean, std = train.mean(axis=0, dtype=np.float64), train.std(axis=0, dtype=np.float64)
        return (test - mean.astype(np.float32)) / std.astype(np.float32)

    ours, numpy = _milliseconds(lambda: fit.standard(train)(test)), _milliseconds(with_numpy)
    print(f"\nFit and scale: fastnorm {ours:.1f} ms, NumPy {numpy:.1f} ms ({numpy / ours:.0f}x).")
