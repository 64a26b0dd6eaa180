"""CSV and Parquet as Arrow record batches, and their columns as numbers.

CSV is read as text, so that nothing is guessed from its first rows and what is not scaled is
written back as it was.
"""

import contextlib
import glob
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastnorm.arrays.frames import find_columns, result_columns
from fastnorm.core.optional import import_optional
from fastnorm.core.types import ColumnNames

Batch: TypeAlias = Any
Column: TypeAlias = Any

SUFFIXES = ".csv", ".tsv", ".parquet"
BATCH_CELLS = 2**18
MISSING = "", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None"
_UNEVEN = (
    "its lines do not split into equally many cells; look for a row with too many or too few, "
    "a line of only spaces, an unclosed quote or mixed line endings"
)
_TOTAL = r"(?i)\s*(grand )?(totals?|sum)\b"
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
# With separators, currency or a percent sign: meant as a number, but not safe to read as one.
_DRESSED_NUMBER = r"^[-+−($€£¥\s\x{a0}]*\d[\d\s\x{a0}\x{202f},_']*([.,]\d+)?[)%$€£¥\s\x{a0}]*$"  # noqa: RUF001


class Dialect(NamedTuple):
    """How to read a CSV file. None leaves a choice to DuckDB."""

    delimiter: str | None = None
    decimal: str = "."
    skip: int | None = None
    header: bool | None = None
    missing: Sequence[str] = ()


def _arrow(name: str = "") -> Any:
    return import_optional(f"pyarrow.{name}".rstrip("."), "reading tables")


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _open_csv(stack: contextlib.ExitStack, path: Path, dialect: Dialect) -> Any:
    duckdb = import_optional("duckdb", "reading CSV")
    database = stack.enter_context(duckdb.connect(config={"threads": 1, "memory_limit": "96MB"}))
    try:
        return database.read_csv(
            glob.escape(str(path.resolve())),
            all_varchar=True,
            hive_partitioning=False,
            comment="",
            buffer_size=2**23,
            header=dialect.header is not False,
            sep=dialect.delimiter,
            skiprows=dialect.skip,
        )
    except duckdb.InvalidInputException as error:
        if "CSV parsing dialect" in str(error):  # a page of settings that it tried
            raise ValueError(_UNEVEN) from error
        raise


