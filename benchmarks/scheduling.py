"""How well a call could use many cores, judged on however few there are."""

import time
from typing import NamedTuple
from unittest import mock

import numba

from benchmarks.job import Call
from fastnorm.engines.cpu.runtime import threads


class Scheduling(NamedTuple):
    tasks: int  # in the kernel that takes longest
    serial: float  # the share of all the work that is outside tasks, BLAS and readers included


def scheduling_of(call: Call) -> Scheduling | None:
    """None if it shares no tasks among threads."""
    loop, seconds, tasks = threads._parallel_loop(), dict[int, float](), dict[int, int]()  # noqa: SLF001

    def timed(kernel, first, end, *rest):
        start = time.perf_counter()
        loop(kernel, first, end, *rest)
        seconds[kernel] = seconds.get(kernel, 0) + time.perf_counter() - start
        tasks[kernel] = max(tasks.get(kernel, 0), end)

    with mock.patch.object(threads, "_parallel_loop", return_value=timed):
        start = time.perf_counter()
        result = call()
        outside = time.perf_counter() - start - sum(seconds.values())
    del result  # only now, since freeing it is no part of the call
    if not seconds:
        return None
    inside = sum(seconds.values()) * numba.get_num_threads()
    return Scheduling(tasks[max(seconds, key=seconds.get)], outside / (outside + inside))
