"""scikit-learn's bundled tables, against its own scalers."""

import pytest
from numpy.testing import assert_allclose

import fastnorm as fn

datasets = pytest.importorskip("sklearn.datasets")
preprocessing = pytest.importorskip("sklearn.preprocessing")
LARGER = "wine", "breast_cancer", "diabetes", "digits"


@pytest.mark.parametrize(
    "name", ["iris", *(pytest.param(n, marks=pytest.mark.large) for n in LARGER)]
)
@pytest.mark.parametrize(
    ("ours", "theirs"), [("standard", "StandardScaler"), ("minmax", "MinMaxScaler")]
)
def test_agrees_with_scikit_learn(backend, name, ours, theirs):
    x = getattr(datasets, f"load_{name}")().data
    train, test = x[::2], x[1::2]
    result = getattr(fn.fit, ours)(backend.put(train))(backend.put(test))
    expected = getattr(preprocessing, theirs)().fit(train).transform(test)
    assert_allclose(backend.get(result), expected, rtol=1e-11, atol=1e-12)
