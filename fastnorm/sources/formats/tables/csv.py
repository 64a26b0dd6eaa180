"""Reading delimited text. Cells are text unless asked for as floats, so nothing is guessed."""

import codecs
import collections
import contextlib
import csv
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastnorm.arrays.frames.arrow import ROW_LABEL, as_matrix
from fastnorm.core.dtypes import EXACT_INTEGERS
from . import Dialect, Numbers, Part, Table, TableFile, cells, plain_suffix, text
from .csv_output import HEADING, write
from .quoting import Quoting
from .text import Block, MalformedError, TextFile

__all__ = ["File", "write"]

_DELIMITERS = ",;\t|"
_TOTAL = re.compile(r"(?i)\s*(grand )?(totals?|sum)\b")


def _fields(headings: Sequence[str]) -> list[Any]:
    """Named without the blanks around them, and `column3` if there is nothing else."""
    counts, fields, leading = collections.Counter(map(str.strip, headings)), [], True
    for place, heading in enumerate(headings):
        bare = heading.strip()
        name = f"column{place}" if not bare else bare if counts[bare] == 1 else heading
        leading = leading and not bare
        metadata = {HEADING: heading, **({ROW_LABEL: ""} if leading else {})}
        fields.append(pa.field(name, pa.string(), metadata=None if name == heading else metadata))
    return fields


