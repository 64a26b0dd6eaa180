"""Printing values for each feature, as a table or as JSON."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastnorm.core.schema import Schema

_MOST_ROWS = 1000
_NULL = np.array(None)


def print_json(fields: Mapping[str, Any], values: Mapping[str, Any]) -> None:
    finite = {k: np.where(np.isfinite(v), v, _NULL).tolist() for k, v in values.items()}
    print(json.dumps({**fields, **finite}))


def _label(schema: Schema, feature: int, index: tuple[int, ...]) -> str:
    if schema.feature_dims:
        return schema.label(feature).removeprefix("feature ")
    return schema.names[feature] if schema.names else ",".join(map(str, index)) or "all"


def print_table(schema: Schema, values: Mapping[str, Any]) -> None:
    places = zip(range(_MOST_ROWS), np.ndindex(schema.feature_shape), strict=False)
    labels = [_label(schema, feature, index) for feature, index in places]
    width = max(map(len, ["feature", *labels]))
    print(f"{'feature':<{width}}" + "".join(f"{name:>15}" for name in values))
    styles = [">15," if name == "count" else ">15.7g" for name in values]
    for label, *row in zip(labels, *map(np.ravel, values.values()), strict=False):
        print(f"{label:<{width}}" + "".join(map(format, row, styles)))
    if schema.features > _MOST_ROWS:
        print(f"... and {schema.features - _MOST_ROWS:,} more, which --json shows")
