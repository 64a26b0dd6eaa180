"""Fitting a power transform's exponents by maximum likelihood, all features together.

A pass takes the variance at three nearby exponents, which gives the likelihood's slope and
curvature for a step of Newton's method. The steps start on a sample, so that few passes are left.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastnorm import engines
from fastnorm.arrays.device import DeviceArray, part_of
from fastnorm.core import dtypes, slabs
from fastnorm.core.groups import Groups
from fastnorm.core.types import Floats
from fastnorm.engines import scratch
from fastnorm.engines.cpu.summaries import merge_moments
from fastnorm.engines.jobs import CurveMap
from fastnorm.formulas import power, rules
from fastnorm.formulas.moments import Moments
from fastnorm.scaling import Scaling
from fastnorm.scaling.families import nonzero, power_sides
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.memory import InMemory
from fastnorm.sources.source import Reading, Source
from fastnorm.statistics.training import Training

SHIFTS = {"yeo-johnson": 1.0, "box-cox": 0.0}
_LARGEST_LOG = 300.0  # of a result, so that its square is finite
_SAMPLE = 2**13
_MOST_PASSES = 80
_SPACING = 1e-4  # of a pass's exponents, in the search's units


class _Pass(NamedTuple):
    moments: Floats  # of the logarithms, or else a stack of them for each exponent
    sample: Floats | None
    itemsize: int  # of the narrowest results


class _Logs(NamedTuple):
    """How values become logarithms, which an exponent then bends."""

    curve_map: CurveMap
    offsets: Floats  # from the exponent to those for logarithms above 0 and below it
    groups: Groups | None

    def bending(self, exponents: Floats) -> CurveMap:
        return CurveMap(power.bend, nonzero(exponents + self.offsets), ())


def _logs(typical: Floats, train: Training, shift: float) -> _Logs:
    m = train.moments
    rows = power_sides(typical, shift).reshape(2 * power.SIDE, -1)
    offsets = -2.0 * np.array([typical < 0, (typical < 0) | (m.low < 0)])
    return _Logs(CurveMap(power.signed_log, rows, (shift,)), offsets, train.schema.groups)


def _pass_over(
    groups: Groups | None, logs: CurveMap, bends: Sequence[CurveMap], chunk: Chunk
) -> _Pass | None:
    x, axes, total = chunk.x, chunk.axes, None
    if not x.size:
        return None
    engines.choose_dense(x)
    grouped = engines.choose_grouped(x, chunk.keys, groups) if chunk.keys and groups else None
    for slab in grouped.slabs(x, axes) if grouped else scratch.sample_slabs(x, axes):
        part, mask = part_of(x, slab), None if chunk.mask is None else chunk.mask[slab]
        engine = grouped.of_slab(slab) if grouped else engines.choose(part)
        distances = scratch.like(part)
        engine.mapper(logs, part, mask, distances, axes)(part, mask, distances)
        found, bent = [], scratch.like(part) if bends else distances
        for bend in bends:
            engine.mapper(bend, distances, mask, bent, axes)(distances, mask, bent)
            found.append(engine.moments(bent, mask, None, axes))
        joined = np.concatenate(found or [engine.moments(distances, mask, None, axes)], axis=1)
        total = joined if total is None else merge_moments(total, joined)
    assert total is not None
    return _Pass(total, None if bends else _sample_of(chunk), dtypes.result_dtype(x.dtype).itemsize)


def _sample_of(chunk: Chunk) -> Floats | None:
    """Evenly spaced samples of a first chunk on the host."""
    x, axes = chunk.x, chunk.axes
    if (
        chunk.preceding
        or chunk.keys
        or chunk.mask is not None
        or not axes
        or isinstance(x, DeviceArray)
    ):
        return None
    samples = slabs.matrix_shape(x.shape, axes)[0]
    part = x[
        slabs.slab_along([slice(0, x.shape[axes[0]], samples // _SAMPLE + 1)], axes, len(x.shape))
    ]
    return engines.cpu.as_matrix(part, axes)


def _merge(a: _Pass, b: _Pass) -> _Pass:
    return _Pass(merge_moments(a.moments, b.moments), a.sample, min(a.itemsize, b.itemsize))


def _run(source: Source, logs: _Logs, *exponents: Floats) -> _Pass:
    bends = list(map(logs.bending, exponents))
    found = source.fold(functools.partial(_pass_over, logs.groups, logs.curve_map, bends), _merge)
    if found is None:
        raise ValueError("the data changed between passes; it must give the same values again")
    return found


@np.errstate(all="ignore")
def _search(
    source: Source, logs: _Logs, m: Moments, start: Floats, low: Floats, high: Floats
) -> Floats:
    """`m` are the moments of the logarithms. The answer lies between `low` and `high`."""
    unit = 1 / np.maximum(np.sqrt(m.m2 / m.weight), np.maximum(m.high, -m.low) / 8)
    done, now = ~(low < high), np.clip(start, low, high)
    for _ in range(_MOST_PASSES):
        if done.all():
            break
        h = np.where(done, 0, _SPACING * np.maximum(unit, abs(now) / 30))
        m2 = Moments(*_run(source, logs, now - h, now, now + h).moments).m2.reshape(3, -1)
        before, after = -np.log(m2[[0, 2]] / m2[1]) / 2
        slope, curvature = (after - before) / (2 * h) + m.mean, (after + before) / h**2
        low, high = np.where(slope > 0, now, low), np.where(slope > 0, high, now)
        newton = now - slope / curvature
        inside = (curvature < 0) & (newton >= low) & (newton <= high)
        following = np.where(done, now, np.where(inside, newton, (low + high) / 2))
        done |= abs(following - now) <= h * np.where(inside, 2, 1e-5)
        now = following
    return now


def _centred(mean: Floats, sign: Floats, logs: Moments, shift: float) -> tuple[Floats, Moments]:
    """The value whose logarithm is the mean one, and the logarithms' moments about that."""
    base, step = abs(mean) + shift, np.where(logs.high > logs.low, sign * logs.mean, 0)
    near = abs(step) < 0.5
    size = np.where(near, abs(mean) + base * np.expm1(step), base * np.exp(step) - shift).clip(0)
    moved = sign * np.where(
        near, np.log1p((size - abs(mean)) / base), np.log((size + shift) / base)
    )
    ends = {"low": logs.low - moved, "high": logs.high - moved}
    return sign * size, logs._replace(mean=logs.mean - moved, **ends)


