"""An xarray Dataset, or files with several variables, as the data of each variable."""

from dataclasses import replace
from pathlib import Path

from fastnorm.arrays.containers import is_instance
from fastnorm.arrays.frames.choice import AUTOMATIC, Choice, places_named
from fastnorm.core import files
from fastnorm.core.types import Axes, Data
from fastnorm.sources.files import Files, is_stored, source
from fastnorm.sources.formats import arrays


def is_dataset(data: Data) -> bool:
    return is_instance(data, "xarray", "Dataset")


def _in_files(found: Files, choice: Choice) -> dict[str, tuple[Data, tuple[str, ...]]] | None:
    first = found.items[0]
    if found.kind != "arrays" or found.dataset or not isinstance(first, Path):
        return None
    with files.naming_errors(first):
        names, dims = arrays.datasets_in(first), {}
        for name in names if names[1:] or choice.given else ():
            with arrays.reading(first, name) as array:
                dims[name] = array.labels.dims if array.labels else ()
    if not (dims and all(dims.values())):
        return None
    return {
        name: (replace(found, dataset=name, choice=AUTOMATIC), own) for name, own in dims.items()
    }


def variables_of(data: Data, axes: Axes, choice: Choice) -> dict[str, tuple[Data, Axes]] | None:
    """Each one's data and axes, or None if the data is no dataset.

    A variable is reduced over those of the named dimensions that it has. Unless it is named
    itself, one that has none of them is left out.
    """
    found: dict[str, tuple[Data, tuple[str, ...]]] | None = None
    if is_dataset(data):
        numeric = ((n, v) for n, v in data.data_vars.items() if v.dtype.kind in "biuf" and v.ndim)
        found = {str(name): (variable, variable.dims) for name, variable in numeric}
    elif is_stored(data):
        choice = choice.within((stored := source(data)).choice)
        found = _in_files(stored, choice)
    if found is None:
        return None
    places_named(list(found), [*(choice.named or ()), *choice.excluded], "the dataset")
    chosen = {}
    for name in choice.named or [name for name in found if name not in choice.excluded]:
        variable, dims = found[name]
        own = axes and tuple(axis for axis in axes if isinstance(axis, int) or axis in dims)
        if own or not axes or choice.named:
            chosen[name] = variable, own or axes
    for axis in axes or ():
        if isinstance(axis, str) and not any(axis in dims for _, dims in found.values()):
            raise ValueError(f"axis is {axis!r}, but no variable has that dimension")
    if not chosen:
        raise ValueError(f"none of the dataset's variables {list(found)} is left to use")
    return chosen
