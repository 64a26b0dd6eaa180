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


class Shot(NamedTuple):
    """One image and all that was drawn for it. Kernels get these as rows of float64."""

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


SHOT_FIELDS = len(Shot._fields) + 2 * (len(Span._fields) - 1)


@formula
def _span(row: Any, at: int) -> Span:
    return Span(
        int(row[at]), int(row[at + 1]), int(row[at + 2]), int(row[at + 3]), int(row[at + 4])
    )


@formula
def shot_at(table: Any, index: int) -> Shot:
    at = index * SHOT_FIELDS
    memory = int(table[at]), int(table[at + 1]), int(table[at + 2]), int(table[at + 3])
    drawn = table[at + 14] != 0, table[at + 15] != 0, table[at + 16], table[at + 17]
    return Shot(*memory, _span(table, at + 4), _span(table, at + 9), *drawn)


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
    return (
        1.0 - abs(position - taps.center) * taps.slope
        if taps.first <= position < taps.stop
        else 0.0
    )


@formula
def taps_total(taps: Taps) -> float:
    total = 0.0
    for position in range(taps.first, taps.stop):
        total += tap_weight(taps, position)
    return total


@formula
def recolored(rgb: Any, shot: Shot, white: float) -> tuple[Real, Real, Real]:
    """Add brightness, scale HSV saturation, and only then clip, as TF-slim does."""
    lift = shot.brightness * white
    r, g, b = rgb[0] + lift, rgb[1] + lift, rgb[2] + lift
    value = greater(r, greater(g, b))
    chroma = value - lesser(r, lesser(g, b))
    factor = where((value > 0.0) & (chroma > 0.0), lesser(value / chroma, shot.saturation), 0.0)
    return (
        clip(value - (value - r) * factor, 0.0, white),
        clip(value - (value - g) * factor, 0.0, white),
        clip(value - (value - b) * factor, 0.0, white),
    )


class Finish(NamedTuple):
    """What a recipe's images share, in the units of their pixels. Kernels get a flat copy."""

    centers: tuple[float, ...]
    gains: tuple[float, ...]
    white: float
    recolor: bool
    bgr: bool

    def flat(self) -> tuple[float, ...]:
        return tuple(map(float, (*self.centers, *self.gains, self.white, self.recolor, self.bgr)))


@formula
def finished(rgb: Any, shot: Shot, finish: Any) -> tuple[Real, Real, Real]:
    """A resampled pixel's three output values, given a flat `Finish`."""
    r, g, b = recolored(rgb, shot, finish[6]) if finish[7] else (rgb[0], rgb[1], rgb[2])
    r, g, b = (r - finish[0]) * finish[3], (g - finish[1]) * finish[4], (b - finish[2]) * finish[5]
    return (b, g, r) if finish[8] else (r, g, b)
