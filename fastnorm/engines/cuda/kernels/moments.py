"""Kernels that reduce data to moments: by thread, warp, block and grid, always in one order."""

import functools
from typing import Any

from numba import float64

from fastnorm.core.dtypes import FLOAT64
from fastnorm.core.types import DType
from fastnorm.formulas.moments import (
    FIELDS,
    Measure,
    Moments,
    Sums,
    add,
    from_sums,
    merge,
    moved,
    no_moments,
    no_sums,
)
from fastnorm.formulas.ops import formula
from ..grid import BATCH, Grid
from ..runtime import cuda, gpu
from . import indexing

THREADS, WARP = gpu.THREADS, gpu.WARP
_swap_in_warp = gpu.swap_in_warp


@formula
def put(state: Any, k: int, values: Any) -> None:
    for field in range(FIELDS):
        state[k, field] = values[field]


@formula
def get(state: Any, k: int) -> tuple[float, ...]:
    return state[k, 0], state[k, 1], state[k, 2], state[k, 3], state[k, 4], state[k, 5]


@formula
def _put_sums(state: Any, k: int, sums: Sums, shift: float) -> None:
    put(state, k, (sums.weight, sums.linear, sums.square, sums.low, sums.high, shift))


@formula
def _get_sums(state: Any, k: int) -> tuple[Sums, float]:
    weight, linear, square, low, high, shift = get(state, k)
    return Sums(weight, linear, square, low, high), shift


@gpu.device_function
def _merge_threads(m: Moments, unit: int, count: int) -> Moments:
    """Give each of `count` threads, `unit` apart, the same total. The whole block must call."""
    shared = cuda.shared.array((FIELDS, THREADS), float64)
    other = cuda.local.array((1, FIELDS), float64)
    thread, bit = cuda.threadIdx.x, unit
    while bit < unit * count:
        if bit < WARP:
            for field in range(FIELDS):
                other[0, field] = _swap_in_warp(m[field], bit)
        else:
            for field in range(FIELDS):
                shared[field, thread] = m[field]
            cuda.syncthreads()
            for field in range(FIELDS):
                other[0, field] = shared[field, thread ^ bit]
            cuda.syncthreads()
        first, second = m, Moments(*get(other, 0))
        if thread & bit:
            first, second = second, first
        m = merge(first, second)
        bit *= 2
    return m


@functools.cache
def summarizer(
    dtype: DType, vector: int, owned: int, weight_type: DType | None, spread: int, measure: Measure
) -> Any:
    """`summarize(state, grid, own, x, w)` leaves a block's moments in each thread's state.

    A thread owns `owned` features, and a vector of values comes with `spread` weights.
    """
    load_values = indexing.batch_loader(dtype, vector)
    load_weights = indexing.batch_loader(weight_type or FLOAT64, spread)
    weighted = weight_type is not None
    # The shift must stay near the mean, which weights can move much faster than counts can.
    batches_per_shift = 1 if weighted else 64

    @gpu.device_function
    def choose_shift(state: Any, k: int, values: Any, weights: Any) -> None:
        """The mean so far, unless a value in this batch outweighs everything before it."""
        sums, shift = _get_sums(state, k)
        heaviest, new_shift = sums.weight, from_sums(sums, shift).mean
        for b in range(BATCH):
            for j in range(vector // owned):  # a plain count, so that it unrolls
                i = k + j * owned
                weight = weights[b, i % spread] if weighted else 1.0
                if weight > heaviest and values[b, i] == values[b, i]:
                    heaviest, new_shift = weight, measure(values[b, i])
        _put_sums(state, k, moved(sums, shift, new_shift), new_shift)

    @gpu.device_function
    def take_batch(state: Any, values: Any, weights: Any, rows: int, due: bool) -> None:
        for k in range(owned):
            due |= _get_sums(state, k)[0].weight == 0.0
        if due:
            for k in range(owned):
                choose_shift(state, k, values, weights)
        for b in range(BATCH):
            if b < rows:
                for i in range(vector):
                    sums, shift = _get_sums(state, i % owned)
                    weight = weights[b, i % spread] if weighted else 1.0
                    sums = add(sums, measure(values[b, i]), weight, shift)
                    _put_sums(state, i % owned, sums, shift)

    @gpu.device_function
    def summarize(state: Any, grid: Grid, own: indexing.Assignment, x: int, w: int) -> None:
        values = cuda.local.array((BATCH, vector), float64)
        weights = cuda.local.array((BATCH, spread), float64)
        for k in range(owned):
            _put_sums(state, k, no_sums(0.0), 0.0)
        x_step, w_step = indexing.row_steps(grid)
        row, batches = own.start, 0
        while row < own.stop:
            run = indexing.run_at(row, own, grid, x, w)
            for done in range(0, run.rows, BATCH):
                load_values(values, run.x + done * x_step, x_step, run.rows - done)
                if weighted:
                    load_weights(weights, run.other + done * w_step, w_step, run.rows - done)
                due = batches % batches_per_shift == 0
                take_batch(state, values, weights, run.rows - done, due)
                batches += 1
            row = run.end
        for k in range(owned):
            m = from_sums(*_get_sums(state, k))
            put(state, k, _merge_threads(m, grid.row_unit, grid.row_threads))

    return summarize


@gpu.device_function
def write_moments(address: int, first: int, features: int, m: Any) -> None:
    for field in range(FIELDS):
        indexing.write_real(address, first + field * features, m[field])


@gpu.device_function
def read_moments(address: int, first: int, features: int) -> Moments:
    cells = cuda.local.array((1, FIELDS), float64)
    for field in range(FIELDS):
        cells[0, field] = indexing.read_real(address, first + field * features)
    return Moments(*get(cells, 0))


@functools.cache
def moments_kernel(
    dtype: DType, vector: int, owned: int, weight_type: DType | None, spread: int, measure: Measure
) -> Any:
    summarize = summarizer(dtype, vector, owned, weight_type, spread, measure)

    def reduce(grid: Grid, x: int, w: int, partials: int) -> None:
        """Fill `partials`, of shape (shares * joined, FIELDS, features)."""
        state = cuda.local.array((owned, FIELDS), float64)
        for task in range(cuda.blockIdx.x, grid.tasks, cuda.gridDim.x):
            own = indexing.assignment_of(task, grid)
            summarize(state, grid, own, x, w)
            if own.turn == 0 and own.column < grid.columns:
                for k in range(owned):
                    feature, copy = indexing.feature_of(own.column * owned + k, grid)
                    first = (own.share * grid.joined + copy) * FIELDS * grid.features + feature
                    write_moments(partials, first, grid.features, get(state, k))

    return gpu.Kernel(reduce)


@functools.cache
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

    return gpu.Kernel(merge_parts)
