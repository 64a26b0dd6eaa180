"""Linear maps in float32 keep the bounds that the manual gives, on every back end."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastnorm as fn
from tests.reference import assert_transformed

SIGNS = st.sampled_from([-1, 1])
MAGNITUDES = st.builds(lambda a, power: a * 2.0**power, st.floats(1, 2), st.integers(-110, 110))
STEPS = np.array([0, 1, 2, 3, 7, 100, 4097, 2**20 + 1, 2**23 - 1, 2**24 + 2, 2**26 + 8])


@pytest.mark.large
@given(SIGNS, MAGNITUDES, st.floats(-30, 5))
def test_results_are_within_two_ulp(backend, sign, size, sharpness):
    center, scale = sign * size, size * 2**sharpness
    near = np.float32(center)
    x = np.float32([near + way * STEPS * float(np.spacing(near)) for way in (-1, 1)]).reshape(-1, 1)
    found = backend.get(fn.linear([center], [scale])(backend.put(x)))
    for value, result in zip(x.ravel().tolist(), found.ravel().tolist(), strict=True):
        assert_within_two_ulp(result, (Fraction(value) - Fraction(center)) / Fraction(scale))


def assert_within_two_ulp(result, exact):
    assert abs(Fraction(result) - exact) <= 2 * np.spacing(np.float32(max(abs(exact), 1)))


@pytest.mark.large
@given(SIGNS, MAGNITUDES | st.floats(1e-3, 2.0**25), st.floats(-30, 5))
def test_inverses_are_within_two_ulp(backend, sign, size, sharpness):
    center, scale = sign * size, size * 2**sharpness
    zero = np.float32(-center / scale)  # where the two terms cancel
    y = np.float32(
        [*(zero + way * STEPS * float(np.spacing(zero)) for way in (-1, 1)), STEPS / 3e6]
    )
    found = backend.get(fn.linear([center], [scale]).inverse(backend.put(y.reshape(-1, 1))))
    for value, result in zip(y.ravel().tolist(), found.ravel().tolist(), strict=True):
        assert_within_two_ulp(result, Fraction(value) * Fraction(scale) + Fraction(center))


@pytest.mark.large
@given(st.integers(0, 999), st.integers(-60, 60), st.integers(-26, 26))
def test_a_range_lands_exactly_on_0_to_1(backend, seed, power, apart):
    rng = np.random.default_rng(seed)
    ends = np.float32(rng.normal(size=(2, 400)) * [[2.0**power], [2.0 ** (power + apart)]])
    low, high = np.sort(ends, axis=0)
    x = np.array([low, np.nextafter(low, high), low / 2 + high / 2, np.nextafter(high, low), high])
    for y in fn.fit.minmax(x)(backend.put(x)), fn.rescale(backend.put(x)):
        y = backend.get(y)
        assert (set(y[0]), set(y[-1])) == ({0}, {1})
        assert (np.diff(y, axis=0) >= 0).all()
        assert_transformed(y, (x - low.astype(float)) / (high - low.astype(float)))


def test_what_was_exact_in_float64_stays_so(backend):
    peaks = np.float32(np.exp(np.random.default_rng(0).uniform(-60, 60, (1, 300))))
    assert_array_equal(backend.get(fn.fit.maxabs(peaks)(backend.put(-peaks))), -1)
    assert_array_equal(backend.get(fn.fit.standard(peaks)(backend.put(peaks))), 0)


@pytest.mark.parametrize("scale", [3.0, 4.0, -4.0])
def test_infinity_and_nan_pass(backend, scale):
    x = np.float32([[np.inf], [-np.inf], [np.nan]])
    assert_array_equal(backend.get(fn.linear([0.1], [scale])(backend.put(x))), x * scale)
