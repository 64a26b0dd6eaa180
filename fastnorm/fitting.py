"""What every scaler does around its own few lines: get the moments, and check the result."""

from typing import NamedTuple

import numpy as np

from fastnorm.axes import AxisLike, Pattern, as_axes, label_of
from fastnorm.containers import Data
from fastnorm.formulas.moments import Moments
from fastnorm.formulas.ops import Flag, Real
from fastnorm.formulas.rules import is_usable
from fastnorm.statistics import OUT_OF_RANGE, Stats, stats
from fastnorm.transform import Transform


class Training(NamedTuple):
    """The finite, non-empty statistics that the scaler `method` is fitted to."""

    method: str
    pattern: Pattern
    moments: Moments

    def refuse(self, where: Flag, reason: str, values: Real = None) -> None:
        """Raise for the first feature at which `where` holds; {} in `reason` is its value."""
        if where.any():
            first = int(where.argmax())
            detail = reason.format(None if values is None else values[first])
            raise ValueError(f"cannot fit {self.method}: {label_of(self.pattern, first)} {detail}")

    def transform(
        self, center: Real, scale: Real, family: str = "linear", constants: tuple[float, ...] = ()
    ) -> Transform:
        self.refuse(~is_usable(self.moments, center, scale), f"has a spread {OUT_OF_RANGE}")
        seen = self.moments.weight > 0
        parameters = np.where(seen, center, np.nan), np.where(seen, scale, np.nan)
        return Transform(self.method, self.pattern, family, parameters, constants)


def training(method: str, data: Data | Stats, axis: AxisLike) -> Training:
    summary = data if isinstance(data, Stats) else stats(data, axis)
    if summary is data and not summary._reduces(as_axes(axis)) and as_axes(axis) != (0,):
        raise ValueError(f"axis is {axis}, but the statistics were taken over {summary.axis}")
    result = Training(method, *summary._state())
    m = result.moments
    if not (m.weight > 0).any():
        raise ValueError(f"cannot fit {method}: the data is empty, all NaN or of zero weight")
    result.refuse((m.low == -np.inf) | (m.high == np.inf), "contains infinity")
    return result
