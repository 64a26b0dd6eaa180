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
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numba
import numpy as np
import threadpoolctl
from llvmlite import ir
from numba import prange, types
from numba.extending import intrinsic

from fastnorm.core import prefetch
from fastnorm.core.forks import is_forked
from fastnorm.core.numba_internals import compile_c_function, compiler_lock
from fastnorm.engines.faults import NO_FAULT
from fastnorm.formulas.codec import I64, Builder, Value
from ..simd.vector import primitive
from .compile import machine_code

type Launch = Callable[[tuple[Any, ...]], int]  # from a kernel's arrays to its report

WORKER_BYTES = 128 * 1024  # for less, waking a thread costs more than it saves
PARALLEL_BYTES = 2 * WORKER_BYTES
BATCH_BYTES = 2**27  # a thread's work between returns to Python, which alone can notice Ctrl-C
MOST_TASKS = 1024
_WORD = ctypes.c_int64
_Loop = ctypes.CFUNCTYPE(None, *[_WORD] * 4, ctypes.py_object, ctypes.c_void_p)
_CELL = 128  # bytes, so that no two threads' counters share a cache line

# Held while the pool is in use, since the workqueue layer aborts if two threads enter it. A
# forked child holds it for good: GNU OpenMP's threads, whichever library started them, do not
# survive a fork.
_pool = threading.Lock()
if is_forked():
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


def task_count(size: int) -> int:
    """For work on so many bytes: enough for many cores, and each long enough to cost nothing."""
    return max(min(size // WORKER_BYTES, 128), min(size >> 20, MOST_TASKS), 1)


def workers_for(tasks: int) -> int:
    """A bound on the numbers that a task's `WORKER` takes."""
    return min(tasks, numba.config.NUMBA_NUM_THREADS)


@intrinsic
def _run_task(_: Any, kernel: Any, worker: Any, task: Any, arguments: Any, lowest: Any) -> Any:
    def emit(builder: Builder, kernel: Value, worker: Value, task: Value, *rest: Value) -> None:
        function = builder.inttoptr(kernel, ir.FunctionType(I64, [I64] * 4).as_pointer())
        fault = builder.call(function, [worker, task, builder.add(task, I64(1)), rest[0]])
        with builder.if_then(builder.icmp_signed("!=", fault, I64(NO_FAULT))):
            cell = builder.inttoptr(rest[1], I64.as_pointer())
            builder.atomic_rmw("min", cell, fault, "monotonic")

    return primitive(types.void(*[types.int64] * 5), emit)


@intrinsic
def _take_next(_: Any, counter: Any) -> Any:
    def emit(builder: Builder, counter: Value) -> Value:
        cell = builder.inttoptr(counter, I64.as_pointer())
        return builder.atomic_rmw("add", cell, I64(1), "monotonic")

    return primitive(types.int64(types.int64), emit)


def _share_tasks(
    kernel: int, first: int, end: int, workers: int, arguments: int, cells: int
) -> None:
    """Each worker starts on a stretch of its own, which keeps its data in its cache from call to
    call, and then helps the others. The first cell gets the lowest fault; the rest are counters.
    """
    for worker in prange(workers):
        for turn in range(workers):
            owner = (np.int64(worker) + turn) % workers
            start = first + (end - first) * owner // workers
            stop = first + (end - first) * (owner + 1) // workers
            task = start + _take_next(cells + _CELL * (owner + 1))
            while task < stop:
                _run_task(kernel, worker, task, arguments, cells)
                task = start + _take_next(cells + _CELL * (owner + 1))


@functools.cache
def _parallel_loop() -> Any:
    # Starting Numba's threads fixes multiprocessing's start method, which is the user's to set.
    start_method = multiprocessing.get_start_method(allow_none=True)
    numba.get_num_threads()
    multiprocessing.set_start_method(start_method, force=True)

    def build(_: str) -> Any:
        return compile_c_function(_share_tasks, types.void(*[types.int64] * 6), parallel=True)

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


@functools.cache
def _cells_type(workers: int) -> Any:
    return _WORD * ((workers + 1) * _CELL // 8)


def _run_tasks(kernel: Any, tasks: int, size: int, workers: int, arguments: tuple[Any, ...]) -> int:
    """On Numba's threads or, if they are not free, on this one."""
    batch = max(BATCH_BYTES * tasks // size, 1)
    crowded = size < _BRIEF_BYTES and time.monotonic() < _crowded_until
    if crowded or size < _alone_below.get() or not _pool.acquire(blocking=False):
        firsts = range(0, tasks, batch)
        return min([kernel(0, first, min(first + batch, tasks), arguments) for first in firsts])
    callers = 0
    try:
        loop, fault = _parallel_loop(), NO_FAULT
        # GNU OpenMP ends the threads that a smaller team leaves out, and must start them again.
        if workers < numba.config.NUMBA_NUM_THREADS and numba.threading_layer() != "omp":
            callers = numba.get_num_threads()
            numba.set_num_threads(min(workers, callers))
        batch *= numba.get_num_threads() if batch < tasks else 1
        for first in range(0, tasks, batch):
            cells = _cells_type(workers)(fault)
            loop(kernel.address, first, min(first + batch, tasks), workers, arguments, cells)
            fault = cells[0]
        return fault
    finally:
        _pool.release()
        if callers:
            numba.set_num_threads(callers)


def launcher(kernel: Any, tasks: int, size: int) -> Launch:
    """`size` is the bytes that the kernel reads, or as many as could be read in its time."""
    if tasks > 1 and size >= PARALLEL_BYTES:
        workers = workers_for(min(tasks, size // WORKER_BYTES))
        return functools.partial(_run_tasks, kernel, tasks, size, workers)
    return functools.partial(kernel, 0, 0, tasks)


_blas = functools.cache(lambda: threadpoolctl.ThreadpoolController().select(user_api="blas"))


def side_by_side[Result](
    work: Callable[[Any], Result],
    slabs: Iterable[Any],
    size: int,
    most: int | None = None,
    blas: bool = False,
) -> list[Result]:
    """`map` on up to `most` threads, for slabs that need Python, and have `size` bytes in all.

    Each slab's kernels stay on its thread and, with `blas`, so do its matrix products.
    """
    todo = list(slabs)
    threads = min(prefetch.threads(), len(todo))
    if threads < 2 or size < _alone_below.get() or not _pool.acquire(blocking=False):
        return list(map(work, todo))
    try:
        with _blas().limit(limits=1) if blas else contextlib.nullcontext():
            return list(prefetch.on_all_threads(work, todo, most))
    finally:
        _pool.release()
