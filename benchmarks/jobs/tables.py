"""CSV and Parquet files, from the file to the result, beside Polars and DuckDB."""

import json
import subprocess
import sys
from typing import NamedTuple

import numba
import numpy as np

import fastnorm as fn
from benchmarks.job import Job
from benchmarks.jobs.files import fresh, measured

_WORDS = np.array(["north", "south, far", 'a 5" nail', "it's", "plain", "two\nlines", "é", "zero"])


def random_frame(rows, columns, kind):
    import polars as pl

    rng = np.random.default_rng(0)
    x = rng.normal(50, 20, (rows, columns)).round(4)
    frame = pl.from_numpy((x * 10).astype(int) if kind == "integers" else x)
    if kind != "text":
        return frame
    words = [pl.Series(_WORDS).gather(rng.integers(0, len(_WORDS), rows)) for _ in range(9)]
    texts = {f"text_{i}": pl.concat_str(words[i : i + 6], separator=" ") for i in range(4)}
    return frame.with_columns(**texts)


class Stored(NamedTuple):
    """A share of the size asked for, counting 8 bytes for a number and 48 for a text cell."""

    suffix: str
    columns: int
    kind: str = "floats"
    files: int = 1
    share: float = 0.25

    def make(self, size):
        cells = self.columns + 24 * (self.kind == "text")
        frame = random_frame(max(int(size * self.share) // (8 * cells), 9), self.columns, self.kind)
        (folder := fresh("tables")).mkdir()
        for i, part in enumerate(frame.iter_slices(-(-len(frame) // self.files))):
            getattr(part, f"write_{self.suffix}")(folder / f"{i:03}.{self.suffix}")
        return folder / f"{'*' if self.files > 1 else '000'}.{self.suffix}"

    def __str__(self):
        what = "floats and 4 of text" if self.kind == "text" else self.kind
        return f"{self.columns:,} columns of {what}" + f", {self.files} files" * (self.files > 1)


def _scan(path):
    import polars as pl

    return (pl.scan_csv if path.suffix == ".csv" else pl.scan_parquet)(path)


def our_stats(path):
    def run():
        s = fn.stats(path)
        return np.array([s.count(), s.mean(), s.std(), s.min(), s.max()])

    return run


def polars_stats(path):
    import polars.selectors as cs

    x = cs.numeric()
    parts = x.count(), x.mean(), x.std(ddof=0), x.min(), x.max()
    named = [part.name.suffix(f"/{i}") for i, part in enumerate(parts)]
    return lambda: _scan(path).select(named).collect(engine="streaming").row(0)


def _duckdb():
    import duckdb

    return duckdb.connect(config={"threads": numba.get_num_threads()})


def duckdb_stats(path):
    database, parts = _duckdb(), ("count", "avg", "stddev_pop", "min", "max")
    query = ", ".join(f"{part}(COLUMNS('column_'))" for part in parts)
    return lambda: database.execute(f"SELECT {query} FROM '{path}'").fetchone()


def check_stats(path, found):
    x = _scan(path).select("^column_.*$").collect().to_numpy()
    np.testing.assert_allclose(found[1:], [x.mean(0), x.std(0), x.min(0), x.max(0)])


def _destination(path, contender):
    return path.parent.with_name(f"{contender}{path.suffix}")


def _first_rows(result):
    return _scan(result).select("^column_.*$").head(5).collect().to_numpy()


def our_apply(path):
    t, result = fn.fit.standard(path), _destination(path, "ours")
    return lambda: t.apply(path, result, overwrite=True) or result


def polars_apply(path):
    import polars as pl

    t = fn.fit.standard(path)
    steps = [(pl.col(n) - c) / s for n, c, s in zip(t.names, t.center, t.scale, strict=True)]

    result, sink = _destination(path, "polars"), f"sink_{path.suffix[1:]}"
    return lambda: getattr(_scan(path).with_columns(steps), sink)(result) or result


def duckdb_apply(path):
    database, t, result = _duckdb(), fn.fit.standard(path), _destination(path, "duckdb")
    terms = zip(t.names, t.center.tolist(), t.scale.tolist(), strict=True)
    steps = ", ".join(f"({n} - {c:.17e}) / {s:.17e} AS {n}" for n, c, s in terms)
    query = f"COPY (SELECT * REPLACE ({steps}) FROM '{path}') TO '{result}'"
    return lambda: database.execute(query) and result


def check_apply(path, result):
    x = _scan(path).select("^column_.*$").collect().to_numpy()
    np.testing.assert_allclose(_first_rows(result), ((x - x.mean(0)) / x.std(0))[:5], atol=1e-9)


def _output(*command):
    return lambda: json.loads(subprocess.check_output([sys.executable, *map(str, command)]))


def our_command(path):
    run = _output("-m", "fastnorm", "stats", path, "--json")
    return lambda: np.array(list(run().values())[1:])


def polars_command(path):
    script = f"""if 1:
        import json, polars as pl
        x = pl.all()
        parts = x.count(), x.mean(), x.std(ddof=0), x.min(), x.max()
        named = [part.name.suffix(f"/{{i}}") for i, part in enumerate(parts)]
        query = pl.scan_{path.suffix[1:]}({str(path)!r}).select(named)
        print(json.dumps(query.collect(engine="streaming").row(0)))"""
    return _output("-c", script)


def _inputs(suffix):
    kinds = (16,), (16, "integers"), (1000,), (4, "text"), (16, "floats", 500, 0.025)
    return tuple(Stored(suffix, *kind) for kind in kinds)


_STATS = our_stats, {"Polars": polars_stats, "DuckDB": duckdb_stats}
_APPLY = our_apply, {"Polars": polars_apply, "DuckDB": duckdb_apply}
_WRITTEN = {"answer": _first_rows, "check": check_apply}
JOBS = [
    Job("Statistics of CSV", _inputs("csv"), *_STATS, speedup=1, check=check_stats),
    Job("Statistics of Parquet", _inputs("parquet"), *_STATS, speedup=1.1, check=check_stats),
    Job("Scale CSV to CSV", _inputs("csv"), *_APPLY, speedup=1, **_WRITTEN),
    Job("Scale Parquet to Parquet", _inputs("parquet"), *_APPLY, speedup=1.2, **_WRITTEN),
    Job(
        "Statistics of 1 GB of CSV, from the command line",
        (Stored("csv", 16, share=1),),
        our_command,
        {"Polars": polars_command},
        speedup=1,
        check=check_stats,
    ),
]


def _write_large(path, gigabytes):
    import pyarrow.parquet as pq

    frame = random_frame(200_000, 16, "floats")
    if path.suffix == ".csv":
        body = frame.write_csv(include_header=False).encode()
        frame[:0].write_csv(path)
        with open(path, "ab") as file:
            file.writelines([body] * max(round(gigabytes * 1e9 / len(body)), 1))
        return
    with pq.ParquetWriter(path, (table := frame.to_arrow()).schema, use_dictionary=False) as writer:
        writer.write_table(table)
        while path.stat().st_size < gigabytes * 1e9:
            writer.write_table(table)


def memory_rows(gigabytes):
    for suffix, name in (".csv", "CSV"), (".parquet", "Parquet"):
        for size in gigabytes:
            _write_large(path := fresh(f"x{suffix}"), size)
            yield measured(f"{name} of 16 floats, {size:g} GB", path)
    for stored in Stored("parquet", 1000), Stored("csv", 20_000):
        path = stored.make(gigabytes[0] * 2**30)
        name = "CSV" if stored.suffix == "csv" else "Parquet"
        label = f"{name} of {stored.columns:,} floats, {path.stat().st_size / 1e9:.1g} GB"
        yield measured(label, path)
