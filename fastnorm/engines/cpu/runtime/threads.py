"""Running a kernel's tasks: the one `prange` loop, and the rules for when it is safe to enter."""

import contextlib
import contextvars
import ctypes
import functools
import math
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import prange, types
from numba.extending import intrinsic

from fastnorm.core.numba_internals import compile_c_function, compiler_lock
from fastnorm.engines.faults import NO_FAULT
from fastnorm.formulas.codec import I64, Builder, Value
from ..simd.vector import primitive
from .compile import machine_code

type Launch = Callable[[tuple[Any, ...]], int]  # from a kernel's arrays to its report

PARALLEL_BYTES = 256 * 1024  # below this, waking threads costs more than it saves
BATCH_BYTES = 2**27  # a thread's work between returns to Python, which alone can notice Ctrl-C
_WORD = ctypes.c_int64
_Loop = ctypes.CFUNCTYPE(None, _WORD, _WORD, _WORD, ctypes.py_object, ctypes.c_void_p)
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
    compiler_lock.release()
    _pool.acquire(blocking=False)


if hasattr(os, "register_at_fork"):
    # A fork during another thread's compilation would leave the child's compiler locked.
    os.register_at_fork(
        before=compiler_lock.acquire,
        after_in_parent=compiler_lock.release,
        after_in_child=_after_fork_in_child,
    )


@intrinsic
def _run_task(_: Any, kernel: Any, task: Any, arguments: Any, lowest_fault: Any) -> Any:
    def emit(builder: Builder, kernel: Value, task: Value, arguments: Value, lowest: Value) -> None:
        function = builder.inttoptr(kernel, ir.FunctionType(I64, [I64] * 3).as_pointer())
        fault = builder.call(function, [task, builder.add(task, I64(1)), arguments])
        builder.atomic_rmw("min", builder.inttoptr(lowest, I64.as_pointer()), fault, "monotonic")

    return primitive(types.void(*[types.int64] * 4), emit)


def _share_tasks(kernel: int, first: int, end: int, arguments: int, lowest_fault: int) -> None:
    for task in prange(end - first):
        _run_task(kernel, first + task, arguments, lowest_fault)


@functools.cache
def _parallel_loop() -> Any:
    # Starting Numba's threads fixes multiprocessing's start method, which is the user's to set.
    start_method = multiprocessing.get_start_method(allow_none=True)
    numba.get_num_threads()
    multiprocessing.set_start_method(start_method, force=True)

    def build(_: str) -> Any:
        return compile_c_function(_share_tasks, types.void(*[types.int64] * 5), parallel=True)

    return _Loop(machine_code("parallel loop", build))


_BLAS_SPIN = 0.1  # seconds
_BRIEF_BYTES = 2**26
_crowded_until = 0.0
_alone_below = contextvars.ContextVar("alone below", default=0.0)


@contextlib.contextmanager
def on_one_thread(below: float = math.inf) -> Iterator[None]:
    """Keep this thread's kernels on it, while another pool, such as BLAS's, has the cores."""
    token = _alone_below.set(max(below, _alone_below.get()))
    try:
        yield
    finally:
        _alone_below.reset(token)


def beside_readers() -> contextlib.AbstractContextManager[None]:
    """While other threads read files, only a long kernel is worth taking cores from them."""
    return on_one_thread(_BRIEF_BYTES)


def note_blas_call() -> None:
    """OpenBLAS's threads now spin for a while, and ours would wait milliseconds for a core."""
    global _crowded_until
    _crowded_until = time.monotonic() + _BLAS_SPIN


def _run_tasks(kernel: Any, tasks: int, size: int, arguments: tuple[Any, ...]) -> int:
    """On Numba's threads or, if they are not free, on this one."""
    batch = max(BATCH_BYTES * tasks // size, 1)
    crowded = size < _BRIEF_BYTES and time.monotonic() < _crowded_until
    if crowded or size < _alone_below.get() or not _pool.acquire(blocking=False):
        firsts = range(0, tasks, batch)
        return min([kernel(first, min(first + batch, tasks), arguments) for first in firsts])
    try:
        loop, fault = _parallel_loop(), _WORD(NO_FAULT)
        batch *= numba.get_num_threads() if batch < tasks else 1
        for first in range(0, tasks, batch):
            loop(kernel.address, first, min(first + batch, tasks), arguments, ctypes.byref(fault))
        return fault.value
    finally:
        _pool.release()


def launcher(kernel: Any, tasks: int, size: int) -> Launch:
    """`size` is the bytes that the kernel reads, or as many as could be read in its time."""
    if tasks > 1 and size >= PARALLEL_BYTES:
        return functools.partial(_run_tasks, kernel, tasks, size)
    return functools.partial(kernel, 0, tasks)
