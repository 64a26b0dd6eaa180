"""Kernels that fit each feature by a rule, so that a one-call function never needs the host.

A feature that cannot be fitted is reported to `faults` or, if that is 0, gives NaN. An `out` of 0
is a dry run, which only checks the fit.
"""

from typing import Any

import numpy as np

from fastnorm.core.dtypes import FLOAT64, exact_float
from fastnorm.engines.faults import UNUSABLE
from fastnorm.engines.jobs import FitAndMap
from fastnorm.formulas import single
from fastnorm.formulas.curves import Values
from fastnorm.formulas.moments import FIELDS, Moments, Sums, add_where, from_sums
from fastnorm.formulas.ops import INF, NAN, greater, lesser
from fastnorm.formulas.rules import Limits, is_usable, is_within
from ..grid import HELD, Grid
from ..runtime import cuda, gpu, kernel
from . import indexing, moments
from .map import Mapping, is_refused, region_mapper, vector_mapper

_atomic_min = gpu.atomic_min


def _fitter(job: FitAndMap, mapping: Mapping) -> Any:
    """`fit(m, constants, limits, faults)`: a feature's parameters for the mapping's curve."""
    rule, as_real = job.rule, mapping.real.type

    @gpu.device_function
    def checked(usable: bool, value: float, faults: int) -> float:
        if not usable and faults:
            _atomic_min(faults, UNUSABLE)
        return value if usable else NAN

    @gpu.device_function
    def fit(m: Moments, constants: Values, limits: Limits, faults: int) -> tuple[float, float]:
        center, scale = rule(m, constants)
        usable = is_usable(m, center, scale) & is_within(m, limits)
        return center, checked(usable, 1.0 / scale, faults)

    if not (twin := single.twin_of(job.curve, mapping.source, mapping.target)):
        return fit
    split = twin.split

    @gpu.device_function
    def fit_in_float32(m: Moments, constants: Values, limits: Limits, faults: int) -> Any:
        (a, b, c, d), extreme = split(fit(m, constants, limits, faults))
        return as_real(a), as_real(checked(not extreme, b, faults)), as_real(c), as_real(d)

    return fit_in_float32


@kernel
def fit_kernel(job: FitAndMap, mapping: Mapping) -> Any:
    fit, write = _fitter(job, mapping), indexing.writer(mapping.real, mapping.real)

    def fit_features(
        totals: int, features: int, fitted: int, constants: Values, limits: Limits, faults: int
    ) -> None:
        for feature in indexing.cells_of_thread(features):
            own = fit(moments.read_moments(totals, feature, features), constants, limits, faults)
            for row in range(len(own)):
                write(fitted, row * features + feature, own[row])

    return fit_features


@kernel
def fit_and_map_kernel(job: FitAndMap, mapping: Mapping) -> Any:
    source, _, vector, owned, *_ = mapping
    summarize = moments.summarizer(moments.Summing(source, vector, owned, job.measure, job.powers))
    fit, map_region = _fitter(job, mapping), region_mapper(mapping)

    @gpu.device_function
    def fit_feature(k: int, given: tuple[Any, Values, Limits, int]) -> Any:
        state, constants, limits, faults = given
        return (fit(moments.get(state[k]), constants, limits, faults),)

    fit_features = indexing.tuple_maker(owned, fit_feature)

    def fit_and_transform(
        grid: Grid, x: int, out: int, constants: Values, limits: Limits, faults: int
    ) -> None:
        """Each block has whole features, and reads them twice while they are in cache."""
        state = cuda.local.array((owned, FIELDS), FLOAT64)
        writes = out != 0 and not is_refused(faults)
        for task in range(cuda.blockIdx.x, grid.tasks, cuda.gridDim.x):
            own = indexing.assignment_of(task, grid)
            summarize(state, grid, own, x, 0)
            parameters = fit_features((state, constants, limits, faults))
            if writes:
                map_region(parameters, constants, grid, own, x, out, faults)

    return fit_and_transform


@gpu.device_function
def _widen(own: Any, other: Any, is_second: bool) -> None:
    own[0], own[1] = lesser(other[0], own[0]), greater(other[1], own[1])


@gpu.device_function
def _add(own: Any, other: Any, is_second: bool) -> None:
    for field in range(3):
        own[field] += other[field]


@kernel
def rows_kernel(job: FitAndMap, mapping: Mapping) -> Any:
    vector, value_type = mapping.vector, exact_float(mapping.source)
    held, measure = HELD // vector, job.measure
    has_linear, has_square = 1 in job.powers, 2 in job.powers
    load = gpu.loader(mapping.source, vector, value_type)
    fit, map_vector = _fitter(job, mapping), vector_mapper(mapping)
    curve, as_real, limit = mapping.curve, mapping.real.type, mapping.limit
    merge_ranges = indexing.thread_merger(2, value_type, _widen)
    merge_totals = indexing.thread_merger(3, FLOAT64, _add)

    @gpu.device_function
    def summarize(values: Any, count: int, threads: int) -> Moments:
        """The least value is the shift. All threads then share it, and their sums simply add."""
        ends, totals = cuda.local.array(2, value_type), cuda.local.array(3, FLOAT64)
        ends[0], ends[1] = INF, -INF
        for r in range(held):
            if r < count:
                for i in range(vector):
                    x = measure(values[r, i])
                    ends[0], ends[1] = lesser(x, ends[0]), greater(x, ends[1])
        merge_ranges(ends, 1, threads)
        sums, shift = Sums(0, 0.0, 0.0, ends[0], ends[1]), np.float64(0)
        if has_linear and ends[0] < INF:
            shift = np.float64(ends[0])
        for r in range(held):
            if r < count:
                for i in range(vector):
                    x = measure(values[r, i])
                    sums = add_where(x == x, sums, x, 1, shift)
        totals[0], totals[1] = sums.weight, sums.linear if has_linear else 0.0
        totals[2] = sums.square if has_square else 0.0
        merge_totals(totals, 1, threads)
        whole = Sums(totals[0], totals[1], totals[2], ends[0], ends[1])
        return from_sums(moments.as_float64(whole), shift)

    def fit_and_transform(
        grid: Grid, x: int, out: int, constants: Values, limits: Limits, faults: int
    ) -> None:
        """Neighbouring threads hold one feature in their registers, so it is read only once."""
        values = cuda.local.array((held, vector), value_type)
        x_step, out_step = indexing.row_steps(grid)
        writes = out != 0 and not is_refused(faults)
        for task in range(cuda.blockIdx.x, grid.tasks, cuda.gridDim.x):
            run = indexing.run_at(0, indexing.assignment_of(task, grid), grid, x, out)
            for r in range(held):
                if r < run.rows:
                    loaded = load(run.x + r * x_step)
                    for i in range(vector):
                        values[r, i] = loaded[i]
            m = summarize(values, run.rows, grid.row_threads)
            own = fit(m, constants, limits, faults)
            # The curves are monotonic, so only a row whose ends overflow needs each value checked.
            ends = curve(as_real(m.low), own, constants), curve(as_real(m.high), own, constants)
            report = 0 if abs(ends[0]) < limit and abs(ends[1]) < limit else faults
            for r in range(held):
                if writes and r < run.rows:
                    map_vector(values[r], (own,), constants, run.other + r * out_step, report)

    return fit_and_transform
