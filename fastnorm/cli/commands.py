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
from fastnorm import engines as backend
from fastnorm.cli.demo import run_demo
from fastnorm.core.files import staging
from fastnorm.core.optional import need
from fastnorm.sources.files import Source
from fastnorm.sources.formats import arrays as grids

_MOST_ROWS = 1000  # of a printed table


def _source(options: Namespace) -> Source:
    keywords = "columns", "dataset", "delimiter", "decimal", "skip", "header", "missing"
    return fn.source(options.paths, **{name: getattr(options, name) for name in keywords})


def _report_columns(source: Source, used: Any, verb: str) -> None:
    if source.is_table and used:
        others = [name for name in source.headings() if name not in used]
        print(f"Columns used: {', '.join(used)}" + f"\n{verb}: {', '.join(others)}" * bool(others))


def demo(_: Namespace) -> None:
    run_demo()


def info(_: Namespace) -> None:
    rows = {"fastnorm": fn.__version__, "Python": platform.python_version()}
    for package in "numba", "numpy", "numba-cuda":
        found = next(iter(metadata.distributions(name=package)), None)
        rows[package] = found.version if found else "not installed"
    rows["threads"] = f"{numba.get_num_threads()} ({numba.threading_layer()})"
    rows["GPU"] = backend.describe_gpu()
    for name, value in rows.items():
        print(f"{name:<12}{value}")


def stats(options: Namespace) -> None:
    first, source = Path(options.paths[0]), None
    if first.is_dir() and not grids.is_zarr_store(first):
        s = fn.image.stats(options.paths)
    else:
        s = fn.stats(source := _source(options), options.axis, device=options.device)
    values = {
        name: np.asarray(getattr(s, name)()) for name in ("count", "mean", "std", "min", "max")
    }
    if options.json:
        finite = {
            name: np.where(np.isfinite(v), v.astype(object), np.array(None)).tolist()
            for name, v in values.items()
        }
        print(json.dumps({"names": s.names, **finite}))
        return
    labels = s.names or [",".join(map(str, at)) or "all" for at in np.ndindex(values["mean"].shape)]
    width = max(map(len, ["feature", *labels]))
    print(f"{'feature':<{width}}" + "".join(f"{name:>15}" for name in values))
    for label, count, *rest in zip(
        labels[:_MOST_ROWS], *(v.flat for v in values.values()), strict=False
    ):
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
    known = [
        name
        for name in inspect.signature(method).parameters
        if name not in ("data", "axis", "columns")
    ]
    if unknown := settings.keys() - set(known):
        raise ValueError(
            f"{options.method} has no option {min(unknown)!r}; it has {known or 'none'}"
        )
    source = _source(options)
    with staging(options.output, options.overwrite) as path:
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
    fitted = transform._input_names(options.inverse)
    _report_columns(source, fitted or source.names, "Passed through")


def spectrum(options: Namespace) -> None:
    figure = need("matplotlib.figure", "spectrum").Figure(layout="constrained")
    with staging(options.output, options.overwrite) as path:
        whitening = fn.fit.whiten(_source(options), options.axis, eps="auto")
        whitening.plot_spectrum(figure.subplots())
        figure.savefig(path, format=path.suffix[1:] or "png")
    print(f"Rank {whitening.rank}; suggested eps {whitening.eps:.3g}")
