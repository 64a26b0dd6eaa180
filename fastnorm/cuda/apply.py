"""Kernels that send each value through a curve, with given parameters or ones fitted on the way.

`faults` is the address of a cell that receives the lowest address of a fault. A kernel that
is not `checked` leaves it alone, and writes a fault as the infinity that it is.
"""

import functools
from typing import Any

from numba import float64

from fastnorm.cuda.grid import BATCH, Walk
from fastnorm.cuda.platform import cuda, gpu
from fastnorm.cuda.reduce import get, summarizer
from fastnorm.cuda.walking import (
    Seat,
    batch_loader,
    feature_of,
    read_real,
    row_reader,
    row_steps,
    run_at,
    seat_of,
)
from fastnorm.dtypes import DType, overflow_limit
from fastnorm.formulas.curves import Curve, Values, is_fault
from fastnorm.formulas.moments import FIELDS, Moments
from fastnorm.formulas.rules import Rule, is_usable
from fastnorm.jobs import UNUSABLE

_atomic_min = gpu.atomic_min


def _painter(
    source: DType, target: DType, vector: int, owned: int, curve: Curve, rows: int, checked: bool
) -> Any:
    parameters_of = row_reader(rows)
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
                            feature = parameters_of(parameters, i % owned)
                            results[i] = curve(values[b, i], feature, constants)
                            if checked and is_fault(values[b, i], results[i], limit):
                                _atomic_min(faults, address + i * itemsize)
                                results[i] = values[b, i]
                        store(address, results)
            row = run.end

    return paint


@functools.cache
def map_kernel(
    source: DType, target: DType, vector: int, owned: int, curve: Curve, rows: int, checked: bool
) -> Any:
    paint = _painter(source, target, vector, owned, curve, rows, checked)

    def transform(walk: Walk, x: int, out: int, table: int, constants: Values, faults: int) -> None:
        parameters = cuda.local.array((owned, rows), float64)
        for task in range(cuda.blockIdx.x, walk.tasks, cuda.gridDim.x):
            seat = seat_of(task, walk)
            if seat.column < walk.columns:
                for k in range(owned):
                    feature = feature_of(seat.column * owned + k, walk)[0]
                    for row in range(rows):
                        parameters[k, row] = read_real(table, row * walk.features + feature)
                paint(parameters, constants, walk, seat, x, out, faults)

    return gpu.Kernel(transform)


@functools.cache
def fit_and_map_kernel(
    source: DType, target: DType, vector: int, owned: int, rule: Rule, curve: Curve
) -> Any:
    summarize = summarizer(source, vector, owned, None, 1)
    paint = _painter(source, target, vector, owned, curve, 2, checked=True)

    def fit_and_transform(walk: Walk, x: int, out: int, constants: Values, faults: int) -> None:
        """Each block has whole features. With an `out` of 0 it only checks that they fit."""
        state = cuda.local.array((owned, FIELDS), float64)
        parameters = cuda.local.array((owned, 2), float64)
        for task in range(cuda.blockIdx.x, walk.tasks, cuda.gridDim.x):
            seat = seat_of(task, walk)
            summarize(state, walk, seat, x, 0)
            for k in range(owned):
                m = Moments(*get(state, k))
                center, scale = rule(m, constants)
                if not is_usable(m, center, scale):
                    _atomic_min(faults, UNUSABLE)
                parameters[k, 0], parameters[k, 1] = center, 1.0 / scale
            if out:
                paint(parameters, constants, walk, seat, x, out, faults)

    return gpu.Kernel(fit_and_transform)
