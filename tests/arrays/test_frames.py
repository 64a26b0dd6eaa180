"""pandas and Polars frames, in and out."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from tests import reference

pl = pytest.importorskip("polars")

SHAPES = [(7, 3), (40_000, 15), (3000, 200)]  # whole; a column at a time; several at a time


@pytest.fixture(params=[pd, pl], ids=["pandas", "polars"])
def library(request):
    return request.param


def scattered(library, shape):
    """A frame whose columns lie apart and differ in type, and the same as a matrix."""
    rng = np.random.default_rng(0)
    kinds = ["f8", "f4", "i4"]
    columns = {f"c{j}": rng.normal(j, 50, shape[0]).astype(kinds[j % 3]) for j in range(shape[1])}
    return library.DataFrame(columns), np.column_stack(list(columns.values()))


@pytest.mark.parametrize("axis", [0, *(pytest.param(a, marks=pytest.mark.slow) for a in (1, None))])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_frame_gives_what_its_matrix_does(library, shape, axis):
    frame, x = scattered(library, shape)
    weights = np.arange(shape[axis or 0]) % 3
    found, expected = (fn.stats(each, axis, weights=weights) for each in (frame, x))
    for name in "count", "mean", "var", "min", "max":
        assert_allclose(getattr(found, name)(), getattr(expected, name)(), rtol=1e-11, atol=1e-12)
    assert found.names == (tuple(frame.columns) if axis == 0 else None)
    assert_allclose(fn.quantiles(frame, [0.1, 0.5], axis), np.quantile(x, [0.1, 0.5], axis))
    for function in fn.standardize, fn.unit_norm, lambda d, axis: fn.fit.minmax(d, axis)(d):
        result = function(frame, axis)
        assert type(result) is type(frame)
        assert list(result.columns) == list(frame.columns)
        reference.assert_transformed(result.to_numpy(), function(x, axis))


@pytest.mark.parametrize("shape", SHAPES)
def test_whitening(library, shape):
    frame, x = scattered(library, shape)
    assert_allclose(fn.whiten(frame), fn.whiten(x), atol=1e-9)
    t = fn.fit.whiten(frame, method="pca")
    components = t(frame)
    assert list(components.columns)[:2] == ["component_1", "component_2"]
    back = t.inverse(components)
    assert list(back.columns) == list(frame.columns)
    assert_allclose(back, x, atol=1e-9)


def test_columns_match_by_name_and_others_pass_through(library):
    train = library.DataFrame(
        {"id": ["a", "b"], "x": [0, 4], "y": [10.0, 30.0], "on": [True, False]}
    )
    t = fn.fit.minmax(train)
    assert t.names == ("x", "y")
    result = t(library.DataFrame({"y": [20.0], "other": [7], "x": [1], "id": ["c"]}))
    assert {name: result[name][0] for name in result.columns} == {
        "y": 0.5,
        "other": 7,
        "x": 0.25,
        "id": "c",
    }
    assert list(result.columns) == ["y", "other", "x", "id"]
    assert_array_equal(t(np.array([1, 20])), [0.25, 0.5])
    assert fn.stats(train, columns=["on", "x"]).mean().tolist() == [0.5, 2]
    assert fn.fit.whiten(train, columns="y").names == ("y",)
    with pytest.raises(ValueError, match="no columns named 'y'"):
        t(train[["x"]])
    with pytest.raises(TypeError, match="column 'id' holds"):
        fn.stats(train, columns=["id"])
    with pytest.raises(ValueError, match=r"none of the columns \['id'\]"):
        fn.stats(train[["id"]])
    with pytest.raises(ValueError, match="feature 'y' contains infinity"):
        fn.standardize(library.DataFrame({"id": ["a"], "x": [1.0], "y": [np.inf]}))


def test_chunks_of_frames_match_by_name(library):
    frame, x = scattered(library, (50, 3))
    chunks = [frame[:1], frame[1:20][["c2", "c0", "c1"]], frame[20:]]
    assert_allclose(fn.stats(iter(chunks), weights=np.ones(50)).mean(), x.mean(0))
    assert_allclose(fn.quantiles(chunks, 0.5, columns=["c2", "c1"]), np.median(x[:, [2, 1]], 0))
    assert_allclose(fn.fit.whiten(chunks)(frame), fn.whiten(x), atol=1e-9)


def test_pandas_keeps_its_index_labels_and_gaps():
    index = pd.Index(["r", "r", "s"], name="row")
    frame = pd.DataFrame(
        {
            0: pd.array([1, None, 3], "Int16"),
            ("a", 1): pd.array([2.0, 4.0, None], "float[pyarrow]"),
            "plain": np.array([np.nan, 0, 8], "f4"),
            "kind": pd.Categorical([1, 2, 1]),
        },
        index,
    )
    before, result = frame.copy(), fn.rescale(frame)
    expected = frame.copy()
    expected[0] = pd.array([0, None, 1], "Float32")
    expected["a", 1] = pd.array([0, 1, None], "float[pyarrow]")
    expected["plain"] = np.array([np.nan, 0, 1], "f4")
    pd.testing.assert_frame_equal(result, expected)
    result.iloc[0, 3] = 2
    pd.testing.assert_frame_equal(frame, before)
    with pytest.raises(ValueError, match="2 columns named 'a'"):
        fn.stats(pd.DataFrame([[1, 2]], columns=["a", "a"]))


def test_polars_keeps_nulls_apart_from_nan():
    frame = pl.DataFrame(
        {"n": [1, None, 3, 2], "f": [np.nan, None, 0.0, 2.0], "d": [Decimal(k) for k in "0124"]}
    )
    result = fn.rescale(frame)
    assert result["n"].to_list() == [0, None, 1, 0.5]
    assert str(result["f"].to_list()) == "[nan, None, 0.0, 1.0]"
    assert result["d"].to_list() == [0, 0.25, 0.5, 1]


def test_series(library):
    series = library.DataFrame({"x": [1.0, None, 3.0]})["x"]
    result = fn.standardize(series)
    assert (type(result), result.name) == (type(series), "x")
    assert_array_equal(result.to_numpy(), [-1, np.nan, 1])
    assert fn.fit.minmax([1.0, 3.0])(series)[2] == 1


def test_a_pandas_row_matches_by_name():
    t = fn.fit.minmax(pd.DataFrame({"x": [0, 4], "y": [10, 30]}))
    assert t(pd.Series({"y": 20, "id": "c", "x": 1})).to_dict() == {"y": 0.5, "id": "c", "x": 0.25}
    assert t(pd.Series([1, 20])).tolist() == [0.25, 0.5]


def test_out_is_an_array_even_one_under_the_frame():
    x = np.asfortranarray(np.random.default_rng(0).random((300_000, 2)))
    frame = pd.DataFrame({"a": x[:, 1], "b": x[:, 0]}, copy=False)
    expected = fn.standardize(x[:, ::-1])
    assert_allclose(fn.standardize(frame, out=x), expected)
    with pytest.raises(TypeError, match="out must be an array, not DataFrame"):
        fn.standardize(frame, out=frame)


def test_an_overflow_names_its_row_and_column(library):
    frame, x = scattered(library, SHAPES[1])
    x[33_333, 4] = 1e30
    with pytest.raises(ValueError, match=r"index \(33333, 4\), in feature 'c4'"):
        fn.fit.standard(frame)(
            library.DataFrame(dict(zip(frame.columns, x.T.copy(), strict=True))), dtype=np.float16
        )


@pytest.mark.parametrize("blocks", ["one", "many"])
def test_no_copy_but_the_result(blocks, monkeypatch):
    monkeypatch.setattr("fastnorm.core.prefetch.threads", lambda: 2)  # each holds a slab
    frame, x = scattered(pd, (500_000, 12))
    frame = pd.DataFrame(x) if blocks == "one" else frame.assign(text="a")
    for call, allowed in (fn.stats, 0.1), (fn.standardize, 1.1), (fn.unit_norm, 1.3):
        call(frame)
        tracemalloc.start()
        call(frame)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < allowed * x.nbytes
