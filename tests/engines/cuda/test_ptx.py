"""Every kernel family, compiled for an H100 and run as PTX. This needs numba-cuda but no GPU."""

import re
import shutil
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from benchmarks import operations
from fastnorm.arrays.device import from_interface
from fastnorm.core.dtypes import BFLOAT16
from fastnorm.core.layout import canonical, operand_types
from tests import awkward, reference
from tests.ptx.card import plugged_in
from tests.ptx.machine import Machine
from tests.ptx.memory import GlobalMemory, KernelError
from tests.ptx.syntax import parse
from tests.reference import assert_summary, assert_transformed

pytest.importorskip("numba_cuda")
pytestmark = pytest.mark.slow

TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
WHEEL = Path(np.__file__).parent.parent / "nvidia/cu13/bin"
PTXAS = shutil.which("ptxas", path=WHEEL) or shutil.which("ptxas")
X = awkward.values((300, 16))


@pytest.fixture
def card(tmp_path):
    """Whatever it launched must also assemble, with no spills or local memory."""
    with plugged_in() as card:
        yield card
    assert card.launched
    for ptx in set(card.launched) if PTXAS else ():
        (tmp_path / "k.ptx").write_text(ptx)
        command = PTXAS, "-arch=sm_90", "-v", "k.ptx", "-o", "k.cubin"
        report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert set(re.findall(r"(\d+) bytes (?:stack|spill)", report.stderr)) == {"0"}


def loads_whole_vectors(ptx, dtype):
    """Whether some load takes four elements, or sixteen bytes."""
    found = re.findall(r"ld\.global\.(?:v(\d)\.)?[a-z](\d+)", ptx)
    return min(4 * np.dtype(dtype).itemsize, 16) in {int(n or 1) * int(b) // 8 for n, b in found}


@pytest.mark.parametrize("dtype", TYPES)
def test_each_input_type(card, dtype):
    x = awkward.values((300, 64), dtype, missing=0.1)
    assert_summary(s := fn.stats(card.put(x)), reference.summary(x))
    assert_transformed(fn.fit.standard(s)(card.put(x)).memory, reference.standardize(x))
    assert_transformed(fn.standardize(card.put(x), 1).memory, reference.standardize(x, 1))
    reduce, *_, scale, rows = card.launched
    assert all(loads_whole_vectors(ptx, dtype) for ptx in (reduce, scale, rows))
    assert not re.search(r"\b(atom|red)\.\S*f(32|64)", reduce + rows)


def test_bfloat16(card):
    from fastnorm.engines import cuda

    bits = (X.view("u4") >> 16).astype("u2")
    x, out = (from_interface(card.put(a))._replace(dtype=BFLOAT16) for a in (bits, bits * 0))
    values = (bits.astype("u4") << 16).view("f4")
    assert_allclose(cuda.moments(x, None, None, (0,))[1], values.mean(0, "f8"), rtol=1e-13)
    cuda.mapper(fn.linear(np.zeros(16), 0.5).curve_map(False), x, None, out, (0,))(x, None, out)
    assert_array_equal(out.owner.memory, bits + 128)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(4099, 3), (61, 67), (8, 61, 64), (3, 5000)], ids=str)
def test_each_walk(card, axis, shape):
    x, weights = awkward.values(shape, missing=0.1), np.arange(1.0, shape[axis] + 1)
    assert_summary(fn.stats(card.put(x), axis), reference.summary(x, axis))
    spread = np.expand_dims(weights, [a for a in range(len(shape)) if a != axis])
    assert_summary(fn.stats(card.put(x), axis, weights=weights), reference.summary(x, axis, spread))
    assert_transformed(fn.standardize(card.put(x), axis).memory, reference.standardize(x, axis))


@pytest.mark.parametrize("name", ["center", "rescale", "unit_norm"])
@pytest.mark.parametrize(("shape", "axis"), [((40, 64), 0), ((3000, 8), 0), ((40, 2048), 1)])
def test_each_one_call_function(card, name, shape, axis):
    x, function = awkward.values(shape, missing=0.05), getattr(fn, name)
    assert_transformed(function(card.put(x), axis).memory, function(x, axis, dtype="f8"))
    assert card.waits == 1


