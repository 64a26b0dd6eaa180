"""Parquet files."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastnorm.core import prefetch
from . import Dialect, Numbers, Part, Table, TableFile

PART_BYTES = 2**23
_GROUP_BYTES = 2**24  # of a written row group, unless it is very wide
_PAGE_ROWS = 2**17  # up to here a column can be one page, and batches would only add copies
_HEAD_ROWS = 256
_SAMPLE_ROWS = 2**12


def _fewest_rows(columns: int) -> int:
    """Each column of a batch has a cost of its own, so wide tables need larger ones."""
    return min(4 * columns, max(2 * PART_BYTES // (8 * columns), 128))


class File(TableFile):
    def __init__(self, path: Path, dialect: Dialect) -> None:
        super().__init__(path, dialect)
        with pa.OSFile(str(path)) as file:
            file.seek(max((size := file.size()) - 4, 0))
            if file.read() not in (b"PAR1", b"PARE"):
                raise ValueError("it is truncated, or not a Parquet file")
            file.seek(0)
            # A small file is read once and for all, since opening it is much of its cost.
            self._bytes = file.read_buffer(size) if size < PART_BYTES // 8 else None
            parquet = pq.ParquetFile(file if self._bytes is None else pa.BufferReader(self._bytes))
            self._metadata, self._schema = parquet.metadata, parquet.schema_arrow

    @property
    def schema(self) -> Any:
        return self._schema

    def _opened(self, **options: Any) -> Any:
        source = self.path if self._bytes is None else pa.BufferReader(self._bytes)
        return pq.ParquetFile(source, metadata=self._metadata, pre_buffer=False, **options)

    def head(self, numbers: Numbers) -> Table:
        first: list[Any] = []
        if not all(map(pa.types.is_floating, self._schema.types)):
            with self._opened(buffer_size=2**16) as parquet:
                first += itertools.islice(parquet.iter_batches(_HEAD_ROWS), 1)
        return pa.Table.from_batches(first, self._schema)

    def parts(self, places: Sequence[int] | None, numbers: Numbers) -> Iterator[Part]:
        """Small row groups are read whole, each on one thread, and large ones in batches."""
        all_names, small, size = self._schema.names, list[int](), 0
        names = None if places is None else [all_names[place] for place in places]
        names = None if names == all_names else names

        def chosen(table: Table) -> Table:  # a name with a dot in it can bring others along
            return table if names in (None, table.column_names) else table.select(names)

        def read(groups: list[int]) -> Table:
            with self._opened() as parquet:
                return chosen(parquet.read_row_groups(groups, names, use_threads=False))

        for i in range(self._metadata.num_row_groups):
            group = self._metadata.row_group(i)
            own = max(group.total_byte_size, 8 * group.num_rows * group.num_columns)
            if small and size + own > PART_BYTES:
                yield functools.partial(read, small)
                small, size = [], 0
            if own <= 2 * PART_BYTES:
                small, size = [*small, i], size + own
                continue
            rows = max(group.num_rows * PART_BYTES // own, _fewest_rows(group.num_columns))
            with self._opened(buffer_size=2**16) as parquet:
                if group.num_rows <= _PAGE_ROWS:
                    batches = parquet.read_row_group(i, names).to_batches(rows)
                else:
                    batches = parquet.iter_batches(rows, [i], names)
                for batch in batches:
                    yield functools.partial(chosen, pa.Table.from_batches([batch]))
                del batches
        if small or not self._metadata.num_rows:
            yield functools.partial(read, small)


def _row_groups(tables: Iterator[Table]) -> Any:
    held, size = [], 0
    for table in tables:
        held.append(table)
        size += table.nbytes
        if size >= max(_GROUP_BYTES, 2**12 * table.num_columns):
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)


def _may_repeat(sample: Any) -> bool:
    """Trying a dictionary on floats that do not would take most of the time to write them."""
    if sample.type not in (pa.float32(), pa.float64()):
        return True
    return bool(2 * len(sample.unique()) < len(sample))


def write(path: Path, tables: Iterator[Table], dialect: Dialect) -> None:
    first = next(tables)
    sample = zip(first.column_names, first[:_SAMPLE_ROWS].columns, strict=True)
    repeating = [name for name, column in sample if _may_repeat(column)]
    with pq.ParquetWriter(path, first.schema, use_dictionary=repeating) as writer:
        for group in prefetch.read_ahead(_row_groups(itertools.chain([first], tables))):
            writer.write_table(group)
