"""Labels of any library as codes, by that library's own factorising."""

import datetime
import re
import sys
from typing import Any

import numpy as np

from fastnorm.arrays.containers import is_instance
from fastnorm.core.groups import Codes, Column, of_integers
from fastnorm.core.types import Data


def _plain(labels: Any) -> Column:
    """Distinct labels as integers, floats, bools, times or text."""
    values = np.asarray(labels)
    if values.dtype.kind not in "OST":
        return values
    items = values.tolist()
    if all(isinstance(each, datetime.date) for each in items) and items:
        return np.array([_in_utc(each) for each in items], "M8")
    if values.dtype.kind == "S" or all(isinstance(each, str) for each in items):
        return np.array(items, str)
    if (numbers := np.array(items)).dtype.kind not in "biuf" or numbers.ndim != 1:
        kinds = sorted({type(each).__name__ for each in items})
        raise TypeError(
            f"labels must be all text, all numbers or all dates, not {', '.join(kinds)}"
        )
    return numbers


def _in_utc(moment: Any) -> Any:
    if getattr(moment, "tzinfo", None):
        moment = moment.astimezone(datetime.UTC).replace(tzinfo=None)
    return moment.to_datetime64() if hasattr(moment, "to_datetime64") else moment


def _sorted(codes: Any, labels: Any) -> tuple[Codes, Column]:
    """From codes in any order, with -1 for a null."""
    distinct, places = np.unique(_plain(labels), return_inverse=True)
    return np.append(places, -1)[codes], distinct


def _of_numpy(values: Any) -> tuple[Codes, Column]:
    present = ~np.ma.getmaskarray(values) if np.ma.isMA(values) else None
    values, kind = np.asarray(values), np.asarray(values).dtype.kind
    if kind in "iub":
        codes, labels = of_integers(values.view(np.uint8) if kind == "b" else values, present)
        return codes, labels.astype(bool) if kind == "b" else labels
    if kind == "O":
        known: dict[Any, int] = {}
        flat = [
            -1 if x is None or (x != x) is not False else known.setdefault(x, len(known))
            for x in values.ravel().tolist()
        ]
        codes, labels = _sorted(
            np.reshape(np.array(flat, int), values.shape), np.fromiter(known, object)
        )
        return codes if present is None else np.where(present, codes, -1), labels
    present = (values == values) & (True if present is None else present)  # no NaN and no NaT
    labels, codes = np.unique(values[present]), np.full(values.shape, -1)
    codes[present] = np.searchsorted(labels, values[present])
    return codes, _plain(labels)


def _of_arrow(column: Any) -> tuple[Codes, Column]:
    arrow = sys.modules["pyarrow"]
    column = column.combine_chunks() if isinstance(column, arrow.ChunkedArray) else column
    column = column.dictionary_decode() if arrow.types.is_dictionary(column.type) else column
    encoded = column.dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy()
    own, labels = _of_numpy(encoded.dictionary.to_numpy(zero_copy_only=False))
    return np.append(own, -1)[codes], labels


def _of_polars(series: Any) -> tuple[Codes, Column]:
    polars = sys.modules["polars"]
    if series.dtype in (polars.String, polars.Categorical, polars.Enum):
        text = series.cast(polars.String)
        labels = text.unique().drop_nulls()
        codes = text.cast(polars.Enum(labels)).to_physical().cast(polars.Int64).fill_null(-1)
        return _sorted(codes.to_numpy(), labels.to_list())
    if not series.has_nulls():
        return _of_numpy(series.to_numpy())
    codes = np.full(len(series), -1)
    codes[series.is_not_null().to_numpy()], labels = _of_numpy(series.drop_nulls().to_numpy())
    return codes, labels


def factorize(labels: Data) -> tuple[Codes, Column]:
    """Each label's place among the sorted distinct ones, which come second. A null has -1."""
    if is_instance(labels, "polars", "Series"):
        return _of_polars(labels)
    if is_instance(labels, "pyarrow", "Array") or is_instance(labels, "pyarrow", "ChunkedArray"):
        return _of_arrow(labels)
    plain = isinstance(kind := getattr(labels, "dtype", None), np.dtype) and kind.kind in "iub"
    if hasattr(labels, "factorize") and not plain:
        codes, distinct = labels.factorize()
        return _sorted(
            codes,
            distinct.to_numpy(object)
            if hasattr(distinct, "to_numpy") and distinct.dtype.kind not in "iufb"
            else distinct,
        )
    if isinstance(labels, list | tuple):  # NumPy would turn a None or a number among text into text
        labels = np.array(labels, object)
    return _of_numpy(labels if np.ma.isMA(labels) else np.asarray(labels))


def as_integers_if_possible(codes: Codes, labels: Column) -> tuple[Codes, Column]:
    """For the labels of a text file, which has no types of its own."""
    if labels.dtype.kind != "U" or not all(
        re.fullmatch(r"0|-?[1-9][0-9]{0,17}", x) for x in labels.tolist()
    ):
        return codes, labels
    return _sorted(codes, labels.astype(np.int64))
