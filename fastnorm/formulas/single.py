"""Linear maps in float32, which has twice the lanes on a CPU and up to 64 times the rate on a GPU.

The centre and the gain are each split in two floats. Near the centre the subtraction is exact, and
far from it its rounding is relative to the result, so a result is within 1.5 ulp.
"""

from collections.abc import Callable

from fastnorm.core import dtypes
from fastnorm.core.types import DType
from fastnorm.formulas import curves
from fastnorm.formulas.curves import Curve, Values
from fastnorm.formulas.ops import Flag, Real, fma, formula, nearest_single, where

# From a curve's parameters to the centre and gain that do the same.
type Affine = Callable[[Values], tuple[Real, Real]]

ROWS = 4
_EXTREME = 2.0**100


@formula
def linear(x: Real, parts: Values, constants: Values) -> Real:
    gap = x - parts[0]
    return fma(gap, parts[1], fma(gap, parts[2], parts[3]))


@formula
def split(center: Real, gain: Real) -> tuple[Real, Real, Real, Real]:
    """The parameters of `linear`. Both parts of the gain have its sign, so infinity passes."""
    near, high = nearest_single(center), nearest_single(gain)
    high = where(abs(high) > abs(gain), nearest_single(gain * (1.0 - 2.0**-22)), high)
    return near, high, (gain - high) + gain * 2.0**-48, -((center - near) * gain)


@formula
def is_extreme(center: Real, gain: Real) -> Flag:
    """Whether their parts could leave float32's range."""
    return (abs(center) > _EXTREME) | (abs(gain) > _EXTREME) | (abs(gain) < 1.0 / _EXTREME)


@formula
def center_and_gain(feature: Values) -> tuple[Real, Real]:
    return feature[0], feature[1]


@formula
def two_gains(feature: Values) -> tuple[Real, Real]:
    gain = feature[0] * feature[1]
    return where(gain == gain, 0.0, 0.0), gain


# With no centre, `linear` rounds only once, so a value over itself is exactly 1 with no help.
_AFFINE: dict[Curve, Affine] = {
    curves.linear: center_and_gain,
    curves.ratio: center_and_gain,
    curves.normed: two_gains,
}


def affine_of(curve: Curve, source: DType, target: DType) -> Affine | None:
    """None unless `linear` can stand in for the curve, between these types."""
    narrow = dtypes.fits_float32(source) and target.kind == "f" and target.itemsize == 4
    return _AFFINE.get(curve) if narrow else None
