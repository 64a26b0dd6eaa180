"""Named kernel arguments: a NamedTuple in Python, 64-bit words in memory, the tuple in a kernel.

Fields are integers, floats or other such tuples. A bool travels as an integer.
"""

import functools
import typing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnorm.core.types import DType

_WORDS: dict[type, Any] = {bool: np.int64, int: np.int64, float: np.float64}


@functools.cache
def layout_of(kind: Any) -> DType:
    fields = typing.get_type_hints(kind).items()
    return np.dtype(_WORDS.get(kind) or [(name, layout_of(each)) for name, each in fields])


def zeros(kind: Any) -> Any:
    """An example, from which Numba can tell the type that kernels see."""
    fields = typing.get_type_hints(kind).values()
    return _WORDS[kind](0) if kind in _WORDS else kind(*map(zeros, fields))


def pack(*values: Any) -> NDArray[Any]:
    """One or more values of one kind, side by side."""
    return np.array(list(values), layout_of(values[0].__class__))
