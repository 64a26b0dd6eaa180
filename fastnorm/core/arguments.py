"""Checks of options and sizes."""

import math
import os
from collections.abc import Sequence
from numbers import Real

import numpy as np

from fastnorm.core.types import Floats


def check_flags(**flags: object) -> None:
    """Anything has a truth value, so `center=5.0` or `clip="no"` would otherwise pass for True."""
    for name, value in flags.items():
        if type(value) is not bool and not isinstance(value, np.bool_):
            raise TypeError(f"{name} must be True or False, not {value!r}")


def non_negative(value: float, argument: str) -> float:
    if not isinstance(value, (float, int, Real)):  # the last is slow to test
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


def increasing(values: Sequence[float], argument: str) -> Floats:
    array = numbers(values, argument)
    if array.ndim != 1 or len(array) < 2 or not (array[1:] > array[:-1]).all():
        raise ValueError(f"{argument} must be two or more increasing numbers, not {values!r}")
    interval(array[[0, -1]].tolist(), f"the ends of {argument}")
    return array


def probabilities(values: object, argument: str) -> Floats:
    array = numbers(values, argument)
    if not array.size:
        raise ValueError(f"{argument} is empty")
    if (outside := ~((array >= 0) & (array <= 1))).any():
        raise ValueError(f"{argument} must be from 0 to 1, not {array[outside][0]:g}")
    return array


def require_memory(size: int, purpose: str) -> None:
    """Refuse at once what could only end with the process being killed."""
    if not hasattr(os, "sysconf"):
        return
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size > installed:
        raise ValueError(
            f"{purpose} would need {size / 2**30:,.1f} GiB of memory, "
            f"and this machine has {installed / 2**30:,.1f} GiB"
        )
