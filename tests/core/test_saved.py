"""What earlier releases saved still loads, and gives the same values."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import fastnorm as fn
from tests.fixtures import saved

FILES = sorted(Path(saved.__file__).parent.glob("v*/*-*"))


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_gives_what_it_gave_when_it_was_saved(path):
    thing = fn.load(path) if path.suffix == ".npz" else pickle.loads(path.read_bytes())
    with np.load(path.with_name("expected.npz")) as recorded:
        expected = [recorded[key] for key in recorded if key.startswith(f"{path.stem}.")]
    for found, value in zip(map(np.asarray, saved.results(thing)), expected, strict=True):
        if value.dtype.kind == "f":
            tolerance = 1e-9 if value.dtype == np.float64 else 1e-6
            white = 255 if "vgg" in path.stem else 4.5  # after a recipe's normalization
            least = white * 2**-19 if path.stem.startswith("recipe") else tolerance
            np.testing.assert_allclose(found, value, tolerance, least, strict=True)
        else:
            np.testing.assert_array_equal(found, value, strict=True)
