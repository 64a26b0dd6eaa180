"""Rolling, exponentially weighted and expanding z-scores."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from fastnorm import cli
from tests import awkward
from tests.scaling.test_distributions import reloaded

KINDS = [{"window": 7}, {"halflife": 4.5}, {}]
kinds = pytest.mark.parametrize("kind", KINDS, ids=["window", "halflife", "expanding"])
X = awkward.values((300, 3), "f8", missing=0.1)
LABELS = np.random.default_rng(0).integers(0, 5, 300)


@pytest.fixture(autouse=True)
def short_segments(monkeypatch, tmp_path):
    monkeypatch.setattr("fastnorm.engines.cpu.moving.SHORTEST_SEGMENT", 20)
    monkeypatch.chdir(tmp_path)


@np.errstate(all="ignore")
def naive(x, window=None, halflife=None, min_count=2, ddof=0, eps=0, clip=np.inf):
    result = np.empty(x.shape)
    for i, row in enumerate(x):
        past = x[max(i + 1 - (window or i + 1), 0) : i + 1][::-1] - row
        present = x[max(i + 1 - (window or i + 1), 0) : i + 1][::-1]
        present = present == present
        w = present * (0.5 ** (np.arange(len(past)) / (halflife or np.inf)))[:, None]
        past = np.where(present, past, 0)
        mean, freedom = (w * past).sum(0) / w.sum(0), w.sum(0) - ddof * (w**2).sum(0) / w.sum(0)
        std = np.sqrt((w * (past - mean) ** 2).sum(0) / freedom + eps)
        z = np.clip(-mean / np.where(std == 0, 1, std), -clip, clip)
        result[i] = np.where(
            (present.sum(0) >= min_count) & (freedom > 0) & (row == row), z, np.nan
        )
    return result


@kinds
@pytest.mark.parametrize(
    ("columns", "order"), [(1, "C"), (2, "C"), (5, "C"), (5, "F"), (40, "C"), (40, "F")]
)
@pytest.mark.parametrize("options", [{}, {"ddof": 1, "eps": 0.5, "clip": 1.2, "min_count": 4}])
def test_matches_a_naive_loop(kind, columns, order, options):
    x = np.asarray(awkward.values((400, columns), "f8", missing=0.1) + 1e9, order=order)
    x[100:130] = np.nan
    expected = naive(x, **kind, **options)
    assert_allclose(fn.moving(x, **kind, **options), expected, atol=1e-12)
    assert_allclose(fn.moving(x.T, 1, **kind, **options, out=x.T), expected.T, atol=1e-12)


def test_it_agrees_with_pandas():
    frame = pd.DataFrame(X)
    for kind, past in zip(
        KINDS, [frame.rolling(7, 2), frame.ewm(halflife=4.5), frame.expanding()], strict=True
    ):
        assert_allclose(
            fn.moving(frame, ddof=1, **kind), (frame - past.mean()) / past.std(), atol=1e-10
        )


@pytest.mark.parametrize("spike", [1e15, np.inf, -1e300])
def test_what_has_left_the_window_leaves_no_trace(spike):
    for at in range(20, 27):
        x = X.copy()
        x[at] = spike
        assert_array_equal(fn.moving(x, window=7)[at + 7 :], fn.moving(X, window=7)[at + 7 :])


@kinds
def test_a_constant_gives_exactly_zero(kind):
    assert_array_equal(fn.moving(np.full(500, 14.62), **kind)[1:], 0)
    assert_array_equal(fn.moving(np.r_[X[:50, 0], np.full(50, 0.1)], window=7)[56:], 0)


@kinds
@given(cuts=st.lists(st.integers(1, 299), max_size=6).map(sorted), grouped=st.booleans())
def test_a_stream_gives_the_same_however_it_is_cut_or_saved(kind, cuts, grouped):
    m, parts = fn.Moving(**kind), []
    for i, (x, labels) in enumerate(zip(np.split(X, cuts), np.split(LABELS, cuts), strict=True)):
        parts.append(m(x, by=labels if grouped else None))
        m = reloaded(m) if i % 2 else pickle.loads(pickle.dumps(m))
    whole = fn.moving(X, by=LABELS if grouped else None, **kind)
    assert_allclose(np.concatenate(parts), whole, atol=0 if "window" in kind else 1e-13)


@kinds
def test_one_observation_a_call_and_freezing(kind):
    m, x = fn.Moving(clip=1.5, eps=1e-8, **kind), np.nan_to_num(X[:40]).astype("f4")
    results = [m(x[:1])[0], *map(m, x[1:])]
    assert_allclose(results, naive(x.astype(float), clip=1.5, eps=1e-8, **kind), atol=1e-6)
    assert_allclose(reloaded(m.freeze())(x[-1]), results[-1], atol=1e-6)


@kinds
def test_series_in_one_table_in_files_and_on_dask(kind):
    frame = pd.DataFrame(X, columns=list("abc")).assign(k=np.array([*"pqrs", None])[LABELS])
    expected = frame.copy()
    expected[list("abc")] = np.nan
    for label in range(4):
        expected.iloc[label == LABELS, :3] = naive(X[label == LABELS], **kind)
    frame[:100].to_csv("1.csv", index=False), frame[100:].to_csv("2.csv", index=False)
    (m := fn.Moving(by="k", **kind)).apply("1.csv", "y1.csv")
    m.save("m.npz")
    cli.main(["apply", "m.npz", "2.csv", "y2.csv"])
    files = pd.concat(map(pd.read_csv, ["y1.csv", "y2.csv"]), ignore_index=True)
    lazy = pytest.importorskip("dask.dataframe").from_pandas(frame, 4)
    for result in (
        fn.moving(frame, by="k", **kind),
        files,
        fn.moving(lazy, by="k", **kind).compute(),
    ):
        pd.testing.assert_frame_equal(result, expected, check_dtype=False)
    assert m.freeze().groups.tolist() == list("pqrs")


def test_arrays_in_files_and_on_dask():
    x, da = np.stack([X, -X]), pytest.importorskip("dask.array")
    expected = np.stack([naive(X, 7), naive(-X, 7)])
    np.save("x.npy", x[:, :200])
    (m := fn.Moving(1, window=7)).apply("x.npy", "y.npy")
    rest = m(da.from_array(x[:, 200:290], (1, 25, 2)))
    assert_allclose(
        np.concatenate([np.load("y.npy"), rest, m(x[:, 290:])], 1), expected, atol=1e-12
    )
    labelled = pytest.importorskip("xarray").DataArray(x, dims=["a", "time", "b"])
    for each in labelled, labelled.chunk(time=70):
        assert_allclose(fn.moving(each, "time", window=7), expected, atol=1e-12)


def test_errors_change_nothing():
    m = fn.Moving(window=7)
    first = m(X[:100])
    pd.DataFrame(X, columns=list("abc")).assign(c=[*range(299), "x"]).to_csv("bad.csv", index=False)
    for call, message in [
        (lambda: fn.moving(X, window=1), "at least 2"),
        (lambda: fn.moving(X, window=5, halflife=5), "not both"),
        (lambda: fn.moving(X, halflife=0), "halflife must be a positive"),
        (lambda: fn.moving(X, window=5, min_count=6), "min_count"),
        (lambda: fn.moving(X, by=LABELS[1:]), r"by has shape \(299,\)"),
        (lambda: fn.moving(X, (0, 1)), "one axis of time"),
        (lambda: m(X[:, :2]), "the fitted data had shape"),
        (lambda: m(X, by=LABELS), "for all of a stream"),
        (lambda: m(X, out=X[1:]), "out has shape"),
        (lambda: m.apply("bad.csv", "y.csv"), "'x' in data row 300"),
        (lambda: fn.Moving(window=10**12)(X), "GiB of memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_array_equal(np.r_[first, m(X[100:])], fn.moving(X, window=7))
