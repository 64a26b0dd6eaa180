"""`by=`: statistics, quantiles and scalers within groups."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import fastnorm as fn
from fastnorm import cli
from tests import awkward, reference
from tests.scaling.test_distributions import reloaded

pl, pa, xr = map(pytest.importorskip, ["polars", "pyarrow", "xarray"])
RNG = np.random.default_rng(0)
CODES = RNG.integers(0, 3, 90)
X = 1 + RNG.lognormal(size=(90, 2)) * (1 + CODES[:, None])
FRAME = pd.DataFrame(X, columns=["a", "b"]).assign(
    ticker=np.array(["NA", "X", "b"])[CODES], store=CODES * 5 + 2
)


@pytest.fixture(autouse=True)
def in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def per_group(function, x=X, codes=CODES):
    result = np.full(x.shape, np.nan)
    for group in set(codes.tolist()) - {-1}:
        result[codes == group] = function(x[codes == group])
    return result


@pytest.mark.parametrize(
    ("shape", "axis", "groups", "order"),
    [
        ((500,), 0, 4, "C"),
        ((3000, 2), 0, 3, "C"),
        ((40_000, 3), 0, 7, "F"),
        ((900, 300), 0, 400, "C"),
        ((5, 60, 4), (1, 2), 3, "C"),
    ],
)
def test_each_group_has_its_own_statistics(shape, axis, groups, order):
    along = np.ravel(axis)[0]
    labels = RNG.integers(0, groups, shape[along])
    offsets = np.expand_dims(10.0 ** (labels % 10), [i for i in range(len(shape)) if i != along])
    x = np.asarray(awkward.values(shape, "f8", missing=0.05) + offsets, order=order)
    weights = RNG.integers(0, 3, shape[along])
    s, weighted = fn.stats(x, axis, by=labels), fn.stats(x, axis, by=labels, weights=weights)
    z, medians = fn.standardize(x, axis, by=labels), fn.quantiles(x, [0.5, 0.9], axis, by=labels)
    assert_array_equal(s.groups, np.unique(labels))
    for i, group in enumerate(s.groups[:10]):
        own = x.compress(labels == group, along)
        for found, w in (s, None), (weighted, weights[labels == group]):
            expected = fn.stats(own, axis, weights=w)
            for name in "count", "mean", "var", "min", "max":
                assert_allclose(getattr(found, name)()[i], getattr(expected, name)(), rtol=1e-12)
        assert_allclose(s.var()[i], reference.summary(own, axis).var, rtol=1e-12)
        assert_array_equal(medians[i], fn.quantiles(own, [0.5, 0.9], axis))
        assert_allclose(z.compress(labels == group, along), fn.standardize(own, axis), atol=1e-6)


@pytest.mark.parametrize("name", fn.fit.__all__[:13])
def test_every_elementwise_scaler(name):
    fit = getattr(fn.fit, name)
    options = {"n": 9} if name == "quantile" else {}
    t = pickle.loads(pickle.dumps(reloaded(fit(X, by=CODES, unseen="pooled", **options))))
    assert_allclose(y := t(X, by=CODES), per_group(lambda x: fit(x, **options)(x)), atol=1e-6)
    assert_allclose(t.inverse(y, by=CODES), X, rtol=1e-6)
    assert_allclose(t(X, by=np.full(90, 7)), fit(X, **options)(X), atol=1e-6)
    assert_array_equal(t.select(1)(X[:, 1], by=CODES), y[:, 1])


DAYS = np.array(["2020-01-01", "2020-01-02", "2021-01-01", "NaT"], "M8[D]")
WORDS = np.array(["a", "b", "c", None], object)
LABELS = {
    "floats": lambda c: np.where(c < 0, np.nan, c),
    "masked": lambda c: np.ma.masked_less(c * 10**12, 0),
    "list": lambda c: WORDS[c].tolist(),
    "dates": lambda c: DAYS[c],
    "pandas": lambda c: pd.Series(WORDS[c]),
    "nullable": lambda c: pd.Series(c, dtype="Int64").where(c >= 0),
    "categorical": lambda c: pd.Categorical(WORDS[c], ["z", "c", "b", "a"]),
    "zoned": lambda c: pd.Series(DAYS[c].astype("M8[s]")).dt.tz_localize("Asia/Tokyo"),
    "polars": lambda c: pl.Series(WORDS[c].tolist(), dtype=pl.Categorical),
    "polars dates": lambda c: pl.Series(DAYS[c]),
    "arrow": lambda c: pa.array(WORDS[c]),
    "two": lambda c: (c // 2, np.where(c < 0, np.nan, c % 2)),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_any_kind_and_nulls(kind):
    codes = np.where(np.arange(90) % 9, CODES, -1)
    t = reloaded(fn.fit.standard(X, by=LABELS[kind](codes)))
    assert_allclose(t.center, [X[codes == group].mean(0) for group in range(3)])
    assert_allclose(
        t(X[40:], by=LABELS[kind](codes[40:])), per_group(fn.standardize, X, codes)[40:]
    )


@pytest.mark.parametrize("by", ["ticker", "store", ["ticker", "store"]])
@pytest.mark.parametrize("form", ["pandas", "polars", "chunks", "dask", "csv", "parquet"])
def test_label_columns_in_any_source(monkeypatch, form, by):
    monkeypatch.setattr("fastnorm.sources.formats.tables.text.BLOCK_BYTES", 2**9)
    monkeypatch.setattr(
        "fastnorm.statistics.grouped_quantiles.MOST_VALUES", 2 * np.sort(np.bincount(CODES))[1]
    )
    frame = FRAME.sort_values("ticker", ascending=False)[["a", "b", *np.ravel(by)]]
    frame.to_csv("x.csv", index=False), frame.to_parquet("x.parquet", index=False)
    forms = {"pandas": frame, "polars": pl.from_pandas(frame), "chunks": [frame[:20], frame[20:]]}
    forms["dask"] = pytest.importorskip("dask.dataframe").from_pandas(
        frame.reset_index(drop=True), 3
    )
    data, groups = forms.get(form, f"x.{form}"), frame.groupby(by)
    s = reloaded(fn.stats(data, by=by))
    assert (s.names, s.groups.tolist()) == (("a", "b"), groups.mean().index.tolist())
    assert_allclose(s.to_frame()["std"], groups.std(ddof=0).stack())
    assert_allclose(fn.fit.robust(data, by=by).center, groups.median())
    t, expected = fn.fit.standard(s), frame.copy()
    expected[["a", "b"]] = groups.transform(lambda v: (v - v.mean()) / v.std(ddof=0))
    for result in (
        t(frame),
        fn.standardize(frame, by=by),
        t(forms["dask"]).compute().set_axis(frame.index),
    ):
        assert_frame_equal(result, expected, check_dtype=False)
    t.apply("x.csv", "y.parquet")
    assert_allclose(pd.read_parquet("y.parquet")[["a", "b"]], expected[["a", "b"]])
    assert t(frame.iloc[0].to_dict()) == pytest.approx(expected.iloc[0].to_dict())


def test_labels_beside_chunks_files_and_dask():
    da, expected = pytest.importorskip("dask.array"), per_group(fn.standardize)
    np.save("x.npy", X)
    cuts = [slice(0, 1), slice(1, 50), slice(50, 90)]
    updated = fn.Stats()
    for cut in cuts:
        updated.update(X[cut], by=CODES[cut])
    for s in (
        updated,
        sum(fn.stats(X[cut], by=CODES[cut]) for cut in cuts),
        fn.stats((X[cut] for cut in cuts), by=(CODES[cut] for cut in cuts)),
        fn.stats("x.npy", by=CODES),
        fn.stats(da.from_array(X, (17, 1)), by=CODES),
    ):
        assert_allclose(fn.fit.standard(s, unseen="pooled")(X, by=CODES), expected)
    assert_allclose(fn.fit.standard(s, unseen="pooled")(X[0], by=9), fn.standardize(X)[0])
    assert_allclose(fn.standardize(da.from_array(X, (17, 1)), by=CODES), expected)
    fn.fit.standard(s).apply("x.npy", "y.npy", by=CODES)
    assert_allclose(np.load("y.npy"), expected)


@pytest.mark.parametrize("form", ["memory", "dask", "file"])
def test_monthly_anomalies(form):
    time = pd.date_range("2020", periods=48, freq="MS")
    air = xr.DataArray(
        RNG.normal(size=(3, 48, 2)), {"lat": range(3), "time": time, "level": [5, 8]}, name="air"
    )
    air.to_netcdf("air.nc")
    data = {"memory": air, "dask": air.chunk(time=10), "file": "air.nc"}[form]
    t = fn.fit.standard(data, ("time", "lat"), by="time.month", scale=False)
    expected = (
        air.groupby("time.month") - air.groupby("time.month").mean(["time", "lat"])
    ).drop_vars("month")
    t.apply("air.nc", "y.nc")
    for result in (
        t(air),
        t(air.chunk(time=7)),
        xr.load_dataarray("y.nc"),
        t(air, by=air.time.dt.month),
    ):
        xr.testing.assert_allclose(result, expected)
    assert fn.stats(data, "time", by="time.month").to_xarray()["mean"].dims == (
        "month",
        "lat",
        "level",
    )


def test_a_million_groups_of_one_are_constants():
    labels = RNG.permutation(10**6)
    assert not fn.standardize(labels * 3.5, by=labels).any()


def test_the_same_bits_on_any_threads():
    from fastnorm.engines.cpu.runtime.threads import on_one_thread

    x, labels = awkward.values((200_000, 3)), RNG.integers(0, 50, 200_000)
    with on_one_thread():
        alone = fn.stats(x, by=labels).var()
    assert_array_equal(fn.stats(x, by=labels).var(), alone)


def test_the_command_line(capsys):
    FRAME.to_csv("x.csv", index=False)
    cli.main(["stats", "x.csv", "--by", "store", "--quantiles", "0.5", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert found["groups"] == [2, 7, 12]
    assert_allclose(found["q0.5"], FRAME.groupby("store")[["a", "b"]].median())
    cli.main(["fit", "minmax", "x.csv", "--by", "store", "--set", "unseen=pooled", "-o", "t.npz"])
    cli.main(["apply", "t.npz", "x.csv", "y.csv"]), cli.main(["show", "t.npz"])
    assert_allclose(pd.read_csv("y.csv")[["a", "b"]], per_group(fn.rescale))


def test_errors_change_nothing(monkeypatch):
    s = fn.stats(X, by=CODES)
    t, before = fn.fit.log(s), s.mean()
    for call, message in [
        (lambda: s.update(X, by=CODES[1:]), r"by has shape \(89,\)"),
        (lambda: s.update(X), "by= must give each sample's label"),
        (lambda: s + fn.stats(X), "with and without by"),
        (lambda: t(X, by=CODES + 1), "the label 3 was not among those fitted"),
        (lambda: t(X * [1, -1], by=CODES), r"index \(0, 1\), in feature 1, must be positive"),
        (lambda: fn.fit.log(X)(X, by=CODES), "fitted with by"),
        (lambda: fn.fit.log(FRAME.assign(b=-1), by="ticker"), "feature 'b' in the group 'NA' has"),
        (lambda: fn.stats(FRAME, by="tocker"), "no columns named 'tocker'"),
        (lambda: fn.stats(X, by="ticker"), "no column or coordinate 'ticker'"),
        (lambda: fn.stats(FRAME, by="store", columns=["store"]), "both a label and a feature"),
        (lambda: fn.stats(X, by=CODES, cov=True), "cannot be used with by"),
        (lambda: fn.fit.whiten(X, by=CODES), "for the element-wise scalers"),
        (lambda: fn.chain(t, t), "cannot be a step"),
        (
            lambda: fn.stats(np.broadcast_to(1.0, (10**6, 10**6)), by=np.arange(10**6)),
            "GiB of memory",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_array_equal(s.mean(), before)
