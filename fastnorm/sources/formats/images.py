"""Folders of images, decoded on threads."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnorm.core import files, optional, prefetch

SUFFIXES = ".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"


def images_in(folder: Path) -> list[Path]:
    """Every image in and below a folder, sorted by path, except hidden ones."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    paths = sorted(p for p in found if all(part[0] != "." for part in p.relative_to(folder).parts))
    if not paths:
        raise ValueError(f"{folder} has no images")
    return paths


def decode(path: Path) -> NDArray[Any]:
    """RGB, so that a grey picture can stand among coloured ones. Deep grey keeps its own type."""
    pillow = optional.import_optional("PIL.Image", "reading images", "Pillow")
    with files.naming_errors(path), pillow.open(path) as image:
        if image.mode.startswith(("I", "F")):
            return np.repeat(np.asarray(image)[..., None], 3, axis=2)
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def decoded(paths: list[Path]) -> Iterator[NDArray[Any]]:
    return prefetch.on_all_threads(decode, paths)
