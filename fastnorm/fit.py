"""Scalers: each turns training data, or its `Stats`, into a `Transform`.

`axis` names the axes that are reduced; a `Stats` brings its own. A constant feature is divided
by 1, a feature with no values gives NaN, and infinity is an error that names the feature.
"""

from collections.abc import Sequence

import numpy as np

from fastnorm.arguments import interval, non_negative
from fastnorm.axes import AxisLike
from fastnorm.containers import Data
from fastnorm.fitting import training
from fastnorm.formulas import rules
from fastnorm.formulas.moments import mean_of
from fastnorm.transform import Transform

__all__ = ["minmax", "standard"]


def standard(
    data: Data, axis: AxisLike = 0, *, center: bool = True, scale: bool = True, ddof: float = 0
) -> Transform:
    """The z-score, (x - mean) / std, with either step optional.

    >>> standard([1.0, 3.0])([1.0, 2.0, 5.0])
    array([-1.,  0.,  3.])
    """
    ddof = non_negative(ddof, "ddof")
    train = training("standard", data, axis)
    m = train.moments
    if scale:
        too_few = (m.weight <= ddof) & (m.low < m.high)
        train.refuse(too_few, f"has a count of {{:g}}, which must exceed ddof={ddof:g}", m.weight)
    with np.errstate(all="ignore"):
        return train.transform(
            mean_of(m) if center else 0, rules.deviation(m, ddof) if scale else 1
        )


def minmax(
    data: Data, axis: AxisLike = 0, *, to: Sequence[float] = (0, 1), clip: bool = False
) -> Transform:
    """Send each feature's minimum and maximum exactly to the ends of `to`.

    New values can land outside `to` unless `clip` is set. A constant goes to the lower end.

    >>> minmax([10.0, 30.0], to=(-1, 1))([10.0, 25.0, 40.0])
    array([-1. ,  0.5,  2. ])
    """
    ends = interval(to, "to")
    train = training("minmax", data, axis)
    family = "clipped_interval" if clip else "interval"
    with np.errstate(all="ignore"):
        return train.transform(*rules.minmax(train.moments, ends), family, ends)
