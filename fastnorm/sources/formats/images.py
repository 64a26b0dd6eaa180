"""Image files as they are: of any depth, with all their bands and pages, and upright.

Pillow reads the headers and the ordinary formats. It would cut deeper colour to 8 bits and drop
a TIFF's bands, so imagecodecs and tifffile read those, and JPEG too, for speed.
"""

import contextlib
import functools
import io
import itertools
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnorm.core import files, missing, optional, prefetch

_JPEG, _TIFF = (".jpg", ".jpeg", ".jfif", ".jpe"), (".tif", ".tiff")
SUFFIXES = (
    *_JPEG,
    *_TIFF,
    *(".png", ".apng", ".webp", ".avif", ".bmp", ".gif", ".jp2", ".tga"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
    *(".heic", ".heif", ".jxl"),  # Pillow needs a plugin, and without one they are refused
)
_ORIENTATION, _NO_DATA = 274, 42113  # the numbers of the tags
_PART_BYTES = 2**24
MOST_CHANNELS = 16  # beyond which an axis is more likely a side


class Pages(NamedTuple):
    path: Path
    pixels: NDArray[Any]  # (pages, height, width, channels)
    no_data: missing.Marks = ()


def images_in(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """Every image in and below a folder, through links too, sorted, except hidden ones."""
    if (real := folder.resolve()) in above:
        return []
    found = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = folder / entry.name
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            found += images_in(path, above | {real})
        elif path.suffix.lower() in SUFFIXES:
            found.append(path)
    return found


def _library(name: str, package: str | None = None) -> Any:
    return optional.import_optional(name, "reading images", package)


def _upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation not in range(2, 9):
        return pixels
    pixels = pixels.swapaxes(1, 2) if orientation > 4 else pixels
    down, across = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return pixels[:, :: -1 if down else 1, :: -1 if across else 1]


def _as_rgb(pixels: NDArray[Any]) -> NDArray[Any]:
    """So that a grey picture can stand among coloured ones. Alpha is dropped."""
    pixels = pixels if pixels.ndim == 3 else pixels[..., None]
    return pixels[..., :3] if pixels.shape[2] > 2 else np.repeat(pixels[..., :1], 3, axis=2)


def _avif_depth(data: bytes) -> int:
    """From the flags `high_bitdepth` and `twelve_bit` in the codec's configuration boxes."""
    flags = re.findall(rb"(?s)\0\0\0.av1C\x81.(.)", data)
    return max((8 + 2 * (each[0] >> 5 & 3).bit_count() for each in flags), default=8)


def _pixels(image: Any, data: bytes) -> NDArray[Any]:
    codecs, kind = _library("imagecodecs"), image.format
    # imagecodecs would fill a truncated JPEG with grey, where Pillow refuses it.
    if kind == "JPEG" and image.mode in ("RGB", "L") and data.endswith(b"\xff\xd9"):
        return _as_rgb(codecs.jpeg8_decode(data))
    if kind == "PNG" and data[24] == 16 and not image.is_animated:
        return _as_rgb(codecs.png_decode(data))
    if kind == "AVIF" and (depth := _avif_depth(data)) > 8:
        pixels = _as_rgb(codecs.avif_decode(data, index=image.tell()))
        if pixels.itemsize > 1:  # repeating the top bits makes white the type's own
            return pixels << (16 - depth) | pixels >> (2 * depth - 16)
    if kind == "JPEG2000":
        pixels = codecs.jpeg2k_decode(data)
        return _as_rgb(pixels) if pixels.ndim == 2 else pixels
    if (
        kind == "PPM"
        and data[:2] == b"P6"
        and image.tile[0][0] == "ppm"
        and image.tile[0][3][1] > 255
    ):
        deep = np.frombuffer(data, ">u2", 3 * math.prod(image.size), image.tile[0][2])
        return deep.astype(np.uint16).reshape(image.height, image.width, 3)
    plain = image.mode.startswith(("I", "F")) or image.mode == "RGB"
    return _as_rgb(np.asarray(image if plain else image.convert("RGB")))


def _opened(source: Any) -> Any:
    pillow = _library("PIL.Image", "Pillow")
    try:
        return pillow.open(source)
    except pillow.UnidentifiedImageError:
        raise ValueError("it is damaged, or in a format that Pillow does not know") from None


def _frames(image: Any) -> int:
    """A phone's JPEG can carry a preview or a depth map, which is no picture of its own."""
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def _decode(path: Path, exif: bool) -> list[Pages]:
    with _opened(io.BytesIO(data := path.read_bytes())) as image:
        # Asking a PNG would decode it, to look behind its pixels.
        tagged = exif and (image.format != "PNG" or b"eXIf" in data) and image.format != "TIFF"
        orientation, found = image.getexif().get(_ORIENTATION, 1) if tagged else 1, []
        for frame in range(_frames(image)):
            if frame:
                image.seek(frame)
            found.append(Pages(path, _upright(_pixels(image, data)[None], orientation)))
        return found


def _tiff_axes(series: Any) -> str:
    """With Y, X, and S for each axis of bands. Any others count pages."""
    shape = series.shape
    if series.axes == "QYX" and shape[2] <= MOST_CHANNELS < min(shape[:2]):
        return "YXS"  # tifffile's way with an array whose bands are last, unless it is told
    return str(series.axes).replace("C", "S")


def _page_count(series: Any) -> int:
    return math.prod(
        n for n, axis in zip(series.shape, _tiff_axes(series), strict=True) if axis not in "YXS"
    )


def _decode_tiff(path: Path, exif: bool, index: int, pages: range | None) -> list[Pages]:
    tifffile = _library("tifffile")
    with tifffile.TiffFile(path) as file:
        series = file.series[index]
        page, axes = series.keyframe, _tiff_axes(series)
        values = file.asarray(key=pages, series=index, maxworkers=1)
        orientation, no_data = page.tags.valueof(_ORIENTATION, 1), page.tags.valueof(_NO_DATA)
        colors = page.photometric.name if hasattr(page.photometric, "name") else ""
        palette = page.colormap if colors == "PALETTE" and not file.is_imagej else None
    if pages:
        values, axes = values.reshape(-1, *page.shape), "I" + page.axes
    order = sorted(range(len(axes)), key=lambda axis: "YXS".find(axes[axis]))
    height, width = (values.shape[axes.index(side)] for side in "YX")
    bands = math.prod(size for size, axis in zip(values.shape, axes, strict=True) if axis == "S")
    pixels = values.transpose(order).reshape(-1, height, width, bands)
    pixels = pixels * np.uint8(255) if pixels.dtype == bool else pixels
    if palette is not None:
        pixels = (palette.T >> 8 if palette.max() > 255 else palette.T).astype(np.uint8)[
            pixels[..., 0]
        ]
    elif colors == "MINISWHITE" and pixels.dtype.kind == "u":
        pixels = ~pixels
    elif colors == "SEPARATED" and pixels.dtype == np.uint8 and bands == 4:
        pixels = np.rint((255 - pixels[..., :3]) * (1 - pixels[..., 3:] / 255)).astype(np.uint8)
    pixels = np.repeat(pixels, 3, axis=3) if pixels.shape[3] == 1 else pixels
    marks = () if no_data is None else missing.as_marks(no_data)
    return [Pages(path, _upright(pixels, int(orientation) if exif else 1), marks)]


def _tiff_parts(path: Path, exif: bool) -> Iterator[tuple[int, Callable[[], list[Pages]]]]:
    """A long stack of pages comes in several parts."""
    with _library("tifffile").TiffFile(path) as file:
        for index, series in enumerate(file.series):
            if index and (series.keyframe.is_reduced or series.keyframe.is_mask):
                continue
            count, decode = _page_count(series), functools.partial(_decode_tiff, path, exif, index)
            step = max(_PART_BYTES * count // (series.nbytes + 1), 1)
            if count <= step or len(series) != count:
                yield count, functools.partial(decode, None)
                continue
            for pages in (
                range(start, min(start + step, count)) for start in range(0, count, step)
            ):
                yield len(pages), functools.partial(decode, pages)


def count_pages(paths: Sequence[Path]) -> int:
    total = 0
    for path in paths:
        with files.naming_errors(path):
            if path.suffix.lower() in _TIFF:
                total += sum(count for count, _ in _tiff_parts(path, False))
            elif path.suffix.lower() in _JPEG:
                total += 1
            else:
                with _opened(path) as image:
                    total += _frames(image)
    return total


def decoded(paths: Sequence[Path], exif: bool = True) -> Iterator[Pages]:
    """In order, on all threads."""

    def parts() -> Iterator[tuple[Path, Callable[[], list[Pages]]]]:
        for path in paths:
            if path.suffix.lower() not in _TIFF:
                yield path, functools.partial(_decode, path, exif)
                continue
            with files.naming_errors(path):
                yield from ((path, part) for _, part in _tiff_parts(path, exif))

    def run(part: tuple[Path, Callable[[], list[Pages]]]) -> list[Pages]:
        with files.naming_errors(part[0]):
            return part[1]()

    with contextlib.closing(prefetch.on_all_threads(run, parts())) as results:
        yield from itertools.chain.from_iterable(results)
