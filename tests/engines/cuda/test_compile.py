"""Every kernel, really compiled for an H100. This needs numba-cuda but no GPU."""

import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fastnorm as fn
from fastnorm import engines
from fastnorm.core.dtypes import BFLOAT16
from fastnorm.core.layout import canonical, operand_types
from tests.backends import HostMemoryAsDevice

pytest.importorskip("numba_cuda")
pytestmark = pytest.mark.slow

SM_90 = 9, 0
TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
WHEEL = Path(np.__file__).parent.parent / "nvidia/cu13/bin"
PTXAS = shutil.which("ptxas", path=WHEEL) or shutil.which("ptxas")


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Run a call with launches replaced by compilation, and return each kernel's PTX."""
    if not PTXAS:
        pytest.skip("needs ptxas, from the nvidia-cuda-nvcc wheel")
    from fastnorm.engines.cuda.runtime import driver, simulator

    codegen, dispatcher = (sys.modules[f"numba.cuda.{name}"] for name in ("codegen", "dispatcher"))
    monkeypatch.setattr(
        dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=SM_90)
    )
    monkeypatch.setattr(codegen.CUDACodeLibrary, "_ensure_cc", lambda self, cc=None: SM_90)
    monkeypatch.setattr(dispatcher._Kernel, "bind", lambda self: None)
    monkeypatch.setattr(engines, "_no_gpu", lambda: None)
    for name in HOST_SIDE:
        monkeypatch.setattr(driver, name, getattr(simulator, name))
    monkeypatch.setattr(driver, "multiprocessors", lambda _: 132)
    found = {}

    def build(kernel, device, stream, blocks, *arguments):
        if kernel not in found:
            (overload,) = kernel.specialize(arguments).overloads.values()
            assert overload._codelibrary.get_cubin(SM_90).code.startswith(b"\x7fELF")
            found[kernel] = overload._codelibrary.get_asm_str(SM_90)

    monkeypatch.setattr(driver.Kernel, "launch", build)

    def run(call):
        found.clear()
        with np.errstate(all="ignore"):
            call()
        assert found
        for ptx in found.values():
            (tmp_path / "k.ptx").write_text(ptx)
            command = PTXAS, "-arch=sm_90", "-v", "k.ptx", "-o", "k.cubin"
            report = subprocess.run(
                command, cwd=tmp_path, capture_output=True, text=True, check=True
            )
            assert set(re.findall(r"(\d+) bytes (?:stack|spill)", report.stderr)) == {"0"}
        return list(found.values())

    yield run
    vars(sys.modules["fastnorm.engines.cuda.runtime.memory"]._per_thread).clear()


HOST_SIDE = (
    *("on_device", "current_device", "device_of", "synchronize"),
    *("allocate", "copy_to_device", "copy_to_host"),
)


def device_array(dtype, shape=(4096, 64)):
    from fastnorm.arrays.device import from_interface

    stored = np.zeros(shape, "u2" if dtype == BFLOAT16 else dtype)
    return from_interface(HostMemoryAsDevice(stored))._replace(dtype=np.dtype(dtype))


def moments(x, axis, weights=None):
    from fastnorm.engines.cuda import strided

    return lambda: strided.moments(x, None, weights, (axis,))


def apply(mapping, x, out, axis, checked=False):
    from fastnorm.engines.cuda import strided

    return lambda: strided.apply_map(mapping, x, out, (axis,), checked=checked)


def loads_whole_vectors(ptx, dtype):
    """Whether some load takes four elements, or sixteen bytes."""
    found = re.findall(r"ld\.global\.(?:v(\d)\.)?[a-z](\d+)", ptx)
    return min(4 * np.dtype(dtype).itemsize, 16) in {int(n or 1) * int(b) // 8 for n, b in found}


@pytest.mark.parametrize("dtype", [*TYPES, BFLOAT16], ids=[*TYPES, "bfloat16"])
def test_each_input_type(compiled, dtype):
    from fastnorm.core.dtypes import result_dtype
    from fastnorm.engines.cuda import strided
    from fastnorm.functions import _STANDARD

    x, out = device_array(dtype), device_array(result_dtype(np.dtype(dtype)))
    reduce = compiled(moments(x, 0))[0]
    (scale,) = compiled(apply(fn.fit.standard(np.eye(64)).curve_map(False), x, out, 0))
    (fused,) = compiled(lambda: strided.fit_and_map(_STANDARD.job, x, None, out, (1,)))
    assert all(loads_whole_vectors(ptx, dtype) for ptx in (reduce, scale, fused))
    assert not re.search(r"\b(atom|red)\.\S*f(32|64)", reduce + fused)
    # Float64 is for the values alone: a subtraction and a product each, and never an index.
    arithmetic = set(re.findall(r"\b(add|sub|mul|fma|div|rcp|sqrt)\.\S*f64", scale))
    assert arithmetic == {"sub", "mul"}
    assert dtype in ("i8", "u8") or not re.search(r"cvt\.\S*f64\.[su]64", reduce + scale)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(4096, 64), (4099, 3), (61, 67), (8, 61, 64)], ids=str)
