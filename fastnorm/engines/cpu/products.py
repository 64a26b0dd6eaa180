"""Matrix products on the CPU: a fused kernel for few features, and otherwise BLAS.

Either way the data is centred first, a block at a time, so nothing cancels and nothing is as large
as the data.
"""

import contextlib
import functools

import numba
import numpy as np

from fastnorm.core.dtypes import FLOAT32, FLOAT64, DType, Floats, overflow_limit
from fastnorm.core.layout import (
    Ints,
    ceil_div,
    kept_items,
    matrix_shape,
    matrix_strides,
    same_samples,
    sample_slabs,
)
from fastnorm.engines.cpu import strided as cpu
from fastnorm.engines.cpu.kernels import matmul as dots
from fastnorm.engines.cpu.runtime.compile import compiled
from fastnorm.engines.cpu.runtime.threads import on_one_thread
from fastnorm.engines.cpu.simd.features import aligned, table_type
from fastnorm.engines.cpu.simd.memory import NO_MASK, NO_WEIGHTS, PanelType, Spacing
from fastnorm.engines.cpu.simd.pointers import INTEGERS
from fastnorm.engines.cpu.strided import Array
from fastnorm.engines.jobs import (
    NO_FAULT,
    FaultError,
    Faults,
    Mapping,
    Product,
    centering,
    fault_error,
)
from fastnorm.formulas.moments import Moments, value_near_mean

_TWO_ROWS = table_type(2)
_EXACT_IN_FLOAT32 = 2**24
_panel_type = functools.cache(PanelType)


def _flattened(x: Array, axes: Ints) -> Array | None:
    """`x` as (samples, features), if that is a view."""
    if x.ndim == 2 and axes == (0,):
        return x
    order = (*axes, *kept_items(range(x.ndim), axes))
    with contextlib.suppress(ValueError):
        return x.transpose(order).reshape(matrix_shape(x.shape, axes), copy=False)
    return None


def _over(matrix: Array, shape: Ints, axes: Ints) -> Array:
    """The reverse, for a C-order matrix."""
    return np.ndarray(
        shape, matrix.dtype, matrix, strides=matrix_strides(shape, axes, matrix.itemsize)
    )


def _map(mapping: Mapping, x: Array, out: Array, axes: Ints) -> None:
    cpu.mapper(mapping, x, None, out, axes)(x, None, out)


def as_matrix(mapping: Mapping, x: Array, axes: Ints, room: Array | None = None) -> Array:
    """The mapped values as a C-order (samples, features) matrix: in `room`, or new in float64."""
    shape = matrix_shape(x.shape, axes)
    matrix = np.empty(shape) if room is None else room[: shape[0]]
    _map(mapping, x, _over(matrix, x.shape, axes), axes)
    return matrix


def _panel(matrix: Array) -> PanelType:
    dense = matrix.strides[1] == matrix.itemsize
    return _panel_type(matrix.dtype, Spacing.DENSE if dense else Spacing.STRIDED)


def _shares(samples: int, work_each: int, most: int) -> tuple[int, int]:
    """How many tasks, and the samples in each."""
    share = ceil_div(samples, min(max(samples * work_each >> 20, 1), most))
    return ceil_div(samples, share), share


