"""The families of curves that a transform can belong to, by the names that files store."""

import functools
import operator
from dataclasses import dataclass, replace

import numpy as np

from fastnorm.core.types import Floats
from fastnorm.engines.jobs import CurveMap, Domain
from fastnorm.formulas import curves, power
from fastnorm.formulas.rules import LARGEST_SCALE

Constants = tuple[float, ...]


def _rising(values: Constants) -> bool:
    return bool(np.isfinite(values).all() and (np.diff(values) > 0).all())


@dataclass(frozen=True)
class Family:
    """A curve and its inverse, whose parameters are each feature's centre and scale."""

    forward: curves.Curve
    inverse: curves.Curve
    constants: int = 0
    domain: Domain | None = None
    inverse_domain: Domain | None = None

    def map(self, inverse: bool, parameters: Floats, constants: Constants) -> CurveMap:
        if inverse:
            return CurveMap(self.inverse, parameters, constants, self.inverse_domain)
        gains = parameters.copy()
        np.reciprocal(gains[1], out=gains[1])  # since dividing is slower
        return CurveMap(self.forward, gains, constants, self.domain)

    def shown(self, rows: Floats) -> dict[str, Floats]:
        """The parameters that users see, by name."""
        return {"center": rows[0, ...], "scale": rows[1, ...]}

    def describe(self, constants: Constants) -> str:
        return f"to={constants}" if constants else ""

    def accepts(self, parameters: Floats, constants: Constants) -> bool:
        """Whether these can be applied. A scale that was set by hand may be negative."""
        if len(parameters) != 2 or len(constants) != self.constants or not _rising(constants):
            return False
        center, scale = parameters[0], abs(parameters[1])
        usable = np.isfinite(center) & (scale >= 1 / LARGEST_SCALE) & (scale <= LARGEST_SCALE)
        return bool((usable | np.isnan(parameters).any(axis=0)).all())


class ShiftedLog(Family):
    def map(self, inverse: bool, parameters: Floats, constants: Constants) -> CurveMap:
        domain = Domain(
            f"above {0 - constants[0]:g}", functools.partial(operator.lt, -constants[0])
        )
        own = super().map(inverse, parameters, constants)
        return own if inverse else replace(own, domain=domain)

    def describe(self, constants: Constants) -> str:
        return f"offset={constants[0]:g}"


def nonzero(exponents: Floats) -> Floats:
    return np.where(abs(exponents) < 1e-100, 1e-100, exponents)


def power_sides(typical: Floats, shift: float) -> Floats:
    """The parameters of `power.signed_log`, as (sides, rows, features)."""
    sides = np.zeros((2, power.SIDE, len(typical)))
    sides[:, 0] = np.maximum([typical, -typical if shift else typical], 0)
    sides[:, 1] = 1 / (sides[:, 0] + shift)
    return sides


@dataclass(frozen=True)
class Power(Family):
    """Its parameters are a centre, a scale, the exponent and a typical value."""

    shift: float = 0.0

    @np.errstate(all="ignore")
    def map(self, inverse: bool, parameters: Floats, constants: Constants) -> CurveMap:
        center, scale, exponent, typical = parameters
        sides, mirrored = power_sides(typical, self.shift), typical < 0
        sides[:, 2] = nonzero(np.array([exponent, exponent - 2]))
        # The side without the typical value has no such divisor, and is joined on at 0.
        main = np.where(mirrored, sides[1, 2], sides[0, 2])
        at_zero = 0 - np.sign(typical) * np.log1p(abs(typical))
        at_zero *= self.shift
        gain, offset = np.minimum(np.exp(main * at_zero), 1e300), np.expm1(main * at_zero) / main
        for side, is_main in zip(sides, (~mirrored, mirrored), strict=True):
            side[3], side[4] = (
                np.where(is_main, 1, gain) / scale,
                (np.where(is_main, 0, offset) - center) / scale,
            )
        rows = np.clip([*sides[0], *sides[1], (offset - center) / scale], -1e300, 1e300)
        if inverse:
            return CurveMap(self.inverse, rows, (self.shift,), self.inverse_domain)
        return CurveMap(self.forward, rows, (self.shift,), self.domain)

    def shown(self, rows: Floats) -> dict[str, Floats]:
        return {"lambdas": rows[2, ...]}

    def accepts(self, parameters: Floats, constants: Constants) -> bool:
        if len(parameters) != 4 or np.isinf(parameters).any():
            return False
        positive = self.shift or not (parameters[3] <= 0).any()
        return bool(positive) and super().accepts(parameters[:2], constants)


