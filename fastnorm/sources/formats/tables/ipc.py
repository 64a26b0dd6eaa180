"""Arrow's own files, also called Feather, and its streams."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from . import Dialect, Numbers, Part, Table, TableFile

_PART_BYTES = 2**22


class File(TableFile):
    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, Iterator[Any]]]:
        """The schema and the batches. Hugging Face and Polars give both forms the same suffix."""
        with pa.OSFile(str(self.path)) as file:
            start = file.read_at(6, 0)
            try:
                reader = (pa.ipc.open_file if start == b"ARROW1" else pa.ipc.open_stream)(file)
            except (pa.ArrowInvalid, OSError):
                raise ValueError("it is truncated, or not an Arrow file") from None
            if start == b"ARROW1":
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
            else:
                yield reader.schema, reader

    @functools.cached_property
    def schema(self) -> Any:
        with self._opened() as (schema, _):
            return schema

    def parts(self, places: Sequence[int] | None, numbers: Numbers) -> Iterator[Part]:
        def joined(batches: list[Any]) -> Table:
            table = pa.Table.from_batches(batches, self.schema)
            return table if places is None else table.select(places)

        held, size = list[Any](), 0
        with self._opened() as (_, batches):
            for batch in batches:
                rows = max(len(batch) * _PART_BYTES // (batch.nbytes + 1), 256)
                for piece in (batch.slice(start, rows) for start in range(0, len(batch), rows)):
                    if size >= _PART_BYTES // 2:
                        yield functools.partial(joined, held)
                        held, size = [], 0
                    held.append(piece)
                    size += piece.nbytes
        yield functools.partial(joined, held)


def write(path: Path, tables: Iterator[Table], dialect: Dialect) -> None:
    previous = next(tables)
    new = pa.ipc.new_stream if path.suffix.lower() == ".arrows" else pa.ipc.new_file
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
    with new(str(path), previous.schema, options=options) as writer:
        for table in itertools.chain([previous], tables):
            # A file may add to a column's dictionary, but not replace it.
            before = previous[-1:]
            both = pa.concat_tables([before, table]).unify_dictionaries()
            writer.write_table(both[len(before) :])
            previous = both
