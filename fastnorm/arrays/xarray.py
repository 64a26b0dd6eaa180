"""xarray's arrays, and the CF conventions that it decodes for any array with attributes."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastnorm.arrays.containers import is_instance
from fastnorm.core.labels import Labels
from fastnorm.core.optional import import_optional
from fastnorm.core.types import Array, Data

PACKING = "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"
# They describe the values, and so no longer hold once those are scaled.
_OF_VALUES = {*PACKING, "units", "standard_name", "valid_min", "valid_max", "valid_range"}
_OF_VALUES |= {"actual_range", "least_significant_digit", "GRIB_units", "GRIB_missingValue"}
_STORAGE = "zlib", "complevel", "shuffle", "grid_mapping"


def is_data_array(data: Data) -> bool:
    return is_instance(data, "xarray", "DataArray")


def is_lazy(array: Data) -> bool:
    """Whether its values are still in a file, or in Dask. xarray has no public way to ask."""
    held = array.variable._in_memory or hasattr(array.variable._data, "device")  # noqa: SLF001
    return array.chunks is not None or not held


def labels_of(array: Data) -> Labels:
    coords = {}
    for name, coordinate in array.coords.items():
        if name in array.dims or not coordinate.ndim:
            values = coordinate.to_numpy()
            coords[str(name)] = values.astype(str) if values.dtype.kind in "OT" else values
    return Labels(tuple(map(str, array.dims)), coords)


def coordinate(like: Data, name: str) -> Data:
    """Also a part of a time, such as "time.month"."""
    try:
        return like[name].compute()
    except (KeyError, AttributeError):
        raise ValueError(f"there is no coordinate {name!r}, among {list(like.coords)}") from None


def packing_of(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Empty unless the values need decoding, which they do not for a fill value of NaN."""
    found = {name: attrs[name] for name in PACKING if attrs.get(name) is not None}
    return {name: value for name, value in found.items() if np.any(value == value)}


def decoded(values: Array, packing: Mapping[str, Any]) -> Array:
    """With NaN for fill values, and packed integers in their own units."""
    if not packing:
        return values
    xarray = import_optional("xarray", "decoding fill values and packing")
    raw = xarray.Variable([f"dim_{axis}" for axis in range(values.ndim)], values, packing)
    return xarray.decode_cf(xarray.Dataset({"x": raw}), decode_times=False, decode_coords=False)[
        "x"
    ].data


def lasting(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attrs.items() if name not in _OF_VALUES}


def coordinates_for(like: Data, labels: Labels) -> Any:
    """Those of the array `like`, less any along dimensions that `labels` has replaced."""
    coords = like.coords.to_dataset()
    coords = coords.drop_dims([dim for dim in coords.dims if dim not in labels.dims])
    return coords.assign_coords({d: c for d, c in labels.coords.items() if d not in coords.coords})


def rebuilt(like: Data, values: Array, labels: Labels) -> Data:
    """Without the packing of `like`, which would round the new values away when they are saved."""
    coords = coordinates_for(like, labels).coords
    new = sys.modules["xarray"].DataArray(values, coords, labels.dims, attrs=lasting(like.attrs))
    new.name = like.name
    new.encoding = {name: like.encoding[name] for name in _STORAGE if name in like.encoding}
    return new
