"""`Symbol`: an array that only records what is done to it, so that a formula becomes a program."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastnorm.core.types import Floats, Ints

_UNARY = "negative", "sqrt", "log", "exp", "expm1", "arctan"
_BINARY = "add", "subtract", "multiply", "divide", "bitwise_and"
_COMPARISONS = "less", "less_equal", "greater", "greater_equal", "equal"


class Step(NamedTuple):
    """One operation on float64 arrays or on flags. Axes count from the end."""

    operation: str
    operands: Ints = ()  # earlier steps
    option: Any = None


class Program:
    """Its last step is its result, and `tables` are all the numbers in it."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.tables: list[Floats] = []

    def record(self, operation: str, *operands: Any, option: Any = None) -> "Symbol":
        symbols = [each if isinstance(each, Symbol) else self.table(each) for each in operands]
        self.steps.append(Step(operation, tuple(each.step for each in symbols), option))
        return Symbol(self, len(self.steps) - 1)

    def table(self, values: Any) -> "Symbol":
        self.tables.append(np.array(values, np.float64, order="C"))
        return self.record("table", option=len(self.tables) - 1)


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """Python's operators and `formulas.ops` reach it through NumPy's protocols."""

    def __init__(self, program: Program, step: int) -> None:
        self.program, self.step = program, step

    def then(self, operation: str, *others: Any, option: Any = None) -> "Symbol":
        return self.program.record(operation, self, *others, option=option)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Any:
        name = ufunc.__name__
        if name == "absolute":  # so that at 0 its slope is that of the side that formulas take
            return self.program.record("where", self < 0.0, -self, self)
        if name == "bitwise_and" and not isinstance(operands[1], Symbol):
            return self if operands[1] else False
        if name == "multiply" and any(each is math.inf for each in operands):
            name = "multiply_infinity"
        elif name not in _UNARY + _BINARY + _COMPARISONS:
            return NotImplemented
        return self.program.record(name, *operands)

    def __array_function__(
        self, function: Callable[..., Any], _: Any, operands: Any, __: Any
    ) -> Any:
        if function is np.any:
            return True
        if function is not np.where:
            return NotImplemented
        if isinstance(operands[0], Symbol):
            return self.program.record("where", *operands)
        return operands[1] if operands[0] else operands[2]

    def __getitem__(self, _: tuple[()]) -> "Symbol":
        return self

    def snapped(self, condition: "Symbol", exact: Any) -> "Symbol":
        return self.program.record("snap", condition, exact, self)
