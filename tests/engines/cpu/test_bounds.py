"""Kernels check no bounds, so each family runs here between pages that kill the process.

The arrays that the engine makes for itself end at such a page too.
"""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastnorm as fn
from fastnorm import image
from fastnorm.engines.cpu import summaries
from tests import awkward, reference

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
shapes = pytest.mark.parametrize("shape", [(1, 1), (5, 3), (131, 3), (3, 17), (17, 33), (50, 2)])


def fenced_empty(shape, dtype=float, order="C", at_start=False):
    page, size = mmap.PAGESIZE, int(np.prod(shape)) * np.dtype(dtype).itemsize
    end = page + -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, end + page), np.uint8)
    for fence in 0, end:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0) == 0
    return np.ndarray(shape, dtype, memory, page if at_start else end - size, order=order)


@pytest.fixture(params=["start", "end"])
def check(request):
    """`check(function, *arrays)`: it gives the same for copies that start or end at a fence."""

    def fenced(x):
        copy = fenced_empty(x.shape, x.dtype, at_start=request.param == "start")
        copy[...] = x
        return copy

    def run(function, *arrays):
        expected, copies = function(*(x.copy() for x in arrays)), list(map(fenced, arrays))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(np, "empty", fenced_empty)
            patch.setattr(np, "zeros", fenced_empty)  # new pages are zero
            np.testing.assert_array_equal(function(*copies), expected)
        return expected

    return run


@pytest.mark.slow
@shapes
@pytest.mark.parametrize("axis", [0, 1])
def test_moments(check, shape, axis):
    x, weights = awkward.values(shape), np.arange(shape[axis]) + 1.0
    assert_allclose(check(lambda x: fn.stats(x, axis).max(), x), x.max(axis))
    check(lambda x: fn.stats(x, axis).var(), awkward.values(shape, "u1"))
    check(lambda x, w: fn.stats(x, axis, weights=w).var(), x, weights)
    check(lambda x, mask: fn.stats(np.ma.array(x, mask=mask), axis).var(), x, x > 41)


@pytest.mark.parametrize("step", [3, 5, -1])
def test_strided_loads_and_stores(check, step):
    x = awkward.values(64 * abs(step) + 1)
    check(lambda x: fn.standardize(x[::step], out=x[::step]), x)


@shapes
@pytest.mark.parametrize("axis", [0, 1])
def test_maps(check, shape, axis):
    x = awkward.values(shape)
    expected, t = reference.standardize(x, axis), fn.fit.standard(x, axis)
    reference.assert_transformed(check(lambda x: fn.standardize(x, axis, out=x), x), expected)
    reference.assert_transformed(check(lambda x, out: t(x, out=out), x, x), expected)


@shapes
@pytest.mark.slow
@pytest.mark.parametrize("axis", [0, 1])
def test_groups_and_moving_scores(check, monkeypatch, shape, axis):
    monkeypatch.setattr("fastnorm.engines.cpu.moving.SHORTEST_SEGMENT", 4)
    x, labels = awkward.values(shape, "f8"), np.arange(shape[axis]) % 3
    check(lambda x, by: fn.standardize(x, axis, by=by, out=x), x, labels)
    check(lambda x, by: fn.moving(x, axis, window=2, by=by, out=x), x, labels)
    for options in {"window": 2}, {}:
        check(lambda x, out, options=options: fn.moving(x, axis, **options, out=out), x, x)


@pytest.mark.parametrize(("shape", "axis"), [((257, 3), 1), ((259, 17), 1), ((5, 261), 0)])
def test_short_features(check, shape, axis):
    x = awkward.values(shape)
    check(lambda x, out: fn.standardize(x, axis, out=out), x, x)


@shapes
def test_searches_among_knots(check, shape):
    x = awkward.values(shape, "f8")
    check(lambda x: fn.fit.quantile(x)(x * 2 - 40), x)


@pytest.mark.parametrize("features", [1, 9, 17, 1025])
def test_merges_and_rules(check, features):
    moments = fn.stats(awkward.values((4, features))).summary().moments
    check(summaries.merge_moments, moments, moments)
    check(lambda m: summaries.evaluate(fn.fit.rules.minmax, m)[0], moments)


@pytest.mark.parametrize("shape", [(1, 1), (131, 3), (3, 17), (140_001, 1), (17_001, 9)])
@pytest.mark.parametrize("transposed", [False, True])
def test_quantiles(check, shape, transposed):
    x = awkward.values(shape[::-1] if transposed else shape)
    check(lambda x: fn.quantiles(x, [0.1, 0.5], int(transposed)), x)


@pytest.mark.parametrize("shape", [(5, 1), (131, 3), (97, 17), (200, 128), (300, 131)])
def test_matrix_products(check, shape):
    x = awkward.values(shape)
    t = fn.fit.whiten(x)
    check(lambda x, w: fn.stats(x, weights=w, cov=True).cov(), x, np.arange(shape[0]) + 1.0)
    check(lambda x, out: t(x, out=out), x, x)
    check(lambda x, out: t(x.T, out=out.T), x.T, x.T)


@pytest.mark.parametrize("shape", [(1, 1, 3), (7, 5, 3), (9, 43, 3)])
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(("layout", "size"), [("hwc", (4, 17)), ("chw", (11, 3))])
def test_recipes(check, shape, antialias, layout, size):
    recipe = image.Recipe([image.Resize(size, antialias), image.RandomFlip(1)], to_layout=layout)
    x = awkward.values(shape, "u1")
    check(lambda x, out: recipe(x, out=out), x, recipe(x))


@pytest.mark.parametrize("shape", [(1, 1), (17, 5), (300, 33)])
@pytest.mark.parametrize("axis", [0, 1])
def test_sparse_matrices(check, shape, axis):
    dense = awkward.values(shape, "f8")
    x = sparse.csr_array(dense * (dense > 39))

    def work(values, indices, starts):
        matrix = sparse.csr_array(shape)
        matrix.data, matrix.indices, matrix.indptr = values, indices, starts
        scaled = fn.fit.maxabs(matrix, axis)(matrix)
        return [*fn.quantiles(matrix, 0.9, axis), *scaled.data, *fn.unit_norm(matrix, axis).data]

    check(work, x.data, x.indices, x.indptr)
