"""The work that an engine can be given, beside the arrays to do it on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fastnorm.core import records
from fastnorm.core.slabs import kept_items
from fastnorm.core.types import Array, Floats, Ints, Slab
from fastnorm.formulas.curves import Curve, Predicate, composed, linear, linear_inverse, never
from fastnorm.formulas.moments import BOTH_POWERS, Measure, Powers, Wanted, identity
from fastnorm.formulas.pixels import ImagePlan
from fastnorm.formulas.rules import POWERS, Limits, Rule

type Prepared = dict[Any, Any]  # what engines derive from a job, such as a copy on a GPU

_MOST_LAYOUTS = 32


class Domain(NamedTuple):
    """The values that a curve accepts, if it does not accept them all."""

    description: str
    holds: Callable[[float], bool]


@dataclass(frozen=True, eq=False)
class CurveMap:
    """Send each value through a curve, with its own feature's parameters."""

    curve: Curve
    parameters: Floats  # (rows, features), the features in C order
    constants: tuple[float, ...]
    domain: Domain | None = None
    checked: bool = False  # whether to report overflow even if that means waiting for a GPU
    refused: Predicate = never  # heeded on the CPU only
    prepared: Prepared = field(default_factory=dict)
    layouts: Prepared = field(default_factory=dict, init=False)  # likewise, for recent arrays

    def remembered[Plan](self, layout: Any, make: Callable[..., Plan], *arguments: Any) -> Plan:
        """`make(self, *arguments)`, unless that was done lately for the same `layout`."""
        if (plan := self.layouts.get(layout)) is None:
            if len(self.layouts) >= _MOST_LAYOUTS:
                self.layouts.clear()
            plan = self.layouts[layout] = make(self, *arguments)
        return plan

    def of_slab(self, shape: Ints, axes: Ints, slab: Slab) -> "CurveMap":
        """The map for the features in one slab of an array."""
        whole = self.parameters.reshape(-1, *kept_items(shape, axes))
        part = whole[:, *kept_items(slab, axes)].reshape(len(whole), -1)
        return self if part.size == whole.size else replace(self, parameters=part, prepared={})


def fused(first: CurveMap, second: CurveMap) -> CurveMap:
    """Both in one pass, with no rounding between them."""
    curve = composed(first.curve, second.curve, len(first.parameters), len(first.constants))
    parameters = np.concatenate([first.parameters, second.parameters])
    checked = any(each.checked or each.domain for each in (first, second))
    return CurveMap(curve, parameters, first.constants + second.constants, None, checked)


def centering(center: Floats, gain: Floats | float = 1.0) -> CurveMap:
    parameters = np.empty((2, len(center)))
    parameters[0], parameters[1] = center, gain
    return CurveMap(linear, parameters, ())


UNCHANGED = centering(np.zeros(1))  # for data of one feature


@dataclass(frozen=True, eq=False)
class Product:
    """A map that mixes features: after(u @ first * gains @ second + skip * u), for u = before(x).

    Without `second`, it is just after(u @ first).
    """

    before: CurveMap
    first: Floats
    after: CurveMap | None = None
    gains: Floats | float = 1.0
    second: Floats | None = None
    skip: float = 0.0
    # If float32 products may do: a matrix that turns standard normal rows into typical ones of u.
    mixing: Floats | None = None
    prepared: Prepared = field(default_factory=dict)

    @property
    def width(self) -> int:
        return int((self.first if self.second is None else self.second).shape[1])

    @property
    def finish(self) -> CurveMap:
        if "finish" not in self.prepared:
            unchanged = CurveMap(linear_inverse, np.outer([0, 1.0], np.ones(self.width)), ())
            self.prepared["finish"] = self.after or unchanged
        return self.prepared["finish"]


class FitAndMap(NamedTuple):
    """Fit each feature's centre and scale by a rule, and apply them with a curve, in one pass."""

    rule: Rule
    curve: Curve
    constants: tuple[float, ...] = ()
    measure: Measure = identity
    limits: Limits = Limits()

    @property
    def powers(self) -> Powers:
        return POWERS.get(self.rule, BOTH_POWERS)

    @property
    def wanted(self) -> Wanted:
        return Wanted(self.measure, self.powers)


class Alike(NamedTuple):
    """Images that lie `step` bytes apart, and are all treated as the first is."""

    first: ImagePlan
    images: int
    step: int


def packed_plans(runs: Sequence[Alike]) -> Array:
    """An `ImagePlan` for each image."""
    plans = records.pack(*(run.first for run in runs))
    if any(run.images > 1 for run in runs):
        plans = plans.repeat([run.images for run in runs])
        plans["address"] += np.concatenate([np.arange(run.images) * run.step for run in runs])
    return plans
