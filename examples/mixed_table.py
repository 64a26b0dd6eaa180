"""Give each kind of column its own steps, and keep them all in one file."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer

import fastnorm as fn

table = load_breast_cancer(as_frame=True).frame
train, test = table[::2], table[1::2]
plan = {
    # These three say much the same, so one component stands for them.
    ("mean radius", "mean perimeter", "mean area"): partial(
        fn.fit.whiten, method="pca-cor", n_components=1
    ),
    "area error": ["log", partial(fn.fit.robust, clip=3)],
    "concavity error": partial(fn.fit.quantile, to="normal"),
    "target": None,
}

with tempfile.TemporaryDirectory() as folder:
    fn.fit.each(train, plan, default="power").save(path := Path(folder, "plan.npz"))
    scaled = fn.load(path)(test)

before, after = (np.median(abs(each.drop(columns="target").skew())) for each in (test, scaled))
print(f"Median skew of the test columns: {before:.2f} before, {after:.2f} after")
assert after < before / 3
assert scaled["target"].equals(test["target"])
