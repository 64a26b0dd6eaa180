"""What a row of the benchmark table is."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

OURS, LIMIT = "fastnorm", "limit"
FULL_SIZE = 256 * 2**20
Call = Callable[[], Any]
# Takes the job's input and does any untimed set-up, imports included; returns the call to time,
# or None if it cannot take that input.
Contender = Callable[[Any], Call | None]


class Table(NamedTuple):
    """A random input: as many rows as fit in the size asked for."""

    columns: int
    dtype: str = "float32"
    order: str = "C"

    def make(self, size: int, xp: Any = np) -> Any:
        """`xp` is NumPy or CuPy."""
        rows = max(size // (self.columns * np.dtype(self.dtype).itemsize), 4)
        rng = xp.random.default_rng(0)
        values = rng.standard_normal(rows * self.columns, dtype=np.dtype(self.dtype))
        x = values.reshape(rows, self.columns, order=self.order)
        x *= 0.5 + 1.5 * rng.random(self.columns)
        x += 6 * rng.random(self.columns) - 3
        return x

    def __str__(self) -> str:
        return f"{self.columns:,} column{'s' * (self.columns > 1)}, {self.dtype}, {self.order}"


def _stored(result: Any) -> Any:
    return result.sorted_indices().data if hasattr(result, "nnz") else result


def close_to(reference: Callable[[Any], Any]) -> Callable[[Any, Any], None]:
    """A `check` against a plain function of the input."""
    return lambda x, result: np.testing.assert_allclose(result, reference(x), 1e-4, 1e-4)


@dataclass(frozen=True)
class Job:
    name: str
    inputs: tuple[Any, ...]  # each has `make(size)` and a short `str`
    ours: Contender
    peers: Mapping[str, Contender]
    limit: Contender | None = None
    speedup: float | None = None  # the target over the fastest peer that is right
    slack: float | None = None  # the target: at most this many times the limit
    for_reference: tuple[str, ...] = ()  # peers that are shown but are not part of the target
    threads: int | None = None  # for all contenders, if not all the machine has
    settle: float = 0.02  # seconds for the previous contender's threads to stop spinning
    tolerance: float = 1e-3  # a peer further than this from our answer is wrong
    # Reduces each contender's result to comparable numbers, outside the timing.
    answer: Callable[[Any], Any] = field(default=lambda result: result)
    # Raises if our result is wrong for the input. Needed unless NumPy or scikit-learn is a peer.
    check: Callable[[Any, Any], None] | None = None

    def contenders(self) -> Iterator[tuple[str, Contender]]:
        yield OURS, self.ours
        yield from self.peers.items()
        if self.limit:
            yield LIMIT, self.limit

    def agree(self, ours: Any, theirs: Any) -> bool:
        a, b = (np.asarray(_stored(self.answer(result))) for result in (ours, theirs))
        return a.size == b.size and np.allclose(
            a, b.reshape(a.shape), self.tolerance, self.tolerance, equal_nan=True
        )
