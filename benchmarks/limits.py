"""The hardware's limits: bare threaded loops over the same bytes."""

import numba
import numpy as np

from benchmarks.job import Call


@numba.njit(parallel=True)
def _read(words: np.ndarray) -> int:
    total = 0
    for i in numba.prange(words.size):
        total += words[i]
    return total


@numba.njit(parallel=True)
def _copy(words: np.ndarray, out: np.ndarray) -> None:
    for i in numba.prange(words.size):
        out[i] = words[i] + 1  # or LLVM would call memcpy


def _words(x: np.ndarray) -> np.ndarray:
    raw = x.ravel("K").view(np.uint8)
    return raw[: raw.size // 8 * 8].view(np.int64)


def read(x: np.ndarray) -> Call:
    words = _words(x)
    return lambda: _read(words)


def copy(x: np.ndarray) -> Call:
    """Into a new array, which pays for its page faults."""
    words = _words(x)
    return lambda: _copy(words, np.empty_like(words))


def copy_into(x: np.ndarray) -> Call:
    words, out = _words(x), np.ones_like(_words(x))
    return lambda: _copy(words, out)


def read_then_copy(x: np.ndarray) -> Call:
    first, second = read(x), copy(x)
    return lambda: (first(), second())
