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

from fastnorm import engines
from fastnorm.arrays.device import DeviceArray
from fastnorm.arrays.output import overlaps, prepare_output
from fastnorm.core import arguments, dtypes
from fastnorm.core.types import Array, Data, DType, Ints, PathLike
from fastnorm.engines.cpu.runtime.threads import on_one_thread
from fastnorm.formulas.pixels import ColorPlan, ImagePlan, Rgb
from fastnorm.image import inputs
from fastnorm.image.channels import per_channel
from fastnorm.image.geometry import Box, Random, Step, View
from fastnorm.sources.files import staged_result
from fastnorm.sources.formats.arrays import SUFFIXES, writing
from fastnorm.sources.formats.images import decoded
from fastnorm.sources.source import with_progress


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
        arguments.check_flags(bgr=self.bgr)
        for name in "mean", "std":
            values = per_channel(getattr(self, name), name, positive=name == "std")
            if len(values) not in (1, 3):
                raise ValueError(f"{name} must have one value or three, not {len(values)}")
            object.__setattr__(self, name, values * (3 // len(values)))
        if not arguments.non_negative(self.white, "white"):
            raise ValueError("white must be positive")


@functools.lru_cache(maxsize=32)
def _color_plan(normalization: Normalization, dtype: DType, recolor: bool) -> ColorPlan:
    white = inputs.white_of(dtype) or normalization.white
    if not (inputs.white_of(dtype) or dtypes.is_float(dtype)):
        raise TypeError(f"images must be uint8, uint16 or float, not {dtype}; convert them first")
    unit = white / normalization.white
    center = Rgb(*(mean * unit for mean in normalization.mean))
    gain = Rgb(*(1 / (std * unit) for std in normalization.std))
    return ColorPlan(center, gain, float(white), recolor, bool(normalization.bgr))


def _rgb(batch: Array) -> Array:
    """Grey is repeated and alpha is dropped."""
    _, height, width, channels = batch.shape
    if not (1 <= channels <= 4 and height and width):
        raise ValueError(
            f"a recipe takes grey, RGB or RGBA images with their channels last, not of shape "
            f"{batch.shape[1:]}; if yours are first, pass moveaxis(x, -3, -1)"
        )
    return batch if channels == 3 else inputs.with_channels(batch, 0, int(channels > 2), 3)


def _boxes_for(boxes: Any, count: int, single: bool) -> list[tuple[Box, ...]]:
    if boxes is None:
        return [()] * count
    each = [boxes] if single else list(boxes)
    if len(each) != count:
        raise ValueError(
            f"boxes has {len(each)} entries for {count} images; give each its own list"
        )
    arrays = [arguments.numbers(() if own is None else own, "boxes") for own in each]
    for array in arrays:
        shaped = not array.size or (array.ndim > 0 and array.shape[-1] == 4)
        if not (shaped and ((array >= 0) & (array <= 1)).all()):
            raise ValueError("boxes must be (top, left, bottom, right), as shares from 0 to 1")
    return [tuple(map(tuple, array.reshape(-1, 4).tolist())) for array in arrays]


@functools.lru_cache(maxsize=256)
def _fixed_view(steps: tuple[Step, ...], height: int, width: int) -> View:
    return _view(steps, View.whole(height, width), None)


def _view(steps: tuple[Step, ...], view: View, rng: Any) -> View:
    for step in steps:
        view = step(view, rng)
    return view


def _batch_output(out: Data, shape: Ints, dtype: DType) -> Data:
    if out is None:
        size = math.prod(shape) * dtype.itemsize
        arguments.require_memory(size, "this batch, which `apply` could write to a file,")
        return np.empty(shape, dtype)
    if not isinstance(out, np.ndarray) or out.shape != shape or not dtypes.is_float(out.dtype):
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
        inputs.check_layout(self.to_layout, "to_layout")
        object.__setattr__(self, "geometry", tuple(self.geometry))
        if not all(isinstance(step, Step) for step in self.geometry):
            raise TypeError(f"geometry must hold steps from fastnorm.image, not {self.geometry}")

    def _plan(
        self, batches: list[Array], rng: Any, boxes: list[tuple[Box, ...]]
    ) -> list[ImagePlan]:
        """Make every random choice, image by image."""
        steps, plans = tuple(self.geometry), list[ImagePlan]()
        moves = any(step.draws() for step in steps)
        rng = np.random.default_rng(rng) if moves or self.color else None
        for batch in batches:
            count, height, width, _ = batch.shape
            address = batch.address if isinstance(batch, DeviceArray) else batch.ctypes.data
            step, row, pixel, channel = batch.strides
            fixed = None if moves else _fixed_view(steps, height, width)
            for index in range(count):
                view = fixed or _view(steps, View.whole(height, width, boxes[len(plans)]), rng)
                color = self.color.draw(rng) if self.color else (0.0, 1.0)
                geometry = view.down, view.across, bool(view.antialias), view.flip
                memory = address + index * step, row, pixel, channel
                plans.append(ImagePlan(*memory, *geometry, *color))
        return plans

    def __call__(
        self, images: Data, rng: Any = None, out: Data = None, *, boxes: ArrayLike | None = None
    ) -> Data:
        """Process one image or a batch. A list of any sizes, or a folder, gives a batch.

        `rng` is a seed or a NumPy Generator; without one, each call draws fresh entropy. `boxes`
        are an image's objects for `DistortedBox`, or a list of them for each image.
        """
        if paths := inputs.image_paths(images):
            if boxes is not None:
                raise ValueError("boxes need decoded images, not paths")
            return self._of_files(paths, rng, functools.partial(_batch_output, out), None)
        listed = isinstance(images, list | tuple)
        given = [inputs.pixels_of(image) for image in (images if listed else [images])]
        if not given:
            raise ValueError("images is empty")
        arrays, batches = zip(*(inputs.batch_of(image, "hwc") for image in given), strict=True)
        x, engine = arrays[0], engines.choose_strided(arrays[0])
        if len({(type(each), each.dtype, getattr(each, "stream", 0)) for each in arrays}) > 1:
            raise TypeError("images must all have the same dtype, device and stream")
        sources = [engine.readable_images(_rgb(batch)) for batch in batches]
        if len({source.device for source in sources}) > 1:
            raise ValueError("images must all be on the same GPU")
        color = _color_plan(self.normalization, x.dtype, self.color is not None)
        count, single = sum(batch.shape[0] for batch in batches), not listed and len(x.shape) < 4
        plans = self._plan(sources, rng, _boxes_for(boxes, count, single))
        sizes = {(plan.down.size, plan.across.size) for plan in plans}
        if not sizes:  # an empty batch has a shape too
            whole = View.whole(*batches[0].shape[1:3])
            sizes = {_view(tuple(self.geometry), whole, np.random.default_rng(0)).size}
        if len(sizes) > 1:
            raise ValueError(
                f"the results would have the sizes {sorted(sizes)}; pass one image at a time"
            )

        one = (*sizes.pop(), 3) if self.to_layout == "hwc" else (3, *sizes.pop())
        dtype, shape = self.dtype if out is None else None, one if single else (count, *one)
        result, memory = prepare_output(given[0], x, None, out, dtype, engine, shape, order="C")
        if out is not None and any(overlaps(memory, each) for each in arrays):
            raise ValueError("out must not overlap the images")
        if count:
            engine.resample(plans, color, sources[0], inputs.as_batch(memory, self.to_layout))
        return result

    def _of_files(self, paths: list[Path], rng: Any, create: Any, progress: bool | None) -> Data:
        rng, target = np.random.default_rng(rng), None
        for i, image in enumerate(with_progress(decoded(paths), progress, len(paths), "image")):
            with on_one_thread():  # the others decode
                result = self(image[None], rng)
            if target is None:
                target = create((len(paths), *result.shape[1:]), result.dtype)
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
        if not (paths := inputs.image_paths(source)):
            raise TypeError(f"source must be a folder or paths, not {type(source).__name__}")
        with contextlib.ExitStack() as stack:
            path = stack.enter_context(staged_result(destination, paths, overwrite, SUFFIXES))

            def create(shape: Ints, dtype: DType) -> Any:
                return stack.enter_context(writing(path, shape, dtype, (1, *shape[1:]), None))

            self._of_files(paths, rng, create, progress)
