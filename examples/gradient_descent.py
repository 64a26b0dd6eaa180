"""Gradient descent on two features of the wine data, before and after standardising them.

Needs scikit-learn, for its data, and matplotlib.

    python examples/gradient_descent.py picture.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_wine

import fastnorm as fn

wine = load_wine()
names = ["color_intensity", "magnesium"]
raw = wine.data[:, [wine.feature_names.index(name) for name in names]]
alcohol = fn.center(wine.data[:, 0])


def descend(hessian, best):
    """From 0, with the best fixed step, until the excess loss is a millionth of what it was."""
    step, path = 2 / np.linalg.eigvalsh(hessian)[[0, -1]].sum(), [np.zeros(2)]
    while (error := path[-1] - best) @ hessian @ error > 1e-6 * (best @ hessian @ best):
        path.append(path[-1] - step * hessian @ error)
    return np.array(path)


figure, steps = Figure(figsize=(9, 4.4), layout="constrained"), []
inputs = {"Only centred": fn.center(raw), "Standardised": fn.standardize(raw)}
for axes, (title, x) in zip(figure.subplots(1, 2), inputs.items(), strict=True):
    hessian, best = x.T @ x / len(x), np.linalg.lstsq(x, alcohol)[0]
    path = descend(hessian, best)
    steps.append(len(path) - 1)
    print(f"{title}: {steps[-1]} steps")

    reach = 1.25 * np.linalg.norm(best)
    offsets = np.stack(np.meshgrid(*[np.linspace(-reach, reach, 300)] * 2), axis=-1)
    height = np.sqrt(((offsets @ hessian) * offsets).sum(axis=-1))
    axes.contour(*(best + offsets).transpose(2, 0, 1), height, 14, colors="#b8c4d0")
    axes.plot(*path.T, ".-", color="#c0392b", linewidth=1, markersize=4)
    axes.plot(*best, "k*", markersize=11)
    axes.set(title=f"{title}: {steps[-1]} steps", aspect="equal")
    axes.set(xlabel=f"weight of {names[0]}", ylabel=f"weight of {names[1]}")
figure.savefig(sys.argv[1], dpi=90)
assert steps[0] > 10 * steps[1]
