"""The hardware's limits: bare threaded loops over the same bytes."""

import numba
import numpy as np

from benchmarks.job import Call
from fastnorm.core.dtypes import result_dtype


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


@numba.njit(parallel=True)
def _fill(out: np.ndarray) -> None:
    for i in numba.prange(out.size):
        out[i] = i


def convert(x: np.ndarray) -> Call:
    """Into a new array of the floats that a transform gives, which can be larger."""
    words, first = x.size * result_dtype(x.dtype).itemsize // 8, read(x)
    return copy(x) if words == x.nbytes // 8 else lambda: (first(), _fill(np.empty(words, int)))


def read_then_copy(x: np.ndarray) -> Call:
    first, second = read(x), copy(x)
    return lambda: (first(), second())
