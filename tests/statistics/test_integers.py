"""64-bit integers that float64 cannot tell apart."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from fastnorm.sklearn import MinMaxScaler, RobustScaler, StandardScaler

dd = pytest.importorskip("dask.dataframe")
pl = pytest.importorskip("polars")

NOW = 1_800_000_000 * 10**9
TICKS = NOW + np.arange(1000)
TABLE = {"x": np.arange(1000.0), "t": TICKS}
refused = lambda: pytest.raises(ValueError, match=r"too close together.*subtract an offset")  # noqa: E731


@pytest.mark.parametrize(
    "ticks", [TICKS, TICKS[:50], -TICKS[:50]], ids=["steps", "one", "negative"]
)
@pytest.mark.parametrize(
    "call",
    [
        *(fn.standardize, fn.rescale, fn.fit.standard, fn.fit.robust, fn.fit.whiten),
        *(lambda x: fn.stats(x).std(), lambda x: fn.standardize(x.reshape(-1, 10), 1)),
        *(lambda x, s=s: s().fit(x[:, None]) for s in (StandardScaler, MinMaxScaler, RobustScaler)),
    ],
)
def test_arrays(call, ticks):
    with refused():
        call(ticks)


def test_on_any_engine(backend):
    with refused():
        fn.standardize(backend.put(TICKS[::25].reshape(2, -1).copy()), 1)


@pytest.mark.parametrize("rows", [50, 1000])
@pytest.mark.parametrize("library", [pd, pl])
def test_frames_name_the_column(library, rows):
    frame = library.DataFrame(TABLE)[:rows]
    for call in lambda x: fn.standardize(x, columns=["x", "t"]), StandardScaler().fit:
        with pytest.raises(ValueError, match="feature 't' has integers near"):
            call(frame)


def test_streams_files_and_dask(tmp_path):
    (frame := pd.DataFrame(TABLE)).to_parquet(tmp_path / "x.parquet")
    one_by_one = (TICKS[i : i + 1] for i in range(1000))
    with refused():
        fn.fit.standard(one_by_one)
    for table in tmp_path / "x.parquet", dd.from_pandas(frame, npartitions=3):
        assert fn.fit.standard(table).names == ("x",)
        with refused():
            fn.fit.standard(table, columns=["t"])
    with refused():
        fn.stats(TICKS).save(tmp_path / "s.npz")


def test_what_rounding_does_not_spoil_is_kept():
    assert_allclose(fn.stats(TICKS).mean(), NOW)
    assert_array_equal(fn.standardize(np.full(9, NOW + 1)), 0)
    assert_allclose(fn.standardize(TICKS - TICKS.min()).std(), 1)
    days = [TICKS + day * 86_400 * 10**9 for day in range(3)]
    assert_allclose(fn.stats(days, None).std(), np.std([0, 86_400e9, 2 * 86_400e9]))
    assert_allclose(fn.standardize(np.concatenate(days)).std(), 1)
