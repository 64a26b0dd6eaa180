"""Marks for missing values, such as "?" or -999."""

import contextlib
import functools
from collections.abc import Iterable
from numbers import Real
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fastnorm.core.dtypes import result_dtype

type Marks = tuple[str, ...]  # a number is kept as its text
type MarksLike = str | float | Iterable[str | float]


def as_marks(missing: MarksLike) -> Marks:
    if type(missing) is tuple and not missing:
        return ()
    several = isinstance(missing, Iterable) and not isinstance(missing, str)
    given = list(cast(Iterable[Any], missing if several else [missing]))
    if isinstance(missing, bytes) or not all(isinstance(each, str | Real) for each in given):
        raise TypeError(f"missing must hold text or numbers, not {missing!r}")
    return joined(tuple(str(each).strip() for each in given))


def joined(*marks: Marks) -> Marks:
    return tuple(dict.fromkeys(each for some in marks for each in some))


@functools.lru_cache(maxsize=32)
def numbers_among(marks: Marks) -> tuple[float, ...]:
    found = set()
    for mark in marks:
        with contextlib.suppress(ValueError), np.errstate(over="ignore"):
            value = float(mark)
            # -999.9 stays a mark after it has been stored as float32. A whole number is exact.
            narrow = float(np.float32(value))
            exact = (value.is_integer() and abs(value) < 2.0**63) or not np.isfinite(narrow)
            found |= {value} if exact or not narrow else {value, narrow}
    return tuple(value for value in found if value == value)


def with_gaps(values: NDArray[Any], marks: Marks) -> NDArray[Any]:
    """A copy with NaN for the marks, or `values` itself if it has none."""
    gaps = np.zeros_like(values, bool)
    for number in numbers_among(marks):
        with np.errstate(over="ignore"):
            stored = values.dtype.type(number) if values.dtype.kind == "f" else number
        if np.isfinite(stored) or np.isinf(number):
            gaps |= values == stored
    if not gaps.any():
        return values
    copy = values.astype(result_dtype(values.dtype))
    np.copyto(copy, np.nan, where=gaps)
    return copy
