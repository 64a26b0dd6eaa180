"""Per-channel normalisation. Changes of layout are views, so one map does it all."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastnorm import engines, transform
from fastnorm.arrays.containers import in_kind
from fastnorm.arrays.output import overlaps, prepare_output
from fastnorm.core.arguments import check_flags, numbers
from fastnorm.core.compilers import uncompiled
from fastnorm.core.types import Array, Data, DType
from fastnorm.engines.faults import FaultError
from fastnorm.engines.jobs import CurveMap
from fastnorm.formulas.curves import linear, linear_inverse
from fastnorm.image import inputs
from fastnorm.sources.image_files import PIXELS, white_of
from fastnorm.sources.items import is_pillow

Channels = tuple[float, ...]
_Order = tuple[
    str | None, str | None, bool
]  # the layouts in and out, and whether to reverse the channels


def per_channel(values: ArrayLike, argument: str, positive: bool = False) -> Channels:
    array = numbers(values, argument)
    channels, least = tuple(array.ravel().tolist()), 0 if positive else -math.inf
    in_range = all(least < c < math.inf for c in channels or [least])
    if max(array.shape, default=1) != array.size or not in_range:
        kind = "positive" if positive else "finite"
        raise ValueError(
            f"{argument} must be a {kind} number, or one for each channel, not {values!r}"
        )
    return channels


def _constants(mean: Any, std: Any, scale: Any) -> tuple[Channels, Channels, float]:
    (factor,) = (1.0,) if scale is None else per_channel([scale], "scale", positive=True)
    return per_channel(mean, "mean"), per_channel(std, "std", positive=True), factor


_known_constants = functools.lru_cache(maxsize=32)(_constants)


def _checked_constants(*given: Any) -> tuple[Channels, Channels, float]:
    """A loader passes the same ones for each image, and checking them takes a while."""
    keys = [tuple(each) if type(each) is list else each for each in given]
    parts = [part for key in keys for part in (key if type(key) is tuple else [key])]
    plain = {float, int, type(None)}.issuperset(map(type, parts))
    return _known_constants(*keys) if plain else _constants(*given)


def looks_fractional(mean: Channels, std: Channels) -> bool:
    """Whether they seem meant for pixels from 0 to 1."""
    return max(map(abs, mean + std)) <= 1 and (any(mean) or min(std) < 1)


def _check_units(dtype: DType, mean: Channels, std: Channels, scale: float | None) -> None:
    white = white_of(dtype)
    if white and scale is None and looks_fractional(mean, std):
        raise ValueError(
            f"the pixels run from 0 to {white}, but mean and std look meant for 0 to 1; "
            f"pass scale=1/{white}, or scale=1 if they are right as they stand"
        )
    if white and scale is not None and scale < 1 and min(mean) > white * scale:
        raise ValueError(
            f"mean is above {white * scale:g}, the brightest pixel after scaling; "
            "pass scale=1, or give mean and std in the scaled units"
        )


@functools.lru_cache(maxsize=32)
def _curve_map(
    mean: Channels, std: Channels, scale: float, channels: int, forward: bool
) -> CurveMap:
    center, spread = (np.broadcast_to(each, channels) / scale for each in (mean, std))
    if forward:
        return CurveMap(linear, np.array([center, 1 / spread]), ())
    return CurveMap(linear_inverse, np.array([center, spread]), ())


def _convert(
    forward: bool,
    images: Data,
    mean: Any,
    std: Any,
    scale: Any,
    order: _Order,
    dtype: Any,
    out: Any,
) -> Data:
    if np.ma.isMA(images):
        return _convert_masked(forward, images, mean, std, scale, order, dtype, out)
    layout, bgr = order[0] or "hwc", order[2]
    to_layout = order[1] or layout
    inputs.check_layout(layout, "layout")
    inputs.check_layout(to_layout, "to_layout")
    check_flags(bgr=bgr)
    mean, std, factor = _checked_constants(mean, std, scale)
    if is_pillow(images):
        layout = "hwc"
    data = (
        [*map(inputs.pixels_of, images)]
        if isinstance(images, list | tuple)
        else inputs.pixels_of(images)
    )
    x, source = inputs.batch_of(data, layout)
    count, height, width, channels = source.shape
    if {len(mean), len(std)} - {1, channels}:
        wanted = max(len(mean), len(std))
        other = inputs.other_layout(layout)
        hint = f"; pass layout={other!r}" * (inputs.as_batch(x, other).shape[3] == wanted)
        raise ValueError(
            f"mean and std have {len(mean)} and {len(std)} values, but images of shape {x.shape} "
            f"have {channels} channels{hint}"
        )
    if order[0] is None and len(mean) == len(std) == 1 and (bgr or to_layout != layout):
        inputs.refuse_many_channels(source)
    if forward:
        _check_units(x.dtype, mean, std, scale)

    shape = x.shape
    if layout != to_layout:
        one = (height, width, channels) if to_layout == "hwc" else (channels, height, width)
        shape = (count, *one) if len(x.shape) == 4 else one
    engine = engines.choose(x)
    dtype = dtype if out is None else None
    result, memory = prepare_output(data, x, None, out, dtype, engine, shape, order="C")
    if out is not None and (bgr or layout != to_layout) and overlaps(memory, x):
        raise ValueError("out cannot be the input when the layout or the channels' order changes")
    target: Array = inputs.as_batch(memory, to_layout)
    if bgr and forward:
        target = inputs.with_channels(target, channels - 1, -1, channels)
    elif bgr:
        source = inputs.with_channels(source, channels - 1, -1, channels)
    try:
        if x.size:
            curve_map = _curve_map(mean, std, factor, channels, forward)
            engine.mapper(curve_map, source, None, target, PIXELS)(source, None, target)
    except FaultError as fault:
        raise transform.explain_fault(fault, source, target, PIXELS, out is not None) from None
    return in_kind(data, result) if out is None else result


def _convert_masked(
    forward: bool,
    images: Data,
    mean: Any,
    std: Any,
    scale: Any,
    order: _Order,
    dtype: Any,
    out: Any,
) -> Data:
    if out is not None:
        raise TypeError("out cannot be used with masked images")
    values = _convert(forward, images.filled(0), mean, std, scale, order, dtype, None)
    mask = _convert(forward, np.ma.getmaskarray(images), 0, 1, None, order, np.float16, None)
    return np.ma.MaskedArray(values, mask != 0)


@uncompiled
def normalize(
    images: Data,
    mean: ArrayLike,
    std: ArrayLike = 1,
    *,
    scale: float | None = None,
    layout: str | None = None,
    to_layout: str | None = None,
    bgr: bool = False,
    dtype: DTypeLike = np.float32,
    out: Data = None,
) -> Data:
    """(x * scale - mean) / std for each channel of an image or a batch, in one pass.

    `mean` and `std` are in the input's channel order, and `bgr` reverses the output's. `out`
    brings its own type.

    >>> normalize(np.uint8([[[0, 255]]]), 0.5, 0.5, scale=1 / 255, to_layout="chw").ravel()
    array([-1.,  1.], dtype=float32)
    """
    return _convert(True, images, mean, std, scale, (layout, to_layout, bgr), dtype, out)


@uncompiled
def denormalize(
    images: Data,
    mean: ArrayLike,
    std: ArrayLike = 1,
    *,
    scale: float | None = None,
    layout: str | None = None,
    to_layout: str | None = None,
    bgr: bool = False,
    dtype: DTypeLike = np.float32,
    out: Data = None,
) -> Data:
    """Undo `normalize`, given the same `mean`, `std`, `scale` and `bgr`."""
    return _convert(False, images, mean, std, scale, (layout, to_layout, bgr), dtype, out)
