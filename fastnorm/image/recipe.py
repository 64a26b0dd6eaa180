"""`Recipe`: geometry, colour and normalisation as data, run by one kernel."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastnorm import engines
from fastnorm.arrays.containers import in_kind, is_instance
from fastnorm.arrays.output import overlaps, prepare_output
from fastnorm.core import archive, arguments, dtypes
from fastnorm.core.compilers import uncompiled
from fastnorm.core.types import Array, Data, DType, File, Ints, PathLike
from fastnorm.engines.cpu.runtime.threads import on_one_thread
from fastnorm.image import geometry, inputs, pytorch, resampling, saving
from fastnorm.image.channels import per_channel
from fastnorm.image.geometry import Box, Random, Step, View
from fastnorm.sources.files import Files, staged_array
from fastnorm.sources.formats import arrays
from fastnorm.sources.formats import images as image_formats
from fastnorm.sources.formats.arrays.stored import Description
from fastnorm.sources.items import is_pillow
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
    """(x - mean) / std for each channel, for pixels from 0 to `white`; `bgr` then reverses them.

    uint8 and uint16 pixels are brought to that range, and floats must be in it already. It is 255
    by default, but must be given if the values leave any doubt.
    """

    mean: Any = 0.0
    std: Any = 1.0
    white: float | None = None
    bgr: bool = False

    def __post_init__(self) -> None:
        arguments.check_flags(bgr=self.bgr)
        mean, std = per_channel(self.mean, "mean"), per_channel(self.std, "std", positive=True)
        if len(counts := {len(mean), len(std)} - {1} or {3}) > 1:
            raise ValueError(f"mean has {len(mean)} values, but std has {len(std)}")
        for name, values in ("mean", mean), ("std", std):
            object.__setattr__(self, name, values * (max(counts) // len(values)))
        if self.white is not None and not arguments.non_negative(self.white, "white"):
            raise ValueError("white must be positive")

    @property
    def channels(self) -> int | None:
        """None if it treats any number of them alike."""
        alike = len(self.mean) == 3 and len(set(self.mean)) == len(set(self.std)) == 1
        return None if alike else len(self.mean)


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

    Grey and RGBA become RGB, unless `channels` or the normalization has their own count.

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
    channels: int | None = None  # of the result, where that is not clear from the rest

    def __post_init__(self) -> None:
        inputs.check_layout(self.to_layout, "to_layout")
        if self.channels is not None and not (
            isinstance(self.channels, Integral) and self.channels > 0
        ):
            raise ValueError(f"channels must be a positive integer or None, not {self.channels!r}")
        object.__setattr__(self, "geometry", tuple(self.geometry))
        if not all(isinstance(step, Step) for step in self.geometry):
            raise TypeError(f"geometry must hold steps from fastnorm.image, not {self.geometry}")

    def _kept(self, batch: Array, layout: str, has_alpha: bool) -> int:
        """How many channels the result has."""
        _, height, width, given = batch.shape
        if not (height and width):
            raise ValueError(f"a recipe takes images with pixels, not of shape {batch.shape[1:]}")
        usual = 3 if given in (1, 3) or (has_alpha and given <= 4) else given
        kept = self.channels or self.normalization.channels or usual
        fits = kept == given or (kept == 3 and given <= 4 and (usual == 3 or self.channels))
        doubtful = given > image_formats.MOST_CHANNELS or inputs.looks_transposed(batch, layout)
        said = self.channels or self.normalization.channels
        if self.normalization.channels not in (None, kept):
            raise ValueError(
                f"channels is {kept}, but the normalization has {self.normalization.channels}"
            )
        if not fits or (doubtful and not said):
            raise ValueError(
                f"this recipe is for {said or 'a few'} channels, not for images of shape "
                f"{batch.shape[1:]} with their channels last; pass layout='chw' if they come "
                "first, or give the recipe channels="
            )
        return kept

    def _layout_of(self, image: Data) -> str:
        if not (is_instance(image, "torch", "Tensor") and image.ndim > 2):
            return "hwc"
        last, said = image.shape[-1], self.channels or self.normalization.channels
        return (
            "chw"
            if last != said
            and inputs.looks_transposed(image[None] if image.ndim == 3 else image, "hwc")
            else "hwc"
        )

    def _draw(
        self, batches: Sequence[Array], rng: Any, boxes: list[tuple[Box, ...]]
    ) -> list[list[tuple[Any, ...]]]:
        """Make every random choice, image by image: the end of each one's ImagePlan.

        With nothing to draw, one choice serves a whole batch.
        """
        steps, choices, objects = tuple(self.geometry), list[Any](), iter(boxes)
        moves = any(step.draws() for step in steps)
        rng = pytorch.generator(rng) if moves or self.color else None
        for count, height, width, _ in (batch.shape for batch in batches):
            fixed = None if moves else _fixed_view(steps, height, width)
            choices.append(own := [])
            for _ in range(count if moves or self.color else min(count, 1)):
                view = fixed or _view(steps, View.whole(height, width, next(objects)), rng)
                color = self.color.draw(rng) if self.color else (0.0, 1.0)
                own.append((view.down, view.across, view.filter or 0, view.flip, *color))
        return choices

    @uncompiled
    def __call__(
        self,
        images: Data,
        rng: Any = None,
        out: Data = None,
        *,
        boxes: ArrayLike | None = None,
        layout: str | None = None,
    ) -> Data:
        """Process one image or a batch. A list of any sizes, or a folder, gives a batch.

        `rng` is a seed or a NumPy Generator; without one, each call draws a seed from PyTorch, if
        that is imported, or else fresh entropy. `boxes` are an image's objects for `DistortedBox`,
        or a list of them for each image. `layout` is "hwc" by default, except for a tensor that
        can only have its channels first.
        """
        layout = layout or self._layout_of(
            images[0] if isinstance(images, list | tuple) and images else images
        )
        inputs.check_layout(layout, "layout")
        if files := inputs.image_files(images):
            if boxes is not None:
                raise ValueError("boxes need decoded images, not paths")
            return self._of_files(files, rng, functools.partial(_batch_output, out), None)
        return self._run(images, rng, out, boxes, layout, has_alpha=True)

    def _run(
        self, images: Data, rng: Any, out: Data, boxes: Any, layout: str, has_alpha: bool
    ) -> Data:
        listed = isinstance(images, list | tuple)
        if not (given := list(images) if listed else [images]):
            raise ValueError("images is empty")
        layouts = ["hwc" if is_pillow(image) else layout for image in given]
        given = list(map(inputs.pixels_of, given))
        memories, batches = zip(*map(inputs.batch_of, given, layouts), strict=True)
        x, engine = memories[0], engines.choose_strided(memories[0])
        if len({(type(each), each.dtype, getattr(each, "stream", 0)) for each in memories}) > 1:
            raise TypeError("images must all have the same dtype, device and stream")
        kept, *others = {self._kept(batch, layout, has_alpha) for batch in batches}
        if others:
            raise ValueError("images must all have the same number of channels")
        count, single = sum(batch.shape[0] for batch in batches), not listed and len(x.shape) < 4
        choices = self._draw(batches, rng, _boxes_for(boxes, count, single))
        sizes = {(down.size, across.size) for own in choices for down, across, *_ in own}
        if not sizes:  # an empty batch has a shape too
            whole = View.whole(*batches[0].shape[1:3])
            sizes = {_view(tuple(self.geometry), whole, np.random.default_rng(0)).size}
        if len(sizes) > 1:
            raise ValueError(
                f"the results would have the sizes {sorted(sizes)}; pass one image at a time"
            )

        one = (*sizes.pop(), kept) if self.to_layout == "hwc" else (kept, *sizes.pop())
        dtype, shape = self.dtype if out is None else None, one if single else (count, *one)
        result, memory = prepare_output(given[0], x, None, out, dtype, engine, shape, order="C")
        if out is not None and any(overlaps(memory, each) for each in memories):
            raise ValueError("out must not overlap the images")
        options = self.normalization, x.dtype, self.color is not None
        triples = [resampling.triples_for(*options, batch.shape[3], kept) for batch in batches]
        if count:
            target = inputs.as_batch(memory, self.to_layout)
            for alike in zip(*triples, strict=True):
                resampling.resample(engine, batches, alike, choices, target)
            resampling.refuse_overflow(triples[0], batches, target)
        return in_kind(given[0], result) if out is None else result

    def _of_files(self, files: Files, rng: Any, create: Any, progress: bool | None) -> Data:
        if files.dialect.missing or files.choice.given:
            raise ValueError("a recipe takes neither missing= nor columns=")
        draws = self.color or any(step.draws() for step in self.geometry)
        rng, target, done = pytorch.generator(rng) if draws else None, None, 0
        count = image_formats.count_pages(files.items)
        decoded = image_formats.decoded(files.items, files.exif)
        for path, pixels, _ in with_progress(decoded, progress, len(files.items), "image"):
            place = slice(done, done := done + len(pixels))
            try:
                with on_one_thread():  # the others decode
                    direct = target[place] if isinstance(target, np.ndarray) else None
                    result = self._run(pixels, rng, direct, None, "hwc", has_alpha=False)
                if target is None:
                    target = create((count, *result.shape[1:]), result.dtype)
                if result.shape[1:] != target.shape[1:]:
                    raise ValueError(
                        f"it gives the shape {result.shape[1:]}, unlike those before it"
                    )
            except (ValueError, TypeError) as error:
                raise type(error)(f"{path}: {error}") from None
            if direct is None:
                target[place, :, :, :] = result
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
        """Process a folder of images, in sorted order, into one array in a file."""
        if not (files := inputs.image_files(source)):
            raise TypeError(f"source must be a folder or paths, not {type(source).__name__}")
        with contextlib.ExitStack() as stack:
            path = stack.enter_context(staged_array(destination, files.items, overwrite, "data"))

            def create(shape: Ints, dtype: DType) -> Any:
                array = Description(shape, dtype, (1, *shape[1:]))
                return stack.enter_context(arrays.writing(path, array))

            self._of_files(files, rng, create, progress)

    def to_torch(self) -> Callable[[Data], Data]:
        """For torchvision's `Compose`: from Pillow images or tensors to channels-first tensors."""
        return pytorch.TensorRecipe(replace(self, to_layout="chw"))

    def save(self, path: File) -> None:
        """Write what `fastnorm.load` reads: JSON for a `.json` path, and otherwise an `.npz`."""
        archive.write(path, self._members())

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types, which `fastnorm.from_dict` reads."""
        return archive.to_dict(self._members())

    def _members(self) -> archive.Members:
        steps = filter(None, [*self.geometry, self.color, self.normalization])
        parts = archive.nested(saving.members_of(step, _STEPS) for step in steps)
        dtype = str(self.dtype).removeprefix("torch.")
        dtype = dtype if dtype in _FLOATS else np.dtype(self.dtype).name
        return archive.members_of(
            "recipe", None, to_layout=self.to_layout, dtype=dtype, channels=self.channels, **parts
        )

    @classmethod
    def restored(cls, members: archive.Members) -> "Recipe":
        saved = archive.Saved(members)
        *steps, last = (saving.step_of(own, _STEPS) for own in archive.parts_of(members))
        color = steps.pop() if steps and isinstance(steps[-1], ColorJitter) else None
        ordered = isinstance(last, Normalization) and all(isinstance(each, Step) for each in steps)
        saved.require(ordered, "its steps are out of order")
        saved.require((dtype := saved.text("dtype")) in _FLOATS, "'dtype' is not a float")
        channels = int(saved.number("channels")) if "channels" in saved else None
        return cls(steps, color, last, saved.text("to_layout"), getattr(np, dtype, dtype), channels)


_FLOATS = "bfloat16", "float16", "float32", "float64"
_STEPS = {each.__name__: each for each in (*geometry.STEPS, ColorJitter, Normalization)}
