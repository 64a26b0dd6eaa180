"""What each model's recipe makes of one photograph.

Needs scikit-learn, for its sample photograph, and matplotlib.

    python examples/recipes.py picture.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_image

import fastnorm as fn

photograph = load_sample_image("china.jpg")
figure = Figure(figsize=(9, 5.6), layout="constrained")
for row, name in zip(figure.subplots(3, 5), ["vgg_16", "inception_v3", "torchvision"], strict=True):
    evaluation, training = fn.image.preset(name), fn.image.preset(name, train=True)
    batch = np.concatenate([evaluation([photograph]), training([photograph] * 4, rng=3)])
    units = evaluation.normalization
    pictures = fn.image.denormalize(batch, units.mean, units.std, scale=units.white)
    for axes, picture, title in zip(row, pictures, [name, *["train=True"] * 4], strict=True):
        axes.imshow(picture.clip(0, 1))
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
figure.savefig(sys.argv[1], dpi=80)
