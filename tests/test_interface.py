"""Options, error messages and the behaviour of the two public objects."""

import copy

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from tests import awkward

X = awkward.values((6, 3), "f8")


def scale(x, **options):
    return fn.fit.standard(X)(x, **options)


def test_standard_options():
    assert_allclose(fn.fit.standard(X, center=False)(X), X / X.std(axis=0))
    assert_allclose(fn.fit.standard(X, scale=False)(X), X - X.mean(axis=0))
    assert_allclose(fn.fit.standard(X, ddof=1).scale, X.std(axis=0, ddof=1))
    assert_array_equal(fn.fit.standard(X[:1], ddof=1).scale, 1)


def test_stats_bring_their_own_axis():
    s = fn.stats(X, axis=-1)
    assert fn.fit.standard(s).axis == fn.fit.minmax(s, axis=1).axis == (1,)


def test_too_few_values_give_nan():
    s = fn.stats([[1.0, np.nan]])
    assert_array_equal([s.count(), s.var(), s.var(ddof=1)], [[1, 0], [0, np.nan], [np.nan] * 2])
    assert_array_equal(fn.stats(X[:0]).max(), [np.nan] * 3)


def test_a_transform_is_immutable():
    s = fn.stats(X)
    t = fn.fit.standard(s)
    before = t(X)
    s.update(X * 2)
    with pytest.raises(AttributeError, match="immutable"):
        t.center = 0
    with pytest.raises(ValueError, match="read-only"):
        t.scale[0] = 0
    assert_array_equal(t(X), before)


def test_results_and_copies_do_not_alias_the_stats():
    s = fn.stats(X)
    for result in s.count(), s.mean(), s.var(), s.min(), s.max():
        result[...] = 0
    copy.copy(s).update(X + 1)
    sum([s]).update(X + 1)
    assert_allclose(s.mean(), X.mean(axis=0))


def test_reprs():
    s = fn.stats([[0, 1], [4, np.nan]])
    assert repr(s) == "<Stats of data shaped (*, 2), count 1 to 2>"
    assert repr(fn.Stats()) == "<Stats over axis (0,), with no data yet>"
    assert repr(fn.fit.minmax(s, clip=True)) == (
        "<Transform minmax for data shaped (*, 2), center=[0 1], scale=[4 1], "
        "to=(0.0, 1.0), clip=True>"
    )
    assert len(repr(fn.fit.standard(np.eye(500)))) < 300


def test_progress_bar(capsys):
    fn.stats([X, X], progress=True)
    assert "2/2" in capsys.readouterr().err
    fn.stats([X, X])
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fn.stats(X, 2), ValueError, "axis 2 is out of range"),
        (lambda: fn.stats(X, (0, -2)), ValueError, "names an axis twice"),
        (lambda: fn.stats(X, 0.5), TypeError, "axis must be an integer"),
        (lambda: fn.stats(X + 1j), TypeError, "data must hold .* not complex128"),
        (lambda: fn.stats([["a"]]), TypeError, "data must hold"),
        (lambda: fn.stats(None), TypeError, "data must be an array of numbers, not NoneType"),
        (lambda: fn.stats([[1], [2, 3]]), ValueError, "data is not a rectangular array"),
        (lambda: fn.stats(X, device="tpu"), ValueError, "device must be"),
        (lambda: fn.stats([X, X.T]), ValueError, r"shape \(3, 6\), but .* \(\*, 3\)"),
        (lambda: fn.stats([X[0], X]), ValueError, r"shape \(6, 3\), but .* \(\*\)"),
        (lambda: fn.stats([X, X], weights=np.ones(7)), ValueError, "data has more samples"),
        (lambda: fn.stats([X], weights=np.ones(7)), ValueError, "data has 6 samples"),
        (lambda: fn.stats([X, X], weights=[np.ones(6)]), ValueError, "numbers of chunks"),
        (lambda: fn.stats(X) + fn.stats(X[:, :2]), ValueError, "cannot merge .* shapes"),
        (lambda: fn.stats(X) + fn.Stats(1), ValueError, "cannot merge .* axis"),
        (lambda: fn.stats(X).var(-1), ValueError, "ddof must be"),
        (lambda: fn.Stats().mean(), ValueError, "seen no data"),
        (lambda: fn.fit.standard(X[:0]), ValueError, "the data is empty"),
        (lambda: fn.fit.standard(X, ddof=6), ValueError, "count of 6, which must exceed ddof=6"),
        (lambda: fn.fit.standard(fn.stats(X), 1), ValueError, "statistics were taken over"),
        (lambda: fn.fit.minmax(X, to=(1, 0)), ValueError, "to must be two finite numbers"),
        (lambda: fn.rescale(X, source=(0, np.inf)), ValueError, "source must be two finite"),
        (lambda: scale(X.T), ValueError, r"x has shape \(3, 6\), but .* \(\*, 3\)"),
        (lambda: scale(X[:, :1]), ValueError, r"x has shape \(6, 1\)"),
        (lambda: scale(X, dtype=int), TypeError, "dtype must be"),
        (lambda: scale(X, out=[]), TypeError, "out must be an array"),
        (lambda: scale(X, out=np.empty((5, 3))), ValueError, "out has shape"),
        (lambda: scale(X, out=np.empty((6, 3), int)), TypeError, "out must hold floats"),
        (lambda: scale(X, out=X.copy(), dtype="f4"), TypeError, "but out holds float64"),
        (lambda: scale(X, out=np.broadcast_to(X, X.shape)), ValueError, "out is read-only"),
        (lambda: scale(X[1:], out=X[:-1]), ValueError, "out overlaps x"),
        (lambda: scale(X, out=as_strided(X.copy(), strides=(8, 8))), ValueError, "each other"),
        (lambda: scale(np.ma.array(X), out=X.copy()), TypeError, "out must be one too"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_interleaved_out_is_not_an_overlap():
    both = np.stack([X, X], axis=-1)
    assert_array_equal(scale(both[..., 0], out=both[..., 1]), scale(X))
