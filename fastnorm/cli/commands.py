"""What each command of the command line does."""

import ast
import contextlib
import inspect
import json
import platform
import sys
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
from fastnorm.cli.plan import read_plan, with_options
from fastnorm.cli.report import as_json, print_table
from fastnorm.core import arguments, files, optional
from fastnorm.core.schema import Schema, as_axes
from fastnorm.sources.datasets import variables_of
from fastnorm.sources.files import Files, refuse_source_as_destination
from fastnorm.sources.source import Reading
from fastnorm.sources.table_files import TableFiles
from fastnorm.statistics import COLUMNS

_MOST_NAMES = 100  # in a printed list
_MOST_KNOTS = 7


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


def _stats_values(s: fn.Stats) -> dict[str, Any]:
    return {name: np.asarray(getattr(s, name)()) for name in COLUMNS}


def _groups(schema: Schema) -> dict[str, Any]:
    if not schema.groups:
        return {}
    columns = [
        (c.astype(str) if c.dtype.kind in "mM" else c).tolist() for c in schema.groups.columns
    ]
    return {"groups": list(zip(*columns, strict=True)) if columns[1:] else columns[0]}


def _measure(source: Files, axes: Any, options: Namespace) -> tuple[Schema, dict[str, Any]]:
    levels = arguments.probabilities(options.quantiles or [0], "--quantiles")
    s = fn.stats(source, axes, by=options.by, device=options.device)
    schema, values = s.summary().schema, _stats_values(s)
    if options.quantiles:
        rows = zip(
            levels,
            np.moveaxis(fn.quantiles(source, levels, s.axis, by=options.by), bool(options.by), 0),
            strict=True,
        )
        values |= {f"q{q:.12g}": row for q, row in rows}
    return schema, values


def stats(options: Namespace) -> None:
    source, axes = _source(options), as_axes(options.axis)
    if variables := variables_of(source, axes, AUTOMATIC):
        found = {name: _measure(*own, options) for name, own in variables.items()}
        if options.json:
            return print(json.dumps({name: as_json(values) for name, (_, values) in found.items()}))
        for name, (schema, values) in found.items():
            print_table(schema, values, name)
        return
    schema, values = _measure(source, axes, options)
    if options.json:
        return print(json.dumps({"names": schema.names, **_groups(schema), **as_json(values)}))
    print_table(schema, values)
    _report_columns(source, schema, "Left out")


def _parts(transform: Any) -> list[Any]:
    parts = getattr(transform, "steps", getattr(transform, "parts", ()))
    return [
        getattr(p, "transform", p) for p in (parts.values() if hasattr(parts, "values") else parts)
    ]


def _parameters(saved: Any) -> dict[str, Any]:
    if isinstance(saved, fn.Stats):
        return _stats_values(saved)
    values = {
        name: getattr(saved, name)
        for name in ("center", "scale", "lambdas")
        if hasattr(saved, name)
    }
    knots = getattr(saved, "knots", ())
    shown = np.unique(np.linspace(0, len(knots) - 1, min(len(knots), _MOST_KNOTS)).astype(int))
    return values | {f"knot {i + 1}": knots[i] for i in shown}


def _schema(saved: Any) -> Schema:
    return saved.summary().schema if isinstance(saved, fn.Stats) else saved.schema


def _described(saved: Any) -> dict[str, Any]:
    fields = {
        "method": getattr(saved, "method", "stats"),
        "names": saved.names,
        "missing": _schema(saved).missing,
    }
    parts = {"parts": list(map(_described, _parts(saved)))} if _parts(saved) else {}
    return fields | _groups(_schema(saved)) | as_json(_parameters(saved)) | parts


def _print(saved: Any) -> None:
    print(saved)
    if values := _parameters(saved):
        print_table(_schema(saved), values)
    for part in _parts(saved):
        _print(part)


def export(options: Namespace) -> None:
    saved, suffix = fn.load(options.file), Path(options.output).suffix.lower()
    if suffix not in (".onnx", ".json", ".npz"):
        raise ValueError(f"destination must end in .onnx, .json or .npz, not {options.output}")
    if suffix != ".onnx" and (options.inverse or options.dtype):
        raise ValueError("--inverse and --dtype are only for ONNX")
    refuse_source_as_destination(Path(options.output), [Path(options.file)])
    with files.staging(options.output, options.overwrite) as path:
        if suffix != ".onnx":
            saved.save(path)
        elif isinstance(saved, fn.Transform):
            model = saved.to_onnx(options.dtype or np.float32, inverse=options.inverse)
            path.write_bytes(model.SerializeToString())
        else:
            raise ValueError(f"{options.file} holds no transform, which ONNX needs")


def show(options: Namespace) -> None:
    if isinstance(saved := fn.load(options.file), fn.Moving):
        print(saved, file=sys.stderr if options.json else sys.stdout)
        saved = saved.freeze()
    if isinstance(saved, fn.image.Recipe):
        return print(json.dumps(saved.to_dict()) if options.json else saved)
    print(json.dumps(_described(saved))) if options.json else _print(saved)


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval(value.capitalize() if value in ("true", "false") else value)
    except (ValueError, SyntaxError):
        return name, value


def fit(options: Namespace) -> None:
    if (planned := options.method.endswith(".toml")) and options.set:
        raise ValueError("--set is for one scaler; a plan has its options in its file")
    if planned and options.by:
        raise ValueError("--by is for one scaler; a plan cannot have groups")
    method = (
        read_plan(options.method)
        if planned
        else with_options(options.method, dict(map(_setting, options.set)))
    )
    source = _source(options)
    with _result(options, source) as path:
        transform = method(source, options.axis, **{"by": options.by} if options.by else {})
        transform.save(path)
    print(transform)
    _report_columns(source, transform.schema, "Left out")


def apply(options: Namespace) -> None:
    transform, source = fn.load(options.file), _source(options)
    if isinstance(transform, fn.Stats):
        raise ValueError(f"{options.file} holds statistics, not a transform")
    if isinstance(transform, fn.image.Recipe):
        if options.inverse or options.device == "cuda":
            raise ValueError("a recipe has no inverse, and takes files on the CPU only")
        return transform.apply(source, options.output, overwrite=options.overwrite)
    if isinstance(transform, fn.Moving):
        if options.inverse or options.device == "cuda":
            raise ValueError("a moving z-score has no inverse, and runs on the CPU only")
        transform.apply(source, options.output, overwrite=options.overwrite)
        return
    flags = {name: getattr(options, name) for name in ("inverse", "overwrite", "device")}
    transform.apply(source, options.output, **flags)
    fitted = transform.result_schema if options.inverse else transform.schema
    _report_columns(source, fitted, "Passed through")


def spectrum(options: Namespace) -> None:
    figure = optional.import_optional("matplotlib.figure", "spectrum").Figure(layout="constrained")
    with _result(options, source := _source(options)) as path:
        whitening = fn.fit.whiten(source, options.axis, by=options.by, eps="auto")
        whitening.plot_spectrum(figure.subplots())
        figure.savefig(path, format=path.suffix[1:] or "png")
    print(f"Rank {whitening.rank}; suggested eps {whitening.eps:.3g}")
