"""Recipes from the files that pretrained models come with."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from fastnorm.core.arguments import check_flags
from fastnorm.core.types import PathLike
from fastnorm.image import geometry as g
from fastnorm.image.recipe import Normalization, Recipe

Config = Mapping[str, Any]
_RESAMPLING = {2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_CLIP = {"size": 224, "resample": 3, "do_center_crop": True, "crop_size": 224}
_CLIP_COLORS = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
# What each Hugging Face processor does where its file is silent.
_PROCESSORS: dict[str, Config] = {
    "ViT": {"size": 224, "resample": 2, **_HALVES},
    "Siglip": {"size": {"height": 224, "width": 224}, "resample": 3, **_HALVES},
    "ConvNext": {"size": 384, "resample": 3, "crop_pct": 224 / 256, **_HALVES},
    "Bit": _CLIP | _CLIP_COLORS,
    "CLIP": _CLIP | _CLIP_COLORS,
}
_COMMON = {"do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
_COMMON |= {"do_center_crop": False}
_TYPE_KEYS = "image_processor_type", "feature_extractor_type"
_HARMLESS = {
    *_TYPE_KEYS,
    "crop_size",
    "processor_class",
    "do_convert_rgb",
    "data_format",
    "default_to_square",
}
_NEVER_CROPPED_FROM = 384  # ConvNeXt's rule


class _Settings(NamedTuple):
    steps: list[g.Step]  # for evaluation
    size: tuple[int, int] | None
    interpolation: str
    normalization: Normalization
    channels: int = 3


def _refuse(name: str, value: Any) -> NoReturn:
    raise ValueError(f"fastnorm cannot reproduce the setting {name}={value!r}")


def _timm(config: Config) -> _Settings:
    if absent := {"input_size", "mean", "std"} - config.keys():
        raise ValueError(f"this timm config has no {min(absent)}")
    (channels, *sides), mode = config["input_size"], config.get("crop_mode") or "center"
    if (interpolation := config.get("interpolation") or "bicubic") not in _RESAMPLING.values():
        _refuse("interpolation", interpolation)
    size = g.sides_of((*sides,))
    height, width = (math.floor(side / (config.get("crop_pct") or 0.875)) for side in size)
    resize: g.Step
    if mode == "squash":
        resize = g.Resize((height, width), True, interpolation)
    elif mode == "center" and height == width:
        resize = g.ShortSide(height, None, True, interpolation)
    elif mode in ("center", "border"):
        resize = g.KeepAspect((height, width), mode == "border", True, interpolation)
    else:
        _refuse("crop_mode", mode)
    if mode != "border" and (height < size[0] or width < size[1]):
        _refuse("crop_pct", config["crop_pct"])
    steps: list[g.Step] = [resize, g.CenterCrop(size, to_even=True, pad=mode == "border")]
    return _Settings(
        steps, size, interpolation, Normalization(config["mean"], config["std"], 1), channels
    )


def _processor(config: Config) -> str:
    key = next((key for key in _TYPE_KEYS if config.get(key)), None)
    if key is None:  # as in the oldest files
        if config.keys() & {"crop_pct", "crop_size"} or config.get("model_type", "vit") != "vit":
            raise ValueError("this config does not say its image_processor_type; add it")
        return "ViT"
    name = config[key].removesuffix("Fast").removesuffix("Pil")
    name = name.removesuffix("ImageProcessor").removesuffix("FeatureExtractor")
    return name if name in _PROCESSORS else _refuse(key, config[key])


def _size(name: str, value: Any, square: bool) -> int | tuple[int, int]:
    """A short side, or a height and a width."""
    if not isinstance(value, Mapping):
        return value if isinstance(value, int) and not square else g.sides_of(value)
    given = {key: side for key, side in value.items() if side is not None}
    if given.keys() == {"height", "width"}:
        return g.sides_of((given["height"], given["width"]))
    return (
        given["shortest_edge"]
        if given.keys() == {"shortest_edge"} and name == "size"
        else _refuse(name, value)
    )


def _hugging_face(config: Config) -> _Settings:
    processor = _processor(config)
    own: dict[str, Any] = {**_COMMON, **_PROCESSORS[processor]}
    for name, value in config.items():
        if (
            value not in (None, False)
            and name not in {*own, *_HARMLESS, "model_type"}
            and name[0] != "_"
        ):
            _refuse(name, value)
    own |= {name: value for name, value in config.items() if value is not None}
    interpolation = _RESAMPLING.get(own["resample"]) or _refuse("resample", own["resample"])
    size = _size("size", own["size"], own.get("default_to_square", processor == "ViT"))
    crop = (
        g.sides_of(_size("crop_size", own.get("crop_size"), True))
        if own["do_center_crop"]
        else None
    )
    if processor == "ConvNext" and own["do_resize"]:
        if crop or not isinstance(size, int):
            _refuse(*(("do_center_crop", True) if crop else ("size", own["size"])))
        cropped = size < _NEVER_CROPPED_FROM
        size, crop = (
            (int(size / own["crop_pct"]), (size, size)) if cropped else ((size, size), None)
        )
    steps: list[g.Step] = []
    if own["do_resize"]:
        if crop and any(a > b for a, b in zip(crop, g.sides_of(size), strict=True)):
            _refuse("crop_size", crop)
        steps.append(
            g.ShortSide(size, None, True, interpolation)
            if isinstance(size, int)
            else g.Resize(size, True, interpolation)
        )
    steps += [g.CenterCrop(crop)] if crop else []
    mean, std = (own["image_mean"], own["image_std"]) if own["do_normalize"] else (0, 1)
    white = 255 * own["rescale_factor"] if own["do_rescale"] else 255
    fixed = crop or (size if own["do_resize"] and isinstance(size, tuple) else None)
    return _Settings(steps, fixed, interpolation, Normalization(mean, std, white))


def _read(path: Path) -> Config:
    if not path.is_dir():
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is not JSON: {error}") from None
    model, processor = (
        _read(path / name) if (path / name).exists() else {}
        for name in ("config.json", "preprocessor_config.json")
    )
    if "pretrained_cfg" in model or not processor:
        return model
    return {"model_type": model.get("model_type", "vit"), **processor}


def from_config(
    config: Config | PathLike, *, train: bool = False, to_layout: str = "chw"
) -> Recipe:
    """The recipe of a timm or Hugging Face model, from its config, that file or the model's folder.

    It reads timm's `pretrained_cfg` or `config.json`, and `preprocessor_config.json` for the ViT,
    ConvNeXt, Bit, CLIP and SigLIP processors. `train` gives a random crop and flip, at that size.

    >>> from_config({"input_size": [3, 224, 224], "mean": 0.5, "std": 0.5}).geometry[0]
    ShortSide(side=256, up_to=None, antialias=True, interpolation='bicubic')
    """
    check_flags(train=train)
    found = config if isinstance(config, Mapping) else _read(Path(config))
    found = found.get("pretrained_cfg", found) if isinstance(found, Mapping) else {}
    if "input_size" in found:
        steps, size, interpolation, normalization, channels = _timm(found)
    elif found.keys() & {*_TYPE_KEYS, "image_mean", "do_resize"}:
        steps, size, interpolation, normalization, channels = _hugging_face(found)
    else:
        raise ValueError(
            "config says nothing of images: give timm's pretrained_cfg or config.json, or a "
            "preprocessor_config.json"
        )
    if train:
        if not size:
            raise ValueError("train needs a config whose results all have one size")
        steps = [g.RandomArea(), g.Resize(size, True, interpolation), g.RandomFlip()]
    return Recipe(steps, None, normalization, to_layout, channels=channels)
