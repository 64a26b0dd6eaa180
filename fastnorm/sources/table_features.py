"""Choosing a table file's features from its first rows, and reading text cells as numbers.

The choice itself is a frame's. Here the text columns that hold measurements become numbers first.
"""

import contextlib
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from fastnorm.arrays.frames.arrow import ArrowFrame, as_matrix, schema_like
from fastnorm.arrays.frames.choice import find_columns, places_named
from fastnorm.core.schema import listing
from fastnorm.sources.chunk import FrameChunk
from fastnorm.sources.formats import tables
from fastnorm.sources.formats.tables import Dialect, Numbers, Table, TableFile, cells, joining
from fastnorm.sources.formats.tables.csv_output import heading_of
from fastnorm.sources.formats.tables.datasets import Partition
from fastnorm.sources.source import Reading

_MOST_TITLE_LINES = 60  # that an error looks past, to say what to skip
_NUMBER = re.compile(cells.NUMBER)


class Features(NamedTuple):
    file: TableFile
    columns: tuple[str, ...]
    whole_numbers: set[str]  # those with no fraction so far, which could yet be identifiers


def as_numbers(
    table: Table, places: Sequence[int], dialect: Dialect, watched: Collection[int]
) -> tuple[Table, dict[int, cells.Column]]:
    """The table with those columns as numbers, and any that are not, by their index in `places`.

    At the `watched` places, numbers that would lose their leading zeros do not count.
    """
    kinds, doubtful = table.schema.types, {}
    if not (texts := [i for i, place in enumerate(places) if cells.is_text(kinds[place])]):
        return table, {}
    fields, columns = list(table.schema), table.columns
    for i in texts:
        text = columns[place := places[i]]
        numbers = cells.as_numbers(text, dialect)
        if numbers is None or (place in watched and cells.has_leading_zeros(text, dialect)):
            doubtful[i] = text
        else:
            fields[place], columns[place] = fields[place].with_type(numbers.type), numbers
    return pa.Table.from_arrays(columns, schema=schema_like(table.schema, fields)), doubtful


def _candidates(file: TableFile, head: Table, reading: Reading) -> list[int]:
    """The columns that are to be tried as numbers."""
    names = tuple(head.column_names)
    if reading.columns:
        return find_columns(names, reading.columns, "it")
    if file.typed:
        return []
    aside = (
        ArrowFrame(head)
        .row_labels()
        .union(*places_named(names, (*reading.choice.excluded, *(reading.choice.by or ())), "it"))
    )
    for place, field in enumerate(head.schema):  # as a delimiter at the end of each line makes
        if not heading_of(field).strip() and head[place].null_count == len(head):
            aside.add(place)
    return [place for place in range(len(names)) if place not in aside]


def _without_fractions(head: Table, columns: Sequence[str], places: Sequence[int]) -> set[str]:
    kinds = head.schema.types
    floats = {name: i for name, i in zip(columns, places, strict=True) if kinds[i] == pa.float64()}
    values = as_matrix(head.select(floats.values()), "F") if floats else np.empty((0, 0))
    fractions = np.count_nonzero(values > np.floor(values), axis=0)
    return set(columns) - {name for name, found in zip(floats, fractions, strict=True) if found}


def _choose(path: Path, dialect: Dialect, partition: Partition, reading: Reading) -> Features:
    file = tables.open_table(path, dialect)
    whole, automatic = joining.partitioned(file, partition), not reading.columns
    head = whole.head(Numbers())
    places = _candidates(file, head, reading)
    if not file.typed and len(head):  # reading as numbers is much quicker than a column at a time
        firsts = ((i, str(head[i][0].as_py())) for i in places)
        likely = frozenset(i for i, cell in firsts if _NUMBER.match(cell) and i < len(file.schema))
        head = whole.head(Numbers(likely, likely))
    head, doubtful = as_numbers(head, places, dialect, set(places if automatic else ()))
    for i, text in doubtful.items():
        if not (automatic and cells.is_label(text, dialect, True)):
            raise cells.stray_cell(head.column_names[places[i]], text, dialect, 0)
    choosing = reading._replace(choice=reading.choice._replace(open_ended=True))
    try:
        chunk = cast(FrameChunk, choosing.chunk(ArrowFrame(head)))
    except ValueError as error:
        lone = not file.typed and head.num_columns == 1 and automatic
        hint = "; if it has several, pass delimiter=, which is ' ' for aligned columns" * lone
        raise ValueError(f"{error}{hint}") from None
    unsure = automatic and not file.typed and dialect.header is None
    if unsure and any(_NUMBER.match(name.replace(dialect.decimal, ".")) for name in chunk.columns):
        raise ValueError(
            f"its first row, {listing(file.schema.names)}, could be names or data; "
            "pass header=True or header=False"
        )
    watched = set() if file.typed else _without_fractions(head, chunk.columns, chunk.places)
    return Features(
        file, chunk.columns, set() if reading.transforming and not automatic else watched
    )


def choose_features(
    path: Path, dialect: Dialect, partition: Partition, reading: Reading
) -> Features:
    try:
        return _choose(path, dialect, partition, reading)
    except ValueError as error:
        if tables.format_of(path) != "csv" or dialect.header is False:
            raise
        start = dialect.skip or 0
        for skip in range(start + 1, start + _MOST_TITLE_LINES):
            with contextlib.suppress(ValueError):
                found = _choose(path, dialect._replace(skip=skip, header=None), partition, reading)
                if len(found.file.head(Numbers())):
                    break
        else:
            raise
        raise ValueError(
            f"{error}. If the header is on line {skip + 1}, pass skip={skip}"
        ) from None
