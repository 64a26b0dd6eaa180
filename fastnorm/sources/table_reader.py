"""One pass over table files, on all threads: their features as numbers, in chunks."""

import collections
import contextlib
import functools
import operator
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from fastnorm.arrays.factorize import as_integers_if_possible, factorize
from fastnorm.arrays.frames.arrow import ArrowFrame
from fastnorm.arrays.frames.choice import NotFeaturesError, find_columns
from fastnorm.core import files, prefetch
from fastnorm.core.groups import Codes, Column
from fastnorm.core.schema import Schema
from fastnorm.core.types import Data
from fastnorm.sources.chunk import FrameChunk
from fastnorm.sources.files import Files
from fastnorm.sources.formats import tables
from fastnorm.sources.formats.tables import Numbers, Table, TableFile, cells, datasets, joining
from fastnorm.sources.source import Reading
from fastnorm.sources.table_features import as_numbers, choose_features


class _Rows(FrameChunk):
    number: int  # of its file
    typed: bool

    def factorized(self, labels: Data) -> tuple[Codes, Column]:
        return factorize(labels) if self.typed else as_integers_if_possible(*factorize(labels))

    def restore(self, result: Data, target: Schema) -> Data:
        return self.number, joining.as_written(super().restore(result, target))


class _Part(NamedTuple):
    number: int  # of its file
    chunk: _Rows | None
    doubtful: dict[str, cells.Column]  # if it has no chunk: the features that are still text


