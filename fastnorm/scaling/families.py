"""The families of curves that a transform can belong to, by the names that files store."""

from dataclasses import dataclass

import numpy as np

from fastnorm.core.types import Floats
from fastnorm.engines.jobs import CurveMap, Domain
from fastnorm.formulas import curves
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

    def maps(self, parameters: Floats, constants: Constants) -> tuple[CurveMap, CurveMap]:
        gains = parameters.copy()
        np.reciprocal(gains[1], out=gains[1])  # since dividing is slower
        forward = CurveMap(self.forward, gains, constants, self.domain)
        return forward, CurveMap(self.inverse, parameters, constants, self.inverse_domain)

    def accepts(self, parameters: Floats, constants: Constants) -> bool:
        """Whether these can be applied. A scale that was set by hand may be negative."""
        if len(parameters) != 2 or len(constants) != self.constants or not _rising(constants):
            return False
        center, scale = parameters[0], abs(parameters[1])
        usable = np.isfinite(center) & (scale >= 1 / LARGEST_SCALE) & (scale <= LARGEST_SCALE)
        return bool((usable | np.isnan(parameters).any(axis=0)).all())


class Polyline(Family):
    """Its parameters are each feature's knots, and its constants the values that they go to."""

    def maps(self, parameters: Floats, constants: Constants) -> tuple[CurveMap, CurveMap]:
        targets = np.where(np.isnan(parameters), np.nan, np.array(constants)[:, None])
        return self._through(parameters, targets), self._through(targets, parameters)

    @np.errstate(all="ignore")
    def _through(self, knots: Floats, values: Floats) -> CurveMap:
        rows = np.empty((3 * len(knots) - 1, knots.shape[1]))
        # A shade steep, so that each segment reaches its end exactly. Tied knots make a step.
        slopes = np.diff(values, axis=0) / abs(np.diff(knots, axis=0)) * (1 + 2.0**-50)
        rows[0::3], rows[1::3], rows[2::3] = knots, values, slopes
        return CurveMap(self.forward, rows, ())

    @np.errstate(all="ignore")
    def accepts(self, parameters: Floats, constants: Constants) -> bool:
        if not (2 <= len(parameters) == len(constants) and _rising(constants)):
            return False
        gaps = np.diff(parameters, axis=0)
        return bool((((gaps >= 0) & (gaps < np.inf)).all(0) | np.isnan(parameters).all(0)).all())


_POSITIVE, _UP_TO_ONE = Domain("positive", lambda x: x > 0), Domain("at most 1", lambda y: y <= 1)
_WITHIN_ONE = Domain("from -1 to 1", lambda y: abs(y) <= 1)
FAMILIES = {
    "linear": Family(curves.linear, curves.linear_inverse),
    "ratio": Family(curves.ratio, curves.linear_inverse),
    "clipped_ratio": Family(curves.clipped_ratio, curves.linear_inverse),
    "interval": Family(curves.interval, curves.interval_inverse, 2),
    "clipped_interval": Family(curves.clipped_interval, curves.interval_inverse, 2),
    "log": Family(curves.log, curves.log_inverse, domain=_POSITIVE),
    "atan": Family(curves.atan, curves.atan_inverse, inverse_domain=_WITHIN_ONE),
    "fuzzy": Family(curves.fuzzy, curves.fuzzy_inverse),
    "half_normal": Family(
        curves.half_normal, curves.half_normal_inverse, inverse_domain=_UP_TO_ONE
    ),
    "polyline": Polyline(curves.polyline, curves.polyline),
}
