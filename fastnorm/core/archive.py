"""The `.npz` and JSON containers for saved objects. docs/file-format.md specifies them."""

import io
import itertools
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, TypeGuard, cast

import numpy as np
from numpy.typing import NDArray

from fastnorm.core import json_members
from fastnorm.core.files import replacing
from fastnorm.core.groups import Groups, are_same, union
from fastnorm.core.labels import Labels
from fastnorm.core.schema import Schema
from fastnorm.core.types import File, Floats, Names, PathLike

VERSION = 2
type Members = dict[str, Any]
# What NumPy and zipfile raise for bytes that are not a whole, plain archive of arrays.
_UNREADABLE = (
    *(ValueError, EOFError, OSError, MemoryError, OverflowError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error),
)


def members_of(kind: str, schema: Schema | None, **members: Any) -> Members:
    if schema is not None:
        shape = np.array([-1 if size is None else size for size in schema.shape], np.int64)
        members |= {"shape": shape, "names": schema.names, "automatic": schema.automatic or None}
        members |= {"lists": schema.lists or None, "missing": schema.missing or None}
    if schema and (labels := schema.labels):
        members["dims"] = labels.dims
        members |= {f"coordinate_{labels.dims.index(d)}": c for d, c in labels.coords.items()}
    if schema and (groups := schema.groups):
        members |= {f"groups_{i}": column for i, column in enumerate(groups.columns)}
        members |= {"by": groups.by, "pooled": groups.pooled or None}
    present = {name: value for name, value in members.items() if value is not None}
    return {"format": "fastnorm", "version": VERSION, "kind": kind, **present}


def nested(parts: Iterable[Members]) -> Members:
    """The members of several objects, under the names "0/kind", "1/kind" and so on."""
    return {f"{i}/{name}": value for i, own in enumerate(parts) for name, value in own.items()}


def parts_of(members: Members) -> list[Members]:
    parts: dict[str, Members] = {}
    for name, value in members.items():
        number, inside, rest = name.partition("/")
        if inside:
            parts.setdefault(number, {})[rest] = value
    Saved.require(parts.keys() == set(map(str, range(len(parts) or 1))), "a part is missing")
    return [parts[str(i)] for i in range(len(parts))]


def to_dict(members: Members) -> dict[str, Any]:
    own = {name: json_members.encoded(value) for name, value in members.items() if "/" not in name}
    return (
        own if len(own) == len(members) else own | {"parts": list(map(to_dict, parts_of(members)))}
    )


def from_dict(plain: Any) -> Members:
    if not isinstance(plain, Mapping) or plain.get("format") != "fastnorm":
        raise ValueError("it was not saved by fastnorm")
    Saved({"format": "fastnorm", "version": plain.get("version")})  # a newer one may differ at will
    Saved.require(isinstance(parts := plain.get("parts", []), list), "'parts' is not a list")
    own = {
        name: json_members.decoded(name, value) for name, value in plain.items() if name != "parts"
    }
    return own | nested(map(from_dict, parts))


def _is_path(file: File) -> TypeGuard[PathLike]:
    if isinstance(file, io.TextIOBase):
        raise TypeError("the file must be opened in binary mode")
    return isinstance(file, str | os.PathLike)


def write(destination: File, members: Members) -> None:
    if _is_path(destination) and os.fspath(destination).lower().endswith(".json"):
        with replacing(destination) as file:
            file.write(json.dumps(to_dict(members), allow_nan=False).encode() + b"\n")
        return
    lists = (value for key, value in members.items() if key.rpartition("/")[2] == "names")
    if any(name.endswith("\0") for names in lists for name in names):
        raise ValueError("cannot save a name that ends in a NUL character, which NumPy would drop")
    with replacing(destination) if _is_path(destination) else io.BytesIO() as file:
        np.savez(file, members=list(members), **members)
        if isinstance(file, io.BytesIO):
            cast(BinaryIO, destination).write(file.getvalue())


def _read_json(file: BinaryIO) -> Members:
    try:
        return from_dict(json.load(file))
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"it is truncated, damaged or not JSON ({error})") from None


