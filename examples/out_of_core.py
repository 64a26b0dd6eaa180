"""Whiten a set of files into another, holding a few chunks at a time however many there are.

The samples are patches of scikit-learn's two photographs, which need Pillow.
"""

import tempfile
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_images

import fastnorm as fn

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    for i, photograph in enumerate(load_sample_images().images):
        patches = sliding_window_view(photograph, (4, 4, 3)).reshape(-1, 48)
        np.save(folder / f"patches-{i}.npy", patches)

    before = fn.stats(folder / "patches-*.npy", cov=True)  # the first pass
    fn.fit.whiten(before).save(folder / "zca.npz")
    fn.load(folder / "zca.npz").apply(folder / "patches-*.npy", folder / "white.npy")  # the second
    after = fn.stats(folder / "white.npy", cov=True)

print(f"{after.count()[0]:,} patches. Correlation of two neighbouring pixels' red:")
print(f"{before.corr()[0, 3]:.3f} before, {abs(after.corr()[0, 3]):.3f} after")
assert np.allclose(after.cov(), np.eye(48), atol=1e-5)