def test_rows_too_small_for_float32_gains(card):
    x = np.float32([[3e-44, 4e-44, 0, 0], [3, 4, 0, 0]])
    assert_transformed(fn.unit_norm(card.put(x)).memory, reference.unit_norm(x, 1, 2))


def test_overflow_in_a_row_is_an_error(card):
    with pytest.raises(ValueError, match=r"index \(1, 0\)"):
        fn.center(card.put(np.float32([[1, 2, 3, 4], [3e38, -3e38, -3e38, -3e38]])), 1)


@pytest.mark.parametrize(
    "name",
    ["minmax", "maxabs", "log", "atan", "fuzzy", "half_normal", "piecewise", "quantile", "power"],
)
def test_each_curve_and_its_inverse(card, name):
    t = getattr(fn.fit, name)(X)
    assert_transformed(y := t(card.put(X)).memory, t(X, dtype="f8"))
    assert_transformed(t.inverse(card.put(y)).memory, t.inverse(y, dtype="f8"))


def test_normal_scores_in_a_chain(card):
    t = fn.fit.chain(X, ["standard", partial(fn.fit.quantile, to="normal"), "minmax"])
    assert_transformed(y := t(card.put(X)).memory, t(X, dtype="f8"))
    assert len(card.launched) == 1
    assert_transformed(t.inverse(card.put(y)).memory, t.inverse(y, dtype="f8"))


@pytest.mark.parametrize(("dtype", "axis"), [("f4", 0), ("f8", 1), ("u1", 0)])
def test_quantiles(card, dtype, axis):
    x = awkward.values((9001, 3)[:: 1 - 2 * axis], dtype, missing=0.1)
    x.flat[::3], levels = 40, [0.1, 0.5, 0.9]
    expected = np.nanquantile(x.astype(float), levels, axis)
    assert_array_equal(fn.quantiles(card.put(x), levels, axis), expected)


def test_groups(card):
    labels = np.arange(300) % 3
    t = fn.fit.robust(card.put(X), by=labels)
    assert_array_equal(t.center, [np.median(X[labels == g].astype(float), 0) for g in range(3)])
    z = fn.standardize(card.put(X), by=labels).memory
    assert_transformed(z[labels == 2], reference.standardize(X[labels == 2]))


@pytest.mark.parametrize(
    "options", [{"window": 5}, {"by": np.resize([1, np.nan], 300)}], ids=["window", "by"]
)
def test_moving(card, options):
    assert_transformed(
        fn.moving(card.put(X), **options).memory, fn.moving(X, dtype="f8", **options)
    )


@pytest.mark.parametrize(("features", "order"), [(16, "C"), (7, "F"), (60, "C"), (70, "C")])
def test_covariance(card, features, order):
    x, weights = np.asarray(awkward.values((1100, features)), order=order), np.arange(1100) % 3
    assert_allclose(fn.stats(card.put(x), cov=True).cov(), reference.covariance(x), atol=1e-11)
    x[0] = np.nan
    found = fn.stats(card.put(x), weights=weights, cov=True).cov()
    assert_allclose(found, reference.covariance(x[1:], 0, weights[1:]), atol=1e-11)


def test_whitening(card):
    assert_transformed(fn.whiten(card.put(X)).memory, reference.whiten(X, "zca", 0))


def test_wide_products_go_to_the_owners_library(card, monkeypatch):
    from fastnorm.engines.cuda.runtime import lenders

    def adopted(x):
        layout = {"shape": x.shape, "strides": x.strides, "typestr": x.dtype.str}
        interface = {"version": 3, "data": (x.address, False), **layout}
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    monkeypatch.setattr(lenders, "_library_of", lambda x: np)
    monkeypatch.setattr(lenders, "_adopted", adopted)
    x, few = awkward.values((400, 70)), awkward.values((9, 70))
    assert_transformed(fn.whiten(card.put(x)).memory, reference.whiten(x, "zca", 0))
    t = fn.fit.whiten(few, eps=0.1)
    assert_transformed(t(card.put(x)).memory, t(x, dtype="f8"))
    assert not any("product_kernel" in ptx for ptx in card.launched)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("name", ["inception", "torchvision"])
