"""Merging behaves like joining the data: in any order, any grouping and any chunk size."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import fastnorm as fn
from tests import reference
from tests.reference import assert_summary

numbers = st.integers(-(10**9), 10**9).map(lambda n: n / 1024) | st.just(np.nan)
tables = st.integers(1, 40).flatmap(lambda rows: arrays(np.float64, (rows, 3), elements=numbers))
offsets = st.sampled_from([0, 1e9])


@given(tables, tables, tables, offsets)
def test_any_order_and_grouping(x, y, z, offset):
    a, b, c = (fn.stats(part + offset) for part in (x, y, z))
    expected = reference.summary(np.concatenate([x, y, z]) + offset)
    for total in (a + b) + c, a + (b + c), c + b + a, sum([a, b, c]):
        assert_summary(total, expected)
    assert_summary(a, reference.summary(x + offset))


@given(tables)
def test_empty_stats_are_the_identity(x):
    s = fn.stats(x)
    for total in s + fn.Stats(), fn.Stats() + s, s + fn.stats(x[:0]), s + fn.stats(x * np.nan):
        np.testing.assert_array_equal([total.mean(), total.var()], [s.mean(), s.var()])


@given(tables, st.data())
def test_any_chunking_with_weights(x, data):
    weights = data.draw(arrays(np.float64, len(x), elements=st.sampled_from([0, 1e-9, 1, 7.5])))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(x)), max_size=5)))
    expected = reference.summary(x, 0, weights[:, None])
    assert_summary(fn.stats(np.split(x, cuts), weights=weights), expected)
    assert_summary(fn.stats(iter(np.split(x, cuts)), weights=np.split(weights, cuts)), expected)


def test_many_single_rows_do_not_drift():
    x = np.sort(np.random.default_rng(0).normal(1e9, 1, (50_000, 1)), axis=0)
    assert_summary(fn.stats(iter(x[:, None]), progress=False), reference.summary(x))