@dataclass(frozen=True)
class Polyline(Family):
    """Its parameters are each feature's knots, and its constants the values that they go to."""

    averages_ties: bool = False  # or else a value on tied knots goes to the first of their targets

    def map(self, inverse: bool, parameters: Floats, constants: Constants) -> CurveMap:
        count, targets = len(parameters), np.array(constants)[:, None]
        targets = np.where(np.isnan(parameters), np.nan, targets)
        knots, heights = (targets, parameters) if inverse else (parameters, targets)
        on_knots = heights
        if self.averages_ties and not inverse:
            # Only the first of some tied knots is ever looked up.
            last = np.where(np.diff(knots, axis=0, append=np.inf) > 0, heights, np.inf)
            last = np.minimum.accumulate(last[::-1])[::-1]
            on_knots = np.where(knots == knots[-1], heights[-1], (heights + last) / 2)
            on_knots[0] = heights[0]
        rows = np.concatenate([knots, heights, on_knots])
        return CurveMap(self.inverse if inverse else self.forward, rows, (float(count),))

    def shown(self, rows: Floats) -> dict[str, Floats]:
        return {"knots": rows}

    def describe(self, constants: Constants) -> str:
        return "" if self.averages_ties else super().describe(constants)

    @np.errstate(all="ignore")
    def accepts(self, parameters: Floats, constants: Constants) -> bool:
        if not (2 <= len(parameters) == len(constants) and _rising(constants)):
            return False
        gaps = np.diff(parameters, axis=0)
        return bool((((gaps >= 0) & (gaps < np.inf)).all(0) | np.isnan(parameters).all(0)).all())


_POSITIVE, _UP_TO_ONE = Domain("positive", lambda x: x > 0), Domain("at most 1", lambda y: y <= 1)
_WITHIN_ONE = Domain("from -1 to 1", lambda y: abs(y) <= 1)
_REACHED = Domain("among the results that the curve can reach", lambda y: False)
FAMILIES = {
    "linear": Family(curves.linear, curves.linear_inverse),
    "clipped_linear": Family(curves.clipped_linear, curves.linear_inverse, 2),
    "ratio": Family(curves.ratio, curves.linear_inverse),
    "clipped_ratio": Family(curves.clipped_ratio, curves.linear_inverse),
    "interval": Family(curves.interval, curves.interval_inverse, 2),
    "clipped_interval": Family(curves.clipped_interval, curves.interval_inverse, 2),
    "log": Family(curves.log, curves.log_inverse, domain=_POSITIVE),
    "shifted_log": ShiftedLog(curves.shifted_log, curves.shifted_log_inverse, 1),
    "atan": Family(curves.atan, curves.atan_inverse, inverse_domain=_WITHIN_ONE),
    "fuzzy": Family(curves.fuzzy, curves.fuzzy_inverse),
    "half_normal": Family(
        curves.half_normal, curves.half_normal_inverse, inverse_domain=_UP_TO_ONE
    ),
    "polyline": Polyline(curves.polyline, curves.polyline),
    "uniform": Polyline(curves.polyline, curves.polyline, averages_ties=True),
    "normal": Polyline(curves.normal_polyline, curves.normal_polyline_inverse, averages_ties=True),
    "box-cox": Power(power.power, power.power_inverse, 0, _POSITIVE, _REACHED),
    "yeo-johnson": Power(power.power, power.power_inverse, 0, None, _REACHED, shift=1.0),
}
