"""A recipe's steps as the members of a saved object."""

import dataclasses
from typing import Any

import numpy as np

from fastnorm.core import archive


def members_of(step: Any, known: dict[str, type]) -> archive.Members:
    if (own := type(step)) is not known.get(kind := own.__name__):
        raise TypeError(f"cannot save the step {kind}, which is not one of fastnorm's")
    return archive.members_of(kind, None, **dataclasses.asdict(step))


def _field(saved: archive.Saved, name: str, value: Any) -> Any:
    array, text = np.asarray(value), name == "interpolation"
    valid = array.dtype.kind in ("U" if text else "biuf") and array.ndim <= 1
    saved.require(valid and (text or np.isfinite(array).all()), f"{name!r} has the wrong type")
    return tuple(array.tolist()) if array.ndim else array.item()


def step_of(members: archive.Members, known: dict[str, type]) -> Any:
    if (kind := (saved := archive.Saved(members)).text("kind")) not in known:
        raise ValueError(f"its step {kind!r} is unknown; a newer fastnorm may read it")
    names = members.keys() - {"format", "version", "kind"}
    try:
        return known[kind](**{name: _field(saved, name, members[name]) for name in names})
    except TypeError as error:
        raise ValueError(f"it is inconsistent: {error}") from None
