"""The engines for groups, beside a loop over the groups."""

import numpy as np
import pytest

import fastnorm as fn
from tests import awkward, reference
from tests.reference import assert_transformed


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"), [((150,), 0, "f8"), ((3, 110), 1, "f4"), ((90, 2, 2), 0, "u1")]
)
def test_statistics_and_scaling(backend, shape, axis, dtype):
    x = awkward.Case(shape, axis, dtype, "reversed", 0.1 * (dtype != "u1")).array()
    labels = np.arange(shape[axis]) ** 2 % 5 * 1.0
    labels[7] = np.nan
    s, expected = fn.stats(backend.put(x), axis, by=labels), np.full(shape, np.nan)
    for i, label in enumerate([0, 1, 4]):
        own = (*[slice(None)] * axis, labels == label)
        np.testing.assert_allclose(s.var()[i], np.nanvar(x[own].astype(float), axis), 1e-12)
        np.testing.assert_array_equal(s.max()[i], np.nanmax(x[own], axis))
        expected[own] = reference.standardize(x[own], axis)
    assert_transformed(backend.get(fn.fit.standard(s)(backend.put(x), by=labels)), expected)


def test_weights_and_means_far_apart(backend):
    labels, weights = np.arange(99) % 2, np.arange(99.0) % 7
    steps = np.arange(99.0) % 11
    s = fn.stats(backend.put(steps + 1e15 * labels), by=labels, weights=weights)
    expected = [np.cov(steps[i::2], aweights=weights[i::2], ddof=0) for i in (0, 1)]
    np.testing.assert_allclose(s.var(), expected, 1e-12)


def test_curves_of_many_parameters_and_their_faults(backend):
    x, labels = np.exp(np.arange(1.0, 13) / 4), np.arange(12) % 2
    t = fn.fit.quantile(x, by=labels)
    assert_transformed(backend.get(t(backend.put(x), by=labels)), t(x, by=labels))
    with pytest.raises(ValueError, match=r"index \(3,\).*positive"):
        fn.fit.log(x, by=labels)(backend.put(x * (np.arange(12) != 3)), by=labels)


def test_one_call_and_a_power_fit(backend):
    x, labels = np.exp(np.arange(1.0, 13) / 4), np.arange(12) % 2
    assert_transformed(
        backend.get(fn.standardize(backend.put(x), by=labels)), fn.standardize(x, by=labels)
    )
    found = fn.fit.power(backend.put(x), by=labels).lambdas
    np.testing.assert_allclose(found, fn.fit.power(x, by=labels).lambdas, atol=1e-6)
