"""Chains, plans and datasets."""

import json
import pickle
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse

import fastnorm as fn
from fastnorm import cli
from fastnorm.composition.scalers import SCALERS
from tests.reference import assert_transformed
from tests.scaling.test_distributions import reloaded

X = 1 + np.random.default_rng(0).lognormal(size=(40, 6))
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(k="text", flag=[True, False] * 20)
PCA = partial(fn.fit.whiten, method="pca", n_components=1)
PLAN = {"e": ["log", "standard"], ("a", "c"): PCA, "b": partial(fn.fit.robust, clip=1), "f": None}


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch, tmp_path):
    monkeypatch.setattr("fastnorm.engines.scratch.HOST_VALUES", 100)
    monkeypatch.chdir(tmp_path)


def in_turn(x, steps):
    for step in steps:
        x = getattr(fn.fit, step)(x)(x)
    return x


@pytest.mark.parametrize(
    "steps", [["log", "standard", "minmax"], ["quantile", "whiten", "maxabs", "unit_norm"]]
)
def test_each_step_is_fitted_to_the_one_before(backend, steps):
    t = pickle.loads(pickle.dumps(reloaded(fn.fit.chain(backend.put(X), steps))))
    assert_allclose(result := backend.get(t(backend.put(X))), in_turn(X, steps), atol=1e-12)
    if t.elementwise:
        assert_allclose(backend.get(t.inverse(backend.put(result))), X)
        assert_allclose(t.select(2)(X[:, 2]), result[:, 2], atol=1e-15)


def test_scalings_round_once():
    x = X.astype("f4")
    t = fn.chain(fn.linear(-1e7, 1), fn.chain(fn.linear(np.full(6, 1e7), 2), fn.linear(0, 2)))
    assert_transformed(t(x), x.astype(float) / 4)


def test_other_kinds_of_array():
    matrix = sparse.csr_array(X * (X > 2))
    t = fn.fit.chain(matrix, ["maxabs", "unit_norm"])
    assert_allclose(t(matrix).toarray(), in_turn(matrix.toarray(), ["maxabs", "unit_norm"]))
    masked = np.ma.masked_greater(X, 5)
    for t in (
        fn.fit.chain(masked, ["log", "robust"]),
        fn.fit.each(masked, {(4, 1): "log"}, default="robust"),
    ):
        assert_allclose(t(masked).filled(np.nan), t(masked.filled(np.nan)))


def test_a_chain_matches_columns_by_name():
    first, second = fn.fit.log(FRAME, columns=["c", "a"]), PCA(FRAME, columns=["a", "b"])
    t = reloaded(fn.chain(first, second))
    assert_frame_equal(t(FRAME), second(first(FRAME)))
    t = fn.fit.chain(FRAME, ["log", partial(fn.fit.minmax, exclude="a")], exclude="f")
    logs = fn.fit.log(FRAME, exclude="f")(FRAME)
    assert_frame_equal(t(FRAME), fn.rescale(logs, exclude=["a", "f"]))


def planned():
    expected = PCA(FRAME, columns=["a", "c"])(FRAME)
    expected["e"] = in_turn(X[:, 4], ["log", "standard"])
    expected["b"] = fn.fit.robust(X[:, 1], clip=1)(X[:, 1])
    expected["d"] = in_turn(X[:, 3], ["power"])
    return expected


@pytest.mark.parametrize("form", ["frame", "chunks", "file", "dask"])
def test_a_plan_on_any_source(form):
    FRAME.to_parquet("x.parquet", row_group_size=9)
    data = {"frame": FRAME, "chunks": [FRAME[:9], FRAME[9:]], "file": "x.parquet"}.get(form)
    data = pytest.importorskip("dask.dataframe").from_pandas(FRAME, 3) if data is None else data
    t = reloaded(fn.fit.each(data, PLAN, default="power"))
    assert_frame_equal(t(FRAME), planned(), check_dtype=False)
    t.apply("x.parquet", "y.parquet")
    assert_frame_equal(pd.read_parquet("y.parquet"), t(FRAME))
    assert_allclose(t.inverse(t(FRAME))[["d", "e"]], X[:, 3:5])
    assert_allclose(t.select("e").inverse(planned()["e"]), X[:, 4])
    chain = fn.fit.chain(data, ["log", "quantile", "whiten"])
    assert_allclose(chain(X), in_turn(X, ["log", "quantile", "whiten"]), atol=1e-9)


def test_a_plan_by_position(backend):
    t = fn.fit.each(backend.put(X), {(4, 0): "whiten", (1, 3): "minmax", 5: PCA})
    expected = X.copy()
    expected[:, [4, 0]], expected[:, [1, 3]] = fn.whiten(X[:, [4, 0]]), fn.rescale(X[:, [1, 3]])
    expected[:, 5] = fn.standardize(X[:, 5])
    x = backend.put(X.copy())
    assert_allclose(backend.get(t(x, out=x)), expected, atol=1e-12)
    assert_allclose(backend.get(t.inverse(x)), X)


def test_columns_share_their_passes():
    class Chunks(list):
        passes = 0

        def __iter__(self):
            yield from super().__iter__()
            self.passes += 1

    def passes(plan):
        fn.fit.each(chunks := Chunks([FRAME[:9], FRAME[9:]]), plan)
        return chunks.passes

    alone = passes({"a": ["log", "robust"]})
    assert (
        passes({"a": ["log", "robust"], "b": "minmax", "c": "quantile", ("d", "e"): "whiten"})
        == alone
    )


