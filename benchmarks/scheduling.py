"""How well a call could use many cores, judged on however few there are."""

import time
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numba

from benchmarks.job import Call
from fastnorm.core import prefetch
from fastnorm.engines.cpu.runtime import threads


class Scheduling(NamedTuple):
    tasks: int  # in the kernel that takes longest, or slabs if those do
    serial: float  # the share of all the work that is outside tasks, readers and BLAS's threads too


def scheduling_of(call: Call) -> Scheduling | None:
    """None if it shares no tasks among threads."""
    loop, seconds, tasks = threads._parallel_loop(), dict[int, float](), dict[int, int]()  # noqa: SLF001

    def timed(kernel, first, end, *rest):
        start = time.perf_counter()
        loop(kernel, first, end, *rest)
        seconds[kernel] = seconds.get(kernel, 0) + time.perf_counter() - start
        tasks[kernel] = max(tasks.get(kernel, 0), end)

    def timed_slabs(work, slabs, *rest):
        start = time.perf_counter()
        results = list(prefetch.on_all_threads(work, slabs, *rest))
        seconds[0] = seconds.get(0, 0) + time.perf_counter() - start
        tasks[0] = max(tasks.get(0, 0), len(slabs))
        return results

    pool = SimpleNamespace(threads=prefetch.threads, on_all_threads=timed_slabs)
    with mock.patch.multiple(threads, _parallel_loop=lambda: timed, prefetch=pool):
        start = time.perf_counter()
        result = call()
        outside = time.perf_counter() - start - sum(seconds.values())
    del result  # only now, since freeing it is no part of the call
    if not seconds:
        return None
    inside = sum(seconds.values()) * numba.get_num_threads()
    return Scheduling(tasks[max(seconds, key=seconds.get)], outside / (outside + inside))
