"""SciPy's sparse matrices, against the same data held densely."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastnorm as fn
from tests import reference


@pytest.fixture(params=[sparse.csr_array, sparse.csc_matrix])
def form(request):
    return request.param


def dense(shape, dtype="f8"):
    """Mostly zeros, but with an empty column, a full one far from zero, and a gap."""
    rng = np.random.default_rng(0)
    x = (rng.normal(1, 20, shape) * (rng.random(shape) < 0.3)).astype(dtype)
    x[:, 0], x[:, 1] = 0, rng.normal(1e6, 1, shape[0])
    if x.dtype.kind == "f":
        x[3, 2] = np.nan
    return x


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize(("shape", "dtype"), [((9, 5), "f8"), ((9000, 40), "f4"), ((50, 9), "i8")])
def test_statistics_and_quantiles(form, shape, dtype, axis):
    x = dense(shape, dtype)
    reference.assert_summary(fn.stats(form(x), axis), reference.summary(x, axis))
    weights = np.random.default_rng(1).integers(0, 3, shape[axis or 0]) / 7
    expected = reference.summary(x, axis, weights if axis else weights[:, None])
    reference.assert_summary(fn.stats(form(x), axis, weights=weights), expected)
    q = [0.9, 0, 0.1, 0.11, 0.5, 1]
    assert_allclose(fn.quantiles(form(x), q, axis), np.nanquantile(x.astype(float), q, axis))


def test_a_light_zero_among_heavy_values_counts(form):
    x, weights = np.array([[5.0, 5], [5, 5], [0, 5], [0, 0]]), np.array([1e9 / 3, 0.1, 0.7, 0])
    expected = reference.summary(x, 0, weights[:, None])
    reference.assert_summary(fn.stats(form(x), weights=weights), expected)


def test_extremes_and_chunks(form):
    assert fn.stats(form(np.full((4, 1), 1e308))).var() == 0
    x = dense((30, 6))
    chunks = [form(x[:10]), form((0, 6)), x[10:12], form(x[12:])]
    reference.assert_summary(fn.stats(chunks), reference.summary(x))
    assert fn.stats(form((3, 2))).max().tolist() == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize(("shape", "dtype"), [((9, 5), "f8"), ((9000, 40), "f4"), ((50, 9), "i8")])
def test_scaling_keeps_the_form(form, shape, dtype, axis):
    x = dense(shape, dtype)
    matrix = form(x)
    for function in (
        lambda d: fn.fit.standard(d, axis, center=False)(d),
        lambda d: fn.fit.robust(d, axis, center=False).inverse(d),
        lambda d: fn.fit.atan(d, axis)(d),
        lambda d: fn.unit_norm(d, axis),
        lambda d: fn.unit_norm(d, axis, ord=1),
    ):
        result, expected = function(matrix), function(x)
        assert (type(result), result.dtype, result.nnz) == (form, expected.dtype, matrix.nnz)
        assert not np.shares_memory(result.indices, matrix.indices)
        reference.assert_transformed(result.toarray(), expected.astype(float))


def test_norms_neither_overflow_nor_underflow(form):
    x = form(np.array([[3e200, 0, -4e200], [0, 0, 0], [3e-200, 4e-200, 0]]))
    assert fn.unit_norm(x, out=x) is x
    assert_allclose(x.toarray(), [[0.6, 0, -0.8], [0, 0, 0], [0.6, 0.8, 0]])


def test_one_row_other_formats_and_bools():
    x = dense((9, 5))
    t = fn.fit.maxabs(sparse.coo_array(x))
    assert_allclose(t(sparse.csr_array(x)[4]).toarray(), t(x[4]))
    assert_allclose(fn.unit_norm(sparse.csr_array(x[4])).toarray(), fn.unit_norm(x[4]))
    assert t(sparse.lil_matrix(x)).format == "csr"
    assert_allclose(fn.stats(sparse.csr_array(x > 0)).mean(), (x > 0).mean(0))


@pytest.mark.parametrize("indices", [[2, 0, 1], [2, 0, 2]], ids=["unsorted", "repeated"])
def test_entries_out_of_order_or_repeated(indices):
    x = sparse.csr_array(([1.0, 2.0, 3.0], indices, [0, 3, 3]), shape=(2, 3))
    plain = x.toarray()
    reference.assert_summary(fn.stats(x), reference.summary(plain))
    assert_allclose(fn.unit_norm(x).toarray(), fn.unit_norm(plain))
    assert_array_equal(x.indices, indices)
    fn.unit_norm(x, out=x)
    assert_allclose(x.toarray(), fn.unit_norm(plain))


def test_a_huge_matrix_is_never_densified():
    n = 10**6
    x = sparse.csr_array(([3.0, 4.0], ([5, 5], [0, n - 1])), shape=(n, n))
    assert fn.stats(x).mean()[0] == pytest.approx(3e-6)
    assert fn.fit.robust(x, center=False)(x).data.tolist() == [3, 4]
    assert_allclose(fn.unit_norm(x).data, [0.6, 0.8])


def test_refusals(form):
    x = form(dense((9, 5)))
    for shifting in fn.standardize, fn.center, fn.rescale, fn.fit.standard(x):
        with pytest.raises(ValueError, match=r"cannot center or shift a sparse matrix.*dense"):
            shifting(x)
    for mixing in fn.whiten, lambda x: fn.stats(x, cov=True), fn.fit.whiten(np.eye(5)):
        with pytest.raises(ValueError, match="need dense data"):
            mixing(x)
    with pytest.raises(ValueError, match="on the CPU only"):
        fn.stats(x, device="cuda")
    with pytest.raises(TypeError, match="float32 or float64"):
        fn.unit_norm(x, dtype=np.float16)
    with pytest.raises(TypeError, match="out must be CSR or CSC"):
        fn.unit_norm(x, out=np.empty((9, 5)))
    with pytest.raises(ValueError, match="weights along one reduced axis"):
        fn.stats(x, weights=np.ones((9, 5)))
    with pytest.raises(ValueError, match=r"value 1e\+300 at index \(1, 2\), in feature 2"):
        fn.fit.maxabs(np.ones((1, 3)))(form(np.diag([1, 1e300], 1)), dtype=np.float32)


@pytest.mark.parametrize(
    ("part", "at", "value"),
    [
        ("indices", 0, -1),
        ("indices", 0, 99),
        ("indices", -1, 99),
        ("indptr", 1, 99),
        ("indptr", -1, 99),
    ],
)
def test_a_damaged_matrix_is_refused(form, part, at, value):
    x = form(np.ones((3, 3)))
    getattr(x, part)[at] = value
    with pytest.raises(ValueError, match="damaged sparse matrix"):
        fn.stats(x)


def test_a_failed_norm_in_place_overwrites_nothing():
    x = sparse.eye_array(1000, format="csr") * 3
    x.data[-1] = np.inf
    with pytest.raises(ValueError, match="999 contains infinity"):
        fn.unit_norm(x, out=x)
    assert_array_equal(x.data[:-1], 3)
