"""Columns of text: which hold measurements, and their numbers. Arrow parses those."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastnorm.arrays.frames.arrow import joined
from fastnorm.core.dtypes import EXACT_INTEGERS
from . import Dialect

type Column = Any

MISSING = "", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None"
NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_TEXT_TYPES = {pa.string().id, pa.large_string().id, pa.string_view().id}
_WHOLE = r"^[+-]?\d+$"
# With separators, currency or a percent sign: meant as a number, but not safe to read as one.
_DRESSED = (
    r"^[-+\x{2212}($€£¥\s\x{a0}]*(\d[\d\s\x{a0}\x{202f},_']*([.,]\d+)?(e[+-]?\d+)?"
    r"|\d{1,3}(\.\d{3})+,\d+)[)%$€£¥\s\x{a0}]*$"
)
_CODE = r"\pL.*\d|\d.*\pL"
_WITH_UNIT = r"^[<>~]?[\d.]+\s*[a-zµ°][a-z/²³]*$"
# As programs write numbers. "+49", "007" and "12E3" are more often something else.
_PLAIN = r"^-?((0|[1-9]\d*)(\.\d+([eE][+-]?\d+)?|[eE][+-]\d+)?|inf)$"


def is_text(kind: Any) -> bool:
    return kind.id in _TEXT_TYPES


def _count(text: Column, pattern: str) -> int:
    return pc.sum(pc.match_substring_regex(text, pattern)).as_py() or 0


def _all(text: Column, pattern: str) -> bool:
    return _count(text, pattern) == len(text) - text.null_count


def _cast(text: Column, kind: Any) -> Column | None:
    with contextlib.suppress(pa.ArrowInvalid):
        text[:16].cast(kind)  # Arrow goes on to the end after a failure, and slowly
        return text.cast(kind)
    return None


def tidied(text: Column, dialect: Dialect) -> Column:
    """Trimmed, with nulls for gaps and a point for the decimal mark."""
    text = pc.utf8_trim_whitespace(text.cast(pa.string()))
    absent = pc.is_in(text, pa.array([*MISSING, *dialect.missing]))
    if dialect.decimal != ".":  # a point would then separate thousands, and must not be misread
        text = pc.replace_substring(pc.replace_substring(text, ".", "_"), dialect.decimal, ".")
    return pc.if_else(absent, None, text)


def as_numbers(text: Column, dialect: Dialect) -> Column | None:
    """Floats, or else integers too large for them. None if some cell is no number and no gap."""
    numbers = _cast(text, pa.float64()) if dialect.decimal == "." else None
    if numbers is None and (numbers := _cast(text := tidied(text, dialect), pa.float64())) is None:
        return None
    low, high = pc.min_max(numbers).as_py().values()
    if low is not None and max(-low, high) >= EXACT_INTEGERS:
        text = tidied(text, dialect._replace(decimal="."))
        integers = _cast(text, pa.decimal256(76)) if _all(text, _WHOLE) else None
        return numbers if integers is None else integers
    return numbers


def has_leading_zeros(text: Column, dialect: Dialect) -> bool:
    """Whether they are whole numbers, some written like the postcode 00123."""
    _, offsets, data = (text := joined(text)).buffers()
    codes = np.frombuffer(data or b"\0", np.uint8)
    starts = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    if not ((codes.take(starts[:-1], mode="clip") <= ord("0")) & (np.diff(starts) > 1)).any():
        return False
    padded = r"^\s*0\d+\s*$"
    return bool(_count(text, padded)) and _all(tidied(text, dialect), _WHOLE)


def is_label(text: Column, dialect: Dialect, first: bool) -> bool:
    """Whether a column that is not all numbers holds words, codes or zero-padded identifiers.

    If not, it is a measurement with a stray cell. Words count only among its `first` values.
    """
    filled = tidied(text, dialect).drop_null()
    numeric = pc.match_substring_regex(filled, f"{NUMBER}|{_DRESSED}")
    if _all(filled, _WHOLE) or (first and 2 * pc.sum(numeric).as_py() < len(filled)):
        return True
    # Codes such as "B/7 4410" stand among whole numbers, and are too many to be slips.
    others = filled.filter(pc.invert(numeric))
    codes = others.filter(pc.match_substring_regex(others, _CODE))
    codes = codes.filter(pc.invert(pc.match_substring_regex(codes, _WITH_UNIT)))
    many = len(codes.unique()) > 1 or (len(codes) and 10 * len(codes) >= len(filled))
    return bool(many) and _all(filled.filter(numeric), r"^\d+([eE]\d+)?$")


def stray_cell(name: str, text: Column, dialect: Dialect, rows_before: int) -> ValueError:
    row = pc.match_substring_regex(tidied(text, dialect), NUMBER).index(False).as_py()
    cell = text[row].as_py()
    ways = ["missing= if it marks a gap", "exclude= to leave the column out"]
    if dialect.decimal == "." and "," in cell:
        ways.insert(0, "decimal=',' if that is a decimal comma")
    return ValueError(
        f"column {name!r} has {cell[:80]!r} in data row {rows_before + row + 1}, which is not a "
        f"plain number; pass {', or '.join(ways)}"
    )


def _digits(text: Column) -> Column:
    return pc.utf8_trim(pc.replace_substring_regex(text, r"[eE].*|[-.]", ""), "0")


def lossless_types(text: Column, dialect: Dialect) -> set[Any] | None:
    """The types of number that can stand for every cell, or None if all are gaps."""
    if not len(text := tidied(text, dialect).drop_null()):
        return None
    if not (_all(text[:16], _PLAIN) and _all(text, _PLAIN)):
        return set()
    whole = _all(text, _WHOLE)
    found = {k for k in (pa.int64(), pa.uint64()) if whole and _cast(text, k) is not None}
    long = text.filter(pc.match_substring_regex(text, r".{16}|[eE].?\d{3}"))
    again = long.cast(pa.float64()).cast(pa.string())
    exact = _digits(long).equals(_digits(again)) and not _count(long, r"^-?\d{16,}$")
    return found | {pa.float64()} if exact else found
