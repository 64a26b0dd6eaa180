"""What every scaler does around its own few lines: get the moments, and check the result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastnorm import engines as backend
from fastnorm.arrays.containers import Data
from fastnorm.core.arguments import numbers
from fastnorm.core.dtypes import Floats
from fastnorm.core.schema import AxisLike, Pattern, as_axes, feature_shape, label_of
from fastnorm.formulas.moments import Moments
from fastnorm.formulas.ops import Flag, Real
from fastnorm.formulas.rules import Rule, is_usable
from fastnorm.scaling import Scaling
from fastnorm.statistics import OUT_OF_RANGE, Stats, stats
from fastnorm.statistics.quantiles import quantiles_and_moments


class Training(NamedTuple):
    """The statistics that the scaler `method` is fitted to."""

    method: str
    pattern: Pattern
    table: Floats

    @property
    def moments(self) -> Moments:
        return Moments(*self.table)

    def refuse(self, where: Flag, reason: str, values: Real = None) -> None:
        """Raise for the first feature at which `where` holds; {} in `reason` is its value."""
        if where.any():
            first = int(where.argmax())
            detail = reason.format(None if values is None else values[first])
            raise ValueError(f"cannot fit {self.method}: {label_of(self.pattern, first)} {detail}")

    def finite(self) -> "Training":
        m = self.moments
        self.refuse((m.low == -np.inf) | (m.high == np.inf), "contains infinity")
        return self

    def refuse_too_few(self, ddof: float, among: Flag = True) -> None:
        count = self.moments.weight
        reason = f"has a count of {{:g}}, which must exceed ddof={ddof:g}"
        self.refuse((count <= ddof) & among, reason, count)

    def refuse_spread(self, where: Flag) -> None:
        self.refuse(where, f"has a spread {OUT_OF_RANGE}")

    def checked(self) -> "Training":
        if not self.table[0].any():
            reason = "the data is empty, all NaN or of zero weight"
            raise ValueError(f"cannot fit {self.method}: {reason}")
        return self

    def per_feature(self, values: object, argument: str) -> Floats:
        """One number for all features, or one for each, as a flat array."""
        array, shape = numbers(values, argument), feature_shape(self.pattern)
        if array.shape not in ((), shape):
            raise ValueError(f"{argument} has shape {array.shape}, but the features have {shape}")
        return np.broadcast_to(array, shape).ravel()

    def scaling(
        self,
        rule: Rule,
        options: tuple[float, ...] = (),
        family: str = "linear",
        constants: tuple[float, ...] = (),
    ) -> Scaling:
        """The transform whose parameters `rule` gives."""
        parameters, usable = backend.evaluate(rule, self.table, options)
        if not usable:
            return self.transform(parameters[0], parameters[1], family, constants)
        return Scaling(self.method, self.pattern, family, parameters, constants)

    def transform(
        self, center: Real, scale: Real, family: str = "linear", constants: tuple[float, ...] = ()
    ) -> Scaling:
        """The transform with these parameters, which are checked."""
        m = self.finite().moments
        self.refuse_spread(~is_usable(m, center, scale))
        seen = m.weight > 0
        parameters = np.where(seen, center, np.nan), np.where(seen, scale, np.nan)
        return Scaling(self.method, self.pattern, family, parameters, constants)


def training(
    method: str, data: Data | Stats, axis: AxisLike, columns: Sequence[str] | None = None
) -> Training:
    if isinstance(data, Training):
        return data
    if isinstance(data, Stats) and columns is not None:
        raise ValueError("columns must be chosen when the statistics are taken, or by select")
    summary = data if isinstance(data, Stats) else stats(data, axis, columns=columns)
    if as_axes(axis) != (0,) and not summary._reduces(as_axes(axis)):
        raise ValueError(f"axis is {axis}, but the statistics were taken over {summary.axis}")
    return Training(method, *summary._state()).checked()


def training_quantiles(
    method: str, data: Data, axis: AxisLike, columns: Sequence[str] | None, q: Floats
) -> tuple[Training, Floats]:
    pattern, table, values = quantiles_and_moments(data, q, as_axes(axis), columns)
    return Training(method, pattern, table).checked(), values
