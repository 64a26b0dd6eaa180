"""Per-channel statistics and normalisation. Changes of layout are views, so one map does it all."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastnorm import engines, transform
from fastnorm.arrays.output import is_chunked, overlaps, prepare_output
from fastnorm.core.arguments import check_flags, numbers
from fastnorm.core.schema import Schema
from fastnorm.core.types import Array, Data, DType
from fastnorm.engines.cpu.runtime.threads import on_one_thread
from fastnorm.engines.faults import FaultError
from fastnorm.engines.jobs import CurveMap
from fastnorm.formulas.curves import linear, linear_inverse
from fastnorm.image import inputs
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.files import is_stored
from fastnorm.sources.formats.images import decoded
from fastnorm.sources.source import Reading, Source, with_progress
from fastnorm.statistics import Stats

_PIXELS = 0, 1, 2
Channels = tuple[float, ...]
_Order = tuple[str, str, bool]  # the layouts in and out, and whether to reverse the channels


def _other(layout: str) -> str:
    return "chw" if layout == "hwc" else "hwc"


class _Images(Source):
    """Images or batches of any sizes, each as (images, height, width, channels)."""

    def __init__(self, images: Data, layout: str, progress: bool | None) -> None:
        super().__init__(images, Reading(_PIXELS, progress=False))
        self._layout, self._progress = layout, progress

    @staticmethod
    def accepts(data: Data) -> bool:
        """Whether it holds several images, other than as one batch."""
        first = data[0] if isinstance(data, list | tuple) and data else None
        return is_chunked(data) or inputs.is_pillow(first)

    def pieces(self) -> Iterator[Chunk]:
        images, first = self.data if self.accepts(self.data) else [self.data], None
        if paths := inputs.image_paths(self.data):
            images = with_progress(decoded(paths), self._progress, len(paths), "image")
        for image in images:
            layout = "hwc" if paths or inputs.is_pillow(image) else self._layout
            batch = inputs.batch_of(inputs.pixels_of(image), layout)[1]
            if inputs.looks_transposed(batch, self._layout) and not inputs.is_pillow(image):
                raise ValueError(
                    f"these images seem to have {batch.shape[3]} channels; pass "
                    f"layout={_other(self._layout)!r} or, if they do, use fastnorm.stats"
                    " with an axis"
                )
            kind = batch.shape[3], inputs.white_of(batch.dtype)
            if (first := first or kind) != kind:
                raise ValueError(
                    "images must all have the same number of channels and range of values"
                )
            yield Chunk(None, batch)

    def chunks(self) -> Iterator[Chunk]:
        for chunk in self.pieces():
            n, last = chunk.x.shape[3], self._layout == "hwc"
            chunk.schema = Schema((None, None, None, n) if last else (None, n, None, None))
            chunk.axes = _PIXELS
            yield chunk


def stats(images: Data, *, layout: str = "hwc", progress: bool | None = None) -> Stats:
    """Each channel's statistics over all the pixels of an image, a batch, an iterable or a folder.

    Sizes may differ. The values are in the pixels' own units, so 0 to 255 for uint8.

    >>> stats([np.zeros((2, 2, 1)), np.ones((1, 4, 1))]).std()
    array([0.5])
    """
    inputs.check_layout(layout, "layout")
    total = Stats((0, 1, 2) if layout == "hwc" else (0, 2, 3))
    with on_one_thread() if is_stored(images) else contextlib.nullcontext():  # the others decode
        return total.add_source(_Images(images, layout, progress))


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


def _check_units(dtype: DType, mean: Channels, std: Channels, scale: float | None) -> None:
    white = inputs.white_of(dtype)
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
    layout, to_layout, bgr = order
    inputs.check_layout(layout, "layout")
    inputs.check_layout(to_layout, "to_layout")
    check_flags(bgr=bgr)
    mean, std = per_channel(mean, "mean"), per_channel(std, "std", positive=True)
    (factor,) = (1.0,) if scale is None else per_channel([scale], "scale", positive=True)
    if inputs.is_pillow(images):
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
        other = _other(layout)
        hint = f"; pass layout={other!r}" * (inputs.as_batch(x, other).shape[3] == wanted)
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
            engine.mapper(curve_map, source, None, target, _PIXELS)(source, None, target)
    except FaultError as fault:
        raise transform.explain_fault(fault, source, target, _PIXELS, out is not None) from None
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
    out: Data = None,
) -> Data:
    """(x * scale - mean) / std for each channel of an image or a batch, in one pass.

    `mean` and `std` are in the input's channel order, and `bgr` reverses the output's. `out`
    brings its own type.

    >>> normalize(np.uint8([[[0, 255]]]), 0.5, 0.5, scale=1 / 255, to_layout="chw").ravel()
    array([-1.,  1.], dtype=float32)
    """
    return _convert(True, images, mean, std, scale, (layout, to_layout or layout, bgr), dtype, out)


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
    out: Data = None,
) -> Data:
    """Undo `normalize`, given the same `mean`, `std`, `scale` and `bgr`."""
    return _convert(False, images, mean, std, scale, (layout, to_layout or layout, bgr), dtype, out)
