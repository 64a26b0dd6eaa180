"""The one `prange` loop, and the rules for when it is safe to enter."""

import contextlib
import contextvars
import ctypes
import functools
import multiprocessing
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import prange, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from fastnorm.engines.cpu.runtime.cache import machine_code
from fastnorm.engines.cpu.simd.vector import primitive
from fastnorm.engines.jobs import NO_FAULT
from fastnorm.formulas.codec import I64, Builder, Value

_LOOP_SIGNATURE = types.void(types.int64, types.int64, types.int64, types.int64)
_Loop = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.py_object, ctypes.c_void_p)
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


def _was_forked() -> bool:
    """Whether this process was forked before this module was imported."""
    status = Path("/proc/self/stat")
    if not status.exists():
        return False
    return bool(int(status.read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)


# Held while the pool is in use, since the workqueue layer aborts if two threads enter it. A
# forked child holds it for good: GNU OpenMP's threads, whichever library started them, do not
# survive a fork.
_pool = threading.Lock()
if _was_forked():
    _pool.acquire()


def _after_fork_in_child() -> None:
    global_compiler_lock.release()
    _pool.acquire(blocking=False)


if hasattr(os, "register_at_fork"):
    # A fork during another thread's compilation would leave the child's compiler locked.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=_after_fork_in_child,
    )


@intrinsic
def _run_task(_: Any, kernel: Any, task: Any, arguments: Any, lowest_fault: Any) -> Any:
    def emit(builder: Builder, kernel: Value, task: Value, arguments: Value, lowest: Value) -> None:
        function = builder.inttoptr(kernel, ir.FunctionType(I64, [I64] * 3).as_pointer())
        fault = builder.call(function, [task, builder.add(task, I64(1)), arguments])
        builder.atomic_rmw("min", builder.inttoptr(lowest, I64.as_pointer()), fault, "monotonic")

    return primitive(_LOOP_SIGNATURE, emit)


def _share_tasks(kernel: int, tasks: int, arguments: int, lowest_fault: int) -> None:
    for task in prange(tasks):
        _run_task(kernel, task, arguments, lowest_fault)


@functools.cache
def _parallel_loop() -> Any:
    # Starting Numba's threads fixes multiprocessing's start method, which is the user's to set.
    start_method = multiprocessing.get_start_method(allow_none=True)
    numba.get_num_threads()
    multiprocessing.set_start_method(start_method, force=True)
    build = numba.cfunc(_LOOP_SIGNATURE, parallel=True, _nrt=False)
    return _Loop(machine_code("parallel loop", lambda _: build(_share_tasks)))


_BLAS_SPIN = 0.1  # seconds
_BRIEF_BYTES = 2**26
_crowded_until = 0.0
_alone = contextvars.ContextVar("alone", default=False)


@contextlib.contextmanager
def on_one_thread() -> Iterator[None]:
    """Keep this thread's kernels on it, while another pool, such as BLAS's, has the cores."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def note_blas_call() -> None:
    """OpenBLAS's threads now spin for a while, and ours would wait milliseconds for a core."""
    global _crowded_until
    _crowded_until = time.monotonic() + _BLAS_SPIN


def run_in_parallel(kernel: Any, tasks: int, size: int, arguments: tuple[Any, ...]) -> int:
    """Run a kernel's tasks on Numba's threads or, if they are not free, on this one."""
    crowded = size < _BRIEF_BYTES and time.monotonic() < _crowded_until
    if crowded or _alone.get() or not _pool.acquire(blocking=False):
        return int(kernel(0, tasks, arguments))
    try:
        fault = ctypes.c_int64(NO_FAULT)
        _parallel_loop()(kernel.address, tasks, arguments, ctypes.byref(fault))
        return fault.value
    finally:
        _pool.release()
