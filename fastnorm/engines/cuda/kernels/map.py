"""Kernels that send each value through a curve, with given parameters or ones fitted on the way.

`faults` is the address of a cell that receives the lowest address of a fault. A kernel that
is not `checked` leaves it alone, and writes a fault as the infinity that it is.
"""

import functools
from typing import Any

from numba import float64

from fastnorm.core.dtypes import FLOAT64, DType, overflow_limit
from fastnorm.engines.cuda.grid import BATCH, Walk
from fastnorm.engines.cuda.kernels.indexing import (
    Seat,
    batch_loader,
    feature_of,
    read_real,
    row_steps,
    run_at,
    seat_of,
    tuple_maker,
)
from fastnorm.engines.cuda.kernels.moments import get, summarizer
from fastnorm.engines.cuda.runtime import cuda, gpu
from fastnorm.engines.jobs import UNUSABLE
from fastnorm.formulas.curves import Curve, Values, is_fault
from fastnorm.formulas.moments import FIELDS, Lens, Moments
from fastnorm.formulas.rules import Rule, is_usable

_atomic_min, _reals = gpu.atomic_min, gpu.viewer(FLOAT64)
_MAX_IN_REGISTERS = 8  # parameters of a feature; more are read from memory as they are needed


def _painter(
    source: DType, target: DType, vector: int, owned: int, curve: Curve, checked: bool
) -> Any:
    load, store = batch_loader(source, vector), gpu.storer(target, vector)
    limit, itemsize = overflow_limit(target), target.itemsize

    @gpu.device_function
    def paint(
        parameters: Any, constants: Values, walk: Walk, seat: Seat, x: int, out: int, faults: int
    ) -> None:
        values = cuda.local.array((BATCH, vector), float64)
        results = cuda.local.array(vector, float64)
        x_step, out_step = row_steps(walk)
        row = seat.start
        while row < seat.stop:
            run = run_at(row, seat, walk, x, out)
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

    return paint


def _parameter_reader(owned: int, rows: int) -> Any:
    """`read((table, walk, column))`: the parameters of each feature in a column."""

    @gpu.device_function
    def read_row(row: int, at: tuple[int, int]) -> tuple[float]:
        return (read_real(at[0], row * at[1]),)

    @gpu.device_function
    def view_rows(at: tuple[int, int]) -> Any:
        return (_reals(at[0], rows, 8 * at[1]),)

    copy_rows = tuple_maker(min(rows, _MAX_IN_REGISTERS), read_row)
    read_rows = (
        view_rows if rows > _MAX_IN_REGISTERS else gpu.device_function(lambda at: (copy_rows(at),))
    )

    @gpu.device_function
    def read_feature(k: int, at: tuple[int, Walk, int]) -> Any:
        table, walk, column = at
        return read_rows((table + 8 * feature_of(column * owned + k, walk)[0], walk.features))

    return tuple_maker(owned, read_feature)


@functools.cache
def map_kernel(
    source: DType, target: DType, vector: int, owned: int, curve: Curve, rows: int, checked: bool
) -> Any:
    paint = _painter(source, target, vector, owned, curve, checked)
    read_parameters = _parameter_reader(owned, rows)

    def transform(walk: Walk, x: int, out: int, table: int, constants: Values, faults: int) -> None:
        for task in range(cuda.blockIdx.x, walk.tasks, cuda.gridDim.x):
            seat = seat_of(task, walk)
            if seat.column < walk.columns:
                parameters = read_parameters((table, walk, seat.column))
                paint(parameters, constants, walk, seat, x, out, faults)

    return gpu.Kernel(transform)


@functools.cache
def fit_and_map_kernel(
    source: DType, target: DType, vector: int, owned: int, lens: Lens, rule: Rule, curve: Curve
) -> Any:
    summarize = summarizer(source, vector, owned, None, 1, lens)
    paint = _painter(source, target, vector, owned, curve, checked=True)

    @gpu.device_function
    def fit_feature(k: int, given: tuple[Any, Values, int]) -> Any:
        state, constants, faults = given
        m = Moments(*get(state, k))
        center, scale = rule(m, constants)
        if not is_usable(m, center, scale):
            _atomic_min(faults, UNUSABLE)
        return ((center, 1.0 / scale),)

    fit_features = tuple_maker(owned, fit_feature)

    def fit_and_transform(walk: Walk, x: int, out: int, constants: Values, faults: int) -> None:
        """Each block has whole features. With an `out` of 0 it only checks that they fit."""
        state = cuda.local.array((owned, FIELDS), float64)
        for task in range(cuda.blockIdx.x, walk.tasks, cuda.gridDim.x):
            seat = seat_of(task, walk)
            summarize(state, walk, seat, x, 0)
            parameters = fit_features((state, constants, faults))
            if out:
                paint(parameters, constants, walk, seat, x, out, faults)

    return gpu.Kernel(fit_and_transform)
