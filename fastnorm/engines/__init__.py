"""Choosing where the work runs. This is the only importer of `cuda`, and only on demand."""

import functools

import numpy as np

from fastnorm.arrays.columns import ColumnMatrix
from fastnorm.arrays.device import DeviceArray
from fastnorm.arrays.sparse import SparseMatrix
from fastnorm.core.groups import Groups, Keys, codes_in
from fastnorm.core.types import Array, Device, Ints
from fastnorm.engines import cpu
from fastnorm.engines.cpu.columns import ColumnsEngine
from fastnorm.engines.cpu.grouped import GroupedEngine
from fastnorm.engines.cpu.moving import MovingEngine as CpuMovingEngine
from fastnorm.engines.cpu.sparse import SparseEngine
from fastnorm.engines.groups import CountsInGroups, WithGroups
from fastnorm.engines.moving import MovingEngine, Scores
from fastnorm.engines.protocol import DenseEngine, DeviceEngine, Engine, StridedEngine

_COLUMNS, _SPARSE = ColumnsEngine(), SparseEngine()


@functools.cache
def _no_gpu() -> str | None:
    """Why no GPU can be used, if none can."""
    try:
        from fastnorm.engines.cuda.runtime import gpu
    except ImportError as error:
        return f"{error.name} is missing; install numba-cuda[cu12] or numba-cuda[cu13]"
    return gpu.unavailable()


def _require_gpu(cause: str) -> None:
    if reason := _no_gpu():
        raise ValueError(f"{cause}, but no GPU can be used: {reason}")


def describe_gpu() -> str:
    if reason := _no_gpu():
        return f"none ({reason})"
    from fastnorm.engines.cuda.runtime import gpu

    return gpu.describe(gpu.current_device())


def choose(x: Array, device: Device = None) -> Engine:
    if not isinstance(x, SparseMatrix):
        return cpu if type(x) is np.ndarray and device is None else choose_dense(x, device)
    if device not in (None, "cpu"):
        raise ValueError(f"device is {device!r}, but sparse matrices are processed on the CPU only")
    return _SPARSE


def choose_grouped(x: Array, keys: Keys, groups: Groups, device: Device = None) -> WithGroups:
    """Its features are those of `groups`, among which the labels in `keys` are looked up."""
    if isinstance(x, DeviceArray):
        choose_dense(x, device)
        return grouped_on_gpu(keys, groups)
    if isinstance(x, SparseMatrix):
        raise TypeError("by needs dense data")
    if device not in (None, "cpu"):
        choose_dense(x, device)
        from fastnorm.engines.cuda.streamed import StreamedGroups

        return StreamedGroups(codes_in(groups, keys), groups.size)
    return GroupedEngine(codes_in(groups, keys), groups.size)


def grouped_on_gpu(keys: Keys, groups: Groups) -> CountsInGroups:
    from fastnorm.engines.cuda import grouped

    return grouped.GroupedEngine(codes_in(groups, keys), groups.size)


def choose_moving(x: Array, scores: Scores, axes: Ints) -> MovingEngine:
    """For a (samples, features) matrix on the host, or any array on a GPU."""
    if not isinstance(x, DeviceArray):
        return CpuMovingEngine(*scores)
    from fastnorm.engines.cuda import moving

    return moving.MovingEngine(scores, axes)


def choose_dense(x: Array, device: Device = None) -> DenseEngine:
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f"device must be 'cpu', 'cuda' or None, not {device!r}")
    if isinstance(x, DeviceArray):
        if device == "cpu":
            raise ValueError("device is 'cpu', but the data is on a GPU; copy it to the host first")
        return choose_strided(x)
    if isinstance(x, SparseMatrix):
        raise ValueError(
            "covariance and whitening need dense data, since centring fills in a sparse matrix; "
            "pass its rows in dense chunks"
        )
    if device != "cuda":
        return _COLUMNS if isinstance(x, ColumnMatrix) else cpu
    _require_gpu("device is 'cuda'")
    from fastnorm.engines.cuda.streamed import StreamedEngine

    return StreamedEngine()


def choose_strided(x: Array) -> StridedEngine:
    """For a NumPy array or a DeviceArray."""
    return on_gpu() if isinstance(x, DeviceArray) else cpu


@functools.cache
def on_gpu() -> DeviceEngine:
    _require_gpu("the data is on a GPU")
    from fastnorm.engines import cuda

    return cuda
