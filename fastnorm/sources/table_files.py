"""Tables in files as a source, and where their results may be written."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from fastnorm.core import files, optional
from fastnorm.core.schema import Schema, listing
from fastnorm.core.types import Data, PathLike
from fastnorm.sources.chunk import Chunk, ChunkFunction
from fastnorm.sources.files import Files, FileSource, refuse_source_as_destination
from fastnorm.sources.formats import tables
from fastnorm.sources.keys import with_keys
from fastnorm.sources.source import Reading, with_progress

if TYPE_CHECKING:
    from fastnorm.sources.table_reader import TableReader


class TableFiles(FileSource):
    _mirrors = False  # whether the result is a folder, with a file for each of the source's

    @staticmethod
    def accepts(data: Data) -> bool:
        return isinstance(data, Files) and data.kind == "tables"

    def __init__(self, data: Data, reading: Reading) -> None:
        super().__init__(data, reading)
        if reading.axes not in (None, (0,), (-2,), (0, 1)):
            raise ValueError(f"a table is reduced over its rows, so axis cannot be {reading.axes}")
        choice, fitted = self.reading.choice, reading.schema and reading.schema.columns
        if fitted and (set(choice.named or fitted) - set(choice.excluded) != set(fitted)):
            raise ValueError(
                f"the columns {listing(fitted)} were fitted, and columns= or exclude= cannot "
                "change that; the others pass through, and select gives a transform for fewer"
            )
        optional.import_optional("pyarrow", "reading tables")

    def reader(self) -> "TableReader":
        from fastnorm.sources.table_reader import TableReader

        reader = TableReader(self.files, self.reading)
        self.reading = reader.reading  # with the columns settled, for later passes
        return reader

    def pieces(self) -> Iterable[Data]:
        return self.reader().chunks()

    def staged(
        self, destination: PathLike, overwrite: bool
    ) -> contextlib.AbstractContextManager[Path]:
        path, slash = Path(destination), os.fspath(destination).endswith(("/", os.sep))
        refuse_source_as_destination(path, (*self.files.items, *self.files.folders))
        self._mirrors = slash or path.is_dir() or bool(self.files.root and not path.suffix)
        if not (self._mirrors or tables.format_of(path)):
            raise ValueError(
                f"destination must end in one of {', '.join(tables.SUFFIXES)} for this source, "
                "or in / for a folder"
            )
        if self._mirrors and path.is_file():
            raise ValueError(f"destination {path} is a file, and not a folder")
        if self._mirrors and len(set(self.files.layout())) < len(self.files.items):
            raise ValueError("a file is named twice, and a folder can hold only one result for it")
        if path.is_dir():  # it is replaced whole
            present = {each.relative_to(path) for each in path.rglob("*") if not each.is_dir()}
            if others := present - set(self.files.layout()):
                raise ValueError(f"destination {path} holds {min(others)}, which would be lost")
        return files.staging(path, overwrite or (path.is_dir() and not any(path.iterdir())))

    def _results(
        self, chunks: Iterable[Chunk], function: ChunkFunction, target: Schema | None
    ) -> Iterator[tuple[int, tables.Table]]:
        """Each with the number of its file."""
        located = map(self.reading.chunk, with_progress(chunks, self.reading.progress))
        return (chunk.map(function, target) for chunk in with_keys(located, self.reading.by))

    def map(self, function: ChunkFunction, target: Schema | None, out: Data = None) -> None:
        reader, dialect = self.reader(), self.files.dialect
        with contextlib.closing(reader.whole_chunks(None if self._mirrors else out)) as chunks:
            results = self._results(chunks, function, target)
            if not self._mirrors:
                return tables.write_table(out, (table for _, table in results), dialect)
            layout = self.files.layout()
            for number, group in itertools.groupby(results, lambda result: result[0]):
                (path := out / layout[number]).parent.mkdir(parents=True, exist_ok=True)
                tables.write_table(path, (table for _, table in group), dialect)
