"""A saved object's members as strict JSON types. docs/file-format.md specifies them."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SPECIAL = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_DTYPES = r"bool|u?int(8|16|32|64)|float(16|32|64)|str|bytes|(datetime|timedelta)64\[\w+\]"
_ELEMENTS: dict[str, tuple[type, ...]] = {"b": (bool,), "f": (float, int), "U": (str,), "S": (str,)}


def encoded(value: Any) -> Any:
    if isinstance(value, tuple | list) and value and all(isinstance(each, str) for each in value):
        return list(map(str, value))
    array = np.asarray(value)
    kind, flat = array.dtype.kind, array.ravel()
    if not array.ndim and (kind in "biuU" or (kind == "f" and np.isfinite(array))):
        return array.item()
    data: list[Any] = (flat.astype(np.int64) if kind in "Mm" else flat).tolist()
    if kind == "f" and not np.isfinite(flat).all():
        data = [each if math.isfinite(each) else _SPECIAL[str(each)] for each in data]
    elif kind == "S":
        data = [each.decode("latin-1") for each in data]
    dtype = {"U": "str", "S": "bytes"}.get(kind, array.dtype.name)
    return {"dtype": dtype, "shape": list(array.shape), "data": data}


def _array(dtype: str, shape: list[int], data: list[Any]) -> NDArray[Any]:
    if not re.fullmatch(_DTYPES, dtype) or min(shape, default=0) < 0:
        raise ValueError(f"{dtype} and {shape} describe no array")
    if (kind := np.dtype(dtype).kind) == "f":
        data = [float(each) if each in _SPECIAL.values() else each for each in data]
    if not set(map(type, data)).issubset(_ELEMENTS.get(kind, (int,))):
        raise ValueError(f"its data are not all of type {dtype}")
    data = [each.encode("latin-1") for each in data] if kind == "S" else data
    with np.errstate(over="raise"):
        return np.array(data, dtype).reshape(shape)


def decoded(name: str, value: Any) -> Any:
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return tuple(value)
    try:
        return _array(**value)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise ValueError(f"it is inconsistent: {name!r} is not a valid array ({error})") from None
