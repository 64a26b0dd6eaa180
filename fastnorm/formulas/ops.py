"""The operations that formulas use beside Python's operators.

Each is a NumPy call when interpreted and a scalar operation when compiled; the CPU engine
adds a vector form.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types

from fastnorm.core.numba_internals import inline

# A float64, a NumPy array of them or a vector register of them; `Flag` is a comparison of two.
type Real = Any
type Flag = Any

INF = math.inf
NAN = math.nan


def formula[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels inline `function`, which stays callable from Python."""
    inline(function, lambda *arguments, **keywords: function)
    return function


def family(make: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that makes formulas. Each is made once, and named by what it was made of."""

    @functools.cache
    @functools.wraps(make)
    def member(*options: Any) -> Any:
        made = formula(make(*options))
        made.made_of = member, *options
        return made

    return member


def _on_scalars(operation: Callable[..., Any], scalar_form: Callable[..., Any]) -> None:
    def choose(*arguments: types.Type) -> Callable[..., Any] | None:
        scalars = all(isinstance(each, types.Number | types.Boolean) for each in arguments)
        return scalar_form if scalars else None

    inline(operation, choose)


def where(condition: Flag, if_true: Real, if_false: Real) -> Real:
    chosen: Any = np.where(condition, if_true, if_false)
    return chosen[()]


def sqrt(x: Real) -> Real:
    return np.sqrt(x)


def log(x: Real) -> Real:
    """For positive x."""
    return np.log(x)


def exp(x: Real) -> Real:
    return np.exp(x)


def expm1(x: Real) -> Real:
    return np.expm1(x)


def atan(x: Real) -> Real:
    return np.arctan(x)


def fma(a: Real, b: Real, c: Real) -> Real:
    """a * b + c for float32 values, rounded once."""
    return np.float32(np.float64(a) * b + c)


def nearest_single(x: Real) -> Real:
    """The nearest float32, as a float64."""
    return np.float64(np.float32(x))


def integer(x: Real) -> int:
    """A whole number that is the same for every value, as a loop needs one."""
    return int(x)


def anywhere(condition: Flag) -> bool:
    """Whether it holds for any of the values at hand. Only for skipping work that has no effect."""
    return bool(np.any(condition))


def pick(rows: Sequence[Real], index: Real) -> Real:
    """`rows[index]`, where each value has an index of its own."""
    if hasattr(rows, "picked"):  # of a transform that is being exported
        return rows.picked(index)
    if not np.ndim(index):
        return rows[int(index)]
    return np.take_along_axis(np.asarray(rows), np.asarray(index, np.intp)[None], axis=0)[0]


def snap(condition: Flag, exact: Real, near: Real) -> Real:
    """`where`, for a choice that only settles a value: an export keeps the gradient of `near`."""
    return (
        near.snapped(condition, exact)
        if hasattr(near, "snapped")
        else where(condition, exact, near)
    )


def _pick_scalar(rows: types.Type, index: types.Type) -> Callable[..., Any] | None:
    return (lambda rows, index: rows[int(index)]) if isinstance(index, types.Number) else None


inline(pick, _pick_scalar)
inline(
    snap,
    lambda condition, exact, near: lambda condition, exact, near: where(condition, exact, near),
)
_on_scalars(fma, lambda a, b, c: a * b + c)  # which NVVM fuses
_on_scalars(nearest_single, lambda x: np.float64(np.float32(x)))
_on_scalars(integer, lambda x: int(x))
_on_scalars(anywhere, lambda condition: condition)
_on_scalars(where, lambda condition, if_true, if_false: if_true if condition else if_false)
_on_scalars(sqrt, lambda x: math.sqrt(x))
_on_scalars(log, lambda x: math.log(x))
_on_scalars(exp, lambda x: math.exp(x))
_on_scalars(expm1, lambda x: math.expm1(x))
_on_scalars(atan, lambda x: math.atan(x))


@formula
def lesser(a: Real, b: Real) -> Real:
    """The minimum, or `b` if either is NaN."""
    return where(a < b, a, b)


@formula
def greater(a: Real, b: Real) -> Real:
    """The maximum, or `b` if either is NaN."""
    return where(a > b, a, b)


@formula
def clip(x: Real, low: Real, high: Real) -> Real:
    """`x` held between two bounds. NaN stays NaN."""
    return lesser(high, greater(low, x))
