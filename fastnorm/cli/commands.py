"""What each command of the command line does."""

import ast
import inspect
import json
import platform
from argparse import Namespace
from importlib import metadata
from pathlib import Path
from typing import Any

import numba
import numpy as np

import fastnorm as fn
from fastnorm import engines
from fastnorm.cli.demo import run_demo
from fastnorm.core import files, optional
from fastnorm.core.types import Names
from fastnorm.sources.files import Files
from fastnorm.sources.formats import arrays
from fastnorm.sources.source import Reading
from fastnorm.sources.table_files import TableFiles

_STATISTICS = "count", "mean", "std", "min", "max"
_NULL = np.array(None)
_MOST_ROWS = 1000  # of a printed table


def _source(options: Namespace) -> Files:
    keywords = "columns", "dataset", "delimiter", "decimal", "skip", "header", "missing"
    return fn.source(options.paths, **{name: getattr(options, name) for name in keywords})


def _report_columns(source: Files, used: Names, verb: str) -> None:
    """`used` defaults to the numeric columns."""
    if TableFiles.accepts(source):
        chunk = next((table := TableFiles(source, Reading(columns=used, progress=False))).chunks())
        used = chunk.names or ()
        others = sorted(set(table.headings) - set(used), key=table.headings.index)
        print(f"Columns used: {', '.join(used)}" + f"\n{verb}: {', '.join(others)}" * bool(others))


def demo(_: Namespace) -> None:
    run_demo()


def info(_: Namespace) -> None:
    rows = {"fastnorm": fn.__version__, "Python": platform.python_version()}
    for package in "numba", "numpy", "numba-cuda":
        found = next(iter(metadata.distributions(name=package)), None)
        rows[package] = found.version if found else "not installed"
    rows["threads"] = f"{numba.get_num_threads()} ({numba.threading_layer()})"
    rows["GPU"] = engines.describe_gpu()
    for name, value in rows.items():
        print(f"{name:<12}{value}")


def stats(options: Namespace) -> None:
    first, source = Path(options.paths[0]), None
    if first.is_dir() and not arrays.is_zarr_store(first):
        s = fn.image.stats(options.paths)
    else:
        s = fn.stats(source := _source(options), options.axis, device=options.device)
    values = {name: np.asarray(getattr(s, name)()) for name in _STATISTICS}
    if options.json:
        finite = {k: np.where(np.isfinite(v), v, _NULL).tolist() for k, v in values.items()}
        print(json.dumps({"names": s.names, **finite}))
        return
    labels = s.names or [",".join(map(str, at)) or "all" for at in np.ndindex(values["mean"].shape)]
    width = max(map(len, ["feature", *labels]))
    print(f"{'feature':<{width}}" + "".join(f"{name:>15}" for name in values))
    rows = zip(labels[:_MOST_ROWS], *(v.flat for v in values.values()), strict=False)
    for label, count, *rest in rows:
        print(f"{label:<{width}}{count:>15,}" + "".join(f"{value:>15.7g}" for value in rest))
    if len(labels) > _MOST_ROWS:
        print(f"... and {len(labels) - _MOST_ROWS:,} more, which --json shows")
    if source:
        _report_columns(source, s.names, "Left out")


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval(value.capitalize() if value in ("true", "false") else value)
    except (ValueError, SyntaxError):
        return name, value


def fit(options: Namespace) -> None:
    method, settings = getattr(fn.fit, options.method), dict(map(_setting, options.set))
    known = sorted(inspect.signature(method).parameters.keys() - {"data", "axis", "columns"})
    if unknown := settings.keys() - set(known):
        raise ValueError(f"{options.method} has no option {min(unknown)!r}; it has {known}")
    source = _source(options)
    with files.staging(options.output, options.overwrite) as path:
        transform = method(source, options.axis, **settings)
        transform.save(path)
    print(transform)
    _report_columns(source, transform.names, "Left out")


def apply(options: Namespace) -> None:
    transform, source = fn.load(options.file), _source(options)
    if isinstance(transform, fn.Stats):
        raise ValueError(f"{options.file} holds statistics, not a transform")
    flags = {name: getattr(options, name) for name in ("inverse", "overwrite", "device")}
    transform.apply(source, options.output, **flags)
    fitted = transform.result_schema if options.inverse else transform.schema
    _report_columns(source, fitted.names, "Passed through")


def spectrum(options: Namespace) -> None:
    figure = optional.import_optional("matplotlib.figure", "spectrum").Figure(layout="constrained")
    with files.staging(options.output, options.overwrite) as path:
        whitening = fn.fit.whiten(_source(options), options.axis, eps="auto")
        whitening.plot_spectrum(figure.subplots())
        figure.savefig(path, format=path.suffix[1:] or "png")
    print(f"Rank {whitening.rank}; suggested eps {whitening.eps:.3g}")
