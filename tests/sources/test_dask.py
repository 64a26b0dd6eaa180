"""Dask collections, on threads and on a real cluster of processes."""

import os
import signal
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from fastnorm.engines.cpu.runtime import threads
from fastnorm.statistics import selection
from tests import awkward, reference

da, dd, pandas = map(pytest.importorskip, ["dask.array", "dask.dataframe", "pandas"])
X = awkward.values((120, 3, 4), "f8")


@pytest.mark.parametrize("chunks", [(7, -1, -1), (50, 2, 3), ((0, 100, 20), 3, 4)], ids=str)
@pytest.mark.parametrize("axis", [0, (0, 2), (1, 2), None])
def test_arrays_however_they_are_chunked(chunks, axis, monkeypatch):
    monkeypatch.setattr(selection, "MAX_CANDIDATES", 1)
    x = da.from_array(X, chunks)
    reference.assert_summary(fn.stats(x, axis), reference.summary(X, axis))
    assert_array_equal(fn.quantiles(x, [0.2, 0.5], axis), np.quantile(X, [0.2, 0.5], axis))
    for result in fn.fit.minmax(x, axis)(x), fn.rescale(x, axis):
        reference.assert_transformed(result.compute(), reference.rescale(X, axis))
    assert_allclose(fn.unit_norm(x, axis).compute(), fn.unit_norm(X, axis))


def test_weights_covariance_and_whitening():
    x, weights = da.from_array(X, (50, 2, 3)), np.arange(120) % 3
    for given in weights, da.from_array(weights, 11):
        s = fn.stats(x, weights=given, cov=True)
        assert_allclose(s.cov(), reference.covariance(X, 0, weights), atol=1e-12)
    t = fn.fit.whiten(x, method="pca", n_components=5)
    assert t(x).shape == (120, 5)
    assert_allclose(t.inverse(t(x)).compute(), t.inverse(t(X)))


def test_transforms_are_lazy_and_tasks_use_one_thread(monkeypatch):
    monkeypatch.setattr(threads, "_parallel_loop", lambda: pytest.fail("used Numba's threads"))
    seen = []
    blocks = da.ones((400_000, 3), chunks=(200_000, 3))
    x = blocks.map_blocks(lambda block: seen.append(1) or block, meta=np.empty((0, 0)))
    result = fn.fit.minmax([[0, 0, 0], [2, 2, 2]])(x, dtype="f4")
    assert (seen, result.dtype) == ([], np.float32)
    assert_array_equal(fn.stats(result).mean(), 0.5)


def test_data_frames():
    table = pandas.DataFrame(
        {"a": X[:, 0, 0], "name": "n", "b": pandas.array([None, *range(119)], "Int64")}
    )
    frame = dd.from_pandas(table, npartitions=5)
    s = fn.stats(frame)
    assert (s.names, s.count().tolist()) == (("a", "b"), [120, 119])
    assert fn.quantiles(frame, 0.5, columns=["b"]) == 59
    result = fn.fit.standard(frame)(frame[["b", "name", "a"]]).compute()
    assert list(result) == ["b", "name", "a"]
    assert_allclose(result["a"], reference.standardize(X[:, 0, 0]))
    assert_allclose(fn.standardize(frame["a"]).compute(), result["a"])
    with pytest.raises(ValueError, match="has no columns named 'b'"):
        fn.fit.standard(frame)(frame[["a"]])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
def test_a_cluster_that_loses_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    marker = tmp_path / "killed"

    def die_once(block, block_id=None):
        if block_id[0] == 9 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster),
    ):
        x = da.from_array(X, (10, 3, 4)).map_blocks(die_once, meta=np.empty((0, 0, 0)))
        s = fn.stats(x, cov=True)
        assert marker.exists()
        assert_allclose(s.cov(), reference.covariance(X), atol=1e-12)
        assert_allclose(fn.fit.robust(x)(x).compute(), fn.fit.robust(X)(X))


def test_weights_for_a_frame():
    table = pandas.DataFrame(X[:, 0], columns=list("abcd"))
    frame, weights = dd.from_pandas(table, npartitions=5), pandas.Series(np.arange(120.0) % 7)
    expected = reference.summary(X[:, 0], 0, weights.to_numpy()[:, None])
    lazy = [dd.from_pandas(weights, npartitions=n) for n in (3, 5)]
    for given in weights, weights.to_numpy(), da.from_array(weights.to_numpy(), 11), *lazy:
        reference.assert_summary(fn.stats(frame, weights=given), expected)
    with pytest.raises(ValueError, match="different pandas labels"):
        fn.stats(frame, weights=weights[::-1])
    reference.assert_summary(fn.stats(frame, 1), reference.summary(X[:, 0], 1))
    assert_allclose(fn.unit_norm(frame).compute(), fn.unit_norm(table))
