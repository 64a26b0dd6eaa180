"""Zarr stores. Their consolidated metadata is never used, since it can be out of date."""

import base64
import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastnorm.core.labels import Labels
from fastnorm.core.optional import import_optional
from . import netcdf
from .stored import Description, StoredArray, pick, plain

_DIMENSIONS = "_ARRAY_DIMENSIONS"  # where xarray keeps them in format 2


def _zarr() -> Any:
    return import_optional("zarr", "Zarr")


def is_store(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def _dims(array: Any) -> tuple[str, ...] | None:
    dims = array.attrs.get(_DIMENSIONS) or getattr(array.metadata, "dimension_names", None)
    return tuple(dims) if dims and all(dims) else None


def of_open(array: Any) -> StoredArray:
    root = getattr(array.store, "root", None) or getattr(array.store, "path", None)
    attrs, dims = dict(array.attrs), _dims(array)
    # As xarray has it: a fill value marks gaps in format 2, and a float's is encoded in format 3.
    if attrs.pop(_DIMENSIONS, None) is not None:
        attrs.setdefault("_FillValue", array.metadata.fill_value)
    if array.dtype.kind == "f" and isinstance(fill := attrs.get("_FillValue"), str):
        attrs["_FillValue"] = (
            np.frombuffer(base64.b64decode(fill), "<f8")[0] if fill.endswith("=") else float(fill)
        )
    path, labels = root and Path(root, array.path), Labels(dims, {}) if dims else None
    return StoredArray(array, path, None, attrs, array.chunks, bool(array.compressors), labels)


def _arrays(path: Path) -> dict[str, Any]:
    root = _zarr().open(path, mode="r")
    if isinstance(root, _zarr().Array):
        return {"": root}
    root = _zarr().open_group(path, mode="r", use_consolidated=False)
    members = root.members(max_depth=None, use_consolidated_for_children=False)
    return {name: each for name, each in members if isinstance(each, _zarr().Array)}


def _data_names(arrays: dict[str, Any]) -> list[str]:
    """Without the arrays that describe others."""
    described = set()
    for array in arrays.values():
        others = (
            str(array.attrs.get(key, "")) for key in ("coordinates", "bounds", "grid_mapping")
        )
        described |= {*(_dims(array) or ()), *" ".join(others).split()}
    return [
        n
        for n, array in arrays.items()
        if n.rpartition("/")[2] not in described and (array.ndim or not n)
    ]


def datasets_in(path: Path) -> list[str]:
    return [name for name in _data_names(_arrays(path)) if name]


@contextlib.contextmanager
def reading(path: Path, dataset: str | None) -> Iterator[StoredArray]:
    if "" in (arrays := _arrays(path)) and dataset is not None:
        raise ValueError(f"it is one array, and has no dataset {dataset!r}")
    full = pick(
        arrays if dataset and dataset.strip("/") in arrays else _data_names(arrays), dataset
    )
    array, (group, _, name) = of_open(arrays[full]), full.rpartition("/")
    siblings = (each for other, each in arrays.items() if other.rpartition("/")[0] == group)
    if not (full and array.labels and all(_dims(each) or not each.ndim for each in siblings)):
        yield array
        return
    with netcdf.opened(path, group, engine="zarr", consolidated=False) as own:
        yield replace(netcdf.of_dataset(own, name, path), raw=array.raw)


@contextlib.contextmanager
def writing(path: Path, array: Description) -> Iterator[Any]:
    """With coordinates it is a group, as xarray writes one, and otherwise a bare array."""
    options: dict[str, Any] = {
        "shape": array.shape,
        "dtype": array.dtype,
        "dimension_names": array.dims,
    }
    options |= {"chunks": tuple(max(size, 1) for size in array.chunks), "fill_value": np.nan}
    options["attributes"] = {name: plain(value) for name, value in array.attrs.items()}
    if array.coordinates is None:
        yield _zarr().create_array(path, **options)
        return
    array.coordinates.to_zarr(path, consolidated=False, zarr_format=3)
    yield _zarr().open_group(path, mode="r+").create_array(array.name, **options)
