"""The sorted labels of groups of samples, and finding one set of them in another."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnorm.core.types import Names

type Codes = NDArray[np.int64]  # each sample's place among the groups, or -1 for no label
type Column = NDArray[Any]


class Groups(NamedTuple):
    columns: tuple[Column, ...]  # a group's label has a part from each
    by: Names = None  # the table's columns or the coordinates that they came from
    pooled: bool = False  # whether one more group follows, for all other labels

    @property
    def size(self) -> int:
        return len(self.columns[0]) + self.pooled

    @property
    def labels(self) -> NDArray[Any]:
        """One array, which is structured if a label has several parts."""
        if len(self.columns) == 1:
            return self.columns[0].copy()
        fields = self.by or [f"f{i}" for i in range(len(self.columns))]
        labels = np.empty(
            len(self.columns[0]), [(n, c.dtype) for n, c in zip(fields, self.columns, strict=True)]
        )
        for name, column in zip(fields, self.columns, strict=True):
            labels[name] = column
        return labels

    def label(self, group: int) -> str:
        if group == len(self.columns[0]):
            return "of all the data"
        parts = [
            repr(str(c[group])) if c.dtype.kind == "U" else str(c[group]) for c in self.columns
        ]
        return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"


class Keys(NamedTuple):
    """A chunk's labels."""

    codes: Codes  # with the data's number of axes, and broadcasting to its shape
    groups: Groups


def _alike(a: Column, b: Column) -> tuple[Column, Column]:
    """A text file gives text for what a frame holds as numbers or dates."""
    if (a.dtype.kind == "U") == (b.dtype.kind == "U") or not (len(a) and len(b)):
        if (
            len(a)
            and len(b)
            and (a.dtype.kind in "mM" or b.dtype.kind in "mM")
            and a.dtype.kind != b.dtype.kind
        ):
            raise ValueError(f"labels of {a.dtype} cannot be matched with labels of {b.dtype}")
        return (
            (a, b)
            if len(a) and len(b)
            else (a.astype(b.dtype), b)
            if len(b)
            else (a, b.astype(a.dtype))
        )
    if b.dtype.kind == "U":
        return _alike(b, a)[::-1]
    if b.dtype.kind == "b":
        return np.char.lower(a), np.char.lower(b.astype(str))
    try:
        return (a, b.astype(str)) if b.dtype.kind in "iu" else (a.astype(b.dtype.kind + "8"), b)
    except ValueError:
        raise ValueError(
            f"the label {str(a[0])!r} cannot be matched with labels of {b.dtype}"
        ) from None


def combined(parts: Sequence[tuple[Codes, Column]]) -> tuple[Codes, tuple[Column, ...]]:
    """From each part's codes and sorted labels, those of the combinations that occur."""
    (codes, first), *others = parts
    columns: tuple[Column, ...] = (first,)
    for own, labels in others:
        pairs = np.where((codes < 0) | (own < 0), -1, codes * len(labels) + own)
        codes, found = of_integers(pairs, pairs >= 0)
        before, place = np.divmod(found, max(len(labels), 1))
        columns = *(column[before] for column in columns), labels[place]
    return codes, columns


def of_integers(
    values: NDArray[Any], present: NDArray[np.bool_] | None = None
) -> tuple[Codes, Column]:
    """Their codes, and the sorted integers that occur."""
    if present is not None and not present.all():
        codes = np.full(values.shape, -1)
        codes[present], labels = of_integers(values[present])
        return codes, labels
    low, high = (int(values.min()), int(values.max())) if values.size else (0, -1)
    if high - low > 4 * values.size + 256 or high >= 2**63:
        labels, codes = np.unique(values, return_inverse=True)
        return codes.reshape(values.shape), labels
    # Integers that lie close together are nearly their own codes already.
    codes = np.subtract(values, low, dtype=np.int64) if low else values.astype(np.int64, copy=False)
    seen = np.zeros(high - low + 1, bool)
    seen[codes.ravel()[: 16 * len(seen)]] = True
    if not seen.all():
        seen[codes] = True
    return codes if seen.all() else (np.cumsum(seen) - 1)[codes], np.flatnonzero(seen) + low


def _together(a: Groups, b: Groups) -> tuple[Codes, Codes, tuple[Column, ...]]:
    if len(a.columns) != len(b.columns):
        raise ValueError(
            f"labels of {len(a.columns)} and of {len(b.columns)} parts cannot be matched"
        )
    parts = []
    for pair in zip(a.columns, b.columns, strict=True):
        labels, codes = np.unique(np.concatenate(_alike(*pair)), return_inverse=True)
        parts.append((codes, labels))
    codes, columns = combined(parts)
    return codes[: len(a.columns[0])], codes[len(a.columns[0]) :], columns


def are_same(a: Groups, b: Groups) -> bool:
    pairs = zip(a.columns, b.columns, strict=False)
    alike = all(x is y or (x.dtype.kind == y.dtype.kind and np.array_equal(x, y)) for x, y in pairs)
    return alike and len(a.columns) == len(b.columns)


def union(a: Groups, b: Groups) -> tuple[Groups, Codes, Codes]:
    """All their groups, and where among those each one's stand."""
    first, second, columns = _together(a, b)
    return Groups(columns, a.by or b.by), first, second


def places_in(known: Groups, own: Groups) -> Codes:
    """Where each of `own` stands among `known`, or -1."""
    if (
        len(known.columns) == len(own.columns) == 1
        and known.columns[0].dtype.kind == own.columns[0].dtype.kind
        and len(known.columns[0])
    ):
        (labels,), (wanted,) = known.columns, own.columns
        places = np.searchsorted(labels, wanted).clip(max=len(labels) - 1)
        return np.where(labels[places] == wanted, places, -1)
    first, second, columns = _together(known, own)
    places = np.full(len(columns[0]), -1)
    places[first] = np.arange(len(first))
    return places[second]


def codes_in(known: Groups, keys: Keys) -> Codes:
    """A chunk's codes, as places among `known`."""
    if are_same(known, keys.groups):
        return keys.codes
    places = places_in(known, keys.groups)
    codes = np.append(np.where(places < 0, known.size - 1 if known.pooled else -2, places), -1)[
        keys.codes
    ]
    if not known.pooled and (places < 0).any() and (unseen := keys.codes[codes == -2]).size:
        raise ValueError(
            f"the label {keys.groups.label(unseen[0])} was not among those fitted; fit with "
            "unseen='pooled' to scale such samples by all the data"
        )
    return codes


def in_order(codes: Codes, count: int) -> tuple[NDArray[np.intp], Codes]:
    """The labelled samples, group by group in their own order; and where each group starts."""
    shifted, order = codes + 1, np.arange(len(codes))
    for bits in range(0, max(count.bit_length(), 1), 16):  # NumPy has a radix sort for 16 bits
        digits = (shifted >> bits).astype(np.uint16)
        order = (
            order[np.argsort(digits[order], kind="stable")]
            if bits
            else np.argsort(digits, kind="stable")
        )
    ends = np.cumsum(np.bincount(shifted, minlength=count + 1))
    return order[ends[0] :], ends - ends[0]
