"""Printing values for each feature, as a table or as JSON."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastnorm.core.schema import Schema

_MOST_ROWS = 1000
_NULL = np.array(None)


def as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.where(np.isfinite(v), v, _NULL).tolist() for name, v in values.items()}


def _label(schema: Schema, feature: int, index: tuple[int, ...]) -> str:
    if groups := schema.groups:
        own = _label(
            schema._replace(groups=None), feature % math.prod(schema.sample_shape), index[1:]
        )
        return f"{groups.label(index[0])} {own}"
    if schema.feature_dims:
        return schema.label(feature).removeprefix("feature ")
    return schema.names[feature] if schema.names else ",".join(map(str, index)) or "all"


def print_table(schema: Schema, values: Mapping[str, Any], title: str = "feature") -> None:
    places = zip(range(_MOST_ROWS), np.ndindex(schema.feature_shape), strict=False)
    labels = [_label(schema, feature, index) for feature, index in places]
    width = max(map(len, [title, *labels]))
    print(f"{title:<{width}}" + "".join(f"{name:>15}" for name in values))
    styles = [">15," if name == "count" else ">15.7g" for name in values]
    for label, *row in zip(labels, *map(np.ravel, values.values()), strict=False):
        print(f"{label:<{width}}" + "".join(map(format, row, styles)))
    if schema.features > _MOST_ROWS:
        print(f"... and {schema.features - _MOST_ROWS:,} more, which --json shows")
