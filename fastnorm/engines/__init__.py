"""Choosing where the work runs. This is the only importer of `cuda`, and only on demand.

An engine is a module with `moments` and `mapper`. One for data where it lies also has
`fit_and_map`, and one for dense arrays `empty_like`, `tally` and `collect`.
"""

import functools
import importlib
from types import ModuleType

from fastnorm.arrays.columns import Columns
from fastnorm.arrays.containers import Array
from fastnorm.arrays.device import DeviceArray
from fastnorm.arrays.sparse import Compressed
from fastnorm.engines.cpu import columns as columnar
from fastnorm.engines.cpu import products as cpu_products
from fastnorm.engines.cpu import sparse
from fastnorm.engines.cpu import strided as cpu
from fastnorm.engines.cpu.kernels import resample as cpu_resample
from fastnorm.engines.cpu.runtime import threads

# Summaries and the last few candidates for a quantile always live on the host.
evaluate, merge_into, select = cpu.evaluate, cpu.merge_into, cpu.select
on_one_thread, note_blas_call = threads.on_one_thread, threads.note_blas_call
may_have_repeats = sparse.may_have_repeats
_ON_HOST: dict[type, ModuleType] = {Columns: columnar, Compressed: sparse}


@functools.cache
def _no_gpu() -> str | None:
    """Why no GPU can be used, if none can."""
    try:
        from fastnorm.engines.cuda.runtime import gpu
    except ImportError as error:
        return f"{error.name} is missing; install numba-cuda[cu12] or numba-cuda[cu13]"
    return gpu.unavailable()


def describe_gpu() -> str:
    if reason := _no_gpu():
        return f"none ({reason})"
    from fastnorm.engines.cuda.runtime import gpu

    return gpu.describe(gpu.current_device())


def choose(x: Array, device: str | None) -> ModuleType:
    resident = isinstance(x, DeviceArray)
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f"device must be 'cpu', 'cuda' or None, not {device!r}")
    if not resident and device != "cuda":
        return _ON_HOST.get(type(x), cpu)
    if isinstance(x, Compressed):
        raise ValueError("device is 'cuda', but sparse matrices are processed on the CPU only")
    if device == "cpu":
        raise ValueError("device is 'cpu', but the data is on a GPU; copy it to the host first")
    if reason := _no_gpu():
        cause = "the data is on a GPU" if resident else "device is 'cuda'"
        raise ValueError(f"{cause}, but no GPU can be used: {reason}")
    return importlib.import_module(
        f"fastnorm.engines.cuda.{'resident' if resident else 'streamed'}"
    )


def choose_products(x: Array, device: str | None) -> ModuleType:
    """Likewise for matrix products: a module with `comoments`, `multiply` and `as_matrix`."""
    engine = choose(x, device)
    if engine is cpu:
        return cpu_products
    if engine is sparse:
        raise ValueError(
            "covariance and whitening need dense data, since centring fills in a sparse matrix; "
            "pass its rows in dense chunks"
        )
    return (
        importlib.import_module("fastnorm.engines.cuda.products")
        if isinstance(x, DeviceArray)
        else engine
    )


def choose_resampler(x: Array) -> ModuleType:
    """Likewise for image recipes: a module with `readable` and `render`."""
    return (
        cpu_resample
        if choose(x, None) is cpu
        else importlib.import_module("fastnorm.engines.cuda.kernels.resample")
    )