def batches(path: Path, dialect: Dialect) -> Generator[Batch, None, None]:
    """At least one batch, so that even an empty table shows its columns."""
    with contextlib.ExitStack() as stack:
        if _is_parquet(path):
            parquet = _arrow("parquet").ParquetFile(path, buffer_size=2**16, pre_buffer=False)
            file = stack.enter_context(parquet)
            schema = file.schema_arrow
            rows = max(BATCH_CELLS // max(len(schema), 1), 64)
            groups = range(file.num_row_groups)  # one at a time, or Arrow would buffer them all
            parts = (file.iter_batches(rows, row_groups=[i], use_threads=False) for i in groups)
            reader = (batch for part in parts for batch in part)
        else:
            table = _open_csv(stack, path, dialect)
            _arrow()
            reader = table.to_arrow_reader(max(BATCH_CELLS // len(table.columns), 64))
            schema = reader.schema
        yield next(reader, _arrow().RecordBatch.from_pylist([], schema))
        yield from reader


def _is_text(column: Column) -> bool:
    return column.type in (_arrow().string(), _arrow().large_string())


def _tidied(column: Column, dialect: Dialect) -> Column:
    """Trimmed, with nulls for what is missing and a point for the decimal mark."""
    compute = _arrow("compute")
    text = compute.utf8_trim_whitespace(column)
    absent = compute.is_in(text, _arrow().array([*MISSING, *dialect.missing], text.type))
    if dialect.decimal != ".":  # a point would then separate thousands, and must not be misread
        text = compute.replace_substring(text, ".", "_")
        text = compute.replace_substring(text, dialect.decimal, ".")
    return compute.if_else(absent, None, text)


def _is_numeric(name: str, column: Column, dialect: Dialect, typed: bool) -> bool:
    """A text column counts if most of it looks like numbers. Reading then finds any that do not."""
    types, compute = _arrow("types"), _arrow("compute")
    if typed:
        kinds = types.is_integer, types.is_floating, types.is_decimal
        return any(kind(column.type) for kind in kinds) and not name.startswith("__index_level_")
    text = _tidied(column, dialect).drop_null()
    if not len(text) and re.fullmatch(r"column\d+", name):  # DuckDB's name for a blank heading
        return False
    numbers = compute.match_substring_regex(text, f"{_NUMBER}|{_DRESSED_NUMBER}")
    return bool(2 * (compute.sum(numbers).as_py() or 0) >= len(text))


def choose_columns(
    path: Path, first: Batch, wanted: ColumnNames, dialect: Dialect
) -> tuple[str, ...]:
    names, typed = first.schema.names, _is_parquet(path)
    if wanted is None:
        wanted = [n for i, n in enumerate(names) if _is_numeric(n, first[i], dialect, typed)]
        if not wanted:
            hint = "" if typed else "; if they are wrong, pass delimiter= or skip="
            raise ValueError(f"none of its columns {names} is numeric{hint}")
        header = _tidied(_arrow().array(wanted), dialect)
        compute, unsure = _arrow("compute"), not typed and dialect.header is None
        if unsure and compute.any(compute.match_substring_regex(header, _NUMBER)).as_py():
            raise ValueError(
                f"its first row, {names}, could be names or data; pass header=True or header=False"
            )
    find_columns(names, wanted, "it")
    return tuple(wanted)


def is_floating(column: Column) -> bool:
    return bool(_arrow("types").is_floating(column.type))


def _as_floats(
    name: str, column: Column, dialect: Dialect, rows_before: int, alone: bool
) -> Column:
    arrow = _arrow()
    if is_floating(column):
        return column
    values = _tidied(column, dialect) if _is_text(column) else column
    with contextlib.suppress(arrow.ArrowInvalid, arrow.ArrowNotImplementedError):
        return values.cast(arrow.float64(), safe=False)
    if not _is_text(column):
        raise ValueError(f"column {name!r} holds {column.type}, not numbers")
    row = _arrow("compute").match_substring_regex(values, _NUMBER).index(False).as_py()
    if alone and any(mark in name for mark in ",;|\t"):
        raise ValueError(f"{name!r} was read as one column, so {_UNEVEN}, or pass delimiter=")
    raise ValueError(
        f"column {name!r} has {column[row].as_py()!r} in data row {rows_before + row + 1}, "
        "which is not a plain number; pass decimal=',' for a decimal comma, skip= for rows above "
        "the header, missing= if it marks a gap, or columns= without it"
    )


def numbers(
    batch: Batch, names: Sequence[str], dialect: Dialect, rows_before: int
) -> tuple[NDArray[Any], list[Column]]:
    """The named columns as a matrix, with NaN for gaps; and as Arrow floats."""
    alone = batch.num_columns == 1
    columns = [_as_floats(name, batch.column(name), dialect, rows_before, alone) for name in names]
    return np.array([each.to_numpy(zero_copy_only=False) for each in columns]).T, columns


def refuse_totals(last_row: Batch, values: NDArray[Any], sums: NDArray[Any]) -> None:
    """A spreadsheet's closing row of totals would pass for one huge sample."""
    cells = (column[0].as_py() or "" for column in last_row.columns if _is_text(column))
    label = next((cell for cell in cells if re.match(_TOTAL, cell)), None)
    if label and (np.isclose(2 * values, sums, rtol=1e-3, atol=0) & (values != 0)).any():
        raise ValueError(f"its last row, {label!r}, is the total of the others; remove it")


def with_results(
    batch: Batch, old: dict[str, Column], names: Sequence[str], results: NDArray[Any]
) -> Batch:
    """The batch with its `old` columns replaced: in their places, or at the end if renamed."""
    arrow, headings, arrays = _arrow(), [], []
    for place, result in result_columns(batch.schema.names, list(old), names):
        if result is None:
            headings.append(batch.schema.names[place])
            arrays.append(batch.column(place))
            continue
        name, values = names[result], results[:, result]
        nulls = name in old and old[name].is_null().to_numpy(zero_copy_only=False)
        headings.append(name)
        arrays.append(arrow.array(values, mask=nulls & np.isnan(values)))
    return arrow.RecordBatch.from_arrays(arrays, headings)


@contextlib.contextmanager
def writing(path: Path, schema: Any, dialect: Dialect) -> Iterator[Callable[[Batch], None]]:
    """CSV is written with a header and decimal points."""
    if _is_parquet(path):
        text = [field.name for field in schema if _is_text(field)]
        writer = _arrow("parquet").ParquetWriter(path, schema, use_dictionary=text)
    else:
        delimiter = "\t" if path.suffix.lower() == ".tsv" else dialect.delimiter or ","
        options = _arrow("csv").WriteOptions(delimiter=delimiter)
        writer = _arrow("csv").CSVWriter(str(path), schema, write_options=options)
    with writer:
        yield lambda batch: writer.write_batch(
            batch.select(schema.names).cast(schema) if batch.schema != schema else batch
        )