def _block_rows(samples: int, features: int) -> int:
    """Enough for BLAS to reach its speed, within 64 MiB."""
    return min(samples, max(min(max(2**18 // features, 4096), 2**23 // features), 1))


def _most_squares(features: int) -> int:
    """How many tasks can each have a matrix of sums."""
    return min(2**22 // dots.padded(features) ** 2, 32)


def _fused_gram(x: Array, weights: Array | None, mean: Floats) -> Floats:
    (samples, width), side = x.shape, dots.padded(x.shape[1])
    tasks, share = _shares(samples, min(side * side, 2**11), _most_squares(width))
    kind, weight_step = NO_WEIGHTS, 0
    if weights is not None:
        kind, weight_step = PanelType(weights.dtype, Spacing.REPEATED), weights.strides[0]
    kernel = compiled(dots.gram_task, INTEGERS, _panel(x), kind, *[table_type(0)] * 3)
    sizes = np.array([samples, share, width, *x.strides, weight_step])
    strips = aligned(np.empty, tasks, side, dots.STRIP_ROWS)
    sums = aligned(np.zeros, tasks, side, side)
    cpu.launcher(kernel, tasks, samples * side * side // 4)((sizes, x, weights, mean, strips, sums))
    upper = sums.sum(axis=0)[:width, :width]
    return np.where(np.tri(width, dtype=bool), upper.T, upper)


def _blas_gram(
    x: Array, weights: Array | None, axes: Ints, mapping: Mapping, rows: int, dtype: DType
) -> Floats:
    features = mapping.parameters.shape[1]
    total, part = np.zeros((features, features)), np.empty((features, features), dtype)
    room = np.empty((rows, features), dtype)
    with on_one_thread():
        for slab in sample_slabs(x, axes, rows):
            block = as_matrix(mapping, x[slab], axes, room)
            if weights is not None:
                first_feature = tuple(cut if i in axes else 0 for i, cut in enumerate(slab[:-1]))
                own, every_axis = np.asarray(weights[first_feature]), tuple(range(len(axes)))
                roots = np.sqrt(as_matrix(centering(np.zeros(1)), own, every_axis))
                block *= roots
                block[roots[:, 0] == 0] = 0
            np.matmul(block.T, block, out=part)
            if dtype == FLOAT32 and part.diagonal().max() >= _EXACT_IN_FLOAT32:
                block = block.astype(FLOAT64)
                total += block.T @ block
            else:
                total += part
    return total


def comoments(x: Array, weights: Array | None, axes: Ints, m: Moments) -> Floats:
    """The weighted sum of outer(x - mean, x - mean), for `x` whose moments are `m`."""
    (samples, features), mean = matrix_shape(x.shape, axes), value_near_mean(m)
    rows = _block_rows(samples, features)
    flat, flat_weights = (None if each is None else _flattened(each, axes) for each in (x, weights))
    # Small integers multiply exactly in float32, at twice the speed, while no sum passes 2**24.
    exact_rows = (
        int(_EXACT_IN_FLOAT32 / (1.25 * m.m2.max() / samples + 1)) if x.dtype.kind in "biu" else 0
    )
    exact = weights is None and exact_rows >= 512 and x.itemsize <= 4
    # With many features the kernel has few tasks, and BLAS wins if there are more threads.
    enough_tasks = _most_squares(features) >= numba.config.NUMBA_NUM_THREADS
    fused = features <= dots.MAX_FEATURES or (
        features <= dots.MAX_GRAM_FEATURES and enough_tasks and not exact
    )
    if fused and flat is not None and (weights is None or flat_weights is not None):
        return _fused_gram(flat, flat_weights, mean)
    if not exact:
        return _blas_gram(x, weights, axes, centering(mean), rows, FLOAT64)
    whole = np.rint(mean)
    offset = (m.mean - whole) + m.residue
    about_whole = _blas_gram(x, None, axes, centering(whole), min(rows, exact_rows), FLOAT32)
    return about_whole - samples * np.outer(offset, offset)


def _fused_product(product: Product, x: Array, out: Array) -> int:
    (samples, depth), width = x.shape, product.width
    if "packed" not in product.prepared:
        product.prepared["packed"] = dots.packed(product.first)
    tasks, share = _shares(samples, depth * dots.padded(width), 64)
    tables = _TWO_ROWS, table_type(0), _TWO_ROWS, table_type(1)
    kernel = compiled(dots.product_task, INTEGERS, _panel(x), NO_MASK, _panel(out), *tables)
    sizes = np.array([samples, share, depth, *x.strides, width, *out.strides])
    parameters = product.before.parameters, product.prepared["packed"], product.finish.parameters
    limit = np.array([overflow_limit(out.dtype)])
    return cpu.launcher(kernel, tasks, out.size * depth)((sizes, x, None, out, *parameters, limit))


def _blas_product(product: Product, x: Array, out: Array, axes: Ints, out_axes: Ints) -> None:
    dtype = FLOAT32 if product.mild and out.itemsize <= 4 else FLOAT64
    if dtype not in product.prepared:
        product.prepared[dtype] = product.first.astype(dtype, copy=False)
    samples, depth = matrix_shape(x.shape, axes)
    rows = _block_rows(samples, max(depth, product.width))
    room, spare = np.empty((rows, depth), dtype), np.empty((rows, product.width), dtype)
    faults = Faults()
    for slab in sample_slabs(x, axes, rows):
        place = same_samples(slab, axes, out_axes, out.ndim)
        try:
            block = as_matrix(product.before, x[slab], axes, room)
        except FaultError as fault:
            raise ValueError(
                f"x at index {fault.within(slab).index} is too far from the mean"
            ) from None
        direct = (
            _flattened(out[place], out_axes) if out.dtype == dtype and not product.after else None
        )
        results = spare[: len(block)] if direct is None or not direct.flags.c_contiguous else direct
        if product.second is None:
            np.matmul(block, product.prepared[dtype], out=results)
        else:
            np.matmul(block @ product.first * product.gains, product.second, out=results)
            results += np.multiply(block, product.skip, out=block)
        if results is not direct:
            target = out[place]
            with faults.within(place):
                _map(product.finish, _over(results, target.shape, out_axes), target, out_axes)
    faults.raise_first()


def multiply(product: Product, x: Array, out: Array, axes: Ints, out_axes: Ints) -> None:
    """Write the product of each sample of `x` to the same sample of `out`, which may be `x`."""
    flat, target = _flattened(x, axes), _flattened(out, out_axes)
    few = max(product.first.shape) <= dots.MAX_FEATURES and product.second is None
    if few and flat is not None and target is not None:
        if (fault := _fused_product(product, flat, target)) != NO_FAULT:
            raise fault_error(fault, out.ctypes.data, out.shape, out.strides)
    else:
        with on_one_thread(), np.errstate(all="ignore"):
            _blas_product(product, x, out, axes, out_axes)
