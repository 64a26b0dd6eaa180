"""Running a recipe's kernel over any number of channels, three at a time."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastnorm import engines
from fastnorm.arrays.device import DeviceArray
from fastnorm.core import dtypes
from fastnorm.core.types import Array, DType
from fastnorm.engines.jobs import Alike
from fastnorm.engines.protocol import StridedEngine
from fastnorm.formulas.moments import Moments
from fastnorm.formulas.pixels import ColorPlan, ImagePlan, Rgb
from fastnorm.image import inputs
from fastnorm.image.channels import looks_fractional
from fastnorm.sources.image_files import white_of

if TYPE_CHECKING:
    from fastnorm.image.recipe import Normalization


def _unit(normalization: "Normalization", dtype: DType) -> float:
    """A step of the normalization's pixels, in those of `dtype`."""
    white, mean, std = white_of(dtype), normalization.mean, normalization.std
    if not (white or dtypes.is_float(dtype)):
        raise TypeError(f"images must be uint8, uint16 or float, not {dtype}; convert them first")
    if white and normalization.white is None and (any(mean) or set(std) != {1}):
        if looks_fractional(mean, std):
            raise ValueError(
                f"the pixels run from 0 to {white}, but mean and std look meant for 0 to 1; "
                f"give Normalization white=1, or white={white} if they are right as they stand"
            )
        if white > 255:
            raise ValueError(
                "for uint16 pixels, give Normalization white=65535 if mean and std are in their "
                "own units, or white=255 if they are meant for 8 bits"
            )
    return white / (normalization.white or 255) if white else 1


class Triple(NamedTuple):
    """The kernel works on three channels at a time. A step of 0 takes one channel thrice."""

    first: int
    step: int
    target: int  # the first of them in the result
    target_step: int
    color: ColorPlan


@functools.lru_cache(maxsize=32)
def triples_for(
    norm: "Normalization", dtype: DType, recolor: bool, given: int, kept: int
) -> tuple[Triple, ...]:
    """From images of `given` channels to results of `kept`."""
    unit, bgr, bounded = _unit(norm, dtype), bool(norm.bgr), bool(white_of(dtype))
    if recolor and kept != 3:
        raise ValueError(f"ColorJitter is for three channels, not {kept}")
    center, gain = np.resize(norm.mean, kept) * unit, 1 / (np.resize(norm.std, kept) * unit)
    white, found, step = float(white_of(dtype) or norm.white or 255), [], int(kept >= 3)
    for first in sorted({*range(0, kept - 2, 3), kept - 3}) if step else range(kept):
        own = [first + i * step for i in range(3)]
        columns = (
            Rgb(*each[own].tolist())
            for each in (center, gain, center.round() if bounded else center)
        )
        color = ColorPlan._make((*columns, white, bounded, recolor, bgr))
        target = kept - 1 - own[2] if bgr else first
        found.append(Triple(first, step * (given >= 3), target, step, color))
    return tuple(found)


def refuse_overflow(triples: Sequence[Triple], sources: Sequence[Array], result: Array) -> None:
    def is_infinite(x: Array) -> bool:
        m = Moments(*engines.choose(x).moments(x, None, None, (0, 1, 2, 3)))
        return bool(m.low == -np.inf or m.high == np.inf)

    if white := white_of(sources[0].dtype):  # then the results have bounds, and need no look
        pairs = (zip(each.color.center, each.color.gain, strict=True) for each in triples)
        largest = max((2 * white + abs(center)) * gain for pair in pairs for center, gain in pair)
        if largest < dtypes.overflow_limit(result.dtype):
            return
    if is_infinite(result) and not any(map(is_infinite, sources)):
        raise ValueError(
            f"a result is too large for {dtypes.dtype_name(result.dtype)}; ask for a wider dtype"
        )


def _three(batch: Array, first: int, step: int) -> Array:
    return batch if step and batch.shape[3] == 3 else inputs.with_channels(batch, first, step, 3)


def resample(
    engine: StridedEngine,
    batches: Sequence[Array],
    triples: Sequence[Triple],
    choices: Sequence[list[tuple[Any, ...]]],
    out: Array,
) -> None:
    """`triples` has one for each batch, and `choices` a list: one for each image, or for all."""
    pairs = zip(batches, triples, strict=True)
    sources = [engine.readable_images(_three(batch, own.first, own.step)) for batch, own in pairs]
    if len({source.device for source in sources}) > 1:
        raise ValueError("images must all be on the same GPU")
    runs = []
    for batch, own in zip(sources, choices, strict=True):
        address = batch.address if isinstance(batch, DeviceArray) else batch.ctypes.data
        step, *within = batch.strides
        for index, choice in enumerate(own):
            plan = ImagePlan._make((address + index * step, *within, *choice))
            runs.append(Alike(plan, batch.shape[0] // len(own), step))
    _, _, first, step, color = triples[0]
    engine.resample(runs, color, sources[0], _three(out, first, step))
