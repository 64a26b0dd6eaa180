"""Whatever some columns are like, the others are whitened."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastnorm as fn
from tests import reference
from tests.whitening.test_whitening import METHODS, assert_white, mixed


def stuck(rows, dtype, rng):
    column = np.full(rows, 0.1, dtype)
    column[rng.choice(rows, 3, replace=False)] = np.nextafter(column[0], 1, dtype=dtype)
    return column


@pytest.mark.parametrize("method", METHODS)
def test_a_nearly_constant_column_leaves_the_others_white(method):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.standard_normal((1000, 8), "f4"), stuck(1000, "f4", rng)])
    t = fn.fit.whiten(x, method=method)
    assert t.rank == 9
    assert_white(t(x), atol=1e-5)


@pytest.mark.parametrize("method", METHODS[:4])
@pytest.mark.parametrize("unit", [1e9, 1e-9, 1e15])
def test_few_samples_in_mixed_units(method, unit):
    x = mixed(20, 3000)
    x[:, 7] *= unit
    t = fn.fit.whiten(x, method=method)
    z = t(x)
    assert t.rank == 19
    assert "basis" in t.__getstate__()
    assert_allclose(np.linalg.eigvalsh(z @ z.T / 20), [0] + [1] * 19, atol=1e-8)
    assert_allclose((t.inverse(z) - x) / x.std(0), 0, atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@settings(max_examples=100)
@given(
    rows=st.sampled_from([6, 12, 300]),
    exponents=st.lists(st.sampled_from([0, 0, 1, 3, -3, 6, 9, -9]), min_size=2, max_size=14),
    extras=st.lists(st.sampled_from(["stuck", "constant", "duplicated", "summed"]), max_size=4),
    seed=st.integers(0, 999),
)
def test_stuck_duplicated_summed_and_wildly_scaled_columns(
    method, dtype, rows, exponents, extras, seed
):
    rng = np.random.default_rng(seed)
    free = (mixed(rows, len(exponents), seed) * 10.0 ** np.array(exponents)).astype(dtype).T
    makers = {
        "stuck": lambda a, b: stuck(rows, dtype, rng),
        "constant": lambda a, b: np.full_like(a, 0.1),
        "duplicated": lambda a, b: a,
        "summed": np.add,
    }
    added = [makers[kind](*rng.choice(free, 2, replace=False)) for kind in extras]
    x = rng.permutation([*free, *added]).T
    # One ulp of float64 is within the definition of a constant, and one of float32 is not.
    stuck_ones = [c > c.min() for c, k in zip(added, extras, strict=True) if k == "stuck"]
    independent = np.array([*free, *(stuck_ones if dtype == "f4" else [])], "f8")
    spectrum = np.linalg.eigvalsh(np.corrcoef(independent))
    rank = np.count_nonzero(spectrum > 1e-12)
    # Among few samples, chance can make the other columns explain a stuck one.
    assume(not stuck_ones or spectrum[-rank] > 0.02)
    if method == "cholesky" and rank < x.shape[1]:
        with pytest.raises(ValueError, match=f"the data has rank {rank} "):
            fn.fit.whiten(x, method=method)
        return
    t = fn.fit.whiten(x, method=method)
    z = t(x, dtype="f8")
    variances = np.linalg.eigvalsh(reference.covariance(z))[::-1]
    assert t.rank == rank
    assert_allclose(variances, np.arange(len(variances)) < rank, atol=1e-5)
    std = x.std(axis=0, dtype="f8")
    allowed = 5e-3 * std + 8 * np.spacing(abs(x).max(axis=0))
    assert (abs(t.inverse(z) - x) <= allowed).all()


def test_damping_still_inverts_beside_a_large_sum():
    a, b, c = (mixed(300, 3) * [1e6, 1, 1e-3]).T
    x = np.column_stack([a, b, c, a + b])
    t, new = fn.fit.whiten(x, eps=0.1), x[:5] + mixed(5, 4, seed=1) * [1, 1, 1e-3, 1]
    assert t.rank == 3
    assert_allclose(t.inverse(t(new)), new, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "strength", [*(pytest.param(s, marks=pytest.mark.slow) for s in (0, 3)), 12]
)
def test_float32_products_keep_their_bound_under_a_common_factor(method, strength):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4000, 768), "f4") + strength * rng.standard_normal((4000, 1), "f4")
    t = fn.fit.whiten(x, method=method)
    assert abs(t(x) - t(x, dtype="f8")).max() < 1e-5
