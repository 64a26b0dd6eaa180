"""`Recipe`: geometry, colour and normalisation as data, run by one kernel."""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastnorm import engines as backend
from fastnorm.arrays.containers import Array, Data
from fastnorm.arrays.device import DeviceArray
from fastnorm.arrays.output import overlaps, prepare_output
from fastnorm.core.arguments import non_negative, numbers, require_memory
from fastnorm.core.dtypes import DType, is_float
from fastnorm.core.files import PathLike
from fastnorm.core.layout import Ints
from fastnorm.formulas.pixels import Finish
from fastnorm.image.channels import per_channel
from fastnorm.image.geometry import Box, Frame, Random, Step
from fastnorm.image.inputs import (
    as_batch,
    batch_of,
    check_layout,
    picture_paths,
    pixels_of,
    white_of,
    with_channels,
)
from fastnorm.sources.formats import arrays as grids
from fastnorm.sources.formats.images import decoded
from fastnorm.sources.streams import with_progress
from fastnorm.transform.files import staged_result


@dataclass(frozen=True)
class ColorJitter:
    """Add up to `brightness` of white either way, scale the saturation, and clip."""

    brightness: float = 32 / 255
    saturation: tuple[float, float] = (0.5, 1.5)

    def draw(self, rng: Random) -> tuple[float, float]:
        low, high = self.saturation
        return (2 * rng.random() - 1) * self.brightness, low + rng.random() * (high - low)


