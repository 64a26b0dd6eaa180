"""Statistics, on every back end."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from tests import awkward, reference
from tests.reference import assert_summary


def test_matches_the_reference(backend, case):
    x = case.array()
    assert_summary(fn.stats(backend.put(x), case.axis), reference.summary(x, case.axis))


@pytest.mark.parametrize(
    ("shape", "axis", "given", "aligned"),
    [
        ((40, 3), 0, (40,), (40, 1)),
        ((40, 20), 0, (40,), (40, 1)),
        ((20, 40), 1, (40,), (1, 40)),
        ((20, 20), 0, (20, 20), (20, 20)),
        ((6, 3, 20), (0, 2), (6,), (6, 1, 1)),
        ((6, 3, 20), (0, 2), (6, 20), (6, 1, 20)),
        pytest.param((50_001, 5), 0, (50_001,), (50_001, 1), marks=pytest.mark.large),
    ],
)
def test_weights(backend, shape, axis, given, aligned):
    x = awkward.values(shape, missing=0.1)
    weights = np.random.default_rng(1).exponential(size=given).round(1)
    s = fn.stats(backend.put(x), axis, weights=backend.put(weights))
    assert_summary(s, reference.summary(x, axis, weights.reshape(aligned)))


def test_whole_weights_repeat_rows(backend):
    x, repeats = awkward.values((6, 3), "f8"), np.array([2, 0, 1, 3, 0, 1])
    x[1], x[4] = np.inf, -1e300
    s = fn.stats(backend.put(x), weights=repeats)
    assert_summary(s, reference.summary(x.repeat(repeats, axis=0)))
    assert_allclose(s.var(ddof=1), x.repeat(repeats, axis=0).var(axis=0, ddof=1))


@pytest.mark.parametrize("width", [1, 20])
def test_a_light_outlier_costs_no_precision(backend, width):
    x, weights = awkward.values((50, width), "f8"), np.ones(50)
    x[0], weights[0] = 1e15, 1e-40
    s = fn.stats(backend.put(x), weights=weights)
    assert_summary(s, reference.summary(x, 0, weights[:, None]))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("offset", [1e5, 1e9])
@pytest.mark.parametrize("rows", [300, pytest.param(200_000, marks=pytest.mark.large)])
@pytest.mark.parametrize("twist", ["plain", "sorted", "outlier first", "gaps"])
def test_variance_far_from_zero(backend, order, offset, rows, twist):
    x = np.random.default_rng(0).normal(offset, 1, (rows, 2))
    if twist == "sorted":
        x.sort(axis=0)
    elif twist == "outlier first":
        x[0] += 1000
    elif twist == "gaps":
        x[::2] = np.nan
    assert_summary(fn.stats(backend.put(np.asarray(x, order=order))), reference.summary(x))


def test_infinity_shows_as_in_numpy(backend):
    x = np.array([[np.inf, 1, -np.inf, 1], [2, -np.inf, np.inf, 2], [3, 3, 3, 6]])
    s = fn.stats(backend.put(x))
    for name in "mean", "var", "min", "max":
        with np.errstate(invalid="ignore"):
            assert_allclose(getattr(s, name)(), getattr(x, name)(axis=0))


@pytest.mark.parametrize("size", [1e200, 1e-200])
def test_a_variance_out_of_range_is_an_error(backend, size):
    s = fn.stats(backend.put(np.array([[1, -size], [2, size]])))
    assert_array_equal(s.mean(), [1.5, 0])
    with pytest.raises(ValueError, match="variance of feature 1 is beyond"):
        s.std()


def test_empty_chunks_change_nothing(backend):
    x = awkward.values((9, 3))
    chunks = [np.empty(0), np.empty((0, 3)), np.full((2, 3), np.nan), x, np.empty((0, 3))]
    assert_summary(fn.stats(map(backend.put, chunks)), reference.summary(x))


def test_one_sample_at_a_time(backend):
    x = awkward.values((8, 3))
    s = fn.stats(backend.put(x[:1]))
    for row in x[1:]:
        assert s.update(backend.put(row)) is s
    assert_summary(s, reference.summary(x))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1, -1], "not negative, but one is -1"),
        ([1, np.nan, 1], "must not be NaN"),
        ([1, np.inf, 1], "must be finite"),
        ([1e308, 1e308, 1], "sum of the weights"),
        ([1, 1], r"weights has shape \(2,\), but data of shape \(3, 2\) needs \(3,\)"),
    ],
)
def test_bad_weights_leave_the_stats_alone(backend, weights, message):
    x = awkward.values((3, 2), "f8")
    s = fn.stats(backend.put(x))
    with pytest.raises(ValueError, match=message):
        s.update(backend.put(x), weights)
    assert_summary(s, reference.summary(x))
    assert s.count().dtype == np.int64


@pytest.mark.parametrize("change", ["none", "late gaps", "outliers first", "infinity"])
def test_long_rows(change):
    x = awkward.values((701, 1531), "f8") + 1e9
    if change == "late gaps":
        x[300::7, 5::11] = np.nan
    elif change == "outliers first":
        x[::256, ::3] = -1e12
    elif change == "infinity":
        x[0, 9] = np.inf
    kept = np.isfinite(x[0])
    s, expected = fn.stats(x), reference.summary(x[:, kept])
    np.testing.assert_allclose(s.var()[kept], expected.var, rtol=1e-12)
    np.testing.assert_array_equal(s.count(), (x == x).sum(0))
    np.testing.assert_array_equal([s.min(), s.max()], [np.nanmin(x, 0), np.nanmax(x, 0)])
