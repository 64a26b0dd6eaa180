"""Small inputs on which other tools go wrong, and certified values, on every back end."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn

WORKED = np.array([-10.0, 0, 10, 50, 80, 100])


@pytest.mark.large
def test_many_constant_float32_rows(backend):
    x = np.tile(np.float32([100, -100]), (10**6, 1))
    assert_array_equal(fn.stats(backend.put(x)).std(), 0)


@pytest.mark.large
def test_more_float32_ones_than_float32_can_count(backend):
    assert_array_equal(fn.stats(backend.put(np.ones((2 * 10**7, 2), "f4"))).mean(), 1)


def test_a_constant_standardises_to_exactly_zero(backend):
    x = backend.put(np.full((1000, 1), 14.62))
    assert_array_equal(backend.get(fn.standardize(x)), 0)
    assert_array_equal(backend.get(fn.fit.standard(x)(x)), 0)


@pytest.mark.large
def test_float16_sums_do_not_overflow(backend):
    x = backend.put(np.full(10**7, 10, "f2"))
    assert fn.stats(x).mean() == 10
    assert not backend.get(fn.standardize(x)).any()


def test_float16_to_a_range_wider_than_float16(backend):
    result = fn.rescale(backend.put(np.arange(11, dtype="f2")), to=(-60000, 60000))
    expected = np.arange(-60000, 60001, 12000).astype("f2")
    assert_array_equal(backend.get(result), expected)


def test_a_tiny_range_is_still_a_range(backend):
    assert_array_equal(backend.get(fn.rescale(backend.put(np.float32([1e-7, 3e-7])))), [0, 1])


def test_neighbouring_float32_values(backend):
    result = fn.standardize(backend.put(np.float32([16000000, 16000001, 16000001])))
    assert_allclose(backend.get(result), [-1.41421, 0.70711, 0.70711], atol=1e-5)


@pytest.mark.large
def test_minmax_never_leaves_its_range(backend):
    x = backend.put(np.random.default_rng(0).random((1000, 2000)))
    result = backend.get(fn.fit.minmax(x)(x))
    assert_array_equal(result.min(axis=0), 0)
    assert_array_equal(result.max(axis=0), 1)


@pytest.mark.parametrize("value", [1e308, -1e308, 1e-320])
def test_extreme_constants(backend, value):
    s = fn.stats(backend.put(np.array([np.nan, value, value, value, value])))
    assert (s.mean(), s.var()) == (value, 0)


@pytest.mark.parametrize("size", [1e200, 1e-200, 1e-160])
def test_squares_beyond_float64_name_the_feature(backend, size):
    x = backend.put(np.array([[1, -size], [2, size]]))
    with pytest.raises(ValueError, match="feature 1 has a spread beyond"):
        fn.standardize(x)
    assert_array_equal(backend.get(fn.rescale(x)), [[0, 0], [1, 1]])


def test_an_all_nan_chunk_comes_first(backend):
    s = fn.stats(map(backend.put, [np.full(3, np.nan), np.array([1.0, 3.0])]))
    assert (s.mean(), s.min()) == (2, 1)


def test_masked_entries_are_skipped():
    assert fn.stats(np.ma.array([1, 3, 9999], mask=[0, 0, 1])).mean() == 2


@pytest.mark.slow
@pytest.mark.large
def test_more_elements_than_32_bits_can_index(backend):
    x = np.zeros((2**29 + 5, 4), np.uint8)
    x[-1] = 1, 2, 3, 4
    s = fn.stats(backend.put(x))
    assert_array_equal(s.count(), len(x))
    assert_allclose(s.mean(), x[-1] / len(x), rtol=1e-12)
    result = backend.get(fn.fit.minmax(s)(backend.put(x), dtype="f2"))
    assert_array_equal(result[-2:], [[0] * 4, [1] * 4])


def test_nist_numacc4(backend):
    s = fn.stats(backend.put(np.array([10000000.2, *[10000000.1, 10000000.3] * 500])))
    assert s.mean() == pytest.approx(10000000.2, rel=1e-15)
    assert s.std(ddof=1) == pytest.approx(0.10000000056, abs=1e-11)


def test_worked_series(backend):
    x = backend.put(WORKED)
    assert_allclose(backend.get(fn.fit.minmax(x)(x)), np.array([0, 1, 2, 6, 9, 11]) / 11)
    expected = [-1.167496, -0.925945, -0.684394, 0.281809, 1.006462, 1.489564]
    assert_allclose(backend.get(fn.fit.standard(x)(x)), expected, atol=1e-6)


def test_worked_table(backend):
    s = fn.stats(backend.put(np.array([[1.0, -1, 2], [2, 0, 0], [0, 1, -1]])))
    assert_allclose(s.mean(), [1, 0, 1 / 3], atol=1e-15)
    assert_allclose(s.std(), [0.816497, 0.816497, 1.247219], atol=1e-6)
    t = fn.fit.minmax(s)
    assert_allclose([1 / t.scale, -t.center / t.scale], [[1 / 2, 1 / 2, 1 / 3], [0, 1 / 2, 1 / 3]])
    assert_allclose(backend.get(t(backend.put(np.array([-3.0, -1, 4])))), [-1.5, 0, 5 / 3])
