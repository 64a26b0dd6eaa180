"""Text files, perhaps compressed, as blocks of whole records in UTF-8."""

import codecs
import contextlib
import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from fastnorm.core import prefetch
from . import COMPRESSIONS, Table

BLOCK_BYTES = 2**21
LONGEST_RECORD = 2**26
# How many of the bytes make whole records, given whether the file ends there.
type Cut = Callable[[bytes, bool], int]


class MalformedError(Exception):
    """A fault at some offset into a block, which only the file can turn into a line number."""

    def __init__(self, offset: int, reason: str) -> None:
        self.offset, self.reason = offset, reason


class Block(NamedTuple):
    offset: int
    data: memoryview


def last_line_end(data: bytes, final: bool, limit: int | None = None) -> int:
    """A carriage return at the very end may be half of a line ending, and does not count."""
    if final:
        return len(data)
    limit = len(data) if limit is None else limit
    return data.rfind(b"\n", 0, limit) + 1 or data.rfind(b"\r", 0, max(limit - 1, 0)) + 1


def require_utf8(data: bytes | memoryview) -> None:
    try:
        str(data, "utf-8")
    except UnicodeDecodeError as error:
        raise MalformedError(
            error.start,
            "is not UTF-8; name the file's own encoding, such as encoding='cp1252' or "
            "encoding='latin-1' for Western European text",
        ) from None


class TextFile(NamedTuple):
    path: Path
    encoding: str

    @contextlib.contextmanager
    def _reader(self) -> Iterator[Callable[[int], bytes]]:
        """It gives less than it is asked for only at the end."""
        compression = COMPRESSIONS.get(self.path.suffix.lower())
        with pa.input_stream(str(self.path), compression) as stream:
            if codecs.lookup(self.encoding).name == "utf-8":
                yield stream.read
                return
            text = io.TextIOWrapper(stream, self.encoding, newline="")
            try:
                yield lambda size: text.read(size).encode()
            except UnicodeError:
                raise ValueError(f"it is not {self.encoding}; pass another encoding=") from None

    @staticmethod
    def _up_to(read: Callable[[int], bytes], offset: int) -> Iterator[bytes]:
        while offset > 0 and (piece := read(min(offset, BLOCK_BYTES))):
            offset -= len(piece)
            yield piece

    def line_at(self, offset: int) -> int:
        """Found by reading again, since counting lines on the way would slow every file."""
        line, previous = 1, b""
        with self._reader() as read:
            for piece in self._up_to(read, offset):
                piece, offset = piece[:offset], offset - len(piece)
                line += piece.count(b"\n") + piece.count(b"\r") - (previous + piece).count(b"\r\n")
                previous = piece[-1:]
        return line

    @contextlib.contextmanager
    def locating_faults(self, offset: int) -> Iterator[None]:
        try:
            yield
        except MalformedError as fault:
            raise ValueError(f"line {self.line_at(offset + fault.offset)} {fault.reason}") from None

    def blocks(self, start: int, size: int, cut: Cut) -> Iterator[Block]:
        """At least one, though it be empty."""
        with self._reader() as read:
            data, offset = b"", 0
            for piece in self._up_to(read, start):
                data, offset = piece[start - offset :], offset + len(piece)
            offset, final = start, False
            while not final:
                wanted = max(size, len(data))
                piece = read(wanted)
                data, final = data + piece, len(piece) < wanted
                with self.locating_faults(offset):
                    end = cut(data, final)
                    if not end and len(data) > LONGEST_RECORD:
                        reason = f"starts a row of over {LONGEST_RECORD >> 20} MiB"
                        raise MalformedError(0, f"{reason}; look for a quote that is not closed")
                if end or (final and offset == start):
                    yield Block(offset, memoryview(data)[:end])
                data, offset = data[end:], offset + end

    def first_record(self, skip: int) -> int:
        """Its offset, past a byte order mark, `skip` lines, and then any blank ones."""
        skipped = 0
        for offset, data in self.blocks(0, 2**12, last_line_end):
            for line in bytes(data).splitlines(keepends=True):
                if not offset and (line[:2] in (b"\xff\xfe", b"\xfe\xff") or b"\0" in line[:2]):
                    wide = "utf-32" if b"\0\0" in line[:4] else "utf-16"
                    raise ValueError(f"it is not UTF-8; if it is text, pass encoding='{wide}'")
                mark = len(codecs.BOM_UTF8) * (not offset and line.startswith(codecs.BOM_UTF8))
                if skipped >= skip and line[mark:].strip(b" \r\n"):
                    return offset + mark
                skipped, offset = skipped + 1, offset + len(line)
        raise ValueError("it is empty" + f" after the {skip} lines that are skipped" * bool(skip))


def write_blocks(
    path: Path, first: Any, tables: Iterable[Table], as_text: Callable[[Table], Any]
) -> None:
    """Write the bytes `first`, and then the tables, turned into text on all threads."""
    pieces = (piece for table in tables for piece in _in_pieces(table))
    with pa.output_stream(str(path), COMPRESSIONS.get(path.suffix.lower())) as stream:
        stream.write(first)
        for text in prefetch.on_all_threads(as_text, pieces):
            stream.write(text)


def _in_pieces(table: Table) -> Iterator[Table]:
    rows = max(BLOCK_BYTES // 8 // table.num_columns, 256)
    return (table.slice(start, rows) for start in range(0, len(table), rows))
