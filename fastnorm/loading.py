"""Reading back what `save` wrote."""

from fastnorm import fit  # noqa: F401  (it defines every kind of transform)
from fastnorm.core import archive
from fastnorm.core.types import File
from fastnorm.statistics import Stats
from fastnorm.transform import Transform


def load(path: File) -> Stats | Transform:
    """Read a saved `Stats` or `Transform` from a path or a binary file. Nothing in it is executed.

    A damaged, foreign, inconsistent or newer file raises a ValueError that says which.
    """
    try:
        members = archive.read(path)
        if archive.Saved(members).text("kind") != "stats":
            return Transform.restored(members)
        loaded = object.__new__(Stats)
        loaded.__setstate__(members)
    except ValueError as error:
        name = getattr(path, "name", "the file") if hasattr(path, "read") else path
        raise ValueError(f"cannot load {name}: {error}") from None
    return loaded
