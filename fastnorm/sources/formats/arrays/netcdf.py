"""NetCDF files, classic and 4, and whatever else xarray has opened."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastnorm.arrays import xarray
from fastnorm.core import dtypes
from fastnorm.core.labels import Labels
from fastnorm.core.optional import import_optional
from fastnorm.core.types import Slab
from . import hdf5
from .stored import Description, StoredArray, flat, pick

_UNWRITTEN = ("9.969209968386869e36",)  # the library's default fill value for floats
_COMPRESSIONS = "zlib", "zstd", "bzip2", "blosc", "szip", "compressor", "compressors"


def _library() -> Any:
    return import_optional("netCDF4", "NetCDF")


def _lock() -> Any:
    """The library must be entered by one thread at a time, xarray's calls included."""
    return import_optional("xarray.backends.netCDF4_", "NetCDF").NETCDF4_PYTHON_LOCK


class _Locked:
    def __init__(self, variable: Any) -> None:
        self._variable, self.shape = variable, variable.shape
        self.dtype = (
            self[(slice(0, 1),) * len(self.shape)].dtype if all(self.shape) else dtypes.FLOAT64
        )

    def __getitem__(self, slab: Slab) -> Any:
        with _lock():
            values = self._variable[slab]
        return np.ma.asarray(values, dtypes.result_dtype(values.dtype))

    def __setitem__(self, slab: Slab, values: Any) -> None:
        with _lock():
            self._variable[slab] = values


def of_open(variable: Any) -> StoredArray:
    """The library decodes it, unless the user has turned that off."""
    group, attrs = variable.group(), {name: variable.getncattr(name) for name in variable.ncattrs()}
    if variable.mask and variable.scale:
        attrs = {name: value for name, value in attrs.items() if name not in xarray.PACKING}
    dims, chunks = variable.dimensions, variable.chunking()
    coords = {dim: np.asarray(group[dim][:]) for dim in dims if dim in group.variables}
    chunks = tuple(chunks) if isinstance(chunks, list) else None
    compressed = any(map((variable.filters() or {}).get, _COMPRESSIONS))
    path, labels = Path(group.filepath()), Labels(dims, coords)
    return StoredArray(_Locked(variable), path, variable.name, attrs, chunks, compressed, labels)


def of_data_array(array: Any) -> StoredArray:
    encoding, name = array.encoding, None if array.name is None else str(array.name)
    path = Path(encoding["source"]) if "source" in encoding else None
    chunks = tuple(encoding.get("preferred_chunks", {}).get(dim, 1) for dim in array.dims)
    chunks = tuple(cuts[0] or 1 for cuts in array.chunks) if array.chunks else chunks
    attrs = array.attrs | {k: encoding[k] for k in ("grid_mapping",) if k in encoding}
    compressed, labels = any(map(encoding.get, _COMPRESSIONS)), xarray.labels_of(array)
    coordinates = array.coords.to_dataset()
    return StoredArray(array.variable, path, name, attrs, chunks, compressed, labels, coordinates)


def opened(path: Path, group: str, **options: Any) -> Any:
    """With its values as they are stored, and its bounds and projections among the coordinates."""
    options = {"group": group or None, "cache": False, "mask_and_scale": False} | options
    options |= {"decode_coords": "all", "decode_timedelta": False}
    open_dataset = import_optional("xarray", "labelled arrays").open_dataset
    try:
        return open_dataset(path, **options)
    except ValueError:  # such as "months since 1960", which is no fixed length of time
        return open_dataset(path, decode_times=False, **options)


def of_dataset(dataset: Any, name: str, path: Path) -> StoredArray:
    coordinates = dataset.drop_vars(list(dataset.data_vars))
    return replace(of_data_array(dataset[name]), path=path, coordinates=coordinates)


def _variables(dataset: Any) -> list[str]:
    """Those that hold data, as a scalar or a text that describes the file does not."""
    return [name for name, v in dataset.data_vars.items() if v.ndim and v.dtype.kind in "biuf"]


def datasets_in(path: Path) -> list[str]:
    with _lock(), _library().Dataset(path) as file:
        groups = [file]
        for group in groups:
            groups += group.groups.values()
        names = [group.path.strip("/") for group in groups]
    found = []
    for name in names:
        with opened(path, name, engine="netcdf4") as dataset:
            found += [f"{name}/{variable}".strip("/") for variable in _variables(dataset)]
    return found


def _require_whole(path: Path, dataset: Any) -> None:
    """The library would read zeros beyond the end of a classic file."""
    stored = (v.size * v.encoding["dtype"].itemsize for v in dataset.variables.values())
    if (size := path.stat().st_size) < (expected := sum(stored)):
        raise ValueError(f"it is truncated, with {size:,} of over {expected:,} bytes")


@contextlib.contextmanager
def reading(path: Path, dataset: str | None) -> Iterator[StoredArray]:
    _library()
    full = dataset.strip("/") if dataset else pick(datasets_in(path), None)
    group, _, name = full.rpartition("/")
    with contextlib.ExitStack() as stack:
        own = stack.enter_context(opened(path, group, engine="netcdf4"))
        if name not in own.variables:
            pick(datasets_in(path), dataset)
        array = of_dataset(own, name, path)
        if array.raw.dtype.kind == "f" and "_FillValue" not in array.attrs:
            array.unwritten = _UNWRITTEN
        with open(path, "rb") as file:
            if file.read(3) == b"CDF":
                _require_whole(path, own)
        if own[name].encoding.get("zlib"):
            twin = stack.enter_context(import_optional("h5py", "NetCDF").File(path, "r"))[full]
            # A variable that is shorter than its unlimited dimension needs the library's padding.
            if (twin.shape, twin.dtype) == (array.shape, array.raw.dtype):
                array.raw = hdf5.quickest(twin)
        yield array


@contextlib.contextmanager
def writing(path: Path, array: Description) -> Iterator[Any]:
    if array.dtype.itemsize < 4:
        raise TypeError(f"NetCDF cannot hold {array.dtype}; pass dtype=np.float32")
    dims = array.dims or tuple(f"dim_{axis}" for axis in range(len(array.shape)))
    options: dict[str, Any] = {"fill_value": np.nan}
    if array.compressed and dims and all(array.shape):
        options |= {"zlib": True, "complevel": 1, "chunksizes": array.small_chunks}
    library, mode = _library(), "w" if array.coordinates is None else "a"
    if array.coordinates is not None:
        array.coordinates.drop_attrs(deep=False).assign_attrs(
            flat(array.coordinates.attrs)
        ).to_netcdf(path, engine="netcdf4")
    with _lock():
        file = library.Dataset(path, mode)
    try:
        with _lock():
            for dim, size in zip(dims, array.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, size)
            variable = file.createVariable(array.name, array.dtype, dims, **options)
            variable.setncatts(flat(array.attrs))
            variable.set_auto_maskandscale(False)
        yield _Locked(variable)
    finally:
        with _lock():
            file.close()