def _limits(logs: _Logs, low: Floats, high: Floats, largest: float) -> Floats:
    """The exponents between which no such logarithm gives a result beyond exp(largest)."""
    bounds = np.where([low < 0, high > 0], largest / np.array([low, high]), [[-np.inf], [np.inf]])
    return bounds - logs.offsets[::-1]


@np.errstate(all="ignore")
def fit_power(source: Source, train: Training, method: str, standardize: bool) -> Scaling:
    m, shift = train.finite().moments, SHIFTS[method]
    if not shift:
        train.refuse(m.low <= 0, "has the value {:g}, and Box-Cox needs positive ones", m.low)
    sign = np.where(m.low >= 0, 1.0, np.where(m.high < 0, -1.0, 0.0))  # 0 for values on both sides
    mean = np.where(m.weight > 0, np.clip(np.nan_to_num(m.mean), m.low, m.high), 1) * abs(sign)
    first = _run(source, _logs(mean, train, shift))
    typical, spread = _centred(mean, sign, Moments(*first.moments), shift)
    logs = _logs(typical, train, shift)
    low, high = _limits(logs, spread.low, spread.high, _LARGEST_LOG)
    if not standardize:  # the results themselves must then fit their type
        origin = sign * np.log(abs(typical) + shift)
        room = np.log(np.finfo(f"f{first.itemsize}").max)
        own = _limits(logs, spread.low + origin, spread.high + origin, min(room - 8, _LARGEST_LOG))
        low, high = np.maximum(low, own[0]), np.minimum(high, own[1])
    varies = ~rules.is_constant(m.low, m.high) & np.isfinite(high - low) & (low < high)
    low, high = np.where(varies, [low, high], 1)
    exponents = np.clip(1 - sign, low, high)
    if first.sample is not None and len(first.sample) < m.weight.max() / 2:
        sample = InMemory(first.sample, Reading())
        few = Moments(*_run(sample, logs).moments)
        exponents = _search(
            sample, logs, few, exponents, *np.where(few.high > few.low, [low, high], exponents)
        )
    exponents = _search(source, logs, spread, exponents, low, high)
    rows = np.array(np.broadcast_arrays(0, 1, exponents, 1 - shift))
    if standardize:
        bent = Moments(*_run(source, logs, exponents).moments)
        scale = np.where(varies, np.sqrt(bent.m2 / bent.weight), 1 / (abs(typical) + shift))
        rows = np.array([bent.mean, scale, exponents, typical])
    return Scaling("power", train.schema, method, np.where(m.weight > 0, rows, np.nan))