def test_recipes(card, name, dtype):
    x, recipe = awkward.values((2, 45, 61, 3), dtype), fn.image.preset(name, train=True, size=16)
    assert_allclose(recipe(card.put(x), 5).memory, recipe(x, 5), rtol=1e-5, atol=1e-5)


# Quantiles miss theirs, as the manual says.
@pytest.mark.parametrize("budget", operations.BUDGETS, ids=lambda budget: budget.name)
def test_operations_stay_within_a_tenth_of_their_budgets(budget):
    wide, other = operations.counted(budget)
    assert 0 < other <= (1.5 if "quantiles" in budget.name else 1.1) * budget.other
    assert wide <= 1.1 * budget.float64


def test_a_kernel_is_compiled_once_for_all_processes(python, tmp_path):
    script = """
        import numpy as np, fastnorm as fn
        from tests.ptx.card import plugged_in
        with plugged_in() as card:
            from fastnorm.engines.cuda.runtime import launch
            if %d:
                launch.cuda.jit = None
            print(fn.stats(card.put(np.arange(3.0))).mean())
    """
    assert [python(script % cached, NUMBA_CACHE_DIR=tmp_path) for cached in (0, 1)] == ["1.0"] * 2
    assert hasattr(np, "row_stack") == (np.lib.NumpyVersion(np.__version__) < "2.5.0")


def test_the_jit_helpers_in_a_users_kernel():
    from numba import float32, float64

    from fastnorm.engines.cuda.runtime import toolkit
    from tests.test_jit import use_everything

    with plugged_in(), toolkit.numpy_that_numba_cuda_expects():
        signature = float32[::1], float64[:, ::1]
        ptx, _ = toolkit.cuda.compile_ptx(use_everything, signature, cc=(9, 0))
    assert "sqrt.rn.f64" in ptx


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("ld.global.u32 %r1, [%rd1+2];", "misaligned"),
        ("st.global.u32 [%rd1+64], 0;", "out of bounds"),
        ("st.shared.u32 [s], %tid.x; ld.shared.u32 %r1, [s];", "race"),
        ("setp.eq.u32 %p1, %tid.x, 3; @%p1 ret; bar.sync 0;", "different barriers"),
    ],
)
def test_the_runner_notices(body, fault):
    text = (
        ".shared .align 4 .b8 s[4]; .entry k(.param .u64 p) { ld.param.u64 %rd1, [p]; BODY ret; }"
    )
    address = (memory := GlobalMemory()).add(np.zeros(16, "u4")).ctypes.data
    with pytest.raises(KernelError, match=fault):
        Machine(parse(text.replace("BODY", body)), 1, [address], memory).run()


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2**26,), (0,)),
        ((2**24 + 1, 3), (0,)),
        ((2**14, 4096), (0,)),
        ((671, 100_000), (0,)),
        ((2**20, 64), (1,)),
        ((256, 3, 224, 224), (0, 2, 3)),
        ((256, 224, 224, 3), (0, 1, 2)),
    ],
)
def test_the_grid_fills_the_card_with_wide_loads(shape, axes):
    from fastnorm.engines.cuda import grid

    forms = operand_types(np.empty(shape, "f4"), None, None)
    main = grid.plan_launches(canonical(shape, axes, forms), forms, (0, 0), 12 * 132, 4, False)[0]
    assert main.vector == 4
    assert main.grid.tasks >= 6 * 132


def test_a_missing_compiler_is_named(monkeypatch):
    from fastnorm.engines.cuda.runtime import driver

    monkeypatch.setattr(driver.cuda, "is_available", lambda: False)
    monkeypatch.setattr(driver, "driver", SimpleNamespace(is_available=True))
    assert "NVVM" in driver.unavailable()
