"""What the layers above hand to a back end."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fastnorm.dtypes import Floats
from fastnorm.formulas.curves import Curve
from fastnorm.formulas.moments import Lens, itself
from fastnorm.formulas.rules import Rule
from fastnorm.layout import Ints, index_at

# A kernel reports the lowest address at which it could not write a result, or one of these.
NO_FAULT = 2**63 - 1
UNUSABLE = -1  # a rule could not fit some feature


class Domain(NamedTuple):
    """The values that a curve accepts, if it does not accept them all."""

    description: str
    holds: Callable[[float], bool]


@dataclass(frozen=True, eq=False)
class Mapping:
    """A curve with its parameters: one direction of a transform."""

    curve: Curve
    parameters: Floats  # (rows, features), the features in C order
    constants: tuple[float, ...]
    domain: Domain | None = None
    checked: bool = False  # whether to report overflow even if that means waiting for a GPU
    # Where a back end keeps what it derives from the above, such as a copy on a GPU.
    prepared: dict[Any, Any] = field(default_factory=dict)

    def with_parameters(self, parameters: Floats) -> "Mapping":
        return replace(self, parameters=parameters, prepared={})


class Scaler(NamedTuple):
    """A rule that fits a centre and scale, and the curve that applies them."""

    name: str
    rule: Rule
    curve: Curve
    constants: tuple[float, ...] = ()
    lens: Lens = itself


class UnusableFeatureError(Exception):
    """A rule could not fit some feature. Fitting in the usual way will say which and why."""


class FaultError(Exception):
    """The finite value at `index` has no finite result, and was left as it was."""

    def __init__(self, index: Ints) -> None:
        super().__init__(index)
        self.index = index


def fault_error(fault: int, address: int, shape: Ints, strides: Ints) -> Exception:
    """The exception for a kernel's report about the output at `address`."""
    if fault == UNUSABLE:
        return UnusableFeatureError()
    return FaultError(index_at(fault - address, shape, strides))