class File(TableFile):
    typed = False

    def __init__(self, path: Path, dialect: Dialect) -> None:
        super().__init__(path, dialect)
        self._text = TextFile(path, dialect.encoding)
        start = self._text.first_record(dialect.skip or 0)
        lenient = Quoting(dialect.quote, (dialect.delimiter or _DELIMITERS) + " \t")
        first = bytes(next(self._text.blocks(start, 2**12, lenient.first_record_end)).data)
        self._delimiter = dialect.delimiter or self._find(lenient.without_quoted_cells(first))
        self._aligned = self._delimiter == " "
        self._quoting = Quoting(dialect.quote, " \t" if self._aligned else self._delimiter)
        with self._text.locating_faults(start):
            text.require_utf8(first)
            self._quoting.last_record_end(first, True)
        headings = self._split(first)
        if dialect.header is False:
            headings, first = [f"column{place}" for place in range(len(headings))], b""
        self._schema, self._start = pa.schema(_fields(headings)), start + len(first)
        self._keys = list(map(str, range(len(headings))))  # headings may repeat
        # Each column of a block has a cost of its own, so wide files need more rows in one.
        self._block_bytes = text.BLOCK_BYTES * min(len(headings) // 256 + 1, 4)

    @property
    def schema(self) -> Any:
        return self._schema

    def _find(self, first: bytes) -> str:
        """The delimiter in the first line. Of several, the rows must rule out all but one."""
        suffix, allowed = plain_suffix(self.path), _DELIMITERS.replace(self.dialect.decimal, "")
        found = [each for each in allowed if each.encode() in first]
        if suffix not in (".csv", ".tsv") and found in ([], ["\t"]) and b" " in first.strip():
            found.append(" ")
        if suffix == ".tsv" and ("\t" in found or not found):
            return "\t"
        if len(found) < 2:
            return (found or allowed)[0]
        fitting = []
        for each in found:
            with contextlib.suppress(ValueError):
                File(self.path, self.dialect._replace(delimiter=each)).head(Numbers())
                fitting.append(each)
        if len(fitting) > 1 and " " not in fitting:
            ways = " or ".join(f"delimiter={each!r}" for each in fitting)
            raise ValueError(f"its lines split evenly in more than one way; pass {ways}")
        return fitting[0] if fitting else max(found, key=lambda each: first.count(each.encode()))

    def _split(self, record: bytes) -> list[str]:
        line = (self._quoting.single_spaced(record) if self._aligned else record).decode()
        quote = self.dialect.quote
        rules: Any = {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE}
        return next(csv.reader([line], delimiter=self._delimiter, **rules)) or [""]

    def _blocks(self, size: int) -> Iterator[Block]:
        return self._text.blocks(self._start, size, self._quoting.last_record_end)

    def head(self, numbers: Numbers) -> Table:
        return self._parser(None, numbers)(next(self._blocks(self._block_bytes // 8)))

    def parts(self, places: Sequence[int] | None, numbers: Numbers) -> Iterator[Part]:
        parse, tail = self._parser(places, numbers), b""
        for block in self._blocks(self._block_bytes):
            tail = (tail + block.data[-(2**12) :])[-(2**12) :]
            yield functools.partial(parse, block)
        lines = [line for line in tail.splitlines() if line.strip(b" \t,;|")]
        if lines and re.search(rb"(?i)total|sum", lines[-1]):
            self._refuse_totals()

    def _parser(self, places: Sequence[int] | None, numbers: Numbers) -> Callable[[Block], Table]:
        chosen = range(len(self._keys)) if places is None else places
        keys, quick = [self._keys[i] for i in chosen], bool(numbers.places)
        literal = places is None or numbers.beside_text
        watched = [i for i, place in enumerate(chosen) if place in numbers.watched]

        @functools.cache
        def plan(floats: frozenset[int]) -> tuple[Any, Any]:
            fields = ((i, self._schema[i]) for i in chosen)
            schema = pa.schema([f.with_type(pa.float64()) if i in floats else f for i, f in fields])
            # Arrow has one list of nulls for all columns, and text that passes through keeps "NA".
            return schema, pyarrow.csv.ConvertOptions(
                column_types=dict(zip(keys, schema.types, strict=True)),
                include_columns=keys,
                null_values=[""] if literal else [*cells.MISSING, *self.dialect.missing],
                strings_can_be_null=True,
                quoted_strings_can_be_null=not literal,
                decimal_point=self.dialect.decimal,
            )

        def as_floats(data: memoryview) -> Table:
            if not (watched and self._has_padded_digits(data)):
                table = self._read(data, *plan(numbers.places))
                if (
                    not watched
                    or not (abs(as_matrix(table.select(watched), "F")) >= EXACT_INTEGERS).any()
                ):
                    return table
            return self._read(data, *plan(numbers.places - numbers.watched))

        def parse(block: Block) -> Table:
            nonlocal quick
            with self._text.locating_faults(block.offset):
                with contextlib.suppress(pa.ArrowInvalid):
                    if quick:
                        return as_floats(block.data)
                quick = False
                return self._read_carefully(block.data, *plan(frozenset()))

        return parse

    def _has_padded_digits(self, data: memoryview) -> bool:
        """Whether a cell might start with a zero and another digit."""
        codes = np.frombuffer(data, np.uint8)
        found = (codes[:-1] == ord("0")) & (codes[1:] - ord("0") < 10)
        found[1:] &= (codes[:-2] <= ord(",")) | (codes[:-2] == ord(self._delimiter))
        return bool(found.any())

    def _read(self, data: memoryview, schema: Any, converting: Any, on_ragged: Any = None) -> Table:
        data = memoryview(self._quoting.single_spaced(bytes(data))) if self._aligned else data
        if not data:
            return pa.Table.from_batches([], schema)
        if bytes(data[:3]) == codecs.BOM_UTF8:  # Arrow would take it for the file's own
            data = memoryview(codecs.BOM_UTF8 + data)
        reading = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=self._keys
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._delimiter,
            quote_char=self.dialect.quote or False,
            newlines_in_values=True,
            ignore_empty_lines=len(self._keys) > 1,  # in a lone column they are gaps
            invalid_row_handler=on_ragged,
        )
        table = pyarrow.csv.read_csv(pa.py_buffer(data), reading, parsing, converting)
        return pa.Table.from_arrays(table.columns, schema=schema)

    def _read_carefully(self, data: memoryview, schema: Any, converting: Any) -> Table:
        with contextlib.suppress(pa.ArrowInvalid):
            return self._read(data, schema, converting)
        text.require_utf8(data)
        ragged = []

        def on_ragged(row: Any) -> str:
            if row.text.strip():
                ragged.append(row)
            return "error" if ragged else "skip"

        try:
            return self._read(data, schema, converting, on_ragged)
        except pa.ArrowInvalid:
            if not ragged:
                raise
        words = ragged[0].text.encode().split() if self._aligned else [ragged[0].text.encode()]
        line = rb"(?<![^\r\n])[ \t]*%s[ \t]*(?![^\r\n])" % rb"\s+".join(map(re.escape, words))
        edges = self._quoting.edges(bytes(data))
        starts = (found.start() for found in re.finditer(line, data))
        count, expected = ragged[0].actual_columns, len(self._keys)
        raise MalformedError(
            next((start for start in starts if edges.searchsorted(start) % 2 == 0), 0),
            f"has {count} cell{'s' * (count > 1)} where the first row has {expected}, "
            f"when split at {self._delimiter!r}",
        )

    def _refuse_totals(self) -> None:
        """A spreadsheet's closing row of totals would pass for one huge sample."""
        parse, sums, last = self._parser(None, Numbers()), np.zeros(len(self._keys)), None
        for table in map(parse, self._blocks(self._block_bytes)):
            columns = [cells.as_numbers(column, self.dialect) for column in table.columns]
            sums += [0 if each is None else float(pc.sum(each).as_py() or 0) for each in columns]
            filled = [c.is_valid().to_numpy() for c in columns if c is not None]
            if len(rows := np.flatnonzero(np.any(filled, axis=0))):
                words = [column[rows[-1]].as_py() or "" for column in table.columns]
                last = words, [0 if c is None else float(c[rows[-1]].as_py() or 0) for c in columns]
        label = last and next(filter(_TOTAL.match, last[0]), None)
        if (
            last
            and label
            and (np.isclose(last[1], sums / 2, rtol=1e-3, atol=0) & (sums != 0)).any()
        ):
            raise ValueError(f"its last row, {label!r}, is the total of the others; remove it")
