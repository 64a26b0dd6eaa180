"""`fastnorm.sklearn` beside scikit-learn itself."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.callback import FitCallback
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import fastnorm as fn
import fastnorm.sklearn as ours

pl = pytest.importorskip("polars")

SETTINGS = [
    ("StandardScaler", {}),
    ("StandardScaler", {"with_mean": False}),
    ("StandardScaler", {"with_std": False}),
    ("MinMaxScaler", {"feature_range": (-2, 3), "clip": True}),
    ("MaxAbsScaler", {"clip": True}),
    ("RobustScaler", {"unit_variance": True, "quantile_range": (10, 80)}),
    ("RobustScaler", {"with_centering": False}),
    ("Normalizer", {"norm": "l1"}),
    ("QuantileTransformer", {"n_quantiles": 9}),
    ("PowerTransformer", {}),
]
ESTIMATORS = [
    *(getattr(ours, name)(**options) for name, options in SETTINGS),
    ours.Whitener(),
    ours.Whitener("pca", n_components=1),
]
CONTAINERS = {
    "float64": lambda x: x,
    "float32": lambda x: x.astype("f4"),
    "uint8": lambda x: abs(x).astype("u1"),
    "big-endian": lambda x: x.astype(">f4"),
    "list": np.ndarray.tolist,
    "pandas": lambda x: pd.DataFrame(x.astype("f4"), columns=list("abcd")),
    "mixed": lambda x: pd.DataFrame(x).astype({0: "i2", 1: "f4", 2: bool}),
    "small": lambda x: pd.DataFrame(x.astype("f4")).astype({0: "i2"}),
    "nullable": lambda x: pd.DataFrame(x).astype("Float32"),
    "polars": lambda x: pl.DataFrame(x.astype("f4")),
    "csr": sparse.csr_matrix,
    "csc": lambda x: sparse.csc_array(x.astype("f4")),
    "coo": lambda x: sparse.coo_array(x.astype(int)),
}
ALL_CONTAINERS = [
    pytest.param(name, marks=() if name in ("float64", "pandas", "csr") else pytest.mark.slow)
    for name in CONTAINERS
]


def table(seed=0, rows=60):
    rng = np.random.default_rng(seed)
    return rng.normal(3, 9, (rows, 4)) * (rng.random((rows, 4)) < 0.7)


def assert_same(found, expected):
    assert type(found) is type(expected)
    if sparse.issparse(found):
        found, expected = found.toarray(), expected.toarray()
    if isinstance(found, np.ndarray):
        assert found.dtype == expected.dtype
    if np.asarray(found).dtype.kind == "f":
        assert_allclose(found, expected, rtol=2e-5, atol=2e-5)
    else:
        assert_array_equal(found, expected)


@pytest.mark.slow
@estimator_checks.parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_names_and_set_output(estimator):
    for check in (
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_set_output_transform_polars,
    ):
        check(type(estimator).__name__, clone(estimator))


@pytest.mark.slow
def test_scikit_learns_own_tests_pass_with_ours_swapped_in(tmp_path):
    modules = [f"sklearn.preprocessing.tests.test_{name}" for name in ("data", "common")]
    (settings := tmp_path / "pytest.ini").touch()
    command = [
        "-m",
        "pytest",
        "-q",
        "-p",
        "tests.sklearn.swap_in",
        "-c",
        settings,
        "--pyargs",
        *modules,
    ]
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, *command], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
    assert "xfailed" in done.stdout  # which shows that ours were in


@pytest.mark.parametrize("container", ALL_CONTAINERS)
@pytest.mark.parametrize(("name", "options"), SETTINGS)
def test_results_and_attributes_match(name, options, container):
    train, test = (CONTAINERS[container](table(seed)) for seed in (0, 1))
    mine, theirs = (getattr(home, name)(**options) for home in (ours, preprocessing))
    try:
        theirs.fit(train)
    except (TypeError, ValueError) as error:
        with pytest.raises(type(error), match=r"[Ss]parse"):
            mine.fit(train)
        return
    if name == "QuantileTransformer":  # ours interpolates its knots, which 1.10 stopped doing
        values = train.toarray() if hasattr(train, "toarray") else np.asarray(train)
        theirs.quantiles_ = np.nanquantile(values.astype(float), theirs.references_, axis=0)
    assert_same(mine.fit_transform(train), theirs.transform(train))
    assert_same(mine.transform(test), theirs.transform(test))
    if name == "PowerTransformer":  # whose results have bounds
        test = theirs.transform(test)
    if name != "Normalizer":
        assert_same(mine.inverse_transform(test), theirs.inverse_transform(test))
    for attribute in (each for each in vars(theirs) if each.endswith("_")):
        found, expected = getattr(mine, attribute), getattr(theirs, attribute)
        if attribute == "n_samples_seen_":
            assert found == expected
        else:
            assert_same(found, expected)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("container", ALL_CONTAINERS)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("scale", {}),
        ("scale", {"with_mean": False}),
        ("minmax_scale", {"feature_range": (1, 2)}),
        ("maxabs_scale", {}),
        ("robust_scale", {"with_centering": False}),
        ("normalize", {}),
    ],
)
def test_functions_match(name, options, container, axis):
    x = CONTAINERS[container](table())
    try:
        expected = getattr(preprocessing, name)(x, axis=axis, **options)
    except (TypeError, ValueError) as error:
        with pytest.raises(type(error), match=r"[sS]parse|csr|csc|oo"):
            getattr(ours, name)(x, axis=axis, **options)
    else:
        assert_same(getattr(ours, name)(x, axis=axis, **options), expected)


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
def test_norms_are_returned(norm):
    x = np.vstack([table() + 1, np.zeros(4)])
    expected = preprocessing.normalize(x, norm, return_norm=True)[1]
    assert_allclose(
        ours.normalize(x * 1e200, norm, return_norm=True)[1][:-1], expected[:-1] * 1e200
    )
    assert_allclose(ours.normalize(x, norm, copy=False, return_norm=True)[1], expected)


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("bad", [np.inf, -np.inf])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_infinity_is_refused_and_nothing_is_lost(estimator, bad, copy):
    fitted = clone(estimator).set_params(copy=copy).fit(table())
    x = table(1)
    x[41, 2] = bad
    before, expected = x.copy(), fitted.transform(table(2))
    for method in "transform", "partial_fit", "inverse_transform":
        if hasattr(fitted, method) and (method[0] != "i" or expected.shape == x.shape):
            with pytest.raises(ValueError, match="Input X contains infinity"):
                getattr(fitted, method)(x)
    assert_array_equal(x, before)
    assert_array_equal(fitted.transform(table(2)), expected)


@pytest.mark.parametrize("container", ["float32", "pandas", "csr"])
def test_normalizer_refuses_nan(container):
    x = table(rows=200_000)
    x[-1, -1] = np.nan
    for axis in 0, 1:
        with pytest.raises(ValueError, match="Input X contains NaN"):
            ours.normalize(CONTAINERS[container](x), axis=axis)


@pytest.mark.parametrize("estimator", ESTIMATORS[:-1], ids=repr)
def test_copy_false_works_in_place_where_it_can(estimator):
    fitted = clone(estimator).set_params(copy=False).fit(table())
    x, frozen, frame = table(1), table(1), pd.DataFrame(table(1))
    frozen.flags.writeable = False
    assert fitted.transform(x) is x
    assert_allclose(fitted.transform(frozen), x)
    assert_allclose(fitted.transform(frame), x)
    assert_array_equal(frame, frozen)


@pytest.mark.parametrize("name", ["StandardScaler", "MinMaxScaler", "MaxAbsScaler", "Whitener"])
def test_partial_fit_by_rows_and_through_pickle(name):
    x, running = table(), getattr(ours, name)()
    for row in x:
        running = pickle.loads(pickle.dumps(running.partial_fit(row[None])))
    assert running.n_samples_seen_ == len(x)
    assert_allclose(running.transform(x), getattr(ours, name)().fit_transform(x), atol=1e-12)


@pytest.mark.parametrize(
    "estimator", [e for e in ESTIMATORS if hasattr(e, "to_transform")], ids=repr
)
def test_the_transform_is_handed_over_with_names(estimator, tmp_path):
    frame = pd.DataFrame(table(), columns=list("abcd"))
    fitted = clone(estimator).fit(frame)
    fitted.to_transform().save(tmp_path / "t.npz")
    loaded = fn.load(tmp_path / "t.npz")
    assert loaded.names == tuple("abcd")
    assert_array_equal(loaded(frame), fitted.transform(frame))


def test_attributes_set_by_hand_rule():
    scaler = ours.StandardScaler()
    scaler.mean_, scaler.scale_ = np.array([1.0, 2.0]), np.array([2.0, 4.0])
    assert_array_equal(scaler.transform([[3, 10]]), [[1, 2]])
    scaler.fit([[0, 0], [2, 2]]).mean_[0] = -1
    assert_array_equal(scaler.transform([[3, 10]]), [[4, 9]])
    assert_array_equal(scaler.set_params(with_mean=False).transform([[3, 10]]), [[3, 10]])
    ranged = ours.MinMaxScaler().fit([[0], [4]]).set_params(clip=True)
    assert_array_equal(ranged.transform([[1], [9]]), [[0.25], [1]])
    restored = ours.MaxAbsScaler()
    restored.scale_, restored.n_samples_seen_ = np.ones(1), 3
    with pytest.raises(ValueError, match="set by hand"):
        restored.partial_fit([[1]])


def test_hard_cases():
    def column(*values, dtype="f8"):
        return np.array(values, dtype)[:, None]

    assert not ours.StandardScaler().fit_transform(column(*[14.62] * 1000)).any()
    assert ours.minmax_scale(column(1e-7, 3e-7, dtype="f4")).ravel().tolist() == [0, 1]
    big = column(16000000, 16000001, 16000001, dtype="f4")
    assert_allclose(
        ours.StandardScaler().fit_transform(big).ravel(), [-(2**0.5), 0.5**0.5, 0.5**0.5]
    )
    assert ours.StandardScaler().partial_fit(column(np.nan)).partial_fit(column(1, 3)).mean_ == 2
    assert ours.StandardScaler().fit(np.ma.masked_equal(column(1, 3, 9999), 9999)).mean_ == 2
    assert_allclose(ours.normalize(np.array([[1e30, 1e30]], "f4")), [[0.5**0.5] * 2], rtol=1e-6)
    with pytest.raises(ValueError, match="not negative"):
        ours.StandardScaler().fit(column(1, 2, 3), sample_weight=[1, 1, -1])
    with pytest.raises(ValueError, match="feature 0 has a spread"):
        ours.StandardScaler().fit(column(-1e200, 1e200))


def test_whitener_is_pca_and_takes_few_samples():
    x = table()
    mine, theirs = ours.Whitener("pca", ddof=1, n_components=3), PCA(3, whiten=True)
    assert_allclose(mine.fit_transform(x), theirs.fit_transform(x), atol=1e-10)
    assert (mine.n_components_, mine.rank_, mine.eps_) == (3, 4, 0)
    assert_allclose(mine.eigenvalues_[:3], theirs.explained_variance_)
    wide = np.random.default_rng(0).random((5, 100_000))
    thin = ours.Whitener().fit(wide)
    assert_allclose(thin.transform(wide), fn.whiten(wide))
    with pytest.raises(ValueError, match="kept no covariance"):
        thin.partial_fit(wide)


@pytest.mark.slow
def test_in_a_parallel_search_with_columns_and_routed_weights():
    x, y = load_wine(return_X_y=True, as_frame=True)
    weights = np.arange(len(x)) % 3 + 1.0

    def search(home):
        scaler = home.StandardScaler().set_fit_request(sample_weight=True)
        columns = ColumnTransformer(
            [("a", scaler, slice(0, 6)), ("b", home.RobustScaler(), [6, 7])]
        )
        model = RidgeClassifier().set_fit_request(sample_weight=False)
        steps = make_pipeline(columns, model.set_score_request(sample_weight=True))
        grid = {"columntransformer__a__with_std": [False, True]}
        found = GridSearchCV(steps, grid, n_jobs=2 if home is ours else 1)
        return found.fit(x, y, sample_weight=weights).best_estimator_[0].transform(x)

    with sklearn.config_context(enable_metadata_routing=True):
        assert_allclose(search(ours), search(preprocessing), atol=1e-10)


@pytest.mark.parametrize("estimator", ESTIMATORS[:-2], ids=repr)
def test_no_method_on_data_is_inherited(estimator):
    """A new scikit-learn could otherwise do the arithmetic itself, unnoticed."""
    for name in "fit", "partial_fit", "transform", "inverse_transform":
        assert getattr(estimator, name, ours.scale).__module__.startswith("fastnorm")


def test_callbacks_are_called():
    class Recorder(FitCallback):
        def __init__(self):
            self.calls = []

        def setup(self, estimator, context):
            self.calls.append("setup")

        def on_fit_task_begin(self, estimator, context):
            self.calls.append("begin")

        def on_fit_task_end(self, estimator, context):
            self.calls.append("end")

        def teardown(self, estimator, context):
            self.calls.append("teardown")

    calls = []
    for home in ours, preprocessing:
        home.StandardScaler().set_callbacks(recorder := Recorder()).fit(table()).partial_fit(
            table()
        )
        calls.append(recorder.calls)
    assert calls[0] == calls[1] == ["setup", "begin", "end", "teardown"] * 2


def test_a_subclass_keeps_its_own_attributes():
    class Remembering(ours.MinMaxScaler):
        def fit(self, X, y=None):
            self.rows_ = len(X)
            return super().fit(X, y)

    assert Remembering().fit(table()).fit(table(rows=9)).rows_ == 9


def test_a_negative_scale_set_by_hand_survives_pickling():
    scaler = ours.StandardScaler().fit([[0], [2]])
    scaler.scale_ = np.array([-2.0])
    assert scaler.transform([[5]]) == pickle.loads(pickle.dumps(scaler)).transform([[5]]) == -2


def test_fit_transform_checks_sparse_indices_once(monkeypatch):
    from fastnorm.sources import chunk

    checks = []
    monkeypatch.setattr(chunk, "may_have_repeats", lambda *arguments: checks.append(arguments))
    scaler, x = ours.MaxAbsScaler(), sparse.csr_array(table(0))
    scaler.fit_transform(x)
    assert len(checks) == 1
    scaler.transform(x)
    assert len(checks) == 2
