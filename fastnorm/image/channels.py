"""Per-channel statistics and normalisation. Changes of layout are views, so one map does it all."""

import contextlib
import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastnorm import engines as backend
from fastnorm.arrays.containers import Array, Data
from fastnorm.arrays.output import overlaps, prepare_output
from fastnorm.core.arguments import numbers
from fastnorm.core.dtypes import DType
from fastnorm.engines.jobs import FaultError, Mapping
from fastnorm.formulas.curves import linear, linear_inverse
from fastnorm.image.inputs import (
    as_batch,
    batch_of,
    check_layout,
    is_pillow,
    looks_transposed,
    picture_paths,
    pixels_of,
    white_of,
    with_channels,
)
from fastnorm.scaling import explain_fault
from fastnorm.sources.files import is_stored
from fastnorm.sources.formats.images import decoded
from fastnorm.sources.streams import is_chunked, with_progress
from fastnorm.statistics import Stats

_PIXELS = 0, 1, 2
Channels = tuple[float, ...]


def _other(layout: str) -> str:
    return "chw" if layout == "hwc" else "hwc"


def _each(images: Data, progress: bool | None) -> Iterable[Data]:
    if paths := picture_paths(images):
        return with_progress(decoded(paths), progress, len(paths), "image")
    many = is_chunked(images) or (
        isinstance(images, list | tuple) and any(map(is_pillow, images[:1]))
    )
    return images if many else [images]


def stats(images: Data, *, layout: str = "hwc", progress: bool | None = None) -> Stats:
    """Each channel's statistics over all the pixels of an image, a batch, an iterable or a folder.

    Sizes may differ. The values are in the pixels' own units, so 0 to 255 for uint8.

    >>> stats([np.zeros((2, 2, 1)), np.ones((1, 4, 1))]).std()
    array([0.5])
    """
    check_layout(layout, "layout")
    total, first = Stats((0, 1, 2) if layout == "hwc" else (0, 2, 3)), None
    stored = is_stored(images)
    for image in _each(images, progress):
        batch = batch_of(pixels_of(image), "hwc" if stored or is_pillow(image) else layout)[1]
        if looks_transposed(batch, layout) and not is_pillow(image):
            raise ValueError(
                f"these images seem to have {batch.shape[3]} channels; pass "
                f"layout={_other(layout)!r} or, if they do, use fastnorm.stats with an axis"
            )
        kind = batch.shape[3], white_of(batch.dtype)
        if (first := first or kind) != kind:
            raise ValueError("images must all have the same number of channels and range of values")
        if batch.size:
            with backend.on_one_thread() if stored else contextlib.nullcontext():  # others decode
                table = backend.choose(batch, None).moments(batch, None, None, _PIXELS)
            pattern = (
                (None, None, None, kind[0]) if layout == "hwc" else (None, kind[0], None, None)
            )
            total._absorb(pattern, table, None, False)
    return total


def per_channel(values: ArrayLike, argument: str, positive: bool = False) -> Channels:
    array = numbers(values, argument)
    channels, least = tuple(array.ravel().tolist()), 0 if positive else -math.inf
    if max(array.shape, default=1) != array.size or not all(
        least < c < math.inf for c in channels or [least]
    ):
        kind = "positive" if positive else "finite"
        raise ValueError(
            f"{argument} must be a {kind} number, or one for each channel, not {values!r}"
        )
    return channels


def _check_units(dtype: DType, mean: Channels, std: Channels, scale: float | None) -> None:
    white = white_of(dtype)
    if white and scale is None and max(map(abs, mean + std)) <= 1 and (any(mean) or min(std) < 1):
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
def _mapping(mean: Channels, std: Channels, scale: float, channels: int, forward: bool) -> Mapping:
    center, spread = (np.broadcast_to(each, channels) / scale for each in (mean, std))
    if forward:
        return Mapping(linear, np.array([center, 1 / spread]), ())
    return Mapping(linear_inverse, np.array([center, spread]), ())


def _convert(
    forward: bool,
    images: Data,
    mean: Any,
    std: Any,
    scale: float | None,
    layouts: tuple[str, str],
    bgr: bool,
    dtype: Any,
    out: Data | None,
) -> Data:
    layout, to_layout = layouts
    check_layout(layout, "layout")
    check_layout(to_layout, "to_layout")
    mean, std = per_channel(mean, "mean"), per_channel(std, "std", positive=True)
    (factor,) = (1.0,) if scale is None else per_channel([scale], "scale", positive=True)
    if is_pillow(images):
        layout = "hwc"
    data = [*map(pixels_of, images)] if isinstance(images, list | tuple) else pixels_of(images)
    x, source = batch_of(data, layout)
    count, height, width, channels = source.shape
    if {len(mean), len(std)} - {1, channels}:
        wanted = max(len(mean), len(std))
        hint = f"; pass layout={_other(layout)!r}" * (
            as_batch(x, _other(layout)).shape[3] == wanted
        )
        raise ValueError(
            f"mean and std have {len(mean)} and {len(std)} values, but images of shape {x.shape} "
            f"have {channels} channels{hint}"
        )
    if forward:
        _check_units(x.dtype, mean, std, scale)

    shape = x.shape
    if layout != to_layout:
        one = (height, width, channels) if to_layout == "hwc" else (channels, height, width)
        shape = (count, *one) if len(x.shape) == 4 else one
    engine = backend.choose(x, None)
    result, memory = prepare_output(
        data, x, None, out, dtype if out is None else None, engine, shape, order="C"
    )
    if out is not None and (bgr or layout != to_layout) and overlaps(memory, x):
        raise ValueError("out cannot be the input when the layout or the channels' order changes")
    target: Array = as_batch(memory, to_layout)
    if bgr and forward:
        target = with_channels(target, channels - 1, -1, channels)
    elif bgr:
        source = with_channels(source, channels - 1, -1, channels)
    try:
        if x.size:
            mapping = _mapping(mean, std, factor, channels, forward)
            engine.mapper(mapping, source, None, target, _PIXELS)(source, None, target)
    except FaultError as fault:
        raise explain_fault(fault, source, target, _PIXELS, out is not None) from None
    return result


def normalize(
    images: Data,
    mean: ArrayLike,
    std: ArrayLike = 1,
    *,
    scale: float | None = None,
    layout: str = "hwc",
    to_layout: str | None = None,
    bgr: bool = False,
    dtype: DTypeLike = np.float32,
    out: Data | None = None,
) -> Data:
    """(x * scale - mean) / std for each channel of an image or a batch, in one pass.

    `mean` and `std` are in the input's channel order, and `bgr` reverses the output's. `out`
    brings its own type.

    >>> normalize(np.uint8([[[0, 255]]]), 0.5, 0.5, scale=1 / 255, to_layout="chw").ravel()
    array([-1.,  1.], dtype=float32)
    """
    return _convert(True, images, mean, std, scale, (layout, to_layout or layout), bgr, dtype, out)


def denormalize(
    images: Data,
    mean: ArrayLike,
    std: ArrayLike = 1,
    *,
    scale: float | None = None,
    layout: str = "hwc",
    to_layout: str | None = None,
    bgr: bool = False,
    dtype: DTypeLike = np.float32,
    out: Data | None = None,
) -> Data:
    """Undo `normalize`, given the same `mean`, `std`, `scale` and `bgr`."""
    return _convert(False, images, mean, std, scale, (layout, to_layout or layout), bgr, dtype, out)
