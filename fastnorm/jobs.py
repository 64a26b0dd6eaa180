"""What the layers above hand to a back end."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastnorm.dtypes import Floats
from fastnorm.formulas.curves import Curve
from fastnorm.formulas.rules import Rule


@dataclass(frozen=True, eq=False)
class Mapping:
    """A curve with its parameters: one direction of a transform."""

    curve: Curve
    parameters: Floats  # (rows, features), the features in C order
    constants: tuple[float, ...]
    # Where a back end keeps what it derives from the above, such as a copy on a GPU.
    prepared: dict[Any, Any] = field(default_factory=dict)


class Scaler(NamedTuple):
    """A rule that fits a centre and scale, and the curve that applies them."""

    rule: Rule
    curve: Curve
    constants: tuple[float, ...] = ()


class UnusableFeatureError(Exception):
    """A rule could not fit some feature. Fitting in the usual way will say which and why."""


class FaultError(Exception):
    """The finite value at `index` has no finite result, and was left as it was."""

    def __init__(self, index: tuple[int, ...]) -> None:
        super().__init__(index)
        self.index = index
