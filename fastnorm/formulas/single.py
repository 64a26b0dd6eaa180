"""Linear maps in float32, which has twice the lanes on a CPU and up to 64 times the rate on a GPU.

The centre and the gain are each split in two floats. Near the centre the subtraction is exact, and
far from it its rounding is relative to the result, so a result is within 1.5 ulp.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastnorm.core import dtypes
from fastnorm.core.types import DType
from fastnorm.formulas import curves
from fastnorm.formulas.curves import Curve, Values
from fastnorm.formulas.ops import Flag, Real, fma, formula, nearest_single, where

# From a curve's parameters to those of `linear`, and whether they could leave float32's range.
type Split = Callable[[Values], tuple[tuple[Real, Real, Real, Real], Flag]]

ROWS = 4
_EXTREME = 2.0**100
_ONE, _ALMOST_ONE = np.float32(1), np.float32(1 - 2.0**-24)


@formula
def linear(x: Real, parts: Values, constants: Values) -> Real:
    gap = x - parts[0]
    return fma(gap, parts[1], fma(gap, parts[2], parts[3]))


@formula
def unit_interval(x: Real, parts: Values, constants: Values) -> Real:
    share = linear(x, parts, constants)
    return where(share == _ALMOST_ONE, _ONE, share)


@formula
def is_extreme(center: Real, gain: Real) -> Flag:
    return (abs(center) > _EXTREME) | (abs(gain) > _EXTREME) | (abs(gain) < 1.0 / _EXTREME)


@formula
def split_linear(feature: Values) -> tuple[tuple[Real, Real, Real, Real], Flag]:
    """Both parts of the gain have its sign, so that infinity passes."""
    center, gain = feature[0], feature[1]
    near, high = nearest_single(center), nearest_single(gain)
    high = where(abs(high) > abs(gain), nearest_single(gain * (1.0 - 2.0**-22)), high)
    parts = near, high, (gain - high) + gain * 2.0**-48, -((center - near) * gain)
    return parts, is_extreme(center, gain)


@formula
def split_normed(feature: Values) -> tuple[tuple[Real, Real, Real, Real], Flag]:
    gain = feature[0] * feature[1]
    return split_linear((where(gain == gain, 0.0, 0.0), gain))


@formula
def split_inverse(feature: Values) -> tuple[tuple[Real, Real, Real, Real], Flag]:
    """With a large centre, rounding the quotient would show in results near 0."""
    parts, extreme = split_linear((-feature[0] / feature[1], feature[1]))
    return parts, extreme | (abs(feature[0]) > 2.0**24)


@formula
def split_interval(feature: Values) -> tuple[tuple[Real, Real, Real, Real], Flag]:
    """The maximum's gap is rounded. With a gain a shade low, it gives 1 or the float just below."""
    return split_linear((feature[0], feature[1] * (1.0 - 2.0**-30)))


class Twin(NamedTuple):
    curve: Curve
    split: Split


CURVES = linear, unit_interval
# With no centre, `linear` rounds only once, so a value over itself is exactly 1 with no help.
_TWINS: dict[Curve, Twin] = {
    curves.linear: Twin(linear, split_linear),
    curves.linear_inverse: Twin(linear, split_inverse),
    curves.ratio: Twin(linear, split_linear),
    curves.normed: Twin(linear, split_normed),
    curves.unit_interval: Twin(unit_interval, split_interval),
}


def twin_of(curve: Curve, source: DType, target: DType) -> Twin | None:
    """What can stand in for the curve between these types, if anything can."""
    narrow = dtypes.fits_float32(source) and target.kind == "f" and target.itemsize == 4
    return _TWINS.get(curve) if narrow else None
