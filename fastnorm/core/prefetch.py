"""Running ahead on other threads, but only so far, so that memory stays bounded."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import Any

import numba

from fastnorm.core.forks import is_forked

_END: Any = object()


def in_order[Item](
    pool: Executor, work: Callable[[Any], Item], inputs: Iterable[Any], ahead: int
) -> Iterator[Item]:
    """Like `pool.map`, with at most `ahead` results under way or waiting."""
    todo, pending = iter(inputs), collections.deque[Future[Item]]()
    try:
        while True:
            more = itertools.islice(todo, ahead - len(pending))
            pending.extend(pool.submit(work, each) for each in more)
            if not pending:
                return
            yield pending.popleft().result()
    finally:
        wait(pending)  # or they could still write to an output after an error was raised


def threads() -> int:
    """As many as Numba would use. Asking could start them, or take a lock that a fork copied."""
    with contextlib.suppress(ValueError):  # until they have started
        if numba.threading_layer() and not is_forked():
            return numba.get_num_threads()
    return numba.config.NUMBA_NUM_THREADS


def on_all_threads[Item](
    work: Callable[[Any], Item], inputs: Iterable[Any], ahead: int | None = None
) -> Generator[Item, None, None]:
    """`map`, in order, with only a few results in memory at once."""
    with ThreadPoolExecutor(threads()) as pool:
        yield from in_order(pool, work, inputs, min(ahead or 2 * threads(), 2 * threads()))


def read_ahead[Item](items: Generator[Item, None, None]) -> Iterator[Item]:
    """Fetch each item on another thread while the one before is in use."""
    with contextlib.closing(items), ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, items, _END)
        while (item := coming.result()) is not _END:
            coming = reader.submit(next, items, _END)
            yield item
