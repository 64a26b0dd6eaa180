"""Resampling taps and colour changes."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastnorm.formulas.ops import Real, clip, formula, greater, lesser, where


class Span(NamedTuple):
    """One axis of a view: cut `length` from `start`, resize it, and keep `size` from `offset`."""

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
    antialias: bool
    flip: bool
    brightness: float
    saturation: float


class Taps(NamedTuple):
    """The source pixels from `first` up to `stop`, under a triangle."""

    first: int
    stop: int
    center: float
    slope: float


@formula
def taps_of(span: Span, index: int, antialias: bool) -> Taps:
    """Pillow's bilinear filter or, without `antialias`, TensorFlow 1's, placed in float32."""
    i = span.offset + index
    if antialias:
        step = span.length / span.resized
        center, radius = (i + 0.5) * step - 0.5, max(step, 1.0)
    else:
        single = np.float32(i) * (np.float32(span.length) / np.float32(span.resized))
        center, radius = min(float(np.float64(single)), span.length - 1.0), 1.0
    first = max(int(math.floor(center - radius)) + 1, 0)  # noqa: RUF046  (a float on CUDA)
    stop = min(int(math.ceil(center + radius)), span.length)  # noqa: RUF046
    return Taps(span.start + first, span.start + stop, span.start + center, 1.0 / radius)


@formula
def tap_weight(taps: Taps, position: int) -> float:
    """Before division by `taps_total`."""
    inside = taps.first <= position < taps.stop
    return 1.0 - abs(position - taps.center) * taps.slope if inside else 0.0


@formula
def taps_total(taps: Taps) -> float:
    total = 0.0
    for position in range(taps.first, taps.stop):
        total += tap_weight(taps, position)
    return total


@formula
def recolored(rgb: Any, image: ImagePlan, white: float) -> tuple[Real, Real, Real]:
    """Add brightness, scale HSV saturation, and only then clip, as TF-slim does."""
    lift = image.brightness * white
    r, g, b = rgb[0] + lift, rgb[1] + lift, rgb[2] + lift
    value = greater(r, greater(g, b))
    chroma = value - lesser(r, lesser(g, b))
    factor = where((value > 0.0) & (chroma > 0.0), lesser(value / chroma, image.saturation), 0.0)
    return (
        clip(value - (value - r) * factor, 0.0, white),
        clip(value - (value - g) * factor, 0.0, white),
        clip(value - (value - b) * factor, 0.0, white),
    )


class Rgb(NamedTuple):
    r: float
    g: float
    b: float


class ColorPlan(NamedTuple):
    """What a recipe does to the colours of all its images, in the units of their pixels."""

    center: Rgb
    gain: Rgb
    white: float
    recolor: bool
    bgr: bool


@formula
def output_pixel(rgb: Any, image: ImagePlan, color: ColorPlan) -> tuple[Real, Real, Real]:
    """A resampled pixel's three output values."""
    r, g, b = recolored(rgb, image, color.white) if color.recolor else (rgb[0], rgb[1], rgb[2])
    center, gain = color.center, color.gain
    r, g, b = (r - center.r) * gain.r, (g - center.g) * gain.g, (b - center.b) * gain.b
    return (b, g, r) if color.bgr else (r, g, b)
