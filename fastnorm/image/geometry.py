"""A recipe's geometric steps. Each only moves a `View`; no pixel is touched until the end."""

import abc
import math
from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar, NamedTuple

import numpy as np

from fastnorm.core.arguments import check_flags
from fastnorm.formulas.pixels import CUBIC, LINEAR, PLAIN, Span

type Size = int | tuple[int, int]  # a side, or (height, width)
type Box = tuple[float, ...]  # top, left, bottom and right, as shares of the image
type Random = np.random.Generator
_FLAGS = "antialias", "to_even", "pad", "inside"


def sides_of(size: Size) -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and side > 0 for side in sides):
        raise ValueError(f"size must be a positive integer or a pair of them, not {size!r}")
    return int(sides[0]), int(sides[1])


def _draw(rng: Random, low: int, high: int) -> int:
    """From `low` to `high`, both included. Far quicker than `rng.integers` for one number."""
    return low + int(rng.random() * (high - low + 1))


def _between(rng: Random, ends: tuple[float, float]) -> float:
    return ends[0] + rng.random() * (ends[1] - ends[0])


class View(NamedTuple):
    """The part of an image that the steps so far have kept, and the size that they gave it."""

    down: Span
    across: Span
    boxes: tuple[Box, ...] = ()
    filter: int | None = None  # None until it is resized
    flip: bool = False

    @classmethod
    def whole(cls, height: int, width: int, boxes: tuple[Box, ...] = ()) -> "View":
        return cls(Span(0, height, height, 0, height), Span(0, width, width, 0, width), boxes)

    @property
    def size(self) -> tuple[int, int]:
        return self.down.size, self.across.size

    def cropped(self, top: int, left: int, height: int, width: int) -> "View":
        rows, columns = self.size
        if not (0 <= top < top + height <= rows and 0 <= left < left + width <= columns):
            raise ValueError(f"cannot crop {(height, width)} from an image of size {self.size}")
        left = self.across.size - left - width if self.flip else left
        down, across = (
            Span(span.start + at, size, size, 0, size)
            if self.filter is None
            else Span(*span[:3], span.offset + at, size)
            for span, at, size in ((self.down, top, height), (self.across, left, width))
        )
        return View(down, across, *self[2:])

    def padded(self, height: int, width: int) -> "View":
        """To at least this size. An odd margin has its larger half at the end."""
        if self.flip or any(span.size != span.resized for span in (self.down, self.across)):
            raise ValueError(
                "padding must come before a flip, and before any crop after the resize"
            )
        down, across = (
            Span(*span[:3], -(max(size - span.size, 0) // 2), max(size, span.size))
            for span, size in ((self.down, height), (self.across, width))
        )
        return View(down, across, self.boxes, self.filter or PLAIN)

    def resized(self, height: int, width: int, filter: int) -> "View":
        if self.filter is not None:
            raise ValueError("a recipe can resize only once")
        down = Span(*self.down[:2], height, 0, height)
        across = Span(*self.across[:2], width, 0, width)
        return View(down, across, self.boxes, filter, self.flip)


class Step(abc.ABC):
    random: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_flags(**{name: value for name, value in vars(self).items() if name in _FLAGS})

    def draws(self) -> bool:
        return self.random

    @abc.abstractmethod
    def __call__(self, view: View, rng: Random) -> View:
        """The view after this step."""


class _Resizing(Step):
    antialias: bool | None
    interpolation: str

    def __post_init__(self) -> None:
        if self.interpolation not in ("bilinear", "bicubic"):
            raise ValueError(
                f"interpolation must be 'bilinear' or 'bicubic', not {self.interpolation!r}"
            )
        if self.antialias is None:
            object.__setattr__(self, "antialias", self.interpolation == "bicubic")
        super().__post_init__()
        if self.interpolation == "bicubic" and not self.antialias:
            raise ValueError("bicubic interpolation is Pillow's, which needs antialias")

    def _resized(self, view: View, height: int, width: int) -> View:
        linear = LINEAR if self.antialias else PLAIN
        return view.resized(height, width, CUBIC if self.interpolation == "bicubic" else linear)


@dataclass(frozen=True)
class Resize(_Resizing):
    """Resize as TensorFlow 1 does or, with `antialias`, as Pillow does. "bicubic" implies that."""

    size: Size
    antialias: bool | None = None
    interpolation: str = "bilinear"

    def __call__(self, view: View, rng: Random) -> View:
        return self._resized(view, *sides_of(self.size))


@dataclass(frozen=True)
class ShortSide(_Resizing):
    """Resize, keeping the aspect, to a short side of `side` or one drawn from `side` to `up_to`.

    The long side is rounded as in TF-slim or, with `antialias`, truncated as in torchvision.
    """

    side: int
    up_to: int | None = None
    antialias: bool | None = None
    interpolation: str = "bilinear"

    def draws(self) -> bool:
        return self.up_to is not None

    def __call__(self, view: View, rng: Random) -> View:
        low, high = sides_of((self.side, self.up_to or self.side))
        side, short = _draw(rng, low, high) if self.draws() else low, min(view.size)
        if self.antialias:
            height, width = (side * length // short for length in view.size)
        else:
            ratio = np.float32(side) / np.float32(short)
            height, width = (round(float(ratio * length)) for length in view.size)
        return self._resized(view, height, width)


@dataclass(frozen=True)
class KeepAspect(_Resizing):
    """Resize, keeping the aspect, so as just to cover `size` or just to lie `inside` it."""

    size: Size
    inside: bool = False
    antialias: bool | None = None
    interpolation: str = "bilinear"

    def __call__(self, view: View, rng: Random) -> View:
        ratios = (n / side for n, side in zip(view.size, sides_of(self.size), strict=True))
        ratio = max(ratios) if self.inside else min(ratios)
        return self._resized(view, *(max(round(n / ratio), 1) for n in view.size))


@dataclass(frozen=True)
class CenterCrop(Step):
    """An odd margin is rounded down, as in TF-slim, or `to_even`, as in torchvision.

    With `pad`, a smaller image is surrounded by the normalization's mean colour.
    """

    size: Size
    to_even: bool = False
    pad: bool = False

    def __call__(self, view: View, rng: Random) -> View:
        sides, rounded = sides_of(self.size), round if self.to_even else math.floor
        view = view.padded(*sides) if self.pad else view
        top, left = (rounded((n - side) / 2) for n, side in zip(view.size, sides, strict=True))
        return view.cropped(top, left, *sides)


@dataclass(frozen=True)
class CentralFraction(Step):
    """Keep about this share of each side."""

    fraction: float = 0.875

    def __call__(self, view: View, rng: Random) -> View:
        height, width = view.size
        top, left = (int((n - n * self.fraction) / 2) for n in view.size)
        return view.cropped(top, left, height - 2 * top, width - 2 * left)


@dataclass(frozen=True)
class RandomCrop(Step):
    """A crop of this size, anywhere in the image."""

    size: Size
    random = True

    def __call__(self, view: View, rng: Random) -> View:
        sides = sides_of(self.size)
        top, left = (_draw(rng, 0, n - side) for n, side in zip(view.size, sides, strict=True))
        return view.cropped(top, left, *sides)


@dataclass(frozen=True)
class RandomFlip(Step):
    """Mirror the result left to right. It acts after any resize."""

    probability: float = 0.5
    random = True

    def __call__(self, view: View, rng: Random) -> View:
        return View(*view[:4], view.flip != (rng.random() < self.probability))


@dataclass(frozen=True)
class RandomArea(Step):
    """The crop of torchvision's RandomResizedCrop: uniform in area, log-uniform in aspect."""

    area: tuple[float, float] = (0.08, 1.0)
    aspect: tuple[float, float] = (3 / 4, 4 / 3)
    random = True

    def __call__(self, view: View, rng: Random) -> View:
        height, width = view.size
        for _ in range(10):
            area = height * width * _between(rng, self.area)
            aspect = self.aspect[0] * (self.aspect[1] / self.aspect[0]) ** rng.random()
            h, w = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < h <= height and 0 < w <= width:
                return view.cropped(_draw(rng, 0, height - h), _draw(rng, 0, width - w), h, w)
        h = min(round(width / self.aspect[0]), height)
        w = min(round(height * self.aspect[1]), width)
        return view.cropped((height - h) // 2, (width - w) // 2, h, w)


@dataclass(frozen=True)
class DistortedBox(Step):
    """The crop of TensorFlow's sample_distorted_bounding_box, or the whole image if none is found.

    It must cover `covered` of some object box; with no boxes, the image itself is the object.
    """

    area: tuple[float, float] = (0.05, 1.0)
    aspect: tuple[float, float] = (0.75, 1.33)
    covered: float = 0.1
    attempts: int = 100
    random = True

    def _size(self, height: int, width: int, rng: Random) -> tuple[int, int] | None:
        aspect = _between(rng, self.aspect)
        least, most = self.area[0] * height * width, self.area[1] * height * width
        tallest = round(math.sqrt(most / aspect))
        if round(tallest * aspect) > width:
            tallest = int((width + 0.5 - 1e-7) / aspect)
        tallest = min(tallest, height)
        h = _draw(rng, min(round(math.sqrt(least / aspect)), tallest), tallest)
        h += round(h * aspect) * h < least
        h -= round(h * aspect) * h > most
        w = round(h * aspect)
        return (h, w) if least <= h * w <= most and 0 < h <= height and 0 < w <= width else None

    def __call__(self, view: View, rng: Random) -> View:
        height, width = view.size
        objects = [
            (int(top * height), int(left * width), int(bottom * height), int(right * width))
            for top, left, bottom, right in view.boxes or [(0, 0, 1, 1)]
        ]
        for _ in range(self.attempts):
            if not (size := self._size(height, width, rng)):
                continue
            h, w = size
            # TensorFlow never draws the last offset that would fit.
            y, x = _draw(rng, 0, max(height - h - 1, 0)), _draw(rng, 0, max(width - w - 1, 0))
            for top, left, bottom, right in objects:
                tall = max(min(bottom, y + h) - max(top, y), 0)
                wide = max(min(right, x + w) - max(left, x), 0)
                area = max(bottom - top, 0) * max(right - left, 0)
                if area and tall * wide >= self.covered * area:
                    return view.cropped(y, x, h, w)
        return view


STEPS: tuple[type, ...] = (Resize, ShortSide, KeepAspect, CenterCrop, CentralFraction)
STEPS += RandomCrop, RandomFlip, RandomArea, DistortedBox
