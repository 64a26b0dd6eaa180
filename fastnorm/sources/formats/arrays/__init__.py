"""Formats that hold N-dimensional arrays: `.npy`, HDF5, NetCDF and Zarr."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastnorm.arrays import xarray
from fastnorm.arrays.containers import is_instance
from . import hdf5, netcdf, npy, zarr
from .stored import Description, StoredArray
from .zarr import is_store as is_zarr_store

__all__ = ["is_zarr_store"]

_MODULES: dict[str, Any] = {".npy": npy, ".zarr": zarr}
_MODULES |= dict.fromkeys([".h5", ".hdf5"], hdf5) | dict.fromkeys([".nc", ".nc4", ".cdf"], netcdf)
SUFFIXES = tuple(_MODULES)
_OPEN_KINDS = ("h5py", "Dataset", hdf5), ("zarr", "Array", zarr), ("netCDF4", "Variable", netcdf)


def _module(item: Any) -> Any:
    if not isinstance(item, Path):
        return next((module for *kind, module in _OPEN_KINDS if is_instance(item, *kind)), None)
    module = _MODULES.get(item.suffix.lower(), zarr)
    return netcdf if module is hdf5 and hdf5.is_netcdf(item) else module


def is_open_array(data: object) -> bool:
    return not isinstance(data, Path) and _module(data) is not None


@contextlib.contextmanager
def reading(item: Any, dataset: str | None) -> Iterator[StoredArray]:
    """`item` is a path, an open array or a DataArray."""
    if isinstance(item, Path):
        with _module(item).reading(item, dataset) as array:
            yield array
    else:
        yield (
            netcdf.of_data_array(item)
            if xarray.is_data_array(item)
            else _module(item).of_open(item)
        )


def datasets_in(path: Path) -> list[str]:
    """Their names, without those of coordinates. A file that is one array has none."""
    return _module(path).datasets_in(path)


def writing(path: Path, description: Description) -> contextlib.AbstractContextManager[Any]:
    """A new array, which is assigned to by slabs. HDF5 holds coordinates by being NetCDF."""
    module = _MODULES[path.suffix.lower()]
    return (netcdf if module is hdf5 and description.coordinates is not None else module).writing(
        path, description
    )
