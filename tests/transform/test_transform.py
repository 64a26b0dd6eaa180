"""Scalers and one-call functions, on every back end."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from tests import awkward, reference
from tests.reference import assert_transformed

ONE_CALL = ["standardize", "center", "rescale"]


def test_fit_then_apply(backend, case):
    x = case.array()
    before, placed = x.copy(), backend.put(x)
    result = backend.get(fn.fit.standard(placed, case.axis)(placed))
    assert_transformed(result, reference.standardize(x, case.axis))
    assert_array_equal(backend.get(placed), before)


def test_fit_and_apply_at_once(backend, case):
    x = case.array()
    result = backend.get(fn.standardize(backend.put(x), case.axis))
    assert_transformed(result, reference.standardize(x, case.axis))


@pytest.mark.parametrize("name", ONE_CALL)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("rows", [21, pytest.param(30_000, marks=pytest.mark.large)])
def test_one_call_functions_in_place(backend, name, axis, rows):
    x = awkward.values((rows, 19), missing=0.1)
    x[3], x[:, 4] = np.nan, np.nan
    expected, placed = getattr(reference, name)(x, axis), backend.put(x)
    assert getattr(fn, name)(placed, axis, out=placed) is placed
    assert_transformed(backend.get(placed), expected)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("?", "f4"),
        ("u1", "f4"),
        ("i2", "f4"),
        ("i4", "f8"),
        ("u8", "f8"),
        ("f2", "f2"),
        (">f4", "f4"),
    ],
)
def test_output_type(backend, given, expected):
    x = backend.put(awkward.values((37, 5), given))
    assert backend.get(fn.fit.standard(x)(x)).dtype == expected


@pytest.mark.parametrize("layout", ["F", "sliced", "reversed"])
def test_out_may_have_its_own_layout_and_type(backend, layout):
    x = awkward.values((19, 21))
    out = backend.put(awkward.LAYOUTS[layout](np.zeros(x.shape)))
    assert fn.fit.standard(x)(backend.put(x), out=out) is out
    assert_transformed(backend.get(out), reference.standardize(x))


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_results_are_rounded_once(backend, dtype):
    step = float(np.finfo(dtype).eps)
    ties = 1 + step * np.array([0.5, 1.5, 2.5])
    x = np.concatenate([ties, ties + 1e-13, ties - 1e-13, [np.nan, np.inf, -1e-7, 0]])
    identity = fn.fit.standard([0.0, 1.0], center=False, scale=False)
    assert_array_equal(backend.get(identity(backend.put(x), dtype=dtype)), x.astype(dtype))


@pytest.mark.parametrize("to", [(0, 1), (-1, 1), (0.1, 0.3), (-1e9, 0.7)])
def test_minmax_reaches_its_ends_exactly(backend, to):
    x = np.random.default_rng(0).lognormal(size=(5, 200))
    placed = backend.put(x)
    for result in fn.fit.minmax(placed, to=to)(placed), fn.rescale(placed, to=to):
        assert_array_equal(backend.get(result).min(axis=0), to[0])
        assert_array_equal(backend.get(result).max(axis=0), to[1])


def test_clip(backend):
    x = backend.put(np.array([-5, 5, 15, np.nan, np.inf]))
    result = fn.fit.minmax([0, 10], to=(-1, 1), clip=True)(x)
    assert_array_equal(backend.get(result), [-1, 0, 1, np.nan, 1])


@pytest.mark.parametrize("fit", [fn.fit.standard, lambda x: fn.fit.minmax(x, to=(-2, 5))])
def test_inverse(backend, fit):
    train, test = awkward.values((30, 4), "f8"), awkward.values((9, 4), "f8", 1, missing=0.1)
    t = fit(train)
    assert_allclose(backend.get(t.inverse(t(backend.put(test)))), test, rtol=1e-14)


@pytest.mark.parametrize(
    ("shape", "axis", "pick"),
    [
        ((6, 4), 0, np.s_[2]),
        ((4, 6), 1, np.s_[:, 2]),
        ((3, 2, 4, 5), (0, 2, 3), np.s_[1, :, :2]),
        ((6, 4), 0, np.s_[None, 1:3]),
        ((6, 4), None, np.s_[2]),
        ((6, 4), 0, np.s_[:0]),
    ],
)
def test_one_sample_or_any_batch(backend, shape, axis, pick):
    x = awkward.values(shape)
    result = fn.fit.standard(x, axis)(backend.put(x[pick]))
    assert_transformed(backend.get(result), reference.standardize(x, axis)[pick])


def test_constants_have_no_absolute_threshold(backend):
    x = np.array([[0.3, 1e-17, 1e17], [0.1 + 0.2, 3e-17, 1e17 + 16]])
    assert_array_equal(fn.fit.standard(backend.put(x)).scale[[0, 2]], 1)
    assert_allclose(
        backend.get(fn.standardize(backend.put(x)))[:, :2], [[0, -1], [0, 1]], atol=1e-15
    )
    assert backend.get(fn.rescale(backend.put(x))).max() == 1


def test_a_feature_with_no_values_gives_nan(backend):
    t = fn.fit.minmax(backend.put(np.array([[1, np.nan], [3, np.nan]])))
    assert_array_equal(backend.get(t(backend.put(np.array([2.0, 2.0])))), [0.5, np.nan])


def test_rescale_from_a_known_range(backend):
    pixels = np.array([[0, 51], [255, 102]], np.uint8)
    result = fn.rescale(backend.put(pixels), source=(0, 255), to=(-1, 1))
    assert_array_equal(backend.get(result), np.float32([[-1, -0.6], [1, -0.2]]))


@pytest.mark.parametrize("name", ONE_CALL)
@pytest.mark.parametrize("axis", [0, 1])
def test_infinity_is_refused_before_anything_is_overwritten(backend, name, axis):
    x = awkward.values((21, 19))
    x[20, 18] = np.inf
    before, placed = x.copy(), backend.put(x)
    with pytest.raises(ValueError, match=f"feature {(18, 20)[axis]} contains infinity"):
        getattr(fn, name)(placed, axis, out=placed)
    assert_array_equal(backend.get(placed), before)


def test_a_range_beyond_float64_is_refused(backend):
    with pytest.raises(ValueError, match="feature 1 has a spread beyond"):
        fn.rescale(backend.put(np.array([[0, -1e308], [1, 1e308]])))
