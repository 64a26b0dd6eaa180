"""Covariance and whitening, on every back end."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from fastnorm.statistics import covariance
from tests import awkward, reference

METHODS = "pca", "zca", "pca-cor", "zca-cor", "cholesky"
large = pytest.mark.large


def mixed(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    return (
        rng.standard_normal((rows, columns))
        @ (np.eye(columns) + rng.random((columns,) * 2) / columns**0.5)
        + 5
    )


def assert_white(z, atol=1e-10):
    assert_allclose(reference.covariance(z), np.eye(z.shape[1]), atol=atol)


@pytest.mark.parametrize(
    "case",
    [
        awkward.Case((21, 5)),
        awkward.Case((5, 21), 1, "u1"),
        awkward.Case((21, 5), 0, ">f8", "sliced"),
        awkward.Case((7, 2, 3), 0, "f2", "F"),
        awkward.Case((3, 2, 7), (0, 2), "f4", "padded"),
        awkward.Case((9,), None),
        *(pytest.param(awkward.Case((9001, d)), marks=large) for d in (1, 17, 128, 129)),
        pytest.param(awkward.Case((300, 1030)), marks=large),
        pytest.param(awkward.Case((300, 5, 4), 0, "f4", "F"), marks=large),
        *(pytest.param(awkward.Case((5000, 140), 0, t), marks=large) for t in ("u1", "?", "i2")),
    ],
    ids=str,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_covariance(backend, case, weighted):
    x = case.array()
    weights = (
        np.arange(x.shape[reference.reduced_axes(x.ndim, case.axis)[0]]) % 3 if weighted else None
    )
    s = fn.stats(backend.put(x), case.axis, weights=weights, cov=True)
    expected = reference.covariance(x, case.axis, weights, ddof=1)
    assert_allclose(s.cov(ddof=1), expected, atol=1e-13 * expected.max())
    assert_array_equal(s.cov(), s.cov().T)


def test_integer_products_stay_exact_through_a_burst():
    x = np.zeros((4000, 130), "i2")
    x[5], x[6] = 4099, -17
    assert_allclose(fn.stats(x, cov=True).cov(), reference.covariance(x), rtol=1e-13)


@given(st.lists(st.integers(0, 40), max_size=6), st.sampled_from([0, 1e9]))
def test_any_chunking_and_merging(cuts, offset):
    x, weights = mixed(40, 3) + offset, np.arange(40) % 4
    parts = zip(*(np.split(each, sorted(cuts)) for each in (x, weights)), strict=True)
    total = sum(fn.stats(chunk, weights=w, cov=True) for chunk, w in parts)
    assert_allclose(total.cov(), reference.covariance(x, 0, weights), atol=1e-11)


def test_one_row_at_a_time_and_through_a_file(tmp_path):
    x, s = mixed(60, 4) + 1e6, fn.Stats(cov=True)
    for row in x:
        s.update(row[None]).save(tmp_path / "s.npz")
        s = fn.load(tmp_path / "s.npz")
    assert_allclose(s.corr(), np.corrcoef(x.T), atol=1e-12)
    assert_allclose(fn.fit.whiten(s)(x), fn.whiten(x), atol=1e-9)


def test_many_slabs(monkeypatch):
    monkeypatch.setattr(covariance, "_SLAB_BYTES", 1)
    x = np.sort(mixed(100, 3), axis=0)
    assert_allclose(fn.stats(x, cov=True).cov(), reference.covariance(x), atol=1e-13)


@pytest.mark.parametrize("columns", [3, pytest.param(130, marks=large)])
def test_nan_is_refused_unless_its_row_weighs_nothing(backend, columns):
    x = mixed(9, columns)
    s = fn.stats(backend.put(x[1:]), cov=True)
    x[0, 2] = np.nan
    with pytest.raises(ValueError, match="feature 2 has NaN"):
        s.update(backend.put(x))
    assert_allclose(fn.stats(backend.put(x), weights=np.arange(9) > 0, cov=True).cov(), s.cov())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("eps", [0, 0.3])
@pytest.mark.parametrize("columns", [5, pytest.param(150, marks=large)])
def test_matches_the_definition_and_inverts(backend, method, eps, columns):
    x = mixed(4 * columns, columns)
    t = fn.fit.whiten(backend.put(x), method=method, eps=eps)
    z = t(backend.put(x))
    assert_allclose(backend.get(z), reference.whiten(x, method, eps), atol=1e-8)
    assert t.inverse(z, out=z) is z
    assert_allclose(backend.get(z), x, atol=1e-11)


def test_table_2_of_kessy_lewin_and_strimmer():
    x = pytest.importorskip("sklearn.datasets").load_iris().data
    published = {
        "zca": [0.7137, 0.9018, 0.8843, 0.5743, 2.9829, 3.0742, 3.1163, 1.9817],
        "pca": [0.8974, 0.8252, 0.0121, 0.1526, 1.2405, 1.8874, 4.2282, 2.8943],
        "cholesky": [0.3760, 0.8871, 0.2700, 1.0000, 1.9368, 2.5331, 3.9544, 2.7302],
        "zca-cor": [0.8082, 0.9640, 0.6763, 0.7429, 2.8495, 3.1914, 1.7437, 1.0000],
        "pca-cor": [0.8902, 0.8827, 0.0544, 0.0754, 1.2754, 1.9027, 4.1885, 2.9185],
    }
    for method, expected in published.items():
        phi = np.cov(fn.whiten(x, method=method, ddof=1).T, x.T)[:4, 4:]
        psi = phi / x.std(axis=0, ddof=1)
        compression = [(each**2).sum(axis=1).max() for each in (phi, psi)]
        assert_allclose(
            [*psi.diagonal(), phi.trace(), psi.trace(), *compression], expected, atol=6e-5
        )


@pytest.mark.parametrize("n_components", [None, 3, 0.9999])
def test_agrees_with_scikit_learn(n_components):
    x = pytest.importorskip("sklearn.datasets").load_wine().data
    pca = pytest.importorskip("sklearn.decomposition").PCA(
        n_components, whiten=True, svd_solver="full"
    )
    t = fn.fit.whiten(x, method="pca", n_components=n_components, ddof=1)
    assert_allclose(t(x), pca.fit_transform(x), atol=1e-9)
    assert_allclose(t.inverse(t(x)), pca.inverse_transform(pca.transform(x)), rtol=1e-9)
    assert_allclose(t.eigenvalues[: pca.n_components_], pca.explained_variance_)


@large
@pytest.mark.parametrize("shape", [(200_000, 16), (5000, 200)])
def test_float32_far_from_zero(backend, shape):
    x = np.random.default_rng(0).normal(100, 1, shape).astype("f4")
    z = backend.get(fn.whiten(backend.put(x), method="pca"))
    assert z.dtype == np.float32
    assert_white(z, atol=1e-6)


@pytest.mark.parametrize("columns", [16, 200])
def test_ill_conditioned_float32_is_rounded_once(columns):
    x = (mixed(2000, columns) * 1e-3 + mixed(2000, 1, seed=1)).astype("f4")
    t = fn.fit.whiten(x)
    reference.assert_transformed(t(x), t(x.astype("f8")))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_units_that_differ_by_a_billion(method, dtype):
    x = (mixed(500, 30) * np.random.default_rng(0).permutation(np.logspace(-4.5, 4.5, 30))).astype(
        dtype
    )
    t = fn.fit.whiten(x, method=method)
    assert t.rank == 30
    assert_white(t(x, dtype="f8"))
    assert_allclose(t.inverse(t(x, dtype="f8")) / x.std(0), x / x.std(0), atol=1e-6)
    if method == "zca":
        matrix = t(t.center + np.diag(x.std(0))) / x.std(0)[:, None]
        assert_allclose(matrix, matrix.T, atol=1e-6 * abs(matrix).max())


@pytest.mark.parametrize("method", METHODS[:4])
def test_singular_values_falling_to_nothing(method):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.standard_normal((n, 10)))[0] for n in (1000, 10))
    x = left * np.geomspace(1, 2e-9, 10) @ right
    t = fn.fit.whiten(x, method=method)
    assert abs(t(x)).max() < 10
    assert 7 <= t.rank < 10


@pytest.mark.parametrize("method", METHODS[:4])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("unit", [1, 1000])
def test_directions_made_by_rounding_get_no_gain(method, dtype, unit):
    a, b = (mixed(300, 2) * [1, unit]).astype(dtype).T
    x = np.stack([a, np.full_like(a, 0.1), b, a * a.dtype.type(0.3)], axis=1)
    t = fn.fit.whiten(x, method=method)
    assert t.rank == 2
    assert_allclose(
        np.linalg.eigvalsh(reference.covariance(t(x, dtype="f8"))), [0, 0, 1, 1], atol=1e-5
    )
    assert abs(fn.whiten(x, method=method, eps=1e-40)).max() < 6
    damped = fn.fit.whiten(x, method=method, eps=0.1)
    new = mixed(5, 4, seed=1)
    assert_allclose(damped.inverse(damped(new)), new, atol=1e-9)


def test_removing_each_samples_mean_in_float32_costs_one_rank():
    x = 0.5 + 0.1 * np.random.default_rng(0).standard_normal((3000, 256), "f4")
    assert fn.fit.whiten(x - x.mean(axis=1, keepdims=True)).rank == 255


def test_all_constant_data():
    for shape in (5, 2), (2, 5):
        assert_array_equal(fn.whiten(np.full(shape, 14.62), eps="auto"), 0)


@pytest.mark.parametrize("method", METHODS[:4])
@pytest.mark.parametrize("eps", [0, 0.1])
def test_fewer_samples_than_features(backend, method, eps):
    x, new = mixed(5, 9), mixed(2, 9, seed=1)
    thin = fn.fit.whiten(backend.put(x), method=method, eps=eps)
    dense = fn.fit.whiten(fn.stats(x, cov=True), method=method, eps=eps)
    assert thin.rank == dense.rank == 4
    columns = np.s_[:, : 4 if "pca" in method else 9]
    assert_allclose(backend.get(thin(backend.put(new)))[columns], dense(new)[columns], atol=1e-9)
    data = new if eps and "zca" in method else x
    assert_allclose(backend.get(thin.inverse(thin(backend.put(data)))), data, atol=1e-9)


@pytest.mark.parametrize("count", [4, 30])
def test_a_stream_of_images(count):
    x = awkward.values((2, count, 3))
    t = fn.fit.whiten(iter(np.split(x, count // 2, axis=1)), axis=1)
    assert_allclose(t(x), fn.whiten(x, axis=1), atol=1e-5)


def test_a_few_large_images_take_memory_of_their_own_order():
    x = awkward.values((12, 250, 250, 3), "u1")
    fn.whiten(x[:2], eps=0.1)
    tracemalloc.start()
    z = fn.whiten(x, eps=0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert z.shape == x.shape
    assert peak < 6 * 8 * x.size


@pytest.mark.parametrize(
    ("shape", "axis", "result", "one"),
    [
        ((20, 2, 3), 0, (20, 2), np.s_[1]),
        ((2, 3, 20), -1, (2, 20), np.s_[..., 1]),
        ((2, 3, 4, 2), (0, 2, 3), (2, 2, 4, 2), np.s_[1]),
    ],
)
def test_shapes(backend, shape, axis, result, one):
    x = awkward.values(shape, "f8")
    t = fn.fit.whiten(x, axis, method="pca", n_components=2)
    z = t(backend.put(x))
    assert backend.get(z).shape == result
    assert_allclose(reference.covariance(backend.get(z), axis), np.eye(2), atol=1e-12)
    assert_allclose(backend.get(t(backend.put(x[one]))), backend.get(z)[one], atol=1e-12)
    assert backend.get(t.inverse(z)).shape == shape


def test_a_missing_value_takes_its_sample_with_it():
    x = mixed(9, 3)
    t = fn.fit.whiten(x, method="pca", n_components=2)
    x[4, 1] = np.nan
    expected = np.tile(np.arange(9)[:, None] == 4, 2)
    assert_array_equal(np.isnan(t(x)), expected)
    assert_array_equal(t(np.ma.masked_invalid(x)).mask, expected)


def test_auto_eps_sits_just_above_the_noise():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5000, 5)) @ rng.standard_normal((5, 60)) + rng.normal(
        0, 0.1, (5000, 60)
    )
    t = fn.fit.whiten(x, eps="auto")
    assert 0.01 < t.eps < 0.015
    figure = pytest.importorskip("matplotlib.figure").Figure()
    ax = t.plot_spectrum(figure.subplots())
    assert ax.get_yscale() == "log"
    assert_array_equal(ax.lines[0].get_ydata(), t.eigenvalues)
    assert ax.lines[1].get_ydata()[0] == t.eps


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rows", [3, 20])
def test_save_and_pickle(tmp_path, method, rows):
    x = mixed(rows, 6).reshape(-1, 2, 3)
    t = fn.fit.whiten(x, method=method, eps=0.01)
    t.save(tmp_path / "t.npz")
    loaded = pickle.loads(pickle.dumps(fn.load(tmp_path / "t.npz")))
    assert isinstance(loaded, fn.Transform)
    assert repr(loaded) == repr(t)
    assert_array_equal(loaded.inverse(loaded(x)), t.inverse(t(x)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fn.whiten(x, method="ica"), "method must be one of"),
        (lambda x: fn.whiten(x, eps=-1), "eps must be finite and not negative"),
        (lambda x: fn.whiten(x, eps="small"), "eps must be a number or 'auto'"),
        (lambda x: fn.whiten(x, n_components=1), "n_components is for 'pca'"),
        (lambda x: fn.whiten(x, method="pca", n_components=1.5), "a count or a share"),
        (lambda x: fn.whiten(x[:, [0, 0]], method="pca", n_components=2), "has rank 1"),
        (lambda x: fn.whiten(x[:, [0, 0]], method="cholesky"), "cholesky needs full rank"),
        (lambda x: fn.whiten(x * [1, np.inf]), "feature 1 contains infinity"),
        (lambda x: fn.whiten(x * [1, 1e200]), "feature 1 has a spread beyond"),
        (lambda x: fn.whiten((x * [1, np.nan]).T), "feature 0 has NaN"),
        (lambda x: fn.whiten(np.ma.array(x, mask=x == x[3, 1])), "feature 1 has NaN or masked"),
        (lambda x: fn.whiten(x[:0]), "the data is empty"),
        (
            lambda x: fn.fit.whiten(x)(x * 1e6, dtype="f2"),
            r"index \(0, 0\) is too large for float16",
        ),
        (lambda x: fn.fit.whiten(fn.stats(x)), "take them with cov=True"),
        (lambda x: fn.stats(x, cov=True) + fn.stats(x), "with and without cov"),
        (lambda x: fn.stats(x, cov=True, weights=x), "one weight for each sample"),
        (lambda x: fn.stats(np.zeros((1, 10**7), "u1"), cov=True), r"would need [\d,.]+ GiB"),
        (lambda x: fn.fit.whiten(np.broadcast_to(0.0, (10**6, 10**7))), r"would need [\d,.]+ GiB"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(mixed(9, 2))
