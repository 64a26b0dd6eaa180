"""Writing CSV as RFC 4180 has it, with quotes only around the cells that need them."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastnorm.arrays.frames.arrow import as_matrix, from_numpy, joined
from fastnorm.core import optional, prefetch
from . import Dialect, Table, plain_suffix
from .cells import Column
from .text import write_blocks

HEADING = b"fastnorm.heading"  # in a field's metadata: the heading, where the name is another
# orjson writes a float three times as fast as Arrow, but holds the interpreter's lock.
_MOST_ORJSON_THREADS = 4


def heading_of(field: Any) -> str:
    return (field.metadata or {}).get(HEADING, field.name.encode()).decode()


def _strings(data: bytes, offsets: Any) -> Column:
    buffers = [None, pa.py_buffer(np.asarray(offsets, np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


@functools.cache
def _scalar(text: str) -> Any:
    return _strings(text.encode(), [0, len(text.encode())])[0]


def _join(columns: Sequence[Column], separator: str) -> Column:
    return pc.binary_join_element_wise(*columns, _scalar(separator), null_handling="replace")


def _memory(text: Column) -> tuple[Any, Any]:
    """The bytes of all the cells, and where among them each starts and the last ends."""
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]], starts - starts[0]


def _quoted(text: Column, delimiter: str) -> Column:
    """An empty string gets quotes too, which tell it from a gap."""
    codes, starts = _memory(text)
    special = functools.reduce(np.logical_or, (codes == ord(c) for c in f'"\r\n{delimiter}'))
    before = np.flatnonzero(special).searchsorted(starts)
    needed = (before[1:] > before[:-1]) | (starts[1:] == starts[:-1])
    if np.count_nonzero(needed) <= text.null_count and not before[-1]:
        return text
    escaped = pc.replace_substring(text, '"', '""') if (codes == ord('"')).any() else text
    wrapped = pc.binary_join_element_wise(_scalar('"'), escaped, _scalar('"'), _scalar(""))
    return pc.if_else(from_numpy(needed), wrapped, text)


def _as_text(name: str, column: Column, delimiter: str) -> Column:
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if column.type == pa.float16() else column
        column = pc.if_else(pc.is_nan(column), pa.nulls(1, column.type)[0], column)
    try:
        return _quoted(joined(column.cast(pa.string())), delimiter)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise ValueError(f"column {name!r} holds {column.type}, which CSV cannot") from None


def _float_rows(matrix: Any, delimiter: str) -> Column:
    """Each row of finite floats or NaN as one string, with the shortest digits that are exact."""
    orjson = optional.import_optional("orjson", "writing text tables")
    data = orjson.dumps(matrix, option=orjson.OPT_SERIALIZE_NUMPY)  # [[1.0,2.0],[3.0,null]]
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("]"))[:-1]
    offsets = np.stack([np.append(2, ends[:-1] + 3), ends], axis=1).ravel()
    rows = _strings(data, offsets).take(from_numpy(np.arange(0, len(offsets), 2)))
    rows = pc.replace_substring(rows, "null", "") if b"n" in data else rows
    return rows if delimiter == "," else pc.replace_substring(rows, ",", delimiter)


def _lines(delimiter: str, table: Table) -> Any:
    kinds, names, cells = table.schema.types, table.column_names, []
    quick = (pa.float32(), pa.float64()) if prefetch.threads() <= _MOST_ORJSON_THREADS else ()
    for kind, run in itertools.groupby(range(len(kinds)), kinds.__getitem__):
        places = list(run)
        matrix = as_matrix(table.select(places), "C") if kind in quick else None
        if matrix is not None and not np.isinf(matrix).any():
            cells.append(_float_rows(matrix, delimiter))
        else:
            cells += [_as_text(names[i], table[i], delimiter) for i in places]
    if len(kinds) == 1:  # most readers skip a blank line
        cells = [pc.replace_substring_regex(_join(cells, ""), "^$", '""')]
    return _memory(_join([*cells[:-1], _join([cells[-1], _scalar("")], "\n")], delimiter))[0]


def write(path: Path, tables: Iterator[Table], dialect: Dialect) -> None:
    given = dialect.delimiter if dialect.delimiter != " " else None
    delimiter, first = "\t" if plain_suffix(path) == ".tsv" else given or ",", next(tables)
    headings = [heading_of(field).encode() for field in first.schema]
    names = _strings(b"".join(headings), [0, *itertools.accumulate(map(len, headings))])
    quoted = _quoted(names, delimiter).to_pylist()
    header = delimiter.join("" if each == '""' and quoted[1:] else each for each in quoted)
    everything = itertools.chain([first], tables)
    write_blocks(path, f"{header}\n".encode(), everything, functools.partial(_lines, delimiter))
