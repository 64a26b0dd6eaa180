"""ZCA on patches of real photographs, at three values of eps.

Needs scikit-learn, for its two sample photographs, and matplotlib.

    python examples/zca_patches.py picture.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_images

import fastnorm as fn

SIDE, SHOWN = 16, 6

photographs = np.array(load_sample_images().images)
windows = sliding_window_view(photographs, (SIDE, SIDE, 3), axis=(1, 2, 3))[:, ::5, ::5]
patches = np.random.default_rng(1).permutation(windows.reshape(-1, SIDE, SIDE, 3))

patches = fn.rescale(patches, source=(0, 255))
patches = fn.center(patches, axis=(1, 2, 3))  # a patch's brightness says little about it
summary = fn.stats(patches, cov=True)  # one pass serves every eps
whitenings = {eps: fn.fit.whiten(summary, eps=eps) for eps in (1e-6, 1e-2, 1.0)}


def show(axes, title, batch):
    tiles = fn.rescale(batch, axis=(1, 2, 3))
    tiles = np.pad(tiles, [(0, 0), (1, 0), (1, 0), (0, 0)], constant_values=1)
    axes.imshow(np.vstack([np.hstack(row) for row in np.split(tiles, SHOWN)]))
    axes.set_title(title)
    axes.set_axis_off()


figure = Figure(figsize=(13, 2.9), layout="constrained")
first, *middle, last = figure.subplots(1, 5)
sample = patches[: SHOWN**2]
show(first, "patches", sample)
for axes, (eps, whiten) in zip(middle, whitenings.items(), strict=True):
    show(axes, f"eps = {eps:g}", whiten(sample))
fn.fit.whiten(summary, eps="auto").plot_spectrum(last).set_title('eps = "auto"')
figure.savefig(sys.argv[1], dpi=90)
