"""Whiten embeddings and give them unit norm, so that their cosines tell them apart.

The digits' pixels stand in for a model's output. Like real embeddings they share one strong
direction, and have dead dimensions, which `n_components` or `eps` keeps from being blown up.
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import fastnorm as fn

x, labels = load_digits(return_X_y=True)
table = pd.DataFrame({"label": labels, "embedding": list(x.astype(np.float32))})

whiten = partial(fn.fit.whiten, method="pca", n_components=20)
t = fn.fit.chain(table, [whiten, "unit_norm"], columns="embedding")

gaps = []
for each in fn.unit_norm(table, columns="embedding"), t(table):
    vectors = np.stack(each["embedding"])
    cosines, same = vectors @ vectors.T, labels[:, None] == labels
    print(
        f"Mean cosine: {cosines[same].mean():.2f} within a class, {cosines[~same].mean():.2f} "
        "across"
    )
    gaps.append(cosines[same].mean() - cosines[~same].mean())
assert gaps[1] > 2 * gaps[0]
