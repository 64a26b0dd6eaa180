"""Fits that take only the sums they need, and the kernel for features of few samples."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastnorm as fn
from tests import awkward, reference
from tests.reference import assert_transformed

CASES = [
    awkward.Case((1001, 3), 1, missing=0.2),
    awkward.Case((30_001, 3), 1),
    awkward.Case((300, 17), 1, missing=0.01),
    awkward.Case((300, 48), 1),
    awkward.Case((300, 5), 1, "f8", "sliced", 0.1),
    awkward.Case((5, 3001), 0, "u1"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_standardize(case):
    x = case.array()
    assert_transformed(fn.standardize(x, case.axis), reference.standardize(x, case.axis))


@pytest.mark.parametrize("order", [1, 2, np.inf])
def test_norms(order):
    x = awkward.values((999, 3), missing=0.2) - 40
    x[7], x[8] = 0, [0, -1e-3, 0]
    assert_transformed(result := fn.unit_norm(x, ord=order), reference.unit_norm(x, 1, order))
    assert_array_equal(result[7:9], [[0, 0, 0], [0, -1, 0]])


def test_the_ends_of_a_range_are_exact():
    y = fn.rescale(awkward.values((999, 3)), 1, to=(-1, 3))
    assert (set(y.min(1)), set(y.max(1))) == ({-1}, {3})


@pytest.mark.parametrize("row", [[7.1] * 3, [16000001, 16000001, 16000000], [1e-44, 0, 3e-44]])
def test_one_hard_row_among_many_in_place(row):
    x = awkward.values((999, 3))
    x[700] = row
    expected = reference.standardize(x, 1)
    assert_transformed(fn.standardize(x, 1, out=x), expected)


def test_a_failed_fit_in_place_overwrites_nothing():
    x = awkward.values((30_001, 3))
    x[-1, 1] = np.inf
    with pytest.raises(ValueError, match="30000 contains infinity"):
        fn.standardize(y := x.copy(), 1, out=y)
    assert_array_equal(y, x)


def test_overflow_names_the_entry():
    x = np.ones((999, 3), "f4")
    x[998] = 3e38, -3e38, -3e38
    with pytest.raises(ValueError, match=r"index \(998, 0\)"):
        fn.center(x, 1)


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize(("shape", "axis"), [((3000, 5), 0), ((3, 9001), 1), ((600, 515), 0)])
def test_long_features_with_only_some_sums(shape, axis, missing):
    x = awkward.values(shape, missing=missing)
    assert_transformed(fn.center(x, axis), reference.center(x, axis))
    assert_transformed(fn.fit.minmax(x, axis)(x), reference.rescale(x, axis))
    assert_transformed(fn.unit_norm(x, axis), reference.unit_norm(x, axis, 2))


def test_a_masked_value_is_no_shift_for_a_mean():
    x = np.ma.masked_greater(np.append(1e20, awkward.values(999, "f8")), 100)
    assert_transformed(fn.center(x), reference.center(x))


def test_a_mean_whose_sum_overflows():
    assert_transformed(fn.center(np.array([0, *[2.0**1023] * 31]))[:1], np.array([-31 * 2.0**1018]))
