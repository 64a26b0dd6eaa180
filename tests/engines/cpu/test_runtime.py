"""Threads, forks and signals, each in an interpreter of its own."""

import os
import platform
import sys

import numpy as np
import pytest
import threadpoolctl

import fastnorm
from fastnorm.engines.cpu import selection, strided, tiling
from fastnorm.engines.cpu.runtime import threads
from tests import awkward, reference

PRELUDE = """
import hashlib, multiprocessing, os, numba, numpy as np, fastnorm as fn
x = np.random.default_rng(0).normal(50, 3, (40_001, 20)).astype("f4")
def work(_=None):
    s = fn.stats(x)
    results = s.mean(), s.var(), fn.stats(x, None).var(), fn.fit.standard(s)(x), fn.center(x, 1)
    return hashlib.sha256(b"".join(r.tobytes() for r in results)).hexdigest()
"""
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks a threaded process")


@pytest.fixture(
    params=["workqueue", *(pytest.param(n, marks=pytest.mark.slow) for n in ("omp", "tbb"))]
)
def layer(request, python):
    """The environment that selects a threading layer."""
    libraries = os.pathsep.join([f"{sys.prefix}/lib", os.environ.get("LD_LIBRARY_PATH", "")])
    environment = {
        "NUMBA_THREADING_LAYER": request.param,
        "NUMBA_NUM_THREADS": 3,
        "LD_LIBRARY_PATH": libraries,  # where the tbb wheel puts its library
    }
    probe = "import numba\ntry: numba.get_num_threads()\nexcept ValueError: print('missing')"
    if python(probe, **environment):
        pytest.skip(f"Numba cannot load {request.param} here")
    return environment


def test_many_python_threads(python, layer):
    script = """
from concurrent.futures import ThreadPoolExecutor
shared = fn.Stats()
with ThreadPoolExecutor(8) as pool:
    answers = set(pool.map(work, range(32)))
    list(pool.map(lambda row: shared.update(row[None]), x[:4000]))
print(answers == {work()}, shared.count().min(), numba.threading_layer())
"""
    assert python(PRELUDE + script, **layer) == f"True 4000 {layer['NUMBA_THREADING_LAYER']}"


@needs_fork
def test_forked_workers_finish(python, layer):
    script = """
expected = work()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(work, range(4)).get(100) == [expected] * 4, work() == expected)
"""
    assert python(PRELUDE + script, **layer) == "True True"


@needs_fork
def test_first_use_in_a_child_of_the_users_own_parallel_code(python, layer):
    script = """
numba.njit(parallel=True)(lambda a: (a * a).sum())(x)
if (child := os.fork()) == 0:
    work()
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""
    assert python(PRELUDE + script, **layer) == "0"


def test_same_bits_on_any_number_of_threads(python):
    script = "for n in 1, 2, 5:\n numba.set_num_threads(n); print(work(), numba.get_num_threads())"
    words = python(PRELUDE + script, NUMBA_NUM_THREADS=5).split()
    assert len(set(words[::2])) == 1
    assert words[1::2] == ["1", "2", "5"]


def test_quantiles_of_chunks_are_exact_on_many_threads(python):
    script = """
long = np.random.default_rng(0).normal(size=(2**21, 1)).round(4)
print(np.array_equal(fn.quantiles(np.split(long, 2), [0.1, 0.5]), np.quantile(long, [0.1, 0.5], 0)))
"""
    assert python(PRELUDE + script, NUMBA_NUM_THREADS=5) == "True"


def test_wide_products_on_threads_leave_blas_as_it_was(monkeypatch):
    monkeypatch.setattr("fastnorm.core.prefetch.threads", lambda: 2)
    x = awkward.values((33_000, 130), "f8")
    t = fastnorm.fit.whiten(x[:2000])
    with threadpoolctl.threadpool_limits(2, "blas"):
        before, z = threadpoolctl.threadpool_info(), t(x)
        assert threadpoolctl.threadpool_info() == before
    reference.assert_transformed(z[::99], t(x[::99]))


@needs_fork
def test_a_polars_frame_in_a_forked_worker(python):
    pytest.importorskip("polars")
    script = """
import polars
frame = polars.DataFrame(x[:50].astype(float))
def mean(_=None):
    return fn.stats(frame).mean().tolist()
