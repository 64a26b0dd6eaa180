"""What each command of the command line does."""

import ast
import contextlib
import inspect
import platform
from argparse import Namespace
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numba
import numpy as np

import fastnorm as fn
from fastnorm import engines
from fastnorm.arrays.frames.choice import AUTOMATIC
from fastnorm.cli.demo import run_demo
from fastnorm.cli.report import print_json, print_table
from fastnorm.core import arguments, files, optional
from fastnorm.core.schema import Schema
from fastnorm.core.types import Floats
from fastnorm.sources.files import Files, refuse_source_as_destination
from fastnorm.sources.source import Reading
from fastnorm.sources.table_files import TableFiles
from fastnorm.statistics import COLUMNS
from fastnorm.statistics.quantiles import summary_and_quantiles

_MOST_NAMES = 100  # in a printed list


def _source(options: Namespace) -> Files:
    keywords = list(inspect.signature(fn.source).parameters)[1:]
    return fn.source(options.paths, **{name: getattr(options, name) for name in keywords})


def _result(options: Namespace, source: Files) -> contextlib.AbstractContextManager[Path]:
    refuse_source_as_destination(Path(options.output), source.items)
    if Path(options.output).is_dir():
        raise ValueError(f"destination {options.output} is a folder")
    return files.staging(options.output, options.overwrite)


def _report_columns(source: Files, fitted: Schema, verb: str) -> None:
    if TableFiles.accepts(source):
        reading = Reading(schema=fitted if fitted.names else None, transforming=True)
        reader = TableFiles(
            replace(source, choice=AUTOMATIC) if fitted.names else source, reading
        ).reader()
        used = {name.strip() for name in reader.columns}
        others = [name for name in reader.headings() if name.strip() not in used]
        for title, names in ("Columns used", reader.columns), (verb, others):
            rest = f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
            if names:
                print(f"{title}: {', '.join(names[:_MOST_NAMES])}{rest}")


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


def _print_stats(s: fn.Stats, as_json: bool, quantiles: dict[str, Floats]) -> None:
    values = {name: np.asarray(getattr(s, name)()) for name in COLUMNS} | quantiles
    if as_json:
        print_json({"names": s.names}, values)
    else:
        print_table(s.summary().schema, values)


def stats(options: Namespace) -> None:
    levels = arguments.probabilities(options.quantiles or [0], "--quantiles")
    s, quantiles = fn.stats(source := _source(options), options.axis, device=options.device), {}
    schema = s.summary().schema
    if options.quantiles:
        found = summary_and_quantiles(source, levels, s.axis, AUTOMATIC)[1]
        quantiles = {
            f"q{q:.12g}": row.reshape(schema.feature_shape)
            for q, row in zip(levels, found, strict=True)
        }
    _print_stats(s, options.json, quantiles)
    if not options.json:
        _report_columns(source, schema, "Left out")


def show(options: Namespace) -> None:
    saved = fn.load(options.file)
    if not options.json:
        print(saved)
    if isinstance(saved, fn.Stats):
        return _print_stats(saved, options.json, {})
    values = {name: getattr(saved, name) for name in ("center", "scale") if hasattr(saved, name)}
    values |= {f"knot {i + 1}": row for i, row in enumerate(getattr(saved, "knots", ()))}
    if options.json:
        fields = {"method": saved.method, "names": saved.names, "missing": saved.schema.missing}
        print_json(fields, values)
    else:
        print_table(saved.schema, values)


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval(value.capitalize() if value in ("true", "false") else value)
    except (ValueError, SyntaxError):
        return name, value


def fit(options: Namespace) -> None:
    method, settings = getattr(fn.fit, options.method), dict(map(_setting, options.set))
    known = sorted(
        inspect.signature(method).parameters.keys() - {"data", "axis", "columns", "exclude"}
    )
    if unknown := settings.keys() - set(known):
        raise ValueError(f"{options.method} has no option {min(unknown)!r}; it has {known}")
    source = _source(options)
    with _result(options, source) as path:
        transform = method(source, options.axis, **settings)
        transform.save(path)
    print(transform)
    _report_columns(source, transform.schema, "Left out")


def apply(options: Namespace) -> None:
    transform, source = fn.load(options.file), _source(options)
    if isinstance(transform, fn.Stats):
        raise ValueError(f"{options.file} holds statistics, not a transform")
    flags = {name: getattr(options, name) for name in ("inverse", "overwrite", "device")}
    transform.apply(source, options.output, **flags)
    fitted = transform.result_schema if options.inverse else transform.schema
    _report_columns(source, fitted, "Passed through")


def spectrum(options: Namespace) -> None:
    figure = optional.import_optional("matplotlib.figure", "spectrum").Figure(layout="constrained")
    with _result(options, source := _source(options)) as path:
        whitening = fn.fit.whiten(source, options.axis, eps="auto")
        whitening.plot_spectrum(figure.subplots())
        figure.savefig(path, format=path.suffix[1:] or "png")
    print(f"Rank {whitening.rank}; suggested eps {whitening.eps:.3g}")