def test_two_groups_of_components_and_a_list():
    frame = FRAME.assign(v=list(X[:, :3]))
    t = fn.fit.each(
        frame, {("a", "b"): PCA, ("c", "d"): PCA, "v": [PCA, "maxabs"], "flag": "standard"}
    )
    assert list(t(frame)) == ["e", "f", "k", "flag", "v", "component_1", "c_component_1"]
    assert abs(np.stack(t(frame)["v"])).max(0).tolist() == [1]


def test_a_plan_from_toml(capsys):
    FRAME.to_csv("x.csv", index=False)
    Path("plan.toml").write_text("""
        default = "power"
        [columns]
        e = ["log", "standard"]
        b = { step = "robust", clip = 1 }
        f = false
        [[groups]]
        columns = ["a", "c"]
        steps = { step = "whiten", method = "pca", n_components = 1 }
    """)
    cli.main(["fit", "plan.toml", "x.csv", "-o", "t.npz"])
    assert "Left out: f, k, flag" in capsys.readouterr().out
    assert_frame_equal(fn.load("t.npz")(FRAME), planned())
    cli.main(["show", "t.npz", "--json"])
    assert [part["method"] for part in json.loads(capsys.readouterr().out)["parts"]][:2] == [
        "chain",
        "robust",
    ]


@pytest.mark.parametrize("form", ["memory", "nc", "zarr"])
def test_a_dataset_has_a_part_for_each_variable(form, capsys):
    xr = pytest.importorskip("xarray")
    variables = {"t": (("time", "level"), X), "p": ("time", X[:, 0]), "height": ("level", X[0])}
    ds = xr.Dataset(variables, {"time": range(40), "level": range(6)}, {"title": "run"})
    for i, half in enumerate([ds.isel(time=slice(20)), ds.isel(time=slice(20, None))]):
        half.to_netcdf(f"{i}.nc"), half.to_zarr(f"{i}.zarr", consolidated=False)
    data = ds if form == "memory" else f"?.{form}"
    s = fn.stats(data, "time")
    assert set(s) == {"t", "p"}
    expected = ds.assign({n: (ds[n] - ds[n].mean("time")) / ds[n].std("time") for n in s})
    for t in fn.fit.standard(s), reloaded(fn.fit.chain(data, ["minmax", "standard"], "time")):
        xr.testing.assert_allclose(t(ds), expected)
        xr.testing.assert_allclose(t.inverse(expected["t"]), ds["t"])
    xr.testing.assert_allclose(fn.standardize(ds, "time"), expected)
    for name, options in ("out.nc", {}), ("out.zarr", {"consolidated": False}):
        t.apply(data, name)
        xr.testing.assert_allclose(result := xr.load_dataset(name, **options), expected)
        assert result.attrs == {"title": "run"}
    t = fn.fit.each(data, {"p": "log"}, "time", default="robust")
    assert (t["p"].method, t["t"].method) == ("log", "robust")
    assert_array_equal(fn.quantiles(data, 0.5, "time", columns="t")["t"], t["t"].center)
    cli.main(["stats", "0.nc", "--axis", "time", "--json"])
    assert json.loads(capsys.readouterr().out)["p"]["count"] == 20


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fn.fit.each(FRAME, {"z": "log"}), "no columns named 'z'"),
        (lambda: fn.fit.each(FRAME, {"a": "log", ("b", "a"): "whiten"}), "the column 'a' twice"),
        (lambda: fn.fit.each(FRAME, {"a": "logg"}), "there is no step 'logg'"),
        (lambda: fn.fit.each([-FRAME[["a", "b"]]] * 2, {"a": "log", "b": "robust"}), "feature 'a'"),
        (lambda: fn.fit.each([FRAME, FRAME[["b"]]], {"a": "log", "b": "robust"}), "named 'a'"),
        (lambda: fn.fit.each(FRAME, {"b": "log"})(FRAME.assign(b=-1)), "'b', must be positive"),
        (lambda: fn.chain(PCA(X), fn.fit.log(X)), r"step 2 \(log\) is for data shaped \(\*, 6\)"),
        (lambda: fn.chain(PCA(FRAME), fn.fit.log(FRAME)), r"step 2 \(log\) needs the column 'a'"),
        (
            lambda: fn.chain(fn.linear(2, 1), fn.fit.log(X), fn.fit.fuzzy(X))(X),
            r"by step 2 \(log\), where it must be positive",
        ),
        (lambda: fn.fit.chain(X, ["standard", "log"]), "in step 2, cannot fit log"),
        (lambda: fn.fit.chain(iter([X]), ["log", "standard"]), "can be read only once"),
        (lambda: fn.fit.chain(X, [fn.fit.log(X)]), "fastnorm.chain joins"),
        (lambda: fn.fit.chain(X, ["log", "whiten"]).select(0), "mixes its features"),
    ],
)
def test_errors(call, message):
    threads = threading.active_count()
    with pytest.raises((ValueError, TypeError), match=message):
        call()
    assert threading.active_count() == threads


def test_a_step_by_name_pickles_as_the_public_function():
    for name, step in SCALERS.items():
        assert pickle.loads(pickle.dumps(step)) is getattr(fn.fit, name)
