"""Any image or batch, on the host or a GPU, as a view: (images, height, width, channels)."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from fastnorm.arrays import containers, output
from fastnorm.arrays.device import DeviceArray, restrided
from fastnorm.core.types import Array, Data, DType
from fastnorm.sources.files import expanded, is_stored
from fastnorm.sources.formats.images import images_in

LAYOUTS = "hwc", "chw"
_PLAIN_MODES = "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B"
_MOST_COLORS = 4


def check_layout(layout: str, argument: str) -> None:
    if layout not in LAYOUTS:
        raise ValueError(f"{argument} must be 'hwc' or 'chw', not {layout!r}")


def is_pillow(image: Data) -> bool:
    return containers.is_instance(image, "PIL.Image", "Image")


def pixels_of(image: Data) -> Data:
    """A Pillow image as an array of its real colours; anything else as it is."""
    if not is_pillow(image):
        return image
    if image.mode not in _PLAIN_MODES:  # a palette, single bits or another colour space
        image = image.convert("L" if image.mode == "1" else "RGB")
    return np.asarray(image)


def image_paths(images: Data) -> list[Path] | None:
    """The files, if `images` is a folder, a file, a glob or a list of them."""
    if not is_stored(images):
        return None
    paths = expanded(images, os.fspath)
    return [each for path in paths for each in (images_in(path) if path.is_dir() else [path])]


def as_batch(x: Array, layout: str, argument: str = "images") -> Array:
    """A 2-D array is one grey image, and a 3-D array one image."""
    if not 2 <= len(x.shape) <= 4:
        raise ValueError(f"{argument} must be one image or a batch of them, not of shape {x.shape}")
    picks: list[Any] = [None] * (len(x.shape) < 4) + list(range(len(x.shape)))
    if len(x.shape) == 2:
        picks.append(None)
    elif layout == "chw":
        picks.append(picks.pop(1))
    if isinstance(x, DeviceArray):
        sizes = [(1, 0) if axis is None else (x.shape[axis], x.strides[axis]) for axis in picks]
        return restrided(x, *zip(*sizes, strict=True))
    moved = x.transpose([axis for axis in picks if axis is not None])
    return moved[tuple(None if axis is None else slice(None) for axis in picks)]


def with_channels(batch: Array, first: int, step: int, count: int) -> Array:
    """A view of `count` channels, `step` apart. A step of 0 repeats one."""
    shape = (*batch.shape[:3], count)
    if isinstance(batch, DeviceArray):
        stride = batch.strides[3]
        return restrided(batch, shape, (*batch.strides[:3], step * stride), first * stride)
    return batch[..., first::step][..., :count] if step else np.broadcast_to(batch[..., :1], shape)


def batch_of(data: Data, layout: str) -> tuple[Array, Array]:
    """The memory of `data` as it is, and as a batch."""
    x, mask = output.unwrap(data, "images")
    if mask is not None:
        raise TypeError("images must not be masked; mark missing pixels of a float image with NaN")
    return x, as_batch(x, layout)


def looks_transposed(batch: Array, layout: str) -> bool:
    """Whether the batch has many channels, and a side so short that it is likelier to be them."""
    _, height, width, channels = batch.shape
    suspect, other = (height, width) if layout == "hwc" else (width, height)
    return bool(suspect <= _MOST_COLORS < min(other, channels))


def white_of(dtype: DType) -> int | None:
    """The brightest value of a pixel type, if the type says."""
    return 2 ** (8 * dtype.itemsize) - 1 if dtype.kind == "u" and dtype.itemsize <= 2 else None
