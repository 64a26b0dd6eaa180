"""The recipes that well-known models were trained with."""

import difflib
import re
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import DTypeLike

from fastnorm.core.arguments import check_flags
from fastnorm.image import geometry as g
from fastnorm.image.recipe import ColorJitter, Normalization, Recipe

_IMAGENET_MEAN, _IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_KERAS = {
    "caffe": Normalization((123.68, 116.779, 103.939), white=255, bgr=True),
    "tf": Normalization(127.5, 127.5, white=255),
    "torch": Normalization(255 * _IMAGENET_MEAN, 255 * _IMAGENET_STD, white=255),
}
_VGG = "vgg*", "resnet_v1_*", "resnet_v2_*"
_INCEPTION = "inception*", "mobilenet*", "nasnet*", "pnasnet*"
# Names that torchvision, timm or Keras give to weights of their own, each with another recipe.
_DISPUTED = r"(vgg|mobilenetv|resnet|resnext|densenet)\d.*|mobilenet_v3.*|efficientnet.*"
_SIZES = {
    **dict.fromkeys(["inception_v3", "inception_v4", "inception_resnet_v2"], 299),
    **dict.fromkeys(["nasnet_large", "pnasnet_large"], 331),
}
_SUGGESTIONS = [
    *(*_KERAS, *_SIZES, "torchvision", "vgg_16", "vgg_19", "resnet_v1_50"),
    *("inception_v1", "mobilenet_v1", "mobilenet_v2", "nasnet_mobile", "pnasnet_mobile"),
]


def _margin(size: g.Size) -> int:
    """The short side that leaves the margin that 256 leaves around 224."""
    return round(max(g.sides_of(size)) * 256 / 224)


def _vgg(size: g.Size, train: bool, keep_aspect: bool) -> list[g.Step]:
    side = 256 if max(g.sides_of(size)) <= 256 else _margin(size)
    if train:
        return [g.ShortSide(side, up_to=2 * side), g.RandomCrop(size), g.RandomFlip()]
    return [g.ShortSide(side) if keep_aspect else g.Resize(side), g.CenterCrop(size)]


def _inception(size: g.Size, train: bool) -> list[g.Step]:
    if train:
        return [g.DistortedBox(), g.Resize(size), g.RandomFlip()]
    return [g.CentralFraction(0.875), g.Resize(size)]


def _torchvision(size: g.Size, train: bool) -> list[g.Step]:
    if train:
        return [g.RandomArea(), g.Resize(size, antialias=True), g.RandomFlip()]
    return [g.ShortSide(_margin(size), antialias=True), g.CenterCrop(size, to_even=True)]


def preset(
    name: str,
    *,
    train: bool = False,
    size: g.Size | None = None,
    keep_aspect: bool = True,
    to_layout: str = "hwc",
    dtype: DTypeLike = np.float32,
) -> Recipe:
    """The recipe for a TF-slim model's name, "torchvision", or Keras's "caffe", "tf" or "torch".

    `size` defaults to the model's own. `keep_aspect=False` squashes VGG's evaluation to a square.

    >>> preset("inception_v3", to_layout="chw")(np.zeros((375, 500, 3), np.uint8)).shape
    (3, 299, 299)
    """
    check_flags(train=train, keep_aspect=keep_aspect)
    if re.fullmatch(_DISPUTED, name.lower()):
        raise ValueError(
            f"frameworks disagree on the recipe for {name!r}, so say where its weights are from: "
            "from_config for timm or Hugging Face; 'torchvision'; 'caffe', 'tf' or 'torch' for "
            "Keras; or 'slim/' and TF-slim's name, such as 'slim/vgg_16'"
        )
    if name.startswith("resnet_v2_"):
        raise ValueError(
            f"TF-slim trains {name!r} with the VGG recipe, but its released checkpoints need "
            f"preset('inception', size=299); for the former, ask for 'slim/{name}'"
        )
    name = name.removeprefix("slim/")
    is_vgg, is_inception = (any(fnmatchcase(name, p) for p in each) for each in (_VGG, _INCEPTION))
    sides = g.sides_of(_SIZES.get(name, 224) if size is None else size)
    if not keep_aspect and (train or not is_vgg):
        raise ValueError("keep_aspect=False is only for VGG's evaluation recipe")
    color = None
    if is_vgg:
        steps = _vgg(sides, train, keep_aspect)
        normalization = Normalization((123.68, 116.78, 103.94), white=255)
    elif is_inception:
        steps, normalization = _inception(sides, train), Normalization(0.5, 0.5, white=1)
        color = ColorJitter() if train else None
    elif name == "torchvision":
        steps = _torchvision(sides, train)
        normalization = Normalization(_IMAGENET_MEAN, _IMAGENET_STD, white=1)
    elif name in _KERAS:
        if size is not None:
            raise ValueError(f"{name!r} does not resize, so it takes no size; compose a Recipe")
        steps, normalization = [], _KERAS[name]
    else:
        near = difflib.get_close_matches(name.lower(), _SUGGESTIONS, cutoff=0.4) or _SUGGESTIONS
        raise ValueError(
            f"name {name!r} is unknown; did you mean {', '.join(map(repr, near))}? Models' names "
            "are TF-slim's; for timm or Hugging Face, use from_config"
        )
    return Recipe(steps, color, normalization, to_layout, dtype)
