"""Kernels for the matrix products on which BLAS would spend its time packing or mirroring.

Each centres a few rows into cache and multiplies them there, in float64.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from fastnorm.core.dtypes import FLOAT64
from fastnorm.core.numba_internals import cgutils
from fastnorm.core.types import Floats
from fastnorm.engines.faults import NO_FAULT
from fastnorm.formulas.codec import F64, I64, Builder, Value
from fastnorm.formulas.curves import linear, linear_inverse, never
from fastnorm.formulas.ops import formula, sqrt, where
from ..simd.features import aligned, features_at, one_feature, stack_matrix
from ..simd.memory import (
    Access,
    Matrix,
    MatrixType,
    Spacing,
    load,
    prefetch,
    store,
    transposed,
    view_at,
)
from ..simd.vector import LANES, every_lane, primitive, reals, vector_of
from ..tiling import Operands
from .map import CurveCall, in_groups, map_across, map_along
from .moments import AHEAD

MAX_FEATURES = 128
MAX_GRAM_FEATURES = 1024
_GRAM_BLOCK = 96
STRIP_ROWS = _GRAM_BLOCK + 1  # the odd one keeps the strips out of one cache set
_BLOCK = 64  # samples staged at a time
_ROWS = LANES // 2  # of a product at a time: as many as the registers hold
_SKEW = 8  # keeps the rows of a staged block out of one cache set
_ROOM = _BLOCK * (MAX_FEATURES + _SKEW)
_COLUMNS_ROOM = MAX_FEATURES * (_BLOCK + _SKEW)


class Rows(NamedTuple):
    """A matrix of samples, with steps in bytes."""

    width: int
    row_step: int
    column_step: int


class GramSizes(NamedTuple):
    samples: int
    share: int
    parts: int  # the tasks for each share, which take its vectors of columns in turn
    x: Rows
    weight_step: int


class ProductSizes(NamedTuple):
    samples: int
    share: int
    x: Rows
    out: Rows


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
    scalars = MatrixType(FLOAT64, Spacing.REPEATED)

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
def _stage(x: Matrix, staged: Matrix, before: Matrix, width: int, rows: int) -> None:
    for row in range(rows):
        for column in range(0, width, LANES):
            prefetch(x, row, column + AHEAD)
            count = width - column
            centred = linear(load(x, row, column, count), features_at(before, column, count), ())
            store(staged, row, column, LANES, centred)


@formula
def _zeroed(room: Matrix, width: int) -> Matrix:
    """Rows of whole vectors. Stale bits in their padding could be slow subnormals."""
    for i in range(0, _BLOCK * (padded(width) + _SKEW), LANES):
        store(room, 0, i, LANES, every_lane(0.0))
    return view_at(room, 0, 8 * (padded(width) + _SKEW), 8)


@formula
def _strip(room: Matrix, column: int) -> Matrix:
    """One vector of columns of a staged block, in its own stretch of memory."""
    return view_at(room, 8 * (column - column % LANES) * STRIP_ROWS, 8 * LANES, 8)


@formula
def gram_task(
    task: int,
    worker: int,
    sizes: GramSizes,
    x: Matrix,
    w: Matrix,
    mean: Matrix,
    strips: Matrix,
    sums: Matrix,
) -> int:
    """Add part of a share's products to the upper triangle of its padded square in `sums`."""
    share, part, width = task // sizes.parts, task % sizes.parts, sizes.x.width
    side = padded(width)
    source = view_at(x, 0, sizes.x.row_step, sizes.x.column_step)
    row_weights = view_at(w, 0, sizes.weight_step, 0)
    staged = view_at(strips, 8 * worker * side * STRIP_ROWS, 0, 8)
    total = view_at(sums, 8 * share * side * side, 8 * side, 8)
    stop = min((share + 1) * sizes.share, sizes.samples)
    for start in range(share * sizes.share, stop, _GRAM_BLOCK):
        rows = min(_GRAM_BLOCK, stop - start)
        for row in range(start, start + rows):
            root = sqrt(load(row_weights, row, 0, LANES))
            for column in range(0, width, LANES):
                prefetch(source, row + 2 + AHEAD // side, column)
                count = width - column
                centred = load(source, row, column, count) - load(mean, 0, column, count)
                weighted = where(root > 0.0, centred * root, 0.0)
                store(_strip(staged, column), row - start, 0, LANES, weighted)
        for column in range(part * LANES, width, sizes.parts * LANES):
            right = _strip(staged, column)
            for row in range(0, min(column + LANES, width), _ROWS):
                for i in range(_ROWS):
                    prefetch(total, row + i, column)
                left = transposed(_strip(staged, row))
                products = _tile_product(left, row % LANES, right, 0, rows)
                for i in range(_ROWS):
                    so_far = load(total, row + i, column, LANES)
                    store(total, row + i, column, LANES, so_far + products[i])
    return NO_FAULT


@formula
def product_task(
    task: int, sizes: ProductSizes, data: Operands, before: Matrix, matrix: Matrix, after: Matrix
) -> int:
    """Write after(before(x) @ matrix) for a share. The matrix must be `packed`."""
    (depth, row_step, column_step), (width, out_row_step, out_column_step) = sizes.x, sizes.out
    staged = _zeroed(stack_matrix(1, _ROOM), depth)
    results = _zeroed(stack_matrix(1, _ROOM), width)
    before, after = view_at(before, 0, 8 * depth, 8), view_at(after, 0, 8 * width, 8)
    (x, no_mask, out), finish, fault = (
        data,
        CurveCall(linear_inverse, after, never, in_groups),
        NO_FAULT,
    )
    stop = min((task + 1) * sizes.share, sizes.samples)
    for start in range(task * sizes.share, stop, _BLOCK):
        rows = min(_BLOCK, stop - start)
        _stage(view_at(x, start * row_step, row_step, column_step), staged, before, depth, rows)
        for column in range(0, width, LANES):
            factors = view_at(matrix, 8 * depth * column, 8 * LANES, 8)
            for row in range(0, rows, _ROWS):
                products = _tile_product(staged, row, factors, 0, depth)
                for i in range(_ROWS):
                    store(results, row + i, column, LANES, products[i])
        target = view_at(out, start * out_row_step, out_row_step, out_column_step)
        fault = min(fault, map_across((results, no_mask, target), after, finish, width, rows, 1))
    return fault


@formula
def column_product_task(
    task: int, sizes: ProductSizes, data: Operands, before: Matrix, matrix: Matrix, after: Matrix
) -> int:
    """The same for Fortran order or few features: the lanes run along the samples."""
    (depth, row_step, column_step), (width, out_row_step, out_column_step) = sizes.x, sizes.out
    staged = view_at(stack_matrix(1, _COLUMNS_ROOM), 0, 8 * (_BLOCK + _SKEW), 8)
    results = view_at(stack_matrix(1, _COLUMNS_ROOM), 0, 8 * (_BLOCK + _SKEW), 8)
    before, after = view_at(before, 0, 8 * depth, 8), view_at(after, 0, 8 * width, 8)
    (x, no_mask, out), fault = data, NO_FAULT
    finish = CurveCall(linear_inverse, after, never, in_groups)
    stop = min((task + 1) * sizes.share, sizes.samples)
    for start in range(task * sizes.share, stop, _BLOCK):
        count = min(_BLOCK, stop - start)
        source = view_at(x, start * row_step, column_step, row_step)
        for feature in range(depth):
            for at in range(0, count, LANES):
                prefetch(source, feature, at + _BLOCK)
                value = load(source, feature, at, count - at)
                store(staged, feature, at, LANES, linear(value, one_feature(before, feature), ()))
        for at in range(0, count, LANES):
            for row in range(0, width, _ROWS):
                factors = transposed(view_at(matrix, 8 * depth * (row - row % LANES), 8 * LANES, 8))
                products = _tile_product(factors, row % LANES, staged, at, depth)
                for i in range(_ROWS):
                    store(results, row + i, at, LANES, products[i])
        target = view_at(out, start * out_row_step, out_column_step, out_row_step)
        fault = min(fault, map_along((results, no_mask, target), after, finish, width, count, 1))
    return fault
