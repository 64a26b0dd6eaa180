"""What the layers above hand to a back end."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fastnorm.core.dtypes import Floats
from fastnorm.core.layout import Ints, Slab, index_at, kept_items
from fastnorm.formulas.curves import Curve, Refusal, infinities, linear, linear_inverse, nothing
from fastnorm.formulas.moments import Lens, itself
from fastnorm.formulas.rules import Rule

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
    refused: Refusal = nothing  # heeded on the CPU only
    # Where a back end keeps what it derives from the above, such as a copy on a GPU.
    prepared: dict[Any, Any] = field(default_factory=dict)

    @functools.cached_property
    def refusing_infinity(self) -> "Mapping":
        return replace(self, refused=infinities, prepared={})

    def of_slab(self, shape: Ints, axes: Ints, slab: Slab) -> "Mapping":
        """The mapping for the features in one slab of an array."""
        table = self.parameters.reshape(-1, *kept_items(shape, axes))
        part = table[:, *kept_items(slab, axes)].reshape(len(table), -1)
        return self if part.size == table.size else replace(self, parameters=part, prepared={})


def centering(center: Floats, gain: Floats | float = 1.0) -> Mapping:
    return Mapping(linear, np.array(np.broadcast_arrays(center, gain)), ())


@dataclass(frozen=True, eq=False)
class Product:
    """A map that mixes features: after(u @ first * gains @ second + skip * u), for u = before(x).

    Without `second`, it is just after(u @ first).
    """

    before: Mapping
    first: Floats
    after: Mapping | None = None
    gains: Floats | float = 1.0
    second: Floats | None = None
    skip: float = 0.0
    mild: bool = False  # whether it is conditioned well enough for float32 products
    prepared: dict[Any, Any] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return int((self.first if self.second is None else self.second).shape[1])

    @functools.cached_property
    def finish(self) -> Mapping:
        return self.after or Mapping(linear_inverse, np.outer([0, 1.0], np.ones(self.width)), ())


class Scaler(NamedTuple):
    """A rule that fits a centre and scale, and the curve that applies them."""

    name: str
    rule: Rule
    curve: Curve
    constants: tuple[float, ...] = ()
    lens: Lens = itself
    complete: bool = False  # whether NaN makes a feature unusable; heeded on the CPU only


class UnusableFeatureError(Exception):
    """A rule could not fit some feature. Fitting in the usual way will say which and why."""


class FaultError(Exception):
    """The finite value at `index` has no finite result, and was left as it was."""

    def __init__(self, index: Ints) -> None:
        super().__init__(index)
        self.index = index

    def within(self, slab: Slab) -> "FaultError":
        """The same fault, indexed in the array that `slab` was cut from."""
        return FaultError(tuple(cut.start + i for cut, i in zip(slab, self.index, strict=False)))


def fault_error(fault: int, address: int, shape: Ints, strides: Ints) -> Exception:
    """The exception for a kernel's report about the output at `address`."""
    if fault == UNUSABLE:
        return UnusableFeatureError()
    return FaultError(index_at(fault - address, shape, strides))


class Faults:
    """Work is finished before its first fault is raised, so that all other results are in place."""

    def __init__(self) -> None:
        self._found: list[FaultError] = []

    @contextlib.contextmanager
    def within(self, slab: Slab) -> Iterator[None]:
        """Keep any fault in this slab of the output for later."""
        try:
            yield
        except FaultError as fault:
            self._found.append(fault.within(slab))

    def raise_first(self) -> None:
        if self._found:
            raise min(self._found, key=lambda fault: fault.index)
