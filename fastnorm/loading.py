"""Reading back what `save` wrote."""

from typing import Any

from fastnorm import fit  # noqa: F401  (it defines every kind of transform)
from fastnorm.core import archive
from fastnorm.core.types import File
from fastnorm.statistics import Stats
from fastnorm.streams import Moving
from fastnorm.transform import Transform

_OTHERS: dict[str, Any] = {"stats": Stats, "moving": Moving}


def load(path: File) -> Stats | Transform | Moving:
    """Read what `save` wrote, from a path or a binary file. Nothing in it is executed.

    A damaged, foreign, inconsistent or newer file raises a ValueError that says which.
    """
    try:
        members = archive.read(path)
        if (kind := archive.Saved(members).text("kind")) not in _OTHERS:
            return Transform.restored(members)
        loaded = object.__new__(_OTHERS[kind])
        loaded.__setstate__(members)
    except ValueError as error:
        name = getattr(path, "name", "the file") if hasattr(path, "read") else path
        raise ValueError(f"cannot load {name}: {error}") from None
    return loaded
