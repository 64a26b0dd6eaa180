"""Letting several fits share their passes over one source.

A fit is any function, and asks for a pass in the middle of its work. So each runs on a thread of
its own, which waits there until all the others have asked too, or have finished.
"""

import functools
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from fastnorm.sources.chunk import Chunk
from fastnorm.sources.source import Source, merge_all


class _Request(NamedTuple):
    summarize: Any
    merge: Any
    answer: Future[Any]


def _summarize_all(functions: Sequence[Any], chunk: Chunk) -> list[Any]:
    chunk.gathered()
    return [summarize(chunk) for summarize in functions]


def _merge_each(functions: Sequence[Any], a: list[Any], b: list[Any]) -> list[Any]:
    return [merge_all(merge, pair) for merge, *pair in zip(functions, a, b, strict=True)]


def run_together(source: Source, fits: Sequence[Callable[[Any], Any]]) -> list[Any]:
    """Each fit is called with a function that stands for `source.fold`."""
    messages = queue.SimpleQueue[_Request | None]()

    def fold(summarize: Any, merge: Any) -> Any:
        messages.put(request := _Request(summarize, merge, Future()))
        return request.answer.result()

    def run(fit: Callable[[Any], Any]) -> Any:
        try:
            return fit(fold)
        finally:
            messages.put(None)

    with ThreadPoolExecutor(len(fits)) as pool:
        results, running, failure = [pool.submit(run, fit) for fit in fits], len(fits), None
        requests: list[_Request] = []
        while running:
            try:
                while len(requests) < running:
                    if message := messages.get():
                        requests.append(message)
                    else:
                        running -= 1
                if requests and not failure:
                    summaries, merges, _ = zip(*requests, strict=True)
                    steps = (
                        functools.partial(_summarize_all, summaries),
                        functools.partial(_merge_each, merges),
                    )
                    for request, found in zip(
                        requests, source.fold(*steps) or [None] * running, strict=True
                    ):
                        request.answer.set_result(found)
            except BaseException as error:  # Ctrl-C too, or the threads would wait for ever
                failure = failure or error
            if len(requests) == running:
                for request in requests:
                    if failure and not request.answer.done():
                        request.answer.set_exception(failure)
                requests = []
    if failure:
        raise failure
    return [result.result() for result in results]
