"""Curves, products and norms on symbols. Each transform's `traced` is made of these."""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastnorm.core import missing
from fastnorm.core.schema import Schema
from fastnorm.core.types import Floats, Ints
from fastnorm.engines.jobs import CurveMap, Product
from fastnorm.export.symbols import Program, Symbol
from fastnorm.formulas.ops import NAN, where


class Traced(NamedTuple):
    """One direction of a transform. Input 0 is the data, and input 1 any group codes."""

    program: Program
    source: Schema
    result: Schema


def trace(run: Callable[[Symbol], Symbol], source: Schema, result: Schema) -> Traced:
    x = (program := Program()).record("input", option=0)
    for mark in sorted(missing.numbers_among(source.missing)):
        x = where(x == mark, NAN, x)
    run(x).then("same")
    return Traced(program, source, result)


def trailing(schema: Schema) -> tuple[int | None, ...]:
    """Its shape from the first feature axis on. Any number of batch axes may come before."""
    first = next((i for i, size in enumerate(schema.shape) if size is not None), len(schema.shape))
    return schema.shape[first:]


def axes_after_codes(schema: Schema) -> int | None:
    """Group codes lie along the first reduced axis, and any before it."""
    return len(schema.shape) - 1 - (schema.axes or (-1,))[0] if schema.groups else None


def _feature_axes(schema: Schema) -> Ints:
    return tuple(i - len(schema.shape) for i, size in enumerate(schema.shape) if size is not None)


class _Parameters:
    """A curve's rows of parameters, each shaped to meet the data."""

    def __init__(
        self, program: Program, rows: Floats, schema: Schema, group: Symbol | None
    ) -> None:
        self._program, self._rows, self._group = program, rows, group
        self._shape = tuple(size or 1 for size in trailing(schema))
        self._made: dict[Any, Symbol] = {}

    def __getitem__(self, row: int) -> Symbol:
        if row not in self._made:
            self._made[row] = (
                self._program.table(self._rows[row].reshape(self._shape))
                if self._group is None
                else self.picked(row)
            )
        return self._made[row]

    def picked(self, row: Any) -> Symbol:
        if "all" not in self._made:
            count = math.prod(self._shape)
            own = self._program.table(np.arange(count).reshape(self._shape))
            self._made["own"] = own if self._group is None else own + self._group * count
            self._made["all"] = self._program.table(self._rows.ravel())
        return self._made["all"].then("gather", self._made["own"] + row * self._rows.shape[1])


def curve(curve_map: CurveMap, x: Symbol, schema: Schema) -> Symbol:
    group = None
    if groups := schema.groups:
        codes = x.program.record("input", option=1).then("pad", option=axes_after_codes(schema))
        last = groups.size - 1
        codes = where(codes > last, last if groups.pooled else -1, codes)
        x, group = where(codes < 0, NAN, x), where(codes < 0, 0, codes)
    rows: Any = _Parameters(x.program, curve_map.parameters, schema, group)
    return curve_map.curve(x, rows, curve_map.constants)


def _times(x: Symbol, matrix: Floats, source: Schema, result: Schema) -> Symbol:
    """`matrix` has a row for each feature of `source`, and a column for each one of `result`."""
    if len(trailing(source)) == len(trailing(result)) == 1:
        return x.then("matmul", matrix)
    letters = iter(string.ascii_letters)
    samples = [next(letters) for _ in range(max(trailing(s).count(None) for s in (source, result)))]

    def spelt(schema: Schema) -> tuple[str, str]:
        own, shape = [next(letters) for _ in schema.sample_shape], trailing(schema)
        features, rest = iter(own), iter(samples)
        axes = (None,) * (len(samples) - shape.count(None)) + shape
        return "".join(next(rest if size is None else features) for size in axes), "".join(own)

    (given, rows), (made, columns) = spelt(source), spelt(result)
    table = matrix.reshape((*source.sample_shape, *result.sample_shape))
    return x.then("einsum", table, option=f"...{given},{rows}{columns}->...{made}")


def product(job: Product, x: Symbol, source: Schema, result: Schema) -> Symbol:
    u = curve(job.before, x, source)
    if job.second is None:
        y = _times(u, job.first, source, result)
    else:
        between = Schema((None, job.first.shape[1]))
        y = _times(_times(u, job.first * job.gains, source, between), job.second, between, result)
        y = y + u * job.skip
    return curve(job.after, y, result) if job.after else y


def unit_norm(x: Symbol, order: float, schema: Schema) -> Symbol:
    """Dividing by the peak first keeps the squares in range."""
    if not (axes := _feature_axes(schema)):
        return x / where(abs(x) > 0.0, abs(x), 1.0)
    size = where(x == x, abs(x), 0.0)
    peak = size.then("max", option=axes)
    peak = where(peak > 0.0, peak, 1.0)
    if order == math.inf:
        return x / peak
    share = size / peak
    total = (share if order == 1 else share * share).then("sum", option=axes)
    total = where(total > 0.0, total, 1.0)
    return x / peak / (total if order == 1 else np.sqrt(total))


def taken(x: Symbol, places: Sequence[int], schema: Schema) -> Symbol:
    return x.then("take", places, option=_feature_axes(schema)[0])


def joined(parts: Sequence[Symbol], places: Sequence[int], schema: Schema) -> Symbol:
    """`places` has the place of each of their features in the result."""
    whole = parts[0].then("join", *parts[1:], option=_feature_axes(schema)[0])
    return taken(whole, np.argsort(places).tolist(), schema)
