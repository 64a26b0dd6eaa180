"""Draws scalers.png: every scaler on the same skewed data."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fastnorm as fn

NAMES = [
    *("standard", "robust", "minmax", "mean_range", "maxabs", "max_ratio"),
    *("log", "atan", "fuzzy", "half_normal", "piecewise"),
    *("quantile", "power"),
]
OPTIONS = {"atan": {"standardize": True}}

x = 1 + np.random.default_rng(0).lognormal(2.5, 0.7, 5000)
grid = np.linspace(x.min(), x.max(), 2000)
figure = Figure(figsize=(13.5, 6.6), layout="constrained")
first, *panels, spare = figure.subplots(3, 5).flat
spare.remove()
first.hist(x, bins=60, color="#777777")
first.set(title="the data", yticks=[])
for axes, name in zip(panels, NAMES, strict=True):
    t = getattr(fn.fit, name)(x, **OPTIONS.get(name, {}))
    axes.hist(t(x), bins=60, color="#1f6fb2")
    axes.set(title=name + ", standardize=True" * (name in OPTIONS), yticks=[])
    curve = axes.twinx()
    curve.plot(t(grid), grid, color="#c0392b", linewidth=1.2)
    curve.tick_params(colors="#c0392b", labelsize=8)
figure.supxlabel("Blue: the scaled values. Red: the original value (right axis) that lands there.")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=90)
