"""What every kind of table in memory does alike: choosing columns, gaps and lists."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn

pl, pa = map(pytest.importorskip, ["polars", "pyarrow"])
KINDS = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "table": pa.table,
    "batch": pa.record_batch,
}


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


def as_dict(table):
    table = pa.Table.from_pandas(table) if isinstance(table, pd.DataFrame) else table
    return pa.table(table).to_pydict()


@pytest.mark.parametrize("rows", [3, 300_000])
def test_matched_by_name_and_given_back_in_kind(make, rows):
    x = np.arange(rows)
    t = fn.fit.minmax(make({"a": x, "k": ["p"] * rows, "b": -x.astype("f4")}))
    result = t(table := make({"b": -x / 1, "a": x.astype("i4"), "o": x}))
    assert type(result) is type(table)
    assert_allclose(np.asarray(result), np.c_[x[::-1] / (rows - 1), x / (rows - 1), x], atol=1e-12)
    assert "names=['a', 'b']" in repr(t)


@pytest.mark.parametrize("name", [*fn.fit.__all__[:-2], "stats"])
def test_every_fit_takes_exclude(name):
    frame = pd.DataFrame({"a": [1, 2, 4], "target": [1, 2, 9], "b": [3, 1, 2]})
    call = getattr(fn.fit, name, fn.stats)
    assert call(frame, exclude="target").names == ("a", "b")
    with pytest.raises(ValueError, match="no columns named 'tagret'"):
        call(frame, exclude="tagret")


@pytest.mark.parametrize(
    "call",
    [
        *(fn.standardize, fn.center, fn.rescale, fn.unit_norm, fn.whiten),
        lambda x, **options: fn.rescale(x, source=(0, 9), **options),
        lambda x, **options: fn.standardize(x, None, **options),
    ],
)
def test_one_call_functions_take_columns(call):
    frame = pd.DataFrame({"a": [1, 2, 4], "target": [1, 2, 9], "b": [3, 1, 2]})
    for result in call(frame, exclude=["target"]), call(frame, columns=["a", "b"]):
        assert_allclose(result[["a", "b"]], call(frame[["a", "b"]].to_numpy()))
        assert result["target"].equals(frame["target"])
    with pytest.raises(ValueError, match="are for tables"):
        call(frame.to_numpy(), exclude=["target"])


@pytest.mark.parametrize("before", [0, 20_000])
def test_identifiers_are_left_unless_named(make, before):
    ids = [1] * before + [2**62 + 1, 2**62 + 2**40]
    table = make({"id": ids, "a": np.arange(len(ids))})
    for call in fn.stats, fn.fit.robust, fn.fit.whiten:
        assert call(table).names == call([table, table]).names == ("a",)
    assert as_dict(fn.standardize(table))["id"] == ids
    assert fn.fit.standard(table, columns=["id"]).names == ("id",)


def test_a_column_with_no_training_values_passes_through(make):
    train, later = make({"a": [0, 2], "b": [np.nan] * 2}), make({"a": [1], "b": [7.0]})
    for t in fn.fit.minmax(train), fn.fit.minmax(fn.stats(train)), fn.fit.piecewise(train):
        assert_allclose(np.asarray(t(later)), [[0.5, 7]])
    assert fn.fit.whiten(train).names == ("a",)
    assert np.isnan(np.asarray(fn.fit.minmax(train, columns=["a", "b"])(later))[0, 1])


def test_decimals_and_columns_that_start_as_none(make):
    chunks = [make({"d": [Decimal("0.5")], "n": [None]}), make({"d": [Decimal("1.5")], "n": [4]})]
    for s in fn.stats(iter(chunks)), fn.Stats().update(chunks[0]).update(chunks[1]):
        assert (s.names, s.mean().tolist()) == (("d", "n"), [1, 4])
    with pytest.raises(TypeError, match="column 'n' holds"):
        fn.stats(iter([chunks[0], make({"d": [1], "n": ["text"]})]))


def test_one_row_with_a_none(make):
    t = fn.fit.minmax(pd.DataFrame({"a": [0, 2], "b": [0, 4]}))
    assert as_dict(t(make({"a": [None], "b": [1]}))) == {"a": [None], "b": [0.25]}
    row = {"b": 1, "k": "x", "a": None}
    assert list(t(row).items()) == [("b", 0.25), ("k", "x"), ("a", None)]
    assert t.inverse(t(row)) == row
    assert fn.stats([row, {"a": 3, "b": 2}]).mean().tolist() == [1.5, 3]


def test_lists(make):
    table = make({"t": [0, 1, 2], "state": [[0, 2], None, [4, 6]], "k": list("xyz")})
    t = fn.fit.minmax(table, columns=["state", "t"])
    assert t.names == ("state[0]", "state[1]", "t")
    assert as_dict(t(table)) == as_dict(table) | {"t": [0, 0.5, 1], "state": [[0, 0], None, [1, 1]]}
    assert t({"state": [2, 3], "t": 1}) == {"state": [0.5, 0.25], "t": 0.5}
    assert t.select("state")({"state": None}) == {"state": None}
    with pytest.raises(ValueError, match="'state' has a list of 3 among lists of 2"):
        t(make({"t": [0, 1], "state": [[0, 2], [4, 6, 8]]}))
    with pytest.raises(ValueError, match="must hold lists like those fitted"):
        t(make({"t": [0], "state": [1]}))


def test_embeddings_stay_one_column(make):
    x = np.random.default_rng(0).normal(size=(30, 4)).astype("f4")
    table = make({"e": list(x)})
    t = fn.fit.whiten(table, columns="e", method="pca", n_components=2)
    assert_array_equal(as_dict(t(table))["e"], t(x))
    assert_array_equal(as_dict(t.inverse(t(table)))["e"], t.inverse(t(x)))
    assert_array_equal(as_dict(fn.unit_norm(table, columns="e"))["e"], fn.unit_norm(x))


def test_statistics_as_a_frame():
    frame = pd.DataFrame({"a": [1.0, 3.0], "b": [5.0, None]})
    expected = {
        "count": [2, 1],
        "mean": [2.0, 5],
        "std": [1.0, 0],
        "min": [1.0, 5],
        "max": [3.0, 5],
    }
    pd.testing.assert_frame_equal(fn.stats(frame).to_frame(), pd.DataFrame(expected, ["a", "b"]))
    x = np.arange(12).reshape(2, 2, 3)
    assert fn.stats(x).to_frame().loc[(1, 2), "max"] == 11
    assert fn.stats(x, None).to_frame()["count"].tolist() == [12]
