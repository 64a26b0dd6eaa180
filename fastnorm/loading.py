"""Reading back what `save` wrote."""

from typing import Any

from fastnorm.core import archive
from fastnorm.core.types import File
from fastnorm.scaling import Scaling
from fastnorm.statistics import Stats
from fastnorm.transform import Transform
from fastnorm.whitening import Whitening

_KINDS: dict[str, Any] = {"stats": Stats, "transform": Scaling, "whitening": Whitening}


def load(path: File) -> Stats | Transform:
    """Read a saved `Stats` or `Transform` from a path or a binary file. Nothing in it is executed.

    A damaged, foreign, inconsistent or newer file raises a ValueError that says which.
    """
    try:
        members = archive.read(path)
        kind = archive.Saved(members).text("kind")
        if kind not in _KINDS:
            raise ValueError(f"its kind {kind!r} is unknown; a newer fastnorm may read it")
        loaded = object.__new__(_KINDS[kind])
        loaded.__setstate__(members)
    except ValueError as error:
        name = getattr(path, "name", "the file") if hasattr(path, "read") else path
        raise ValueError(f"cannot load {name}: {error}") from None
    return loaded
