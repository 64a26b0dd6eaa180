"""Finding the quoted cells of delimited text, within which a line ending or a delimiter is text."""

import re

import numpy as np
from numpy.typing import NDArray

from .text import MalformedError, last_line_end

_WAY_OUT = "if its quotes are ordinary text, pass quote=None"


class Quoting:
    def __init__(self, quote: str | None, delimiters: str) -> None:
        self._quote, ends = (quote or "").encode(), delimiters.encode() + b"\r\n"
        self._beside_quote = np.zeros(256, bool)
        self._beside_quote[list(ends + self._quote)] = True
        # A quote opens a cell only at its start, and within it stands for itself if doubled.
        cell = rb"%(q)s(?<![^%(ends)s]%(q)s)(?:[^%(q)s]++|%(q)s%(q)s)*+(%(q)s|\Z)"
        marks = {b"q": re.escape(self._quote), b"ends": re.escape(ends)}
        self._cell = cell % marks if quote else rb"(?!)"

    def edges(self, data: bytes) -> NDArray[np.intp]:
        """Where quotes open and close, in turn. `data` starts with a record."""
        if not self._quote or self._quote not in data:
            return np.empty(0, np.intp)
        codes = np.frombuffer(data, np.uint8)

        def fitting(places: NDArray[np.intp], side: int) -> NDArray[np.bool_]:
            return self._beside_quote[codes.take(places + side, mode="clip")]

        edges = np.flatnonzero(codes == self._quote[0])
        if not fitting(edges[0::2], -1).all():  # some are within plain cells, as in: 5" nail
            cells = list(re.finditer(self._cell, data))
            edges = np.array([(cell.start(), cell.end() - 1) for cell in cells], np.intp).ravel()
            edges = edges[:-1] if cells and not cells[-1][1] else edges
        if not (closed := fitting(edges[1::2], 1)).all():
            opening = int(edges[2 * closed.argmin()])
            raise MalformedError(opening, f"has a cell that goes on after its quotes; {_WAY_OUT}")
        return edges

    def last_record_end(self, data: bytes, final: bool) -> int:
        edges = self.edges(data)
        if final and len(edges) % 2:
            raise MalformedError(int(edges[-1]), f"has a quote that is not closed; {_WAY_OUT}")
        end = last_line_end(data, final)
        while (before := int(edges.searchsorted(end))) % 2:
            end = last_line_end(data, False, int(edges[before - 1]) + 1)
        return end

    def first_record_end(self, data: bytes, final: bool) -> int:
        record = re.match(rb"(?:%s|[^\r\n])*+(?:\r\n?|\n)" % self._cell, data)
        whole = record and record.end() < len(data)
        return record.end() if record and whole else len(data) * final

    def without_quoted_cells(self, record: bytes) -> bytes:
        return re.sub(self._cell, b"x", record)

    def single_spaced(self, data: bytes) -> bytes:
        """With one space for each run of blanks between cells, and none at the ends of lines."""
        codes = np.frombuffer(data, np.uint8)
        blank = (codes == ord(" ")) | (codes == ord("\t"))
        if len(edges := self.edges(data)):
            toggles = np.zeros(len(codes), bool)
            toggles[edges] = True
            blank &= ~np.logical_xor.accumulate(toggles)
        first = ~blank
        first[1:] |= ~blank[:-1] & (codes[:-1] != ord("\n")) & (codes[:-1] != ord("\r"))
        codes, blank = codes[first], blank[first]
        codes[blank] = ord(" ")
        blank[:-1] &= (codes[1:] == ord("\n")) | (codes[1:] == ord("\r"))
        return codes[~blank].tobytes()
