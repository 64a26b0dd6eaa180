"""Kernels for the matrix products on which BLAS would spend its time packing or mirroring.

Each centres a few rows into cache and multiplies them there, in float64.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastnorm.core.dtypes import FLOAT64, Floats
from fastnorm.engines.cpu.kernels.map import map_across, mapping_of
from fastnorm.engines.cpu.kernels.moments import AHEAD
from fastnorm.engines.cpu.simd.features import aligned, scratch_table
from fastnorm.engines.cpu.simd.memory import (
    Access,
    Panel,
    PanelType,
    Spacing,
    load,
    prefetch,
    store,
    transposed,
    window,
)
from fastnorm.engines.cpu.simd.vector import LANES, every_lane, primitive, reals, vector_of
from fastnorm.engines.jobs import NO_FAULT
from fastnorm.formulas.codec import F64, I64, Builder, Value
from fastnorm.formulas.curves import linear, linear_inverse, nothing
from fastnorm.formulas.ops import NAN, formula, sqrt, where

MAX_FEATURES = 128
MAX_GRAM_FEATURES = 1024
_GRAM_BLOCK = 96
STRIP_ROWS = _GRAM_BLOCK + 1  # the odd one keeps the strips out of one cache set
_BLOCK = 64  # samples staged at a time
_ROWS = LANES // 2  # of a product at a time: as many as the registers hold
_SKEW = 8  # keeps the rows of a staged block out of one cache set
_ROOM = _BLOCK * (MAX_FEATURES + _SKEW)


@formula
def padded(width: int) -> int:
    return (width + LANES - 1) // LANES * LANES


def packed(matrix: Floats) -> Floats:
    """The matrix as strips one vector wide, each in one stretch of memory."""
    depth, width = matrix.shape
    strips = aligned(np.zeros, padded(width) // LANES, depth, LANES)
    for strip, start in zip(strips, range(0, width, LANES), strict=True):
        strip[:, : width - start] = matrix[:, start : start + LANES]
    return strips


@intrinsic
def _tile_product(_: Any, a: Any, row: Any, b: Any, column: Any, depth: Any) -> Any:
    """_ROWS rows by one vector of a @ b, as a tuple."""
    scalars = PanelType(FLOAT64, Spacing.REPEATED)

    def emit(
        builder: Builder, left: Value, row: Value, right: Value, column: Value, depth: Value
    ) -> Value:
        sums = [cgutils.alloca_once_value(builder, vector_of(F64)(0.0)) for _ in range(_ROWS)]
        with cgutils.for_range(builder, depth) as loop:
            vector = Access(builder, b, right, loop.index, column).load(I64(LANES))
            for i, total in enumerate(sums):
                at = builder.add(row, I64(i)), loop.index
                scalar = Access(builder, scalars, left, *at).load(I64(LANES))
                product = builder.fmul(scalar, vector, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        return cgutils.pack_array(builder, [builder.load(total) for total in sums])

    return primitive(types.UniTuple(reals, _ROWS)(a, types.intp, b, types.intp, types.intp), emit)


@formula
def _stage(x: Panel, no_mask: Panel, staged: Panel, table: Panel, width: int, rows: int) -> None:
    unchecked = linear, (), every_lane(NAN), nothing
    map_across((x, no_mask, staged), window(table, 0, 8 * width, 8), unchecked, width, rows, 1)


@formula
def _zeroed(room: Panel, width: int) -> Panel:
    """Rows of whole vectors. Stale bits in their padding could be slow subnormals."""
    for i in range(0, _BLOCK * (padded(width) + _SKEW), LANES):
        store(room, 0, i, LANES, every_lane(0.0))
    return window(room, 0, 8 * (padded(width) + _SKEW), 8)


@formula
def _strip(room: Panel, column: int) -> Panel:
    """One vector of columns of a staged block, in its own stretch of memory."""
    return window(room, 8 * (column - column % LANES) * STRIP_ROWS, 8 * LANES, 8)


@formula
def gram_task(
    task: int, sizes: Any, x: Panel, weights: Panel, mean: Panel, strips: Panel, sums: Panel
) -> int:
    """Add a share's products to the upper triangle of its own padded square in `sums`."""
    samples, share, width = sizes[0], sizes[1], sizes[2]
    row_step, column_step, weight_step = sizes[3], sizes[4], sizes[5]
    side = padded(width)
    source, row_weights = window(x, 0, row_step, column_step), window(weights, 0, weight_step, 0)
    staged = window(strips, 8 * task * side * STRIP_ROWS, 0, 8)
    total = window(sums, 8 * task * side * side, 8 * side, 8)
    stop = min((task + 1) * share, samples)
    for start in range(task * share, stop, _GRAM_BLOCK):
        rows = min(_GRAM_BLOCK, stop - start)
        for row in range(start, start + rows):
            root = sqrt(load(row_weights, row, 0, LANES))
            for column in range(0, width, LANES):
                prefetch(source, row + 2 + AHEAD // side, column)
                count = width - column
                centred = load(source, row, column, count) - load(mean, 0, column, count)
                weighted = where(root > 0.0, centred * root, 0.0)
                store(_strip(staged, column), row - start, 0, LANES, weighted)
        for column in range(0, width, LANES):
            right = _strip(staged, column)
            for row in range(0, min(column + LANES, width), _ROWS):
                for i in range(_ROWS):
                    prefetch(total, row + i, column)
                products = _tile_product(
                    transposed(_strip(staged, row)), row % LANES, right, 0, rows
                )
                for i in range(_ROWS):
                    so_far = load(total, row + i, column, LANES)
                    store(total, row + i, column, LANES, so_far + products[i])
    return NO_FAULT


@formula
def product_task(
    task: int,
    sizes: Any,
    x: Panel,
    no_mask: Panel,
    out: Panel,
    before: Panel,
    matrix: Panel,
    after: Panel,
    constants: Panel,
) -> int:
    """Write after(before(x) @ matrix) for a share. The matrix must be `packed`."""
    samples, share, depth, row_step, column_step = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]
    width, out_row_step, out_column_step = sizes[5], sizes[6], sizes[7]
    staged = _zeroed(scratch_table(1, _ROOM), depth)
    results = _zeroed(scratch_table(1, _ROOM), width)
    table = window(after, 0, 8 * width, 8)
    finish, fault = mapping_of(linear_inverse, constants, nothing), NO_FAULT
    stop, step = min((task + 1) * share, samples), _BLOCK
    for start in range(task * share, stop, step):
        rows = min(step, stop - start)
        _stage(
            window(x, start * row_step, row_step, column_step), no_mask, staged, before, depth, rows
        )
        for column in range(0, width, LANES):
            factors = window(matrix, 8 * depth * column, 8 * LANES, 8)
            for row in range(0, rows, _ROWS):
                products = _tile_product(staged, row, factors, 0, depth)
                for i in range(_ROWS):
                    store(results, row + i, column, LANES, products[i])
        target = window(out, start * out_row_step, out_row_step, out_column_step)
        fault = min(fault, map_across((results, no_mask, target), table, finish, width, rows, 1))
    return fault
