"""What every fit starts from: a summary of its data, and checks that name the feature at fault."""

from typing import NamedTuple

import numpy as np

from fastnorm.arrays.frames.choice import choice_of
from fastnorm.core.arguments import numbers
from fastnorm.core.schema import Schema, as_axes
from fastnorm.core.types import AxisLike, ColumnNames, Data, Floats
from fastnorm.formulas.moments import BOTH_POWERS, Moments, Powers
from fastnorm.formulas.ops import Flag, Real
from fastnorm.sources import open_source
from fastnorm.sources.source import Reading
from fastnorm.statistics import OUT_OF_RANGE, Stats
from fastnorm.statistics.summary import Summary, summarize_source


class Training(NamedTuple):
    """The statistics that `method` is fitted to."""

    method: str
    summary: Summary

    @property
    def schema(self) -> Schema:
        return self.summary.schema

    @property
    def moments(self) -> Moments:
        return Moments(*self.summary.moments)

    def refuse(self, where: Flag, reason: str, values: Real = None) -> None:
        """Raise for the first feature at which `where` holds; {} in `reason` is its value."""
        if where.any():
            first = int(where.argmax())
            detail = reason.format(None if values is None else values[first])
            raise ValueError(f"cannot fit {self.method}: {self.schema.label(first)} {detail}")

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

    def per_feature(self, values: object, argument: str) -> Floats:
        """One number for all features, or one for each, as a flat array."""
        array, shape = numbers(values, argument), self.schema.feature_shape
        if array.shape not in ((), shape, self.schema.sample_shape):
            raise ValueError(f"{argument} has shape {array.shape}, but the features have {shape}")
        return np.broadcast_to(array, shape).ravel()


def checked_training(method: str, summary: Summary | None) -> Training:
    if not (summary and np.count_nonzero(summary.moments[0])):
        raise ValueError(f"cannot fit {method}: the data is empty, all NaN or of zero weight")
    summary.refuse_rounded_integers()
    if summary.schema.automatic:  # a column with no values is then no feature, and passes through
        summary = summary.only(np.flatnonzero(summary.filled)) if summary.unfilled() else summary
        summary = summary._replace(schema=summary.schema._replace(automatic=False))
    return Training(method, summary)


def training(
    method: str,
    data: Data,
    axis: AxisLike,
    columns: ColumnNames,
    exclude: ColumnNames,
    powers: Powers = BOTH_POWERS,
) -> Training:
    """From data, from its `Stats`, or from a `Training` that is ready."""
    if isinstance(data, Training):
        return data
    axes = as_axes(axis)
    if not isinstance(data, Stats):
        source = open_source(data, Reading(axes, None, choice_of(columns, exclude)))
        return checked_training(method, summarize_source(source, powers=powers))
    if columns is not None or exclude is not None:
        raise ValueError("columns must be chosen when the statistics are taken, or by select")
    if axes != (0,) and not data.reduces(axes):
        raise ValueError(f"axis is {axis}, but the statistics were taken over {data.axis}")
    return checked_training(method, data.summary())