class TableReader:
    def __init__(self, source: Files, reading: Reading) -> None:
        self._paths, self._dialect = (
            source.items,
            source.dialect._replace(missing=reading.all_marks),
        )
        self._partitions = datasets.partitions(source.layout())
        self._automatic = not (reading.choice.named or (reading.schema and reading.schema.names))
        with files.naming_errors(self._paths[0]):
            self._first, self.columns, self._whole_numbers = choose_features(
                self._paths[0], self._dialect, self._partitions[0], reading
            )
        settled = reading.choice._replace(settled=self.columns if self._automatic else None)
        self.reading = reading._replace(choice=settled)

    def headings(self) -> list[str]:
        return joining.partitioned(self._first, self._partitions[0]).schema.names

    def _files(self, partitioned: bool = True) -> Iterator[tuple[int, TableFile]]:
        for number, path in enumerate(self._paths):
            with files.naming_errors(path):
                file = tables.open_table(path, self._dialect) if number else self._first
            yield number, joining.partitioned(file, self._partitions[number] if partitioned else {})

    def chunks(self) -> Generator[_Rows, None, None]:
        """Of the features alone."""
        return self._checked(self._jobs(self._files(), None))

    def whole_chunks(self, joined: Path | None) -> Generator[_Rows, None, None]:
        """With all the columns, and alike in every file if they are to be `joined` in one."""
        if not joined:
            return self._checked(self._jobs(self._files(partitioned=False), lambda table: table))
        schema = joining.partitioned(self._first, self._partitions[0]).schema

        def reordered(table: Table) -> Table:
            return table.select(joining.in_order_of(schema, table.schema))

        if tables.format_of(joined) == "csv":  # which has no types to agree on
            return self._checked(self._jobs(self._files(), reordered))
        common = joining.common_schema(self._typed_schemas())
        conformed = functools.partial(joining.conformed, schema=common, dialect=self._dialect)
        return self._checked(self._jobs(self._files(), conformed))

    def _typed_schemas(self) -> Iterator[pa.Schema]:
        """Each file's, with numbers in place of text wherever nothing is lost by it."""
        names, used = self._first.schema.names, set(self._places(self._first))
        others = [name for place, name in enumerate(names) if place not in used]

        def text_parts() -> Iterator[tables.Part]:
            for _, file in self._files(partitioned=False):
                if not file.typed and others:
                    wanted = set(others)
                    places = [i for i, name in enumerate(file.schema.names) if name in wanted]
                    yield from self._named_parts(file, places or [0], Numbers())

        with contextlib.closing(prefetch.on_all_threads(operator.call, text_parts())) as parts:
            kinds = joining.number_types(parts, others, self._dialect)
        for _, file in self._files():
            fields, own = list(file.schema), {} if file.typed else kinds
            fields = [field.with_type(own.get(field.name, field.type)) for field in fields]
            for place in self._places(file):
                if not file.typed or cells.is_text(fields[place].type):
                    fields[place] = fields[place].with_type(pa.float64())
            yield pa.schema(fields, file.schema.metadata)

    def _places(self, file: TableFile) -> list[int]:
        with files.naming_errors(file.path):
            return find_columns(tuple(file.schema.names), self.columns, "it")

    @staticmethod
    def _named_parts(
        file: TableFile, places: list[int] | None, numbers: Numbers
    ) -> Iterator[tables.Part]:
        def named(part: tables.Part) -> Table:
            with files.naming_errors(file.path):
                return part()

        with files.naming_errors(file.path):
            yield from (functools.partial(named, part) for part in file.parts(places, numbers))

    def _jobs(
        self, opened: Iterator[tuple[int, TableFile]], arrange: Callable[[Table], Table] | None
    ) -> Iterator[Callable[[], _Part]]:
        """With `arrange`, all the columns are read, and go through it."""

        def job(
            number: int, typed: bool, places: list[int], watched: set[int], part: tables.Part
        ) -> _Part:
            table, doubtful = as_numbers(part(), places, self._dialect, watched)
            if doubtful:
                return _Part(number, None, {self.columns[i]: text for i, text in doubtful.items()})
            with files.naming_errors(self._paths[number]):
                frame = ArrowFrame(arrange(table) if arrange else table)
                chunk = _Rows(frame, self.columns, self.reading.schema)
            chunk.number, chunk.typed = number, typed
            return _Part(number, chunk, {})

        by = self.reading.choice.by
        for number, file in opened:
            places = self._places(file)
            whole = [i for i, name in enumerate(self.columns) if name in self._whole_numbers]
            numbers = Numbers(frozenset(places), frozenset(places[i] for i in whole), bool(by))
            with files.naming_errors(file.path):
                labels = (
                    [i for i in find_columns(file.schema.names, by, "it") if i not in places]
                    if by
                    else []
                )
            read, within = (
                (None, places) if arrange else (places + labels, list(range(len(places))))
            )
            watched = {within[i] for i in whole if self._automatic}
            for part in self._named_parts(file, read, numbers):
                yield functools.partial(job, number, file.typed, within, watched, part)

    def _checked(self, jobs: Iterator[Callable[[], _Part]]) -> Generator[_Rows, None, None]:
        """If some columns prove to be no features, it reads on to find them all."""
        unfilled, dropped = set(self.columns if self._automatic else ()), dict[str, None]()
        rows = collections.Counter[int]()
        with contextlib.closing(prefetch.on_all_threads(operator.call, jobs)) as parts:
            for number, chunk, doubtful in parts:
                for name, text in doubtful.items():
                    if name in dropped:
                        continue
                    doubted = name in unfilled or (self._automatic and name in self._whole_numbers)
                    if not (doubted and cells.is_label(text, self._dialect, name in unfilled)):
                        with files.naming_errors(self._paths[number]):
                            raise cells.stray_cell(name, text, self._dialect, rows[number])
                    dropped[name] = None
                rows[number] += len(chunk.frame if chunk else next(iter(doubtful.values())))
                if chunk and unfilled:
                    places = zip(chunk.columns, chunk.places, strict=True)
                    unfilled -= {
                        n for n, i in places if n in unfilled and chunk.frame.has_values(i)
                    }
                if chunk and not dropped:
                    yield chunk
        if dropped:
            raise NotFeaturesError(list(dropped))
