"""Kernels that reduce data to moments: by thread, warp, block and grid, always in one order.

Most cards are slow at float64, so it is used for the sums alone. Counts are integers, ranges and
tests for NaN are in the values' own type, and bytes are summed as integers too.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastnorm.core.dtypes import FLOAT64, INT32, INT64, exact_float
from fastnorm.core.types import DType
from fastnorm.formulas.moments import (
    BOTH_POWERS,
    FIELDS,
    Measure,
    Moments,
    Powers,
    Sums,
    add,
    add_where,
    from_sums,
    merge,
    moved,
    no_moments,
)
from fastnorm.formulas.ops import INF, formula
from ..grid import BATCH, Grid
from ..runtime import cuda, gpu, kernel
from . import indexing

THREADS = gpu.THREADS


class Summing(NamedTuple):
    """A thread owns `owned` features, and a vector of values comes with `spread` weights."""

    dtype: DType
    vector: int
    owned: int
    measure: Measure
    powers: Powers = BOTH_POWERS
    weight_type: DType | None = None
    spread: int = 1


@formula
def put(cells: Any, m: Any) -> None:
    for field in range(FIELDS):
        cells[field] = m[field]


@formula
def get(cells: Any) -> Moments:
    return Moments(cells[0], cells[1], cells[2], cells[3], cells[4], cells[5])


@gpu.device_function
def _merge_pair(own: Any, other: Any, is_second: bool) -> None:
    first, second = get(own), get(other)
    if is_second:
        first, second = second, first
    put(own, merge(first, second))


_merge_cells = indexing.thread_merger(FIELDS, FLOAT64, _merge_pair)


@gpu.device_function
def _merge_threads(m: Moments, unit: int, count: int) -> Moments:
    cells = cuda.local.array(FIELDS, FLOAT64)
    put(cells, m)
    _merge_cells(cells, unit, count)
    return get(cells)


class _Running(NamedTuple):
    """A thread's sums, in local arrays that have a row for each of its features."""

    weights: Any
    totals: Any  # of the first and second powers, and the shift
    ranges: Any


@gpu.device_function
def _sums_of(running: _Running, k: int) -> Sums:
    weights, totals, ranges = running
    return Sums(weights[k], totals[k, 0], totals[k, 1], ranges[k, 0], ranges[k, 1])


@formula
def as_float64(sums: Sums) -> Sums:
    weight, linear, square, low, high = sums
    wide = np.float64
    return Sums(wide(weight), wide(linear), wide(square), wide(low), wide(high))


