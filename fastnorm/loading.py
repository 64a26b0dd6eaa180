"""Reading back what `save` wrote."""

from collections.abc import Mapping
from typing import Any

from fastnorm import fit  # noqa: F401  (it defines every kind of transform)
from fastnorm.core import archive
from fastnorm.core.types import File
from fastnorm.image.recipe import Recipe
from fastnorm.statistics import Stats
from fastnorm.streams import Moving
from fastnorm.transform import Transform

_OTHERS: dict[str, Any] = {"stats": Stats, "moving": Moving}


def _restored(members: archive.Members) -> Any:
    if (kind := archive.Saved(members).text("kind")) == "recipe":
        return Recipe.restored(members)
    if kind not in _OTHERS:
        return Transform.restored(members)
    loaded = object.__new__(_OTHERS[kind])
    loaded.__setstate__(members)
    return loaded


def load(path: File) -> Stats | Transform | Moving | Recipe:
    """Read what `save` wrote, from a path or a binary file. Nothing in it is executed.

    A damaged, foreign, inconsistent or newer file raises a ValueError that says which.
    """
    try:
        return _restored(archive.read(path))
    except ValueError as error:
        name = getattr(path, "name", "the file") if hasattr(path, "read") else path
        raise ValueError(f"cannot load {name}: {error}") from None


def from_dict(d: Mapping[str, Any]) -> Stats | Transform | Moving | Recipe:
    """Read what `to_dict` gave, with the checks of `load`.

    >>> from fastnorm import fit
    >>> from_dict(fit.minmax([0.0, 4.0]).to_dict())([1.0])
    array([0.25])
    """
    try:
        return _restored(archive.from_dict(d))
    except ValueError as error:
        raise ValueError(f"cannot load this dict: {error}") from None
