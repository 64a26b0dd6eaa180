"""Sample weights: checked, then laid over the data without a copy."""

import numpy as np

from fastnorm import engines as backend
from fastnorm.arrays.containers import Array, Data
from fastnorm.arrays.device import DeviceArray
from fastnorm.arrays.output import unwrap
from fastnorm.core.layout import Ints
from fastnorm.formulas.moments import Moments


def _check_values(weights: Array, mask: Array | None) -> None:
    everything = tuple(range(len(weights.shape)))
    found = Moments(*backend.choose(weights, None).moments(weights, mask, None, everything)[:, 0])
    if found.weight < weights.size:
        raise ValueError("weights must not be NaN or masked")
    if found.low < 0 or found.high == np.inf:
        culprit = found.low if found.low < 0 else found.high
        raise ValueError(f"weights must be finite and not negative, but one is {culprit}")


def aligned_shape(weights: Ints, shape: Ints, axes: Ints) -> Ints:
    """The weights' shape with a 1 for each axis of the data that they do not vary along."""
    for covered in axes, axes[:1]:
        if weights == tuple(shape[axis] for axis in covered):
            return tuple(size if axis in covered else 1 for axis, size in enumerate(shape))
    pairs = zip(weights, shape, strict=False)
    if not weights or (len(weights) == len(shape) and all(a in (1, b) for a, b in pairs)):
        return weights or (1,) * len(shape)
    raise ValueError(
        f"weights has shape {weights}, but data of shape {shape} needs "
        f"{tuple(shape[axis] for axis in axes)}, or {len(shape)} axes that broadcast to it"
    )


def broadcast_weights(weights: Data, x: Array, axes: Ints) -> Array:
    """A view of `weights` with the shape of `x`."""
    values, mask = unwrap(weights, "weights")
    aligned = aligned_shape(values.shape, x.shape, axes)
    if values.size:
        _check_values(values, mask)
    if not isinstance(values, DeviceArray):
        return np.broadcast_to(values.reshape(aligned), x.shape)
    if not isinstance(x, DeviceArray):
        raise ValueError("weights is on a GPU, but the data is on the host")
    steps = (step for size, step in zip(values.shape, values.strides, strict=True) if size != 1)
    return values._replace(
        shape=x.shape, strides=tuple(0 if n == 1 else next(steps) for n in aligned)
    )