def test_each_walk(compiled, axis, shape):
    x, out = device_array("f4", shape), device_array("f2", shape)
    compiled(moments(x, axis))
    compiled(moments(x, axis, np.ones(shape)))
    compiled(moments(x, axis, np.broadcast_to(np.ones((shape[0], *[1] * len(shape[1:]))), shape)))
    t = fn.fit.minmax(np.zeros(shape), axis, clip=True)
    compiled(apply(t.curve_map(False), x, out, axis, checked=True))


@pytest.mark.parametrize("name", ["center", "rescale", "unit_norm"])
@pytest.mark.parametrize("axis", [0, 1])
def test_each_one_call_function(compiled, name, axis):
    x = HostMemoryAsDevice(np.zeros((64, 64), "f4"))
    compiled(lambda: getattr(fn, name)(x, axis))


@pytest.mark.parametrize(
    "name",
    ["minmax", "maxabs", "log", "atan", "fuzzy", "half_normal", "piecewise", "quantile", "power"],
)
def test_each_curve_and_its_inverse(compiled, name):
    t = getattr(fn.fit, name)(np.arange(1.0, 257).reshape(4, 64))
    x = HostMemoryAsDevice(np.zeros((64, 64), "f4"))
    assert compiled(lambda: t(x))
    assert compiled(lambda: t.inverse(x))


def test_normal_scores_in_a_chain(compiled):
    t = fn.fit.chain(np.eye(64), ["standard", partial(fn.fit.quantile, to="normal"), "minmax"])
    assert len(compiled(lambda: t(HostMemoryAsDevice(np.zeros((64, 64), "f4"))))) == 1
    assert compiled(lambda: t.inverse(HostMemoryAsDevice(np.zeros((64, 64), "f4"))))


@pytest.mark.parametrize("dtype", [*TYPES, BFLOAT16], ids=[*TYPES, "bfloat16"])
def test_the_quantile_kernels(compiled, dtype):
    from fastnorm.engines.cuda import selection
    from fastnorm.formulas.moments import Moments
    from fastnorm.statistics.selection import _root_tree

    x, tree = device_array(dtype), _root_tree(Moments(*fn.stats(np.eye(64)).summary().moments), 4)
    buckets = np.zeros(65, np.int64), np.zeros(65, np.int64), np.zeros(1)
    assert compiled(lambda: selection.histogram(x, None, (0,), tree))
    assert compiled(lambda: selection.collect(x, None, (1,), tree, buckets))


def test_the_kernels_for_groups(compiled):
    x, labels = np.ones((64, 8), "f4"), np.arange(64) % 3
    t = fn.fit.standard(x, by=labels)
    assert len(compiled(lambda: fn.stats(HostMemoryAsDevice(x), by=labels))) == 2
    assert compiled(lambda: t(HostMemoryAsDevice(x), by=labels))


@pytest.mark.parametrize(
    "options", [{"window": 5}, {"by": np.resize([1, np.nan], 64)}], ids=["window", "by"]
)
def test_the_moving_kernels(compiled, options):
    assert compiled(lambda: fn.moving(HostMemoryAsDevice(np.ones((64, 8), "f4")), **options))


def test_the_matrix_product(compiled):
    t = fn.fit.whiten(np.eye(64))
    assert len(compiled(lambda: t(HostMemoryAsDevice(np.zeros((64, 64), "f4"))))) == 3


@pytest.mark.parametrize("dtype", ["u1", "u2", "f2", "f4"])
def test_the_recipe_kernel(compiled, dtype):
    recipe = fn.image.preset("inception", train=True, dtype="f2" if dtype == "u2" else "f4")
    assert compiled(lambda: recipe(HostMemoryAsDevice(np.zeros((9, 9, 3), dtype))))


def test_the_jit_helpers_in_a_users_kernel(compiled):
    from fastnorm.engines.cuda.runtime import driver
    from tests.test_jit import use_everything

    kernel, rows = driver.Kernel(use_everything), np.zeros((6, 8))
    assert compiled(lambda: kernel.launch(0, 0, 1, rows[0].astype("f4"), rows))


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


def test_numpy_is_left_as_it_was(compiled):
    compiled(moments(device_array("f4"), 0))
    assert hasattr(np, "row_stack") == (np.lib.NumpyVersion(np.__version__) < "2.5.0")


def test_a_missing_compiler_is_named(monkeypatch):
    from fastnorm.engines.cuda.runtime import driver

    monkeypatch.setattr(driver.cuda, "is_available", lambda: False)
    monkeypatch.setattr(driver, "driver", SimpleNamespace(is_available=True))
    assert "NVVM" in driver.unavailable()