expected = mean()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(mean).get(60) == expected)
"""
    assert python(PRELUDE + script) == "True"


def test_a_covariance_has_the_same_bits_however_many_threads_there_are(python):
    script = """
for width in 200, 700, 1000:
    wide = np.random.default_rng(0).normal(50, 3, (2500, width)).astype("f4")
    print(hashlib.sha256(fn.stats(wide, cov=True).cov().tobytes()).hexdigest())
"""
    assert python(PRELUDE + script, NUMBA_NUM_THREADS=1) == python(
        PRELUDE + script, NUMBA_NUM_THREADS=40
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs a timer signal")
def test_ctrl_c_stops_work_that_would_take_hours(python):
    script = """
import signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
curve = fn.fit.piecewise(x[:, 0], q=np.linspace(0, 1, 30_000))
for job in fn.stats, lambda a: fn.stats(a, cov=True), lambda a: curve(a[: 2**24]):
    job(np.broadcast_to(x[0], (5, 20)))
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        job(np.broadcast_to(x[0], (2**41, 20)))
    except KeyboardInterrupt:
        print("stopped")
print(work() == work())
"""
    assert python(PRELUDE + script).split() == ["stopped"] * 3 + ["True"]


def test_work_cut_for_ctrl_c_gives_the_same_results(monkeypatch):
    x = awkward.values((300_001, 4), missing=0.01)
    for module in strided, threads, tiling:
        monkeypatch.setattr(module, "BATCH_BYTES", 2**15)
    monkeypatch.setattr(selection, "_SLAB_ELEMENTS", 2**18)
    reference.assert_summary(fastnorm.stats(x), reference.summary(x))
    reference.assert_transformed(fastnorm.standardize(x), reference.standardize(x))
    assert (fastnorm.quantiles(x, 0.3) == np.nanquantile(x.astype(float), 0.3, axis=0)).all()


def test_the_start_method_is_left_to_the_user(python):
    script = "work(); print(multiprocessing.get_start_method(allow_none=True))"
    assert python(PRELUDE + script) == "None"


def test_import_does_nothing(python):
    script = """
        import sys, threading, fastnorm as fn
        print("numba" in sys.modules)
        fn.stats, fn.fit, fn.standardize, fn.load
        from numba.np.ufunc import parallel
        from fastnorm.engines.cpu.runtime import compile
        print(parallel._is_initialized, threading.active_count(), len(compile._loaded))
        print({"numba.cuda", "sklearn", "torch"} & set(sys.modules))
    """
    assert python(script).split() == ["False", "False", "1", "0", "set()"]


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx2,+fma,+f16c"), ("x86-64", "")])
def test_older_processors(python, name, features):
    script = """
        import numpy as np, fastnorm as fn
        from tests import awkward, reference
        for case in awkward.Case((131, 3), 0, "f2", missing=0.1), awkward.Case((9, 21), 1, "u1"):
            x = case.array()
            expected = reference.standardize(x, case.axis)
            reference.assert_transformed(fn.standardize(x, case.axis), expected)
        halves = np.arange(2**16, dtype="u2").view("f2")
        identity = fn.fit.standard([0.0, 1.0], center=False, scale=False)
        np.testing.assert_array_equal(identity(halves, dtype="f8"), halves)
        steps = halves[:0x7C00].astype("f8")
        ties = (steps[1:] + steps[:-1]) / 2
        near = np.concatenate([halves, ties, -ties * (1 + 1e-10), ties * (1 - 1e-10)])
        np.testing.assert_array_equal(identity(near, dtype="f2"), near.astype("f2"))
        print(fn.engines.cpu.simd.vector.LANES)
    """
    assert python(script, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features) == "8"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_jobs_of_mixed_sizes_keep_their_threads(python, layer):
    script = """
        import os, time, numba, numpy as np, fastnorm as fn
        large, small = np.ones((2**14, 64), "f4"), np.ones((2**10, 64), "f4")
        fn.stats(large)
        before = set(os.listdir("/proc/self/task"))
        fn.stats(small), time.sleep(0.1)
        print(before <= set(os.listdir("/proc/self/task")), numba.get_num_threads())
    """
    assert python(script, NUMBA_NUM_THREADS=8, NUMBA_THREADING_LAYER=layer) == "True 8"