@dataclass(frozen=True)
class Normalization:
    """(x - mean) / std, in RGB order, for pixels from 0 to `white`; `bgr` then reverses them.

    uint8 and uint16 pixels are brought to that range. Floats must be in it already.
    """

    mean: Any = 0.0
    std: Any = 1.0
    white: float = 255.0
    bgr: bool = False

    def __post_init__(self) -> None:
        for name in "mean", "std":
            values = per_channel(getattr(self, name), name, positive=name == "std")
            if len(values) not in (1, 3):
                raise ValueError(f"{name} must have one value or three, not {len(values)}")
            object.__setattr__(self, name, values * (3 // len(values)))
        if not non_negative(self.white, "white"):
            raise ValueError("white must be positive")


@functools.lru_cache(maxsize=32)
def _finish(normalization: Normalization, dtype: DType, recolor: bool) -> Finish:
    white = white_of(dtype) or normalization.white
    if not (white_of(dtype) or is_float(dtype)):
        raise TypeError(f"images must be uint8, uint16 or float, not {dtype}; convert them first")
    unit = white / normalization.white
    centers = tuple(mean * unit for mean in normalization.mean)
    gains = tuple(1 / (std * unit) for std in normalization.std)
    return Finish(centers, gains, white, recolor, normalization.bgr)


def _rgb(batch: Array) -> Array:
    """Grey is repeated and alpha is dropped."""
    _, height, width, channels = batch.shape
    if not (1 <= channels <= 4 and height and width):
        raise ValueError(
            f"a recipe takes grey, RGB or RGBA images with their channels last, not of shape "
            f"{batch.shape[1:]}; if yours are first, pass moveaxis(x, -3, -1)"
        )
    return batch if channels == 3 else with_channels(batch, 0, int(channels > 2), 3)


def _boxes_for(boxes: Any, count: int, single: bool) -> list[tuple[Box, ...]]:
    if boxes is None:
        return [()] * count
    each = [boxes] if single else list(boxes)
    if len(each) != count:
        raise ValueError(
            f"boxes has {len(each)} entries for {count} images; give each its own list"
        )
    arrays = [numbers(() if own is None else own, "boxes") for own in each]
    for array in arrays:
        shaped = not array.size or (array.ndim > 0 and array.shape[-1] == 4)
        if not (shaped and ((array >= 0) & (array <= 1)).all()):
            raise ValueError("boxes must be (top, left, bottom, right), as shares from 0 to 1")
    return [tuple(map(tuple, array.reshape(-1, 4).tolist())) for array in arrays]


@functools.lru_cache(maxsize=256)
def _fixed_frame(steps: tuple[Step, ...], height: int, width: int) -> Frame:
    return _frame(steps, Frame.whole(height, width), None)


def _frame(steps: tuple[Step, ...], frame: Frame, rng: Any) -> Frame:
    for step in steps:
        frame = step(frame, rng)
    return frame


def _room(out: Data | None, shape: Ints, dtype: DType) -> Data:
    if out is None:
        require_memory(
            math.prod(shape) * dtype.itemsize, "this batch, which `apply` could write to a file,"
        )
        return np.empty(shape, dtype)
    if not isinstance(out, np.ndarray) or out.shape != shape or not is_float(out.dtype):
        raise ValueError(f"out must be a NumPy array of floats with shape {shape}")
    return out


@dataclass(frozen=True)
class Recipe:
    """Preprocessing that computes only the output's pixels, with no image in between.

    >>> from fastnorm.image import CenterCrop, ShortSide
    >>> recipe = Recipe([ShortSide(8), CenterCrop(4)], None, Normalization(0.5, 0.5, white=1))
    >>> recipe(np.zeros((2, 30, 40, 3), np.uint8)).shape
    (2, 4, 4, 3)
    """

    geometry: Sequence[Step] = ()
    color: ColorJitter | None = None
    normalization: Normalization = Normalization()
    to_layout: str = "hwc"
    dtype: DTypeLike = np.float32

    def __post_init__(self) -> None:
        check_layout(self.to_layout, "to_layout")
        object.__setattr__(self, "geometry", tuple(self.geometry))
        if not all(isinstance(step, Step) for step in self.geometry):
            raise TypeError(f"geometry must hold steps from fastnorm.image, not {self.geometry}")

    def _shoot(
        self, batches: list[Array], rng: Any, boxes: list[tuple[Box, ...]]
    ) -> tuple[list[Frame], Any]:
        """Make every random choice, image by image, and lay them out as the kernels' shots."""
        steps, frames, shots = tuple(self.geometry), list[Frame](), list[float]()
        moves = any(step.draws() for step in steps)
        rng = np.random.default_rng(rng) if moves or self.color else None
        for batch in batches:
            count, height, width, _ = batch.shape
            address = batch.address if isinstance(batch, DeviceArray) else batch.ctypes.data
            step, *strides = batch.strides
            fixed = None if moves else _fixed_frame(steps, height, width)
            for index in range(count):
                frame = fixed or _frame(steps, Frame.whole(height, width, boxes[len(frames)]), rng)
                color = self.color.draw(rng) if self.color else (0, 1)
                frames.append(frame)
                view = *frame.down, *frame.across, bool(frame.antialias), frame.flip
                shots += address + index * step, *strides, *view, *color
        return frames, np.array(shots, np.float64)

    def __call__(
        self,
        images: Data,
        rng: Any = None,
        out: Data | None = None,
        *,
        boxes: ArrayLike | None = None,
    ) -> Data:
        """Process one image or a batch. A list of any sizes, or a folder, gives a batch.

        `rng` is a seed or a NumPy Generator; without one, each call draws fresh entropy. `boxes`
        are an image's objects for `DistortedBox`, or a list of them for each image.
        """
        if paths := picture_paths(images):
            if boxes is not None:
                raise ValueError("boxes need decoded images, not paths")
            return self._of_files(paths, rng, lambda shape, dtype: _room(out, shape, dtype), None)
        listed = isinstance(images, list | tuple)
        inputs = [pixels_of(image) for image in (images if listed else [images])]
        if not inputs:
            raise ValueError("images is empty")
        arrays, batches = zip(*(batch_of(image, "hwc") for image in inputs), strict=True)
        x, kernel = arrays[0], backend.choose_resampler(arrays[0])
        if len({(type(each), each.dtype, getattr(each, "stream", 0)) for each in arrays}) > 1:
            raise TypeError("images must all have the same dtype, device and stream")
        sources = [kernel.readable(_rgb(batch)) for batch in batches]
        if len({source.device for source in sources}) > 1:
            raise ValueError("images must all be on the same GPU")
        finish = _finish(self.normalization, x.dtype, self.color is not None)
        count, single = sum(batch.shape[0] for batch in batches), not listed and len(x.shape) < 4
        frames, shots = self._shoot(sources, rng, _boxes_for(boxes, count, single))
        frames = list(set(frames)) or [
            _frame(
                tuple(self.geometry), Frame.whole(*batches[0].shape[1:3]), np.random.default_rng(0)
            )
        ]
        if len(sizes := {frame.size for frame in frames}) > 1:
            raise ValueError(
                f"the results would have the sizes {sorted(sizes)}; pass one image at a time"
            )

        one = (*frames[0].size, 3) if self.to_layout == "hwc" else (3, *frames[0].size)
        dtype, shape = self.dtype if out is None else None, one if single else (count, *one)
        result, memory = prepare_output(
            inputs[0], x, None, out, dtype, backend.choose(x, None), shape, order="C"
        )
        if out is not None and any(overlaps(memory, each) for each in arrays):
            raise ValueError("out must not overlap the images")
        if count:
            longest = max(frame.across.length for frame in frames)
            shrink = max(f.across.length / f.across.resized if f.antialias else 1 for f in frames)
            target = as_batch(memory, self.to_layout)
            kernel.render(shots, finish, sources[0], target, longest, math.ceil(2 * max(shrink, 1)))
        return result

    def _of_files(self, paths: list[Path], rng: Any, make_room: Any, progress: bool | None) -> Data:
        rng, target = np.random.default_rng(rng), None
        for i, image in enumerate(with_progress(decoded(paths), progress, len(paths), "image")):
            with backend.on_one_thread():  # the others decode
                result = self(image[None], rng)
            if target is None:
                target = make_room((len(paths), *result.shape[1:]), result.dtype)
            if result.shape[1:] != target.shape[1:]:
                raise ValueError(
                    f"{paths[i]} gives the shape {result.shape[1:]}, unlike those before it"
                )
            target[i : i + 1, :, :, :] = result
        return target

    def apply(
        self,
        source: Data,
        destination: PathLike,
        rng: Any = None,
        *,
        overwrite: bool = False,
        progress: bool | None = None,
    ) -> None:
        """Process a folder of images, in sorted order, into one `.npy`, HDF5 or Zarr array."""
        if not (paths := picture_paths(source)):
            raise TypeError(f"source must be a folder or paths, not {type(source).__name__}")
        with (
            staged_result(destination, paths, overwrite, is_table=False) as path,
            contextlib.ExitStack() as stack,
        ):

            def create(shape: Ints, dtype: DType) -> Any:
                return stack.enter_context(grids.writing(path, shape, dtype, (1, *shape[1:]), None))

            self._of_files(paths, rng, create, progress)
