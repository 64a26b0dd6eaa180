"""Exact quantiles, on every back end."""

import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

import fastnorm as fn
from fastnorm.engines import cpu
from fastnorm.engines.cpu import brackets
from fastnorm.statistics import selection
from tests import awkward, reference

Q = [0.75, 0, 0.25, 0.5, 0.501, 1]
DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "sorted": lambda rng, shape: np.sort(rng.standard_normal(shape), axis=0),
    "ties": lambda rng, shape: rng.integers(-2, 3, shape) * 0.1,
    "mostly zero": lambda rng, shape: rng.standard_normal(shape) * (rng.random(shape) < 0.3),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 5,
    "every exponent": lambda rng, shape: 10 ** rng.uniform(-320, 308, shape),
    "offset": lambda rng, shape: 1e15 + rng.standard_normal(shape),
    "close and an outlier": lambda rng, shape: np.where(
        rng.random(shape) < 0.02, -1e300, 1 + rng.integers(0, 9, shape) * 2.0**-52
    ),
}


def expected(x, q, axis=0):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # about features with no values
        return np.nanquantile(reference.as_float64(x), q, axis)


def test_matches_numpy(backend, case):
    x = case.array()
    assert_array_equal(fn.quantiles(backend.put(x), Q, case.axis), expected(x, Q, case.axis))


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize("rows", [200, pytest.param(300_000, marks=pytest.mark.large)])
def test_hard_distributions(backend, name, rows):
    x = DISTRIBUTIONS[name](np.random.default_rng(0), (rows, 2))
    assert_array_equal(fn.quantiles(backend.put(x), Q), expected(x, Q))


def test_chunks_of_any_order_are_narrowed_together(backend, monkeypatch):
    monkeypatch.setattr(selection, "MAX_CANDIDATES", 1)
    x = awkward.values((90, 2, 3), missing=0.1)
    chunks = [backend.put(part) for part in (x[:40], x[:0], np.asfortranarray(x[40:]))]
    assert_array_equal(fn.quantiles(chunks, [0.3]), expected(x, [0.3]))


@given(
    arrays("f8", st.tuples(st.integers(1, 80), st.just(2)), elements=st.floats(-1e300, 1e300)),
    st.lists(st.floats(0, 1), min_size=1, max_size=9),
    st.sampled_from([1, 20, 1000]),
)
def test_any_values_at_any_depth(x, q, few):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "FEW_CANDIDATES", few)
        assert_array_equal(fn.quantiles(x, q), expected(x, q))


def test_infinities_and_extremes_interpolate_sensibly(backend):
    x = backend.put(np.array([[1, -1e308], [2, -1e308], [np.inf, 1e308], [np.inf, 1e308]]))
    assert_array_equal(
        fn.quantiles(x, [1 / 3, 0.5, 0.9]), [[2, -1e308], [np.inf, 0], [np.inf, 1e308]]
    )


@pytest.mark.parametrize("q", [0.5, [[0.1, 0.2], [0.3, 0.4]], np.linspace(0, 1, 201)])
@pytest.mark.parametrize("shape", [(7,), (40_000, 20), (3, 50, 900)])
def test_shapes(q, shape):
    x = awkward.values(shape)
    assert_array_equal(fn.quantiles(x, q), np.quantile(x.astype(float), q, axis=0), strict=True)


def test_masked_and_empty():
    assert fn.quantiles(np.ma.array([1, 3, 9999], mask=[0, 0, 1]), 0.5) == 2
    assert_array_equal(fn.quantiles(np.empty((0, 2)), 0.5), [np.nan, np.nan])


def test_the_data_is_not_copied():
    x = awkward.values((4_000_000, 4), "f8")
    fn.quantiles(x, Q)
    tracemalloc.start()
    fn.quantiles(x, Q)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_sources_that_cannot_be_read_twice():
    class Changing:
        passes = 0

        def __iter__(self):
            self.passes += 1
            yield np.arange(10.0 * self.passes)

    with pytest.raises(TypeError, match=r"only once; pass an array.*list of chunks"):
        fn.fit.robust(iter([np.ones(3)]))
    with pytest.raises(TypeError, match="need the data itself"):
        fn.fit.piecewise(fn.stats([1, 2]))
    with pytest.raises(ValueError, match="changed between passes"):
        fn.quantiles(Changing(), 0.5)


@pytest.mark.parametrize(
    "case",
    [
        awkward.Case((9001, 19), 0, missing=0.3),
        awkward.Case((19, 9001), 1, "f8"),
        awkward.Case((300, 150, 3), (0, 1), "u1"),
        awkward.Case((70_001, 2), 0, "f8", "sliced", 0.1),
    ],
    ids=str,
)
def test_long_features_take_one_pass_after_their_moments(case, monkeypatch):
    monkeypatch.delattr(selection, "order_statistics")
    x = case.array()
    if case.missing:
        x[:, 0], x[:999, 1] = np.nan, -np.inf
    q = Q[2:]
    assert_array_equal(fn.quantiles(x, q, case.axis), expected(x, q, case.axis))


@pytest.mark.parametrize("ends", [(-9, 9), (5, 6), (-6, -5)])
def test_a_sample_that_misleads_changes_nothing(monkeypatch, ends):
    monkeypatch.setattr(brackets, "_ends", lambda x, shares: np.resize(ends, (*shares.shape, 2)))
    x = DISTRIBUTIONS["normal"](np.random.default_rng(0), 140_001)
    assert fn.quantiles(x, 0.3) == np.quantile(x, 0.3)
