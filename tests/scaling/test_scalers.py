"""The whole family of scalers and the unit norm, on every back end."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from tests import awkward, reference
from tests.reference import SCALERS, assert_transformed


def skewed(shape, dtype="f8", seed=0):
    return (1 + np.random.default_rng(seed).lognormal(1, 1, shape)).astype(dtype)


@pytest.mark.parametrize("name", SCALERS)
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((30, 8), 0, "f8"),
        ((3, 4, 12), (0, 2), "f4"),
        pytest.param((70_001, 3), 0, "f4", marks=pytest.mark.large),
    ],
)
def test_matches_its_formula(backend, name, shape, axis, dtype):
    train, test = skewed(shape, dtype), skewed(shape, dtype, seed=1) * 2 - 1.5
    train.flat[5] = test.flat[7] = np.nan
    result = getattr(fn.fit, name)(backend.put(train), axis)(backend.put(test))
    assert_transformed(backend.get(result), reference.scale(name, train, test, axis))


@pytest.mark.parametrize("name", SCALERS)
def test_inverse_and_round_trip_through_a_file(backend, name, tmp_path):
    x = skewed((30, 8))
    x[3, 3] = x[:, 5] = np.nan
    fitted = getattr(fn.fit, name)(x)
    fitted.save(tmp_path / "t.npz")
    t = pickle.loads(pickle.dumps(fn.load(tmp_path / "t.npz")))
    assert repr(t) == repr(fitted)
    assert_allclose(backend.get(t.inverse(fitted(backend.put(x)))), x, rtol=1e-9)


@pytest.mark.parametrize("name", SCALERS)
def test_a_constant_has_a_stated_result(backend, name):
    x = backend.put(np.ones((30, 8)))
    t = getattr(fn.fit, name)(x)
    assert_allclose(backend.get(t(x)), {"maxabs": 1, "max_ratio": 1, "atan": 0.5}.get(name, 0))
    assert_allclose(backend.get(t.inverse(t(x))), 1)


def test_worked_values(backend):
    x = backend.put(np.array([-10.0, 0, 10, 50, 80, 100]))
    assert_allclose(backend.get(fn.fit.max_ratio(x)(x)), [-0.1, 0, 0.1, 0.5, 0.8, 1])


def test_the_peak_goes_exactly_to_one(backend):
    x = backend.put(np.array([[49.0, -49.0]]))  # 49 * (1 / 49) is not 1
    assert_array_equal(backend.get(fn.fit.maxabs(x)(x)), [[1, -1]])
    assert_array_equal(backend.get(fn.unit_norm(x, ord=np.inf)), [[1, -1]])


@pytest.mark.parametrize(
    ("name", "forward", "given", "back"),
    [
        ("atan", [-1, -1, 1, 1], [-1, 1], [-5.734e15, 5.734e15]),
        ("fuzzy", [0, 0, 1, 1], [-0.5, 1.5], [2, 4]),
        ("half_normal", [0, 0, 1, 1], [-0.5, 1], [2, 2 + 8.5717 * 2**0.5]),
        ("piecewise", [0, 0, 1, 1], [-0.5, 1.5], [2, 4]),
    ],
)
def test_where_curves_saturate(backend, name, forward, given, back):
    t = getattr(fn.fit, name)([2.0, 4.0])
    assert_array_equal(
        backend.get(t(backend.put(np.array([-np.inf, -1e300, 1e300, np.inf])))), forward
    )
    assert_allclose(backend.get(t.inverse(backend.put(np.array(given, float)))), back, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "inverse", "value", "rule"),
    [
        ("log", False, -2.5, "must be positive"),
        ("log", False, 0, "must be positive"),
        ("atan", True, -1.5, "must be from -1 to 1"),
        ("half_normal", True, 1.25, "must be at most 1"),
    ],
)
def test_a_value_outside_the_domain_is_named(backend, name, inverse, value, rule):
    t, x = getattr(fn.fit, name)(skewed((30, 8))), np.full((30, 8), 0.5)
    x[17, 6] = value
    with pytest.raises(
        ValueError, match=rf"value {value} at index \(17, 6\), in feature 6, {rule}"
    ):
        (t.inverse if inverse else t)(backend.put(x))


def test_piecewise_with_ties_steps_and_hits_its_knots(backend):
    t = fn.fit.piecewise([0.0], at=[0, 0, 49, 49, 50], to=[0, 0.1, 0.7, 0.9, 1])
    x = backend.put(np.array([-1, 0, 1e-300, 49, 50]))
    assert_array_equal(backend.get(t(x)), [0, 0, 0.1, 0.7, 1])
    assert_array_equal(backend.get(t.inverse(backend.put(np.array([0.05, 0.8])))), [0, 49])


def test_piecewise_with_many_knots(backend):
    x, q = skewed((30, 8)), np.linspace(0, 1, 101)
    result = fn.fit.piecewise(x, q=q, to=q**2)(backend.put(x))
    expected = [np.interp(column, np.quantile(column, q), q**2) for column in x.T]
    assert_transformed(backend.get(result), np.transpose(expected))


def test_options():
    x = skewed((50, 3))
    assert_allclose(fn.fit.standard(x, importance=[1, 2, 0.5])(x).std(axis=0), [1, 2, 0.5])
    assert_allclose(fn.fit.atan(x, standardize=True)(x), np.arctan(fn.standardize(x)) * 2 / np.pi)
    low, high = np.quantile(x, [0.1, 0.9], axis=0)
    assert_allclose(fn.fit.robust(x, q=(0.1, 0.9), center=False)(x), x / (high - low))
    assert_allclose(fn.fit.robust(x, scale=False)(x), x - np.median(x, axis=0))
    t = fn.fit.piecewise(fn.stats(x), at=[[0, 0, 0], [1, 2, 4]], to=[0, 1])
    assert_allclose(t([1, 1, 1]), [1, 0.5, 0.25])


def test_vector_functions_are_accurate_over_their_whole_range():
    x = np.concatenate([10 ** np.linspace(-320, 308, 20_001), np.linspace(0.01, 9, 20_001)])
    log, atan = fn.fit.log([1.0, 10.0]), fn.fit.atan([0.0])
    assert_allclose(log(x), np.log10(x), rtol=1e-15)
    assert_allclose(log.inverse(np.log10(x)), x, rtol=3e-13, atol=1e-323)
    assert_allclose(atan(-x), -np.arctan(x) / (np.pi / 2), rtol=1e-15, atol=1e-323)
    u = x[x < 30]
    assert_allclose(
        fn.fit.half_normal([0, 2**0.5])(u), -np.expm1(-u * u / 2), rtol=2e-15, atol=1e-320
    )
    u = x[x < 1]
    assert_allclose(fn.fit.fuzzy([0, 1])(u), np.sin(u * np.pi / 2) ** 2, rtol=2e-15, atol=1e-320)


@pytest.mark.parametrize("name", ["standard", "piecewise"])
@pytest.mark.parametrize("features", [2, -1, [3, 0], slice(1, 3), np.arange(4) > 1], ids=str)
def test_select(name, features):
    x = skewed((20, 4))
    t = getattr(fn.fit, name)(x)
    assert_array_equal(t.select(features)(x[:, features]), t(x)[:, features])
    assert_allclose(t.select(features).inverse(t(x)[:, features]), x[:, features])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fn.fit.log(x - [0, 1.5]), "feature 1 has the value 0.5, which is under 1"),
        (lambda x: fn.fit.max_ratio(x * [1, -1]), "feature 1 has the maximum -2, which is not"),
        (lambda x: fn.fit.robust(x * [1, np.inf]), "feature 1 contains infinity"),
        (lambda x: fn.fit.robust(x, q=(25, 75)), "q must be from 0 to 1, not 25"),
        (lambda x: fn.fit.standard(x, importance=[1, 0]), "feature 1 needs a positive importance"),
        (lambda x: fn.fit.standard(x, importance=[1, 2, 3]), r"importance has shape \(3,\)"),
        (lambda x: fn.fit.standard(x, importance=2, scale=False), "needs scale=True"),
        (lambda x: fn.fit.piecewise(x, at=[0, 1]), "2 knots, so to needs as many values, not 4"),
        (lambda x: fn.fit.piecewise(x, at=[1, 0], to=[0, 1]), "at must .* not decrease"),
        (lambda x: fn.fit.piecewise(x, q=[0, 1], to=[1, 0]), "to must be two or more increasing"),
        (lambda x: fn.fit.standard(x).select(2), "must pick among 2 features"),
        (lambda x: fn.fit.standard(x, None).select(0), "features along one axis"),
        (lambda x: fn.unit_norm(x, ord=3), "ord must be 1, 2 or inf"),
        (lambda x: fn.unit_norm(x * [[1], [np.inf]]), "feature 1 contains infinity"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.array([[1.0, 2.0], [3.0, 4.0]]))


@pytest.mark.parametrize("order", [1, 2, np.inf])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((9, 20), -1), ((30, 3), 1), pytest.param((200_000, 3), 0, marks=pytest.mark.large)],
)
def test_unit_norm(backend, order, shape, axis):
    x = awkward.values(shape, missing=0.1) - 40
    x[2] = 0
    result = fn.unit_norm(backend.put(x), axis, ord=order)
    assert_transformed(backend.get(result), reference.unit_norm(x, axis, order))


@pytest.mark.parametrize(("order", "expected"), [(1, 0.5), (2, 0.5**0.5), (np.inf, 1)])
@pytest.mark.parametrize(
    "sizes", [np.float32([1e30, 1e-30]), np.array([1.7e308, 1e200, 1, 1e-200, 5e-324])], ids=str
)
def test_unit_norm_neither_overflows_nor_underflows(backend, order, expected, sizes):
    x = backend.put(np.stack([sizes, -sizes], axis=1))
    result = backend.get(fn.unit_norm(x, ord=order, out=x))
    assert_transformed(result, np.tile([expected, -expected], (len(sizes), 1)).astype(float))


def test_selecting_among_many_names_takes_little_memory():
    names = [f"c{i}" for i in range(20_000)]
    t = fn.fit.minmax(
        pytest.importorskip("pandas").DataFrame(np.arange(20_000.0)[None], columns=names)
    )
    tracemalloc.start()
    reverse = t.select(names[::-1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(reverse.center, t.center[::-1])
    assert peak < 10 * 2**20
