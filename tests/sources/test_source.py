"""What all sources share, and how data in memory is told apart."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
import fastnorm.sklearn
from fastnorm import sources
from tests import awkward, reference

X = awkward.values((12, 3), "f8")
FRAME = pd.DataFrame(X, index=list("abcdefghijkl"), columns=list("xyz"))
WEIGHTS = pd.Series(np.arange(12.0), FRAME.index)


def test_a_new_kind_of_source_is_one_class(monkeypatch):
    class Pages(sources.Source):
        @staticmethod
        def accepts(data):
            return isinstance(data, dict)

        def pieces(self):
            return self.data.values()

    monkeypatch.setattr(sources, "KINDS", [Pages, *sources.KINDS])
    pages = {1: X[:1], 2: X[1:7], 3: X[7:]}
    expected = reference.summary(X, 0, WEIGHTS.to_numpy()[:, None])
    reference.assert_summary(fn.stats(pages, weights=WEIGHTS), expected)
    assert_array_equal(fn.quantiles(pages, 0.3), np.quantile(X, 0.3, axis=0))
    assert_allclose(np.concatenate([*fn.standardize(pages)]), reference.standardize(X))
    assert_allclose(np.concatenate([*fn.whiten(pages)]), reference.whiten(X, "zca", 0))


@pytest.mark.parametrize(
    "call",
    [fn.stats, fn.fit.standard, fn.fit.robust, fn.fit.whiten, lambda x: fn.quantiles(x, 0.5)],
)
@pytest.mark.parametrize("rows", [list(X), tuple(map(pd.Series, X))], ids=["arrays", "series"])
def test_equal_vectors_could_be_rows_or_a_series(call, rows):
    with pytest.raises(ValueError, match=r"np\.stack.*axis=None"):
        call(rows)


def test_the_ways_out_for_equal_vectors():
    assert_allclose(fn.stats(list(X), None).mean(), X.mean())
    assert_allclose(fn.fit.standard(np.stack(list(X)))(list(X)), fn.standardize(list(X)))


@pytest.mark.parametrize(
    "call",
    [
        *(fn.standardize, fn.whiten, fn.fit.standard(X), fn.Stats().update),
        *(lambda rows: fn.stats([rows]), fastnorm.sklearn.StandardScaler().fit),
        lambda rows: fn.stats([X[0].tolist(), *rows]),
    ],
)
def test_masks_in_a_list_are_not_dropped(call):
    with pytest.raises(ValueError, match=r"masks would be lost; join them with np\.ma\.stack"):
        call(list(np.ma.array(X, mask=X > 43)))


def test_masked_chunks_keep_their_masks():
    x = np.ma.array(X, mask=X > 43)
    reference.assert_summary(fn.stats([x[:5], x[5:]]), reference.summary(x))


def test_an_empty_frame_chooses_the_columns():
    assert fn.stats(FRAME[:0], columns=["z", "x"]).update(FRAME).names == ("z", "x")


@pytest.mark.parametrize("cov", [False, True])
def test_pandas_weights_match_by_label(cov):
    expected = reference.summary(X, 0, WEIGHTS.to_numpy()[:, None])
    halves = [FRAME[:5], FRAME[5:]], [WEIGHTS[:5][::-1], WEIGHTS[5:][::-1]]
    for data, weights in (FRAME, WEIGHTS[::-1]), (FRAME, WEIGHTS[::-1].to_frame()), halves:
        reference.assert_summary(fn.stats(data, weights=weights, cov=cov), expected)


def test_pandas_weights_for_a_series_for_columns_and_for_cells():
    assert_allclose(fn.stats(FRAME["x"], weights=WEIGHTS[::-1]).mean(), X[:, 0] @ WEIGHTS / 66)
    only_z = pd.Series([1, 0, 0], list("zyx"))
    assert_array_equal(fn.stats(FRAME, 1, weights=only_z).mean(), X[:, 2])
    cells = fn.stats(FRAME, weights=FRAME.iloc[::-1, ::-1])
    reference.assert_summary(cells, reference.summary(X, 0, X))


def test_pandas_weights_with_other_labels_are_refused():
    chunks, repeated = [FRAME[:5], FRAME[5:]], FRAME.set_axis([*"aabbccddeeff"])
    for data, weights in (
        (FRAME, WEIGHTS.reset_index(drop=True)),
        (chunks, WEIGHTS[::-1]),
        (repeated, repeated["x"][::-1]),
    ):
        with pytest.raises(ValueError, match=r"different pandas labels.*to_numpy"):
            fn.stats(data, weights=weights)
