"""`fastnorm.jit` inside a user's own code."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastnorm import jit
from tests import reference

ROW = np.float32([16000000, np.nan, 16000001, 16000004, 16000001, 16000009, 16000002, 16000000])


def use_everything(row, out):
    first = jit.update(jit.update(jit.empty(), row[0]), 5, 0.0)
    m = jit.merge(first, jit.row_moments(row[1:]))
    out[0, 0], out[0, 1], out[0, 2], out[0, 3] = m.weight, m.low, m.high, jit.mean(m)
    out[0, 4], out[0, 5] = jit.var(m), jit.std(m, 1)
    jit.standardize_row(row, out[1])
    jit.center_row(row, out[2])
    jit.rescale_row(row, out[3], -1, 1)
    jit.unit_norm_row(row, out[4])
    jit.unit_norm_row(row, out[5], 1)


def check(out):
    s = reference.summary(ROW)
    assert_allclose(out[0, :6], [7, s.min, s.max, s.mean, s.var, (s.var * 7 / 6) ** 0.5], 1e-14)
    rows = reference.standardize(ROW), reference.center(ROW), reference.rescale(ROW, to=(-1, 1))
    norms = reference.unit_norm(ROW, 0, 2), reference.unit_norm(ROW, 0, 1)
    assert_allclose(out[1:], [*rows, *norms], rtol=1e-13)


@pytest.mark.parametrize("fastmath", [pytest.param(False, marks=pytest.mark.slow), True])
def test_in_njit(python, fastmath):
    script = f"""
        import numba, numpy as np
        from tests.test_jit import ROW, check, use_everything
        out = np.zeros((6, 8))
        numba.njit(fastmath={fastmath})(use_everything)(ROW, out)
        check(out)
        print("agrees")
    """
    assert python(script) == "agrees"


@pytest.mark.parametrize(
    "where",
    [pytest.param("sim", marks=pytest.mark.simulated), pytest.param("gpu", marks=pytest.mark.gpu)],
)
def test_in_cuda_jit(where, monkeypatch):
    from fastnorm.engines.cuda.runtime import cuda

    out = np.zeros((6, 8))
    if not hasattr(np, "row_stack"):  # numba-cuda needs it to compile any kernel
        monkeypatch.setitem(vars(np), "row_stack", np.vstack)
    cuda.jit(use_everything)[1, 1](ROW, out)
    check(out)


@pytest.mark.parametrize("size", [0, 5e-324, 1e-200, 1e200, 4e307])
def test_unit_norm_row_at_the_extremes(size):
    row = np.array([3, -4]) * size
    numba.njit(lambda row: jit.unit_norm_row(row, row))(row)
    assert_allclose(row, [0.6, -0.8] if size else [0, 0])
