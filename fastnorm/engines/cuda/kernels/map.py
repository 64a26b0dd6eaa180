"""Kernels that send each value through a curve, with given parameters or ones fitted on the way.

`faults` is the address of a cell that receives the lowest address of a fault. A kernel that
is not `checked` leaves it alone, and writes a fault as the infinity that it is.
"""

import functools
from typing import Any

from numba import float64

from fastnorm.core.dtypes import FLOAT64, overflow_limit
from fastnorm.core.types import DType
from fastnorm.engines.faults import UNUSABLE
from fastnorm.engines.jobs import FitAndMap
from fastnorm.formulas.curves import Curve, Values, is_fault
from fastnorm.formulas.moments import FIELDS, Moments
from fastnorm.formulas.rules import Limits, is_usable, is_within
from ..grid import BATCH, Grid
from ..runtime import cuda, gpu
from . import indexing, moments

_atomic_min, _reals = gpu.atomic_min, gpu.viewer(FLOAT64)
MAX_IN_REGISTERS = 4  # parameters of a feature; more are read from memory as they are needed
ANY_LENGTH = 2**30  # of those, so that one kernel serves them all


def _map_loop(
    source: DType, target: DType, vector: int, owned: int, curve: Curve, checked: bool
) -> Any:
    load, store = indexing.batch_loader(source, vector), gpu.storer(target, vector)
    limit, itemsize = overflow_limit(target), target.itemsize

    @gpu.device_function
    def map_loop(
        parameters: Any, constants: Values, grid: Grid, own: Any, x: int, out: int, faults: int
    ) -> None:
        values = cuda.local.array((BATCH, vector), float64)
        results = cuda.local.array(vector, float64)
        x_step, out_step = indexing.row_steps(grid)
        row = own.start
        while row < own.stop:
            run = indexing.run_at(row, own, grid, x, out)
            for done in range(0, run.rows, BATCH):
                load(values, run.x + done * x_step, x_step, run.rows - done)
                for b in range(BATCH):
                    if done + b < run.rows:
                        address = run.other + (done + b) * out_step
                        for i in range(vector):
                            results[i] = curve(values[0, i], parameters[i % owned], constants)
                            if checked and is_fault(values[0, i], results[i], limit):
                                _atomic_min(faults, address + i * itemsize)
                                results[i] = values[0, i]
                        store(address, results)
                    # Moving the batch up keeps it in registers even if this loop is not unrolled.
                    for later in range(1, BATCH):
                        for i in range(vector):
                            values[later - 1, i] = values[later, i]
            row = run.end

    return map_loop


def _parameter_reader(owned: int, rows: int) -> Any:
    """`read((fitted, grid, column))`: the parameters of each feature in a column."""

    @gpu.device_function
    def read_row(row: int, at: tuple[int, int]) -> tuple[float]:
        return (indexing.read_real(at[0], row * at[1]),)

    @gpu.device_function
    def view_rows(at: tuple[int, int]) -> Any:
        return (_reals(at[0], ANY_LENGTH, 8 * at[1]),)

    copy_rows = indexing.tuple_maker(min(rows, MAX_IN_REGISTERS), read_row)
    in_registers = gpu.device_function(lambda at: (copy_rows(at),))
    read_rows = view_rows if rows > MAX_IN_REGISTERS else in_registers

    @gpu.device_function
    def read_feature(k: int, at: tuple[int, Grid, int]) -> Any:
        fitted, grid, column = at
        feature = indexing.feature_of(column * owned + k, grid)[0]
        return read_rows((fitted + 8 * feature, grid.features))

    return indexing.tuple_maker(owned, read_feature)


@functools.cache
def map_kernel(
    source: DType, target: DType, vector: int, owned: int, curve: Curve, rows: int, checked: bool
) -> Any:
    map_loop = _map_loop(source, target, vector, owned, curve, checked)
    read_parameters = _parameter_reader(owned, rows)

    def transform(
        grid: Grid, x: int, out: int, fitted: int, constants: Values, faults: int
    ) -> None:
        for task in range(cuda.blockIdx.x, grid.tasks, cuda.gridDim.x):
            own = indexing.assignment_of(task, grid)
            if own.column < grid.columns:
                parameters = read_parameters((fitted, grid, own.column))
                map_loop(parameters, constants, grid, own, x, out, faults)

    return gpu.Kernel(transform)


@functools.cache
def fit_and_map_kernel(
    source: DType, target: DType, vector: int, owned: int, job: FitAndMap
) -> Any:
    measure, rule, curve = job.measure, job.rule, job.curve
    summarize = moments.summarizer(source, vector, owned, None, 1, measure)
    map_loop = _map_loop(source, target, vector, owned, curve, checked=True)

    @gpu.device_function
    def fit_feature(k: int, given: tuple[Any, Values, Limits, int]) -> Any:
        state, constants, limits, faults = given
        m = Moments(*moments.get(state, k))
        center, scale = rule(m, constants)
        if not (is_usable(m, center, scale) & is_within(m, limits)):
            _atomic_min(faults, UNUSABLE)
        return ((center, 1.0 / scale),)

    fit_features = indexing.tuple_maker(owned, fit_feature)

    def fit_and_transform(
        grid: Grid, x: int, out: int, constants: Values, limits: Limits, faults: int
    ) -> None:
        """Each block has whole features. An `out` of 0 is a dry run, to check that they fit."""
        state = cuda.local.array((owned, FIELDS), float64)
        for task in range(cuda.blockIdx.x, grid.tasks, cuda.gridDim.x):
            own = indexing.assignment_of(task, grid)
            summarize(state, grid, own, x, 0)
            parameters = fit_features((state, constants, limits, faults))
            if out:
                map_loop(parameters, constants, grid, own, x, out, faults)

    return gpu.Kernel(fit_and_transform)