@functools.cache
def summarizer(summing: Summing) -> Any:
    """`summarize(state, grid, own, x, w)` leaves a block's moments in each thread's state."""
    dtype, vector, owned, measure, powers, weight_type, spread = summing
    weighted, has_linear, has_square = weight_type is not None, 1 in powers, 2 in powers
    exact = dtype.itemsize == 1 and not weighted
    value_type = INT32 if exact else FLOAT64 if weighted else exact_float(dtype)
    count_type, total_type = FLOAT64 if weighted else INT32, INT64 if exact else FLOAT64
    as_value, beyond, shifted = value_type.type, 2**30 if exact else INF, has_linear and not exact
    load_values = indexing.batch_loader(dtype, vector, value_type)
    load_weights = indexing.batch_loader(weight_type or FLOAT64, spread)
    # The shift must stay near the mean, which weights can move much faster than counts can.
    batches_per_shift = 1 if weighted else 64

    @gpu.device_function
    def keep(running: _Running, k: int, sums: Sums) -> None:
        running.weights[k], running.ranges[k, 0], running.ranges[k, 1] = sums[0], sums[3], sums[4]
        if has_linear:
            running.totals[k, 0] = sums.linear
        if has_square:
            running.totals[k, 1] = sums.square

    @gpu.device_function
    def choose_shift(running: _Running, k: int, values: Any, weights: Any) -> None:
        """The mean so far, unless a value in this batch outweighs everything before it."""
        sums, shift = _sums_of(running, k), running.totals[k, 2]
        heaviest, chosen = sums.weight, values[0, k]
        for b in range(BATCH):
            for j in range(vector // owned):  # a plain count, so that it unrolls
                i = k + j * owned
                weight = weights[b, i % spread] if weighted else 1
                if weight > heaviest and values[b, i] == values[b, i]:
                    heaviest, chosen = weight, values[b, i]
        mean = from_sums(as_float64(sums), shift).mean
        running.totals[k, 2] = measure(chosen) if heaviest > sums.weight else mean
        keep(running, k, moved(sums, shift, running.totals[k, 2]))

    @gpu.device_function
    def take_batch(running: _Running, values: Any, weights: Any, rows: int, due: bool) -> None:
        for k in range(owned):
            due |= running.weights[k] == 0
        if shifted and due:
            for k in range(owned):
                choose_shift(running, k, values, weights)
        for b in range(BATCH):
            if b < rows:
                for i in range(vector):
                    k, x = i % owned, as_value(measure(values[b, i]))
                    sums, shift = _sums_of(running, k), running.totals[k, 2]
                    if weighted:
                        keep(running, k, add(sums, x, weights[b, i % spread], shift))
                    else:
                        keep(running, k, add_where(x == x, sums, x, 1, shift))

    @gpu.device_function
    def finished(running: _Running, k: int) -> Moments:
        sums, shift = as_float64(_sums_of(running, k)), np.float64(running.totals[k, 2])
        if not sums.weight > 0.0:
            return no_moments(0.0)
        if exact:  # about a whole number, they stay exact
            shift = 1.0 * math.floor(sums.linear / sums.weight + 0.5)
            sums = moved(sums, 0.0, shift)
        return from_sums(sums, shift)

    @gpu.device_function
    def summarize(state: Any, grid: Grid, own: indexing.Assignment, x: int, w: int) -> None:
        values = cuda.local.array((BATCH, vector), value_type)
        weights = cuda.local.array((BATCH, spread), FLOAT64)
        running = _Running(
            cuda.local.array(owned, count_type),
            cuda.local.array((owned, 3), total_type),
            cuda.local.array((owned, 2), value_type),
        )
        for k in range(owned):
            running.weights[k], running.ranges[k, 0], running.ranges[k, 1] = 0, beyond, -beyond
            running.totals[k, 0] = running.totals[k, 1] = running.totals[k, 2] = 0
        x_step, w_step = indexing.row_steps(grid)
        row, batches = own.start, 0
        while row < own.stop:
            run = indexing.run_at(row, own, grid, x, w)
            for done in range(0, run.rows, BATCH):
                load_values(values, run.x + done * x_step, x_step, run.rows - done)
                if weighted:
                    load_weights(weights, run.other + done * w_step, w_step, run.rows - done)
                due = batches % batches_per_shift == 0
                take_batch(running, values, weights, run.rows - done, due)
                batches += 1
            row = run.end
        for k in range(owned):
            put(state[k], finished(running, k))
        for k in range(owned):
            put(state[k], _merge_threads(get(state[k]), grid.row_unit, grid.row_threads))

    return summarize


@gpu.device_function
def write_moments(address: int, first: int, features: int, m: Any) -> None:
    for field in range(FIELDS):
        indexing.write_real(address, first + field * features, m[field])


@gpu.device_function
def read_moments(address: int, first: int, features: int) -> Moments:
    cells = cuda.local.array(FIELDS, FLOAT64)
    for field in range(FIELDS):
        cells[field] = indexing.read_real(address, first + field * features)
    return get(cells)


@kernel
def moments_kernel(summing: Summing) -> Any:
    summarize, owned = summarizer(summing), summing.owned

    @gpu.device_function
    def write_feature(k: int, given: tuple[Any, Grid, indexing.Assignment, int]) -> tuple[int]:
        state, grid, own, partials = given
        feature, copy = indexing.feature_of(own.column * owned + k, grid)
        first = (own.share * grid.joined + copy) * FIELDS * grid.features + feature
        write_moments(partials, first, grid.features, get(state[k]))
        return (k,)

    # Newer compilers would leave a loop rolled up, and `state` in local memory.
    write_features = indexing.tuple_maker(owned, write_feature)

    def reduce(grid: Grid, x: int, w: int, partials: int) -> None:
        """Fill `partials`, of shape (shares * joined, FIELDS, features)."""
        state = cuda.local.array((owned, FIELDS), FLOAT64)
        for task in range(cuda.blockIdx.x, grid.tasks, cuda.gridDim.x):
            own = indexing.assignment_of(task, grid)
            summarize(state, grid, own, x, w)
            if own.turn == 0 and own.column < grid.columns:
                write_features((state, grid, own, partials))

    return reduce


@kernel
def merge_kernel() -> Any:
    def merge_parts(partials: int, parts: int, features: int, part_threads: int) -> None:
        """Merge tables of shape (FIELDS, features) into the first."""
        span = THREADS // part_threads
        for start in range(cuda.blockIdx.x * span, features, cuda.gridDim.x * span):
            feature, turn = start + cuda.threadIdx.x % span, cuda.threadIdx.x // span
            m = no_moments(0.0)
            for p in range(turn, parts if feature < features else 0, part_threads):
                m = merge(m, read_moments(partials, p * FIELDS * features + feature, features))
            m = _merge_threads(m, span, part_threads)
            if turn == 0 and feature < features:
                write_moments(partials, feature, features, m)

    return merge_parts
