"""Running one job: check the answers, then time the contenders in turn."""

import contextlib
import importlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numba

from benchmarks.job import LIMIT, OURS, Call, Job
from benchmarks.scheduling import Scheduling, scheduling_of

_SHORTEST_BATCH = 2e-3
_SLOW = 0.5  # seconds; such a peer is far behind, and is timed only every third round
Clock = Callable[[Call, int], float]


@dataclass
class Result:
    job: Job
    label: str
    seconds: dict[str, float] = field(default_factory=dict)
    wrong: set[str] = field(default_factory=set)
    missing: dict[str, str] = field(default_factory=dict)  # peer: why it has no time
    scheduling: Scheduling | None = None

    @property
    def peers(self) -> dict[str, float]:
        """How many times faster we are than each peer."""
        rivals = (name for name in self.job.peers if name in self.seconds)
        return {name: self.seconds[name] / self.seconds[OURS] for name in rivals}

    @property
    def speedup(self) -> float | None:
        aside = self.wrong.union(self.job.for_reference)
        return min((r for name, r in self.peers.items() if name not in aside), default=None)

    @property
    def slack(self) -> float | None:
        return self.seconds[OURS] / self.seconds[LIMIT] if LIMIT in self.seconds else None


def wall_clock(call: Call, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def event_clock(call: Call, repeats: int) -> float:
    """GPU time on the default stream, which CuPy and PyTorch share."""
    import cupy

    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    cupy.cuda.Device().synchronize()
    start.record()
    for _ in range(repeats):
        call()
    end.record()
    end.synchronize()
    return cupy.cuda.get_elapsed_time(start, end) / 1000 / repeats


@contextlib.contextmanager
def _excusing(result: Result, name: str) -> Iterator[None]:
    """A peer that fails is left out, with its reason."""
    try:
        yield
    except Exception as error:
        if name == OURS:
            raise
        lacks = isinstance(error, ModuleNotFoundError)
        result.missing[name] = (
            f"needs `{error.name}`" if lacks else f"failed: {type(error).__name__}"
        )


def measure(job: Job, source: Any, size: int, rounds: int, clock: Clock = wall_clock) -> Result:
    result, data = Result(job, str(source)), source.make(size)
    calls = {}
    for name, contender in job.contenders():
        with _excusing(result, name):
            if call := contender(data):
                calls[name] = call
    if job.check:
        job.check(data, calls[OURS]())
    with _limited_to(job.threads):
        _race(result, calls, rounds, clock)
        if clock is wall_clock and result.seconds[OURS] < _SLOW:
            time.sleep(job.settle)
            result.scheduling = scheduling_of(calls[OURS])
    return result


@contextlib.contextmanager
def _limited_to(threads: int | None) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        for library in filter(None, (numba, sys.modules.get("torch")) if threads else ()):
            restore.callback(library.set_num_threads, library.get_num_threads())
            library.set_num_threads(threads)
        if threads:
            restore.enter_context(
                importlib.import_module("threadpoolctl").threadpool_limits(1, "blas")
            )
        yield


def _race(result: Result, calls: dict[str, Call], rounds: int, clock: Clock) -> None:
    ours = calls[OURS]()
    for name in calls.keys() - {OURS}:
        with _excusing(result, name):
            theirs = calls[name]()
            if name != LIMIT and not result.job.agree(ours, theirs):
                result.wrong.add(name)
    calls = {name: call for name, call in calls.items() if name not in result.missing}
    samples = {name: [clock(call, 1)] for name, call in calls.items()}
    for turn in range(rounds):
        for name, call in calls.items():
            estimate = samples[name][-1]
            if estimate < _SLOW:
                time.sleep(result.job.settle)
                call()
            elif turn % 3:
                continue
            samples[name].append(clock(call, int(_SHORTEST_BATCH / estimate) + 1))
    result.seconds = {name: statistics.median(times[1:]) for name, times in samples.items()}
