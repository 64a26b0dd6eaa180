"""What only host memory has: masks, memory maps, lists, and errors raised from the data."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, valid_tuple_axes
from numpy.testing import assert_array_equal

import fastnorm as fn
from tests import awkward, reference
from tests.reference import assert_summary, assert_transformed


@pytest.mark.slow
@given(array_shapes(max_dims=4, max_side=9), st.sampled_from(list(awkward.LAYOUTS)), st.data())
def test_any_shape_axis_and_layout(shape, layout, data):
    axis = data.draw(valid_tuple_axes(len(shape), min_size=1))
    x = awkward.LAYOUTS[layout](awkward.values(shape, missing=0.1))
    assert_summary(fn.stats(x, axis), reference.summary(x, axis))
    assert_transformed(fn.standardize(x, axis), reference.standardize(x, axis))


@pytest.mark.parametrize("axis", [0, 1])
def test_masked_arrays(axis):
    values = awkward.values((150, 20))
    x = np.ma.array(values, mask=values > 44)
    x.data[x.mask] = np.inf
    assert_summary(fn.stats(x, axis), reference.summary(x, axis))
    for result in fn.standardize(x, axis), fn.fit.standard(x, axis)(x):
        assert_transformed(result, reference.standardize(x, axis))
        assert_array_equal(result.mask, x.mask)
        assert not np.shares_memory(result.mask, x.mask)


def test_masked_values_survive_in_place():
    x = np.ma.array([1.0, 3.0, 9999.0], mask=[0, 0, 1])
    assert fn.standardize(x, out=x) is x
    assert_array_equal(x.data, [-1, 1, 9999])


def test_a_masked_out_takes_the_inputs_mask():
    out = np.ma.array(np.zeros(3), mask=[1, 0, 0], hard_mask=True)
    fn.standardize(np.ma.array([1.0, 3.0, 9999.0], mask=[0, 0, 1]), out=out)
    assert out.tolist() == [-1, 1, None]


def test_memory_maps(tmp_path):
    x = awkward.values((500, 7))
    np.save(tmp_path / "x.npy", x)
    assert_summary(fn.stats(np.load(tmp_path / "x.npy", mmap_mode="r")), reference.summary(x))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r+")
    fn.standardize(mapped, out=mapped).flush()
    assert_transformed(np.load(tmp_path / "x.npy"), reference.standardize(x))


def test_broadcast_input():
    x = np.broadcast_to(awkward.values(20), (40, 20))
    for axis in 0, 1:
        assert_transformed(fn.standardize(x, axis), reference.standardize(x, axis))


def test_lists_and_scalars():
    assert_array_equal(fn.stats([[1, 2], [3, 6]]).mean(), [2, 4])
    assert fn.stats([np.array([1, 2]), np.array([6])]).mean() == 3
    assert fn.stats(range(5)).mean() == 2
    assert fn.fit.standard([1, 3])(4) == 2


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [9, 100_000])
def test_overflow_names_the_entry_and_keeps_it(order, rows):
    t = fn.fit.standard([[0, 0, 0], [1, 1e-3, 1]])
    x = np.zeros((rows, 3), "f2", order)
    x[-2, 1] = 1000
    with pytest.raises(
        ValueError, match=rf"1000 at index \({rows - 2}, 1\), in feature 1.*float16"
    ):
        t(x, out=x)
    assert x[-2, 1] == 1000
    assert (x == -1).sum() == x.size - 1


def test_overflow_in_one_call_is_an_error():
    with pytest.raises(ValueError, match="too large for float16"):
        fn.rescale(np.arange(3, dtype="f2"), to=(0, 1e6))


@pytest.mark.parametrize("axis", [0, 1])
def test_working_space_does_not_grow_with_the_rows(axis):
    x = awkward.LAYOUTS["reversed"](awkward.values((1_000_000, 4), ">f4"))
    out = fn.standardize(x, axis)
    tracemalloc.start()
    fn.standardize(x, axis, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
