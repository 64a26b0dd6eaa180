"""Matrix products on the CPU: a fused kernel for few features, and otherwise BLAS.

Either way the data is centred first, a block at a time, so nothing cancels and nothing is as large
as the data.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numba
import numpy as np

from fastnorm.core import prefetch
from fastnorm.core.dtypes import FLOAT32, FLOAT64
from fastnorm.core.layout import ceil_div
from fastnorm.core.records import pack
from fastnorm.core.slabs import flattened, matrix_shape, matrix_strides, same_samples, sample_slabs
from fastnorm.core.types import Array, DType, Floats, Ints, Slab
from fastnorm.engines.faults import FaultError, check_report, write_by_slabs
from fastnorm.engines.jobs import CurveMap, Product, centering
from fastnorm.formulas.moments import Moments, value_near_mean
from . import strided
from .kernels import matmul
from .runtime.compile import WORKER, compiled
from .runtime.threads import MOST_TASKS, launcher, on_one_thread, side_by_side, workers_for
from .simd.features import aligned, fields_type
from .simd.memory import NO_MASK, NO_WEIGHTS, MatrixType, Spacing, matrix_type
from .simd.vector import LANES

_TWO_ROWS = fields_type(2)
_EXACT_IN_FLOAT32 = 2**24
_TYPICAL_FLOAT32_ERROR = 8e-7  # the worst of millions of results errs some twelve times as much
_PROBES = 64
_SLAB_VALUES, _FEWEST_ROWS, _WIDEST_SLAB = 2**19, 512, 4096  # of a product on one thread


def _over(matrix: Array, shape: Ints, axes: Ints) -> Array:
    """A (samples, features) matrix, in the shape of its data. If that differs, it is in C order."""
    if axes == (0,) and matrix.shape == shape:
        return matrix
    return np.ndarray(shape, matrix.dtype, matrix, 0, matrix_strides(shape, axes, matrix.itemsize))


def _is_in_columns(x: Array) -> bool:
    return x.ndim == 2 and len(x) > 1 and x.strides[0] == x.itemsize


def _room(x: Array, axes: Ints, shape: Ints, dtype: DType) -> Array:
    """For blocks of a (samples, features) matrix, in the memory order of `x`."""
    return np.empty(shape, dtype, "F" if axes == (0,) and _is_in_columns(x) else "C")


def _map(curve_map: CurveMap, x: Array, out: Array, axes: Ints) -> None:
    strided.mapper(curve_map, x, None, out, axes)(x, None, out)


def _mapped_matrix(curve_map: CurveMap, x: Array, axes: Ints, room: Array | None = None) -> Array:
    """The mapped values as a (samples, features) matrix: in `room`, or new in float64."""
    shape = matrix_shape(x.shape, axes)
    matrix = np.empty(shape) if room is None else room[: shape[0]]
    _map(curve_map, x, _over(matrix, x.shape, axes), axes)
    return matrix


def as_matrix(x: Array, axes: Ints) -> Floats:
    return _mapped_matrix(centering(np.zeros(matrix_shape(x.shape, axes)[1])), x, axes)


def _rows_of(matrix: Array) -> matmul.Rows:
    return matmul.Rows(matrix.shape[1], *matrix.strides)


def _type_of(matrix: Array) -> MatrixType:
    dense = matrix.strides[1] == matrix.itemsize
    return matrix_type(matrix.dtype, Spacing.DENSE if dense else Spacing.STRIDED)


def _shares(samples: int, work_each: int, most: int) -> tuple[int, int]:
    """How many tasks, and the samples in each."""
    share = ceil_div(samples, min(max(samples * work_each >> 20, 1), most))
    return ceil_div(samples, share), share


def _block_rows(samples: int, features: int) -> int:
    """Enough for BLAS to reach its speed, within 64 MiB."""
    return min(samples, max(min(max(2**18 // features, 4096), 2**23 // features), 1))


def _fused_gram(x: Array, weights: Array | None, mean: Floats) -> Floats:
    (samples, width), side = x.shape, matmul.padded(x.shape[1])
    # Each share has a square of sums. Sharing out its columns changes no sum, so that alone may
    # depend on the threads.
    most = max(min(2**22 // side**2, 32), min(2**19 // side**2, MOST_TASKS))
    shares, share = _shares(samples, min(side * side, 2**11), most)
    parts = min(ceil_div(numba.config.NUMBA_NUM_THREADS, shares), ceil_div(width, 128))
    kind, weight_step = NO_WEIGHTS, 0
    if weights is not None:
        kind, weight_step = matrix_type(weights.dtype, Spacing.REPEATED), weights.strides[0]
    arrays = WORKER, matmul.GramSizes, _type_of(x), kind, *[fields_type(0)] * 3
    sizes = pack(matmul.GramSizes(samples, share, parts, _rows_of(x), weight_step))
    strips = aligned(np.empty, workers_for(shares * parts), side, matmul.STRIP_ROWS)
    sums = aligned(np.zeros, shares, side, side)
    launch = launcher(
        compiled(matmul.gram_task, *arrays), shares * parts, samples * side * side // 4
    )
    launch((sizes, x, weights, mean, strips, sums))
    upper = sums.sum(axis=0)[:width, :width]
    return np.where(np.tri(width, dtype=bool), upper.T, upper)


def _blas_gram(
    x: Array, weights: Array | None, axes: Ints, curve_map: CurveMap, rows: int, dtype: DType
) -> Floats:
    features = curve_map.parameters.shape[1]
    total, part = np.zeros((features, features)), np.empty((features, features), dtype)
    room = _room(x, axes, (rows, features), dtype)
    with on_one_thread():
        for slab in sample_slabs(x, axes, rows):
            block = _mapped_matrix(curve_map, x[slab], axes, room)
            if weights is not None:
                first_feature = tuple(cut if i in axes else 0 for i, cut in enumerate(slab[:-1]))
                own, every_axis = np.asarray(weights[first_feature]), tuple(range(len(axes)))
                roots = np.sqrt(as_matrix(own, every_axis))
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
    (samples, features), mean = matrix_shape(x.shape, axes), value_near_mean(m)
    rows = _block_rows(samples, features)
    flat, flat_weights = (None if each is None else flattened(each, axes) for each in (x, weights))
    # Small integers multiply exactly in float32, at twice the speed, while no sum passes 2**24.
    typical = 1.25 * m.m2.max() / samples + 1 if x.dtype.kind in "biu" else np.inf
    exact_rows = int(_EXACT_IN_FLOAT32 / typical)
    exact = weights is None and exact_rows >= 512 and x.itemsize <= 4
    fused = features <= (matmul.MAX_FEATURES if exact else matmul.MAX_GRAM_FEATURES)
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
        product.prepared["packed"] = matmul.packed(product.first)
    work = depth * matmul.padded(width)
    tasks, share = _shares(samples, work, max(MOST_TASKS, samples * work >> 30))
    narrow = max(depth, width) < 2 * LANES and (depth % LANES or width % LANES)
    if narrow or (_is_in_columns(x) and _is_in_columns(out)):
        task, operands = matmul.column_product_task, (_type_of(x.T), NO_MASK, _type_of(out.T))
    else:
        task, operands = matmul.product_task, (_type_of(x), NO_MASK, _type_of(out))
    kernel = compiled(task, matmul.ProductSizes, operands, _TWO_ROWS, fields_type(0), _TWO_ROWS)
    sizes = pack(matmul.ProductSizes(samples, share, _rows_of(x), _rows_of(out)))
    parameters = product.before.parameters, product.prepared["packed"], product.finish.parameters
    return launcher(kernel, tasks, out.size * depth)((sizes, x, None, out, *parameters))


def _float32_will_do(product: Product) -> bool:
    """Measured on typical samples: correlated features make partial sums far above the result."""
    if product.mixing is not None and "error" not in product.prepared:
        normal = np.random.default_rng(0).standard_normal((_PROBES, len(product.mixing)))
        probes = normal @ product.mixing
        errors = probes.astype(FLOAT32) @ product.first.astype(FLOAT32) - probes @ product.first
        product.prepared["error"] = np.sqrt((errors**2).mean(axis=0).max())
    return bool(product.prepared.get("error", np.inf) <= _TYPICAL_FLOAT32_ERROR)


def _in_turn(work: Callable[[Slab], Any], slabs: Iterable[Slab]) -> list[Any]:
    with on_one_thread():
        return list(map(work, slabs))


def _blas_product(product: Product, x: Array, out: Array, axes: Ints, out_axes: Ints) -> None:
    dtype = FLOAT32 if out.itemsize <= 4 and _float32_will_do(product) else FLOAT64
    if dtype not in product.prepared:
        product.prepared[dtype] = product.first.astype(dtype, copy=False)
    samples, depth = matrix_shape(x.shape, axes)
    widest = max(depth, product.width)
    rows = min(samples, max(_SLAB_VALUES // widest, _FEWEST_ROWS))
    # With few slabs for each thread, BLAS's own threads share the work better, in less memory.
    apart = widest <= _WIDEST_SLAB and samples >= 4 * prefetch.threads() * rows
    rows = rows if apart else _block_rows(samples, widest)

    @np.errstate(all="ignore")
    def write(slab: Slab, place: Slab) -> None:
        room = _room(x, axes, matrix_shape(x[slab].shape, axes), dtype)
        try:
            block = _mapped_matrix(product.before, x[slab], axes, room)
        except FaultError as fault:
            index = fault.within(slab).index
            raise ValueError(f"x at index {index} is too far from the mean") from None
        as_they_are = out.dtype == dtype and not product.after
        direct = flattened(out[place], out_axes) if as_they_are else None
        fits = direct is not None and (direct.flags.c_contiguous or _is_in_columns(direct))
        shape = len(block), product.width
        results: Array = direct if fits else _room(out, out_axes, shape, dtype)
        if product.second is None:
            np.matmul(block, product.prepared[dtype], out=results)
        else:
            np.matmul(block @ product.first * product.gains, product.second, out=results)
            results += np.multiply(block, product.skip, out=block)
        if results is not direct:
            target = out[place]
            _map(product.finish, _over(results, target.shape, out_axes), target, out_axes)

    run = functools.partial(side_by_side, size=x.nbytes, blas=True) if apart else _in_turn
    write_by_slabs(write, sample_slabs(x, axes, rows), same_samples(axes, out_axes, out), run)


def multiply(product: Product, x: Array, out: Array, axes: Ints, out_axes: Ints) -> None:
    flat, target = flattened(x, axes), flattened(out, out_axes)
    few = max(product.first.shape) <= matmul.MAX_FEATURES and product.second is None
    if few and flat is not None and target is not None:
        check_report(_fused_product(product, flat, target), out)
    else:
        _blas_product(product, x, out, axes, out_axes)
