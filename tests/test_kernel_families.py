"""A small sample of each CPU kernel family, for platforms where the whole suite is too slow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastnorm as fn
from fastnorm import image
from tests import awkward, reference

X = awkward.values((40_001, 5))  # enough for threads


@pytest.mark.parametrize(("dtype", "axis"), [("f4", 0), ("u1", 0), ("f2", 1)])
def test_moments(dtype, axis):
    x = awkward.values(X.shape[:: 1 - 2 * axis], dtype, missing=0.01)
    reference.assert_summary(fn.stats(x, axis), reference.summary(x, axis))


def test_maps():
    reference.assert_transformed(fn.fit.standard(X)(X, dtype="f2"), reference.standardize(X))
    reference.assert_transformed(fn.fit.log(X)(X), reference.scale("log", X, X, 0))
    reference.assert_transformed(fn.unit_norm(X), reference.unit_norm(X, 1, 2))


def test_quantiles():
    assert_array_equal(fn.quantiles([X], 0.3), np.quantile(X.astype(float), 0.3, 0))
    assert_array_equal(fn.quantiles(X, [0.1, 0.5]), np.quantile(X.astype(float), [0.1, 0.5], 0))


def test_matrix_products():
    assert_allclose(fn.stats(X, cov=True).cov(), reference.covariance(X), atol=1e-11)
    for x in X, np.asfortranarray(X):
        reference.assert_transformed(fn.whiten(x), reference.whiten(X, "zca", 0))


def test_groups_and_moving_scores():
    x, labels = X[:9000, :2].astype(float), np.arange(9000) % 2
    reference.assert_transformed(fn.standardize(x, by=labels)[::2], reference.standardize(x[::2]))
    windows = np.lib.stride_tricks.sliding_window_view(x, 9, axis=0)
    reference.assert_transformed(
        fn.moving(x, window=9)[8:], (x[8:] - windows.mean(2)) / windows.std(2)
    )


def test_sparse_matrices():
    x = X[:300] * (X[:300] > 40)
    reference.assert_summary(fn.stats(sparse.csr_array(x)), reference.summary(x))
    found = fn.unit_norm(sparse.csr_array(x)).toarray()
    reference.assert_transformed(found, reference.unit_norm(x, 1, 2))


def test_recipes():
    x = awkward.values((2, 30, 41, 3), "u1")
    found = image.Recipe([image.Resize((9, 19), antialias=True)])(x)
    assert_allclose(found, reference.resize(x, (9, 19), True), atol=255 * 2**-19)
