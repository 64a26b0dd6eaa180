"""Resampling taps and colour changes."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastnorm.core.dtypes import FLOAT32, FLOAT64
from fastnorm.core.types import DType
from fastnorm.formulas.ops import Real, clip, formula, greater, lesser, where
from fastnorm.formulas.single import is_extreme

# Filters: TensorFlow 1's bilinear one, and Pillow's two, which are numbered by their radius.
PLAIN, LINEAR, CUBIC = 0, 1, 2
_BLACK = np.float32(0)  # which leaves float32 pixels in their type


class Span(NamedTuple):
    """One axis of a view: cut `length` from `start`, resize it, and keep `size` from `offset`.

    What that keeps beyond either end is padding.
    """

    start: int
    length: int
    resized: int
    offset: int
    size: int


class ImagePlan(NamedTuple):
    """Where one image is, with steps in bytes, and all that a recipe chose to do to it."""

    address: int
    row_step: int
    pixel_step: int
    channel_step: int
    down: Span
    across: Span
    filter: int
    flip: bool
    brightness: float
    saturation: float


class Taps(NamedTuple):
    """The source pixels from `first` up to `stop`, under a filter."""

    first: int
    stop: int
    center: float
    slope: float
    filter: int


@formula
def is_padding(span: Span, index: int) -> bool:
    return not 0 <= span.offset + index < span.resized


@formula
def reach(span: Span, filter: int) -> int:
    """The most taps that a pixel has."""
    return int(math.ceil(2 * filter * max(span.length / span.resized, 1.0))) if filter else 2  # noqa: RUF046


@formula
def taps_of(span: Span, index: int, filter: int) -> Taps:
    """TensorFlow 1's are placed in float32. Padding has those of the nearest pixel."""
    i = min(max(span.offset + index, 0), span.resized - 1)
    if filter:
        step = span.length / span.resized
        center, radius = (i + 0.5) * step - 0.5, filter * max(step, 1.0)
    else:
        single = np.float32(i) * (np.float32(span.length) / np.float32(span.resized))
        center, radius = min(float(np.float64(single)), span.length - 1.0), 1.0
    first = max(int(math.floor(center - radius)) + 1, 0)  # noqa: RUF046  (a float on CUDA)
    stop = min(int(math.ceil(center + radius)), span.length)  # noqa: RUF046
    return Taps(
        span.start + first, span.start + stop, span.start + center, max(filter, 1) / radius, filter
    )


@formula
def tap_weight(taps: Taps, position: int) -> float:
    """Before division by `taps_total`."""
    if not taps.first <= position < taps.stop:
        return 0.0
    d = abs(position - taps.center) * taps.slope
    if taps.filter != CUBIC:
        return 1.0 - d
    # Keys, "Cubic convolution interpolation for digital image processing", 1981, with a = -1/2.
    return (1.5 * d - 2.5) * d * d + 1.0 if d < 1.0 else -0.5 * (d - 1.0) * (d - 2.0) * (d - 2.0)


@formula
def taps_total(taps: Taps) -> float:
    total = 0.0
    for position in range(taps.first, taps.stop):
        total += tap_weight(taps, position)
    return total


@formula
def recolored(rgb: Any, jitter: tuple[Real, Real], white: Real) -> tuple[Real, Real, Real]:
    """Add brightness, scale HSV saturation, and only then clip, as TF-slim does."""
    lift, black = jitter[0] * white, _BLACK
    r, g, b = rgb[0] + lift, rgb[1] + lift, rgb[2] + lift
    value = greater(r, greater(g, b))
    chroma = value - lesser(r, lesser(g, b))
    factor = where((value > black) & (chroma > black), lesser(value / chroma, jitter[1]), black)
    return (
        clip(value - (value - r) * factor, black, white),
        clip(value - (value - g) * factor, black, white),
        clip(value - (value - b) * factor, black, white),
    )


class Rgb(NamedTuple):
    r: float
    g: float
    b: float


class ColorPlan(NamedTuple):
    """What a recipe does to the colours of all its images, in the units of their pixels."""

    center: Rgb
    gain: Rgb
    fill: Rgb
    white: float
    bounded: bool  # whether they are integers, which a filter's overshoot must not leave
    recolor: bool
    bgr: bool


@formula
def output_pixel(
    rgb: Any, image: ImagePlan, color: ColorPlan, real: Any
) -> tuple[Real, Real, Real]:
    """A resampled pixel's three output values. `real` is the type of the arithmetic."""
    r, g, b, white = rgb[0], rgb[1], rgb[2], real(color.white)
    if color.bounded:
        # Float32 weights do not add up to exactly 1. Dropping a few bits keeps a flat area whole.
        lift = real(12.0 * (color.white + 1.0))
        r, g, b = (r + lift) - lift, (g + lift) - lift, (b + lift) - lift
    if color.bounded and image.filter == CUBIC:
        r, g, b = clip(r, _BLACK, white), clip(g, _BLACK, white), clip(b, _BLACK, white)
    if color.recolor:
        r, g, b = recolored((r, g, b), (real(image.brightness), real(image.saturation)), white)
    center, gain = color.center, color.gain
    r = (r - real(center.r)) * real(gain.r)
    g = (g - real(center.g)) * real(gain.g)
    b = (b - real(center.b)) * real(gain.b)
    return (b, g, r) if color.bgr else (r, g, b)


def working_type(source: DType, target: DType, color: ColorPlan) -> DType:
    """Integer pixels have a known range, in which float32's rounding is far below one level."""
    plain = not any(map(is_extreme, color.center, color.gain))
    return FLOAT32 if plain and source.kind == "u" and target.itemsize <= 4 else FLOAT64
