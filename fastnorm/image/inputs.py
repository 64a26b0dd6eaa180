"""Any image or batch, on the host or a GPU, as a view: (images, height, width, channels)."""

from typing import Any

import numpy as np

from fastnorm.arrays import output
from fastnorm.arrays.device import DeviceArray, restrided
from fastnorm.core.types import Array, Data
from fastnorm.sources.files import Files, is_stored, source
from fastnorm.sources.formats.images import MOST_CHANNELS
from fastnorm.sources.items import is_pillow

LAYOUTS = "hwc", "chw"
_PLAIN_MODES = "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N"
_CONVERSIONS = {"1": "L", "La": "LA", "RGBa": "RGBA"}
_MOST_COLORS = 4


def check_layout(layout: str, argument: str) -> None:
    if layout not in LAYOUTS:
        raise ValueError(f"{argument} must be 'hwc' or 'chw', not {layout!r}")


def pixels_of(image: Data) -> Data:
    """A Pillow image as an array of its real colours; anything else as it is."""
    if not is_pillow(image):
        return image
    if image.mode not in _PLAIN_MODES:  # a palette, single bits or another colour space
        image = image.convert(_CONVERSIONS.get(image.mode, "RGB"))
    return np.asarray(image)


def image_files(images: Data, **options: Any) -> Files | None:
    """The files, if `images` is a folder, a file, a glob, a list of them or their `source`."""
    if not is_stored(images):
        return None
    if (found := source(images, **options)).kind != "images":
        raise ValueError(
            f"{found.items[0]} is no image; for an array in a file, use fastnorm.stats"
        )
    return found


def as_batch(x: Array, layout: str, argument: str = "images") -> Array:
    """A 2-D array is one grey image, and a 3-D array one image."""
    if not 2 <= len(x.shape) <= 4:
        raise ValueError(f"{argument} must be one image or a batch of them, not of shape {x.shape}")
    if isinstance(x, DeviceArray):
        sizes = [(1, 0)] * (len(x.shape) < 4) + list(zip(x.shape, x.strides, strict=True))
        if len(x.shape) == 2 or layout == "chw":
            sizes.append((1, 0) if len(x.shape) == 2 else sizes.pop(1))
        shape, strides = zip(*sizes, strict=True)
        return restrided(x, shape, strides)
    if x.ndim == 2:
        return x[None, :, :, None]
    batch = x if x.ndim == 4 else x[None]
    return batch.transpose(0, 2, 3, 1) if layout == "chw" else batch


def with_channels(batch: Array, first: int, step: int, count: int) -> Array:
    """A view of `count` channels, `step` apart. A step of 0 repeats one."""
    shape = (*batch.shape[:3], count)
    if isinstance(batch, DeviceArray):
        stride = batch.strides[3]
        return restrided(batch, shape, (*batch.strides[:3], step * stride), first * stride)
    return (
        batch[..., first::step][..., :count]
        if step
        else np.broadcast_to(batch[..., first : first + 1], shape)
    )


def batch_of(data: Data, layout: str) -> tuple[Array, Array]:
    """The memory of `data` as it is, and as a batch."""
    x, mask = output.unwrap(data, "images")
    if mask is not None:
        raise TypeError("a recipe cannot resample masked images; fill them, or mark gaps with NaN")
    return x, as_batch(x, layout)


def looks_transposed(batch: Array, layout: str) -> bool:
    """Whether the batch has many channels, and a side so short that it is likelier to be them."""
    _, height, width, channels = batch.shape
    suspect, other = (height, width) if layout == "hwc" else (width, height)
    return bool(suspect <= _MOST_COLORS < min(other, channels))


def other_layout(layout: str) -> str:
    return "chw" if layout == "hwc" else "hwc"


def refuse_many_channels(batch: Array) -> None:
    if batch.shape[3] > MOST_CHANNELS:
        raise ValueError(
            f"these images seem to have {batch.shape[3]} channels; pass layout='chw' if those come "
            "first, layout='hwc' if there are so many, or x[..., None] for a batch of grey images"
        )
