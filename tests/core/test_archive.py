"""Saving, loading and pickling."""

import contextlib
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays, valid_tuple_axes
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from fastnorm.sklearn import StandardScaler
from tests import awkward, reference

FIXTURES = Path(__file__).parents[1] / "fixtures"
X = awkward.values((20, 2, 3), "f8", missing=0.1)
X[:, 1, 1] = np.nan
FROM_STATS = sorted(
    set(fn.fit.__all__) - {"robust", "piecewise", "quantile", "power", "chain", "each"}
)


@pytest.fixture(params=["file", "pickle"])
def round_trip(request, tmp_path):
    def through_a_file(thing):
        thing.save(tmp_path / "saved")
        assert os.listdir(tmp_path) == ["saved"]
        return fn.load(tmp_path / "saved")

    return through_a_file if request.param == "file" else lambda x: pickle.loads(pickle.dumps(x))


@pytest.mark.parametrize("axis", [0, (0, -1), None])
@pytest.mark.parametrize("first", [None, 0, 7])
def test_loaded_stats_go_on_accumulating(round_trip, axis, first):
    s = fn.Stats(axis) if first is None else fn.stats(X[:first], axis)
    reference.assert_summary(round_trip(s).update(X[first:]), reference.summary(X, axis))


@pytest.mark.parametrize("fit", [fn.fit.standard, lambda x: fn.fit.minmax(x, to=(2, 3), clip=True)])
def test_transforms_come_back_exactly(round_trip, fit):
    t = fit(X)
    before = t(X * 2)
    assert_array_equal(round_trip(t)(X * 2), before)
    assert repr(round_trip(t)) == repr(t)


def test_version_1_files():
    s = fn.load(FIXTURES / "stats-v1.npz")  # rows (1, 10), (3, NaN), (5, 40); weights 1, 2, 0.5
    assert_allclose([s.count(), s.mean(), s.var()], [[3.5, 1.5], [19 / 7, 20], [80 / 49, 200]])
    assert_array_equal(s.update([[0, 50]]).max(), [5, 50])
    t = fn.load(FIXTURES / "minmax-v1.npz")  # fitted to the same, to (-1, 1), with clipping
    assert_allclose(t([[2, 25], [9, 0]]), [[-0.5, 0], [1, -1]], atol=1e-15)


def test_version_1_covariance_and_whitenings():
    rows = np.array([[0, 1], [1, 0], [-1, 0]])
    assert_allclose(
        fn.load(FIXTURES / "covariance-v1.npz").cov(), np.cov(rows.T, ddof=0), atol=1e-15
    )
    assert_allclose(fn.load(FIXTURES / "zca-v1.npz")(rows[1]), [1, -(3**-0.5)])  # with ddof=1
    thin = fn.load(FIXTURES / "thin-zca-v1.npz")  # of the same table transposed
    assert_allclose(thin(rows.T), np.outer([1, -1], [-1, 1, -1]) / 3**0.5)


@pytest.mark.parametrize("name", ["stats-v1.npz", "minmax-v1.npz", "covariance-v1.npz"])
def test_damage_anywhere_is_refused_or_harmless(tmp_path, name):
    whole, path = (FIXTURES / name).read_bytes(), tmp_path / name
    intact = pickle.dumps(fn.load(FIXTURES / name))
    for at in range(0, len(whole), 7):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match=f"cannot load .*{name}"):
            fn.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            loaded = fn.load(path)
        except ValueError:
            continue
        assert pickle.dumps(loaded) == intact


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("stats", {"format": "other"}, "not saved by fastnorm"),
        ("stats", {"version": 3}, "format version 3.*upgrade"),
        ("stats", {"version": "1"}, "'version' has the wrong type"),
        ("stats", {"kind": "model"}, "kind 'model' is unknown"),
        ("stats", {"moments": None}, "'moments' is missing"),
        ("stats", {"shape": [-1, 3]}, r"'moments' has shape \(6, 2\), not \(6, 3\)"),
        ("stats", {"axis": [1]}, "'axis' and 'shape' disagree"),
        ("stats", {"moments": -np.ones((6, 2))}, "no data could give"),
        ("covariance", {"scatter": np.eye(2)}, "'scatter' and 'moments' disagree"),
        ("zca", {"synthesis": np.eye(3)}, "'synthesis' has shape"),
        ("thin-zca", {"scale": np.zeros(3)}, "do not describe a whitening"),
        ("minmax", {"curve": "spline"}, "curve 'spline' is unknown"),
        ("minmax", {"constants": [1.0]}, "do not describe"),
        ("minmax", {"parameters": np.zeros((2, 2))}, "do not describe"),
        ("minmax", {"parameters": np.ones((3, 2))}, "do not describe"),
    ],
)
def test_inconsistent_files(tmp_path, name, change, message):
    with np.load(FIXTURES / f"{name}-v1.npz") as archive:
        members = {k: v for k, v in (dict(archive) | change).items() if v is not None}
    np.savez(tmp_path / "bad.npz", **members)
    with pytest.raises(ValueError, match=message):
        fn.load(tmp_path / "bad.npz")


def test_nothing_in_a_file_is_executed(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.savez(tmp_path / "a.npz", format=np.array(MakesAFolder(), object))
    (tmp_path / "b.npz").write_bytes(pickle.dumps(MakesAFolder()))
    for name in "a.npz", "b.npz":
        with pytest.raises(ValueError, match="cannot load"):
            fn.load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    fn.stats([1, 3]).save(tmp_path / "s.npz")
    other = fn.stats([7])
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        other.save(tmp_path / "s.npz")
    assert os.listdir(tmp_path) == ["s.npz"]
    assert fn.load(tmp_path / "s.npz").mean() == 2


def test_a_repeated_feature_loads(round_trip):
    t = fn.fit.minmax(pd.DataFrame({"a": [0, 4], "b": [1, 3]})).select(["a", "a"])
    assert round_trip(t).names == ("a", "a")
    assert_array_equal(round_trip(t)([1, 2]), [0.25, 0.5])


def by_hand(**attributes):
    scaler = StandardScaler().fit([[0, 0], [2, 2]])
    vars(scaler).update(attributes)
    return scaler.to_transform()


def test_attributes_set_by_hand_load(round_trip):
    assert_array_equal(round_trip(by_hand(scale_=[-2, 1]))([5, 5]), [-2, 4])
    assert_array_equal(round_trip(by_hand(mean_=[np.nan, 1]))([5, 5]), [np.nan, 4])


def test_what_would_not_load_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="cannot save a centre or scale"):
        by_hand(scale_=[np.inf, 1]).save(tmp_path / "t.npz")
    with pytest.raises(ValueError, match="NUL"):
        fn.stats(pd.DataFrame({"a": [1], "a\0": [2]})).save(tmp_path / "s.npz")
    assert not os.listdir(tmp_path)


@given(arrays("f8", array_shapes(min_dims=0, min_side=0, max_side=4)), st.booleans(), st.data())
def test_any_stats_and_what_is_fitted_to_them_load(x, cov, data):
    axis = data.draw(st.none() | valid_tuple_axes(x.ndim))
    things = []
    with contextlib.suppress(ValueError):  # such as a covariance of NaN, or a fit to infinity
        things.append(s := fn.stats(x, axis, cov=cov))
        things.append(s + s)
        things.append(getattr(fn.fit, data.draw(st.sampled_from(FROM_STATS)))(s))
    for thing in things:
        assert repr(pickle.loads(pickle.dumps(thing))) == repr(thing)