def read(source: File) -> Members:
    with (
        open(source, "rb")
        if _is_path(source)
        else io.BytesIO(cast(BinaryIO, source).read()) as file
    ):
        # By content, since an `.npz` may have been saved under any name.
        is_json = file.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
        file.seek(0)
        if is_json:
            return _read_json(file)
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                # Someone else's archive may be huge, so look before reading it.
                members = dict(archive) if "format" in archive else {}
        except _UNREADABLE as error:
            raise ValueError(f"it is truncated, damaged or not an .npz file ({error})") from None
    # A zip file's directory has no checksum, so damage there can hide an optional member.
    if missing := {str(name) for name in np.ravel(members.get("members", []))} - members.keys():
        raise ValueError(f"it is damaged: {min(missing)!r} is missing")
    return members


class Saved:
    """The members of a saved object, each checked as it is taken."""

    def __init__(self, members: Mapping[str, Any]) -> None:
        self._members = members
        if str(members.get("format")) != "fastnorm":
            raise ValueError("it was not saved by fastnorm")
        version = int(self._take("version", "iu", 0))
        if version > VERSION:
            raise ValueError(
                f"it has format version {version}, and this fastnorm reads up to {VERSION}; "
                "upgrade fastnorm"
            )
        self.require(version >= 1, f"there is no format version {version}")

    def __contains__(self, name: str) -> bool:
        return name in self._members

    @staticmethod
    def require(condition: Any, otherwise: str) -> None:
        if not np.all(condition):
            raise ValueError(f"it is inconsistent: {otherwise}")

    def _take(self, name: str, kinds: str, ndim: int) -> NDArray[Any]:
        self.require(name in self, f"{name!r} is missing")
        array = np.asarray(self._members[name])
        expected = array.dtype.kind in kinds and array.ndim == ndim
        self.require(expected, f"{name!r} has the wrong type or number of axes")
        return array

    def text(self, name: str) -> str:
        return str(self._take(name, "U", 0))

    def flag(self, name: str) -> bool:
        return bool(self._take(name, "b", 0))

    def number(self, name: str) -> float:
        return float(self._take(name, "if", 0))

    def vector(self, name: str, length: int | None = None) -> Floats:
        vector = self._take(name, "f", 1)
        self.require(length in (None, len(vector)), f"{name!r} does not have {length} entries")
        return vector.astype(np.float64)

    def integers(self, name: str) -> tuple[int, ...]:
        return tuple(self._take(name, "i", 1).tolist())

    def texts(self, name: str) -> Names:
        if name not in self:
            return None
        self._take(name, "U", 1)
        return tuple(map(str, self._members[name]))  # a pickle keeps a final NUL

    def _labels(self, shape: tuple[int | None, ...]) -> Labels | None:
        if not (dims := self.texts("dims")):
            return None
        self.require(len(set(dims)) == len(dims) == len(shape), "'dims' do not fit")
        coords = {}
        for axis, dim in enumerate(dims):
            if (name := f"coordinate_{axis}") in self:
                coords[dim] = self._take(name, "biufUSMm", 1)
                self.require(len(coords[dim]) == shape[axis], f"{name!r} does not fit")
        return Labels(dims, coords)

    def _groups(self) -> Groups | None:
        names = itertools.takewhile(self.__contains__, map("groups_{}".format, itertools.count()))
        if not (columns := tuple(self._take(name, "biufUMm", 1) for name in names)):
            return None
        groups = Groups(columns, self.texts("by"), "pooled" in self)
        fits = len(set(map(len, columns))) == 1 and len(groups.by or columns) == len(columns)
        self.require(
            fits and are_same(groups, union(groups, groups)[0]),
            "its groups are not sorted and distinct",
        )
        return groups

    def schema(self) -> Schema:
        sizes = self.integers("shape")
        self.require(len(sizes) <= 64 and min(sizes, default=0) >= -1, "'shape' is not a shape")
        shape = tuple(None if size == -1 else size for size in sizes)
        names, automatic = self.texts("names"), "automatic" in self and self.flag("automatic")
        lists, missing = self.texts("lists") or (), self.texts("missing") or ()
        schema = Schema(
            shape, None, lists, missing, automatic, self._labels(shape), self._groups()
        ).named(names)
        self.require(schema.names == names, "'names' do not fit")
        return schema

    def matrix(self, name: str, rows: int | None, columns: int) -> Floats:
        matrix = self._take(name, "f", 2)
        expected = len(matrix) if rows is None else rows, columns
        self.require(matrix.shape == expected, f"{name!r} has shape {matrix.shape}, not {expected}")
        return np.asarray(matrix, np.float64, order="C")
