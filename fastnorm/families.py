"""The families of curves that a transform can belong to, by the names that files store."""

from typing import NamedTuple

import numpy as np

from fastnorm.dtypes import Floats
from fastnorm.formulas import curves
from fastnorm.formulas.rules import LARGEST_SCALE


class Family(NamedTuple):
    """A curve and its inverse, whose parameters are each feature's centre and scale."""

    forward: curves.Curve
    inverse: curves.Curve
    constants: int = 0

    def forward_parameters(self, parameters: Floats) -> Floats:
        """Kernels multiply by a gain, since dividing is slower."""
        return np.array([parameters[0], 1.0 / parameters[1]])

    def accepts(self, parameters: Floats, constants: tuple[float, ...]) -> bool:
        """Whether fitting could have given these values."""
        if len(parameters) != 2 or len(constants) != self.constants:
            return False
        center, scale = parameters
        usable = np.isfinite(center) & (scale >= 1 / LARGEST_SCALE) & (scale <= LARGEST_SCALE)
        rising = np.isfinite(constants).all() and (np.diff(constants) > 0).all()
        return bool(rising and (usable | np.isnan(center)).all())


FAMILIES = {
    "linear": Family(curves.linear, curves.linear_inverse),
    "interval": Family(curves.interval, curves.interval_inverse, 2),
    "clipped_interval": Family(curves.clipped_interval, curves.interval_inverse, 2),
}
