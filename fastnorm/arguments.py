"""Checks of numeric options."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np

from fastnorm.dtypes import Floats


def non_negative(value: float, argument: str) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{argument} must be a number, not {value!r}")
    if not 0 <= value < math.inf:
        raise ValueError(f"{argument} must be finite and not negative, not {value}")
    return float(value)


def numbers(values: object, argument: str) -> Floats:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{argument} must hold numbers, not {values!r}")
    return array.astype(np.float64)


def interval(ends: Sequence[float], argument: str) -> tuple[float, float]:
    array = numbers(ends, argument)
    if array.shape == (2,):
        low, high = array.tolist()
        if 0 < high - low < math.inf:
            return low, high
    raise ValueError(f"{argument} must be two finite numbers, the lower first, not {ends!r}")
