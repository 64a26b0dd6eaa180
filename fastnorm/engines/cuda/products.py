"""Matrix products of data on a GPU: centre a block into float64, multiply it, and map it out.

The covariance of a plain table of few features needs no such block.
"""

import functools
from typing import Any

import numpy as np

from fastnorm.arrays.device import DeviceArray, part_of
from fastnorm.core.dtypes import FLOAT64
from fastnorm.core.layout import canonical, ceil_div, operand_types
from fastnorm.core.slabs import (
    kept_items,
    matrix_shape,
    matrix_strides,
    same_samples,
    sample_slabs,
    slab_along,
)
from fastnorm.core.types import Floats, Ints, Slab
from fastnorm.engines.faults import write_by_slabs
from fastnorm.engines.jobs import UNCHANGED, CurveMap, Product, centering
from fastnorm.formulas.moments import Moments, value_near_mean
from . import strided
from .kernels import matmul
from .kernels.matmul import Factor
from .runtime import gpu, lenders, memory

BLOCK_ELEMENTS = 2**24
_BLOCKS = 8  # for each multiprocessor


def _over(address: int, like: DeviceArray, axes: Ints) -> DeviceArray:
    """The C-order (samples, features) matrix at `address`, in the shape of `like`."""
    strides = matrix_strides(like.shape, axes, 8)
    return like._replace(address=address, strides=strides, dtype=FLOAT64)


def _stage(curve_map: CurveMap, x: DeviceArray, axes: Ints, address: int) -> None:
    strided.apply_map(curve_map, x, _over(address, x, axes), axes, checked=False)


def _multiply(
    x: DeviceArray, device: int, a: Factor, b: Factor, depth: int, out: int, kept: float
) -> None:
    """out = kept * out + a @ b.T, on the stream of `x`, and with its library's cuBLAS if it can."""
    if not lenders.has_blas(x):
        blocks = ceil_div(a.lines, gpu.TILE) * ceil_div(b.lines, gpu.TILE)
        return matmul.product_kernel().launch(
            device, x.stream, blocks, a, b, depth, depth, out, kept
        )

    def matrix(address: int, shape: Ints, *steps: int) -> DeviceArray:
        strides = tuple(8 * step for step in steps)
        return x._replace(address=address, shape=shape, strides=strides, dtype=FLOAT64)

    lenders.matmul(
        matrix(a.address, (a.lines, depth), a.line_step, a.depth_step),
        matrix(b.address, (depth, b.lines), b.depth_step, b.line_step),
        matrix(out, (a.lines, b.lines), b.lines, 1),
        kept,
    )


def as_matrix(x: DeviceArray, axes: Ints) -> Floats:
    matrix = np.empty(matrix_shape(x.shape, axes))
    with strided.working_on(x):
        room = memory.borrow(x, matrix.nbytes)
        _stage(centering(np.zeros(matrix.shape[1])), x, axes, room.address)
        gpu.copy_to_host(matrix, room.address, x.stream)
    return matrix


class _Gram:
    """A running sum of x.T @ x. Each product is cut into parts, to fill the card."""

    def __init__(self, x: DeviceArray, device: int, features: int, samples: int) -> None:
        self._x, self._device, self._features, self._started = x, device, features, False
        blocks, self._sides = _BLOCKS * gpu.multiprocessors(device), ceil_div(features, matmul.SIDE)
        if features <= matmul.NARROW:
            self._parts = min(blocks, ceil_div(samples, 4 * matmul.staged_rows(self._sides)))
        else:
            tiles = ceil_div(features, gpu.TILE) ** 2
            self._parts = 1 if lenders.has_blas(x) else max(blocks // tiles, 1)
        self._room = memory.borrow(x, 8 * features**2 * (self._parts + 1))

    def add(self, columns: Factor, samples: int, dtype: Any, center: int) -> None:
        """Only a narrow product can take other types than float64, or another centre than 0."""
        x, device, features, parts = self._x, self._device, self._features, self._parts
        partials = self._room.address + 8 * features**2
        if features <= matmul.NARROW:
            down = abs(columns.depth_step) < abs(columns.line_step)
            kernel = matmul.gram_kernel(dtype, self._sides, down)
            kernel.launch(device, x.stream, parts, columns, samples, parts, center, partials)
        elif lenders.has_blas(x):
            _multiply(x, device, columns, columns, samples, partials, 0.0)
        else:
            share = ceil_div(samples, parts * gpu.TILE) * gpu.TILE
            parts, arguments = ceil_div(samples, share), (columns, columns, samples, share)
            blocks = parts * ceil_div(features, gpu.TILE) ** 2
            matmul.product_kernel().launch(device, x.stream, blocks, *arguments, partials, 0.0)
        adding = partials, parts, features, self._room.address, self._started
        strided.launch_threads(matmul.sum_kernel(), device, x.stream, features**2, *adding)
        self._started = True

    def result(self) -> Floats:
        upper = np.empty((self._features, self._features))
        gpu.copy_to_host(upper, self._room.address, self._x.stream)
        return upper + np.triu(upper, 1).T


def _as_columns(x: DeviceArray, axes: Ints) -> Factor | None:
    """If its features, in C order, and its samples are each evenly spaced."""
    layout, size = canonical(x.shape, axes, operand_types(x, None, None)), x.dtype.itemsize
    if len(layout.kept) + len(layout.reduced) > 2 or sorted(layout.kept_order) != [
        *layout.kept_order
    ]:
        return None
    (line,), (run,) = layout.kept, layout.reduced
    return Factor(x.address, line.size, line.strides[0] // size, run.strides[0] // size)


def comoments(x: DeviceArray, weights: Any, axes: Ints, m: Moments) -> Floats:
    (samples, features), center = matrix_shape(x.shape, axes), value_near_mean(m)
    with strided.working_on(x) as device:
        centers = memory.send(np.append(center, np.zeros(features)), x)
        if weights is None and features <= matmul.NARROW and (columns := _as_columns(x, axes)):
            gram = _Gram(x, device, features, samples)
            gram.add(columns, samples, x.dtype, centers.address)
            return gram.result()
        if weights is not None:
            kept = kept_items(range(len(x.shape)), axes)
            first_feature = slab_along([slice(0, 1)] * len(kept), kept, len(x.shape))
            weights = part_of(strided.weights_on_device(weights, x, device), first_feature)
            weights = weights._replace(stream=x.stream)
        rows = min(samples, max(BLOCK_ELEMENTS // features, 1))
        gram, room = _Gram(x, device, features, rows), memory.borrow(x, 8 * rows * (features + 1))
        curve_map, row_weights = centering(center), room.address + 8 * rows * features
        for slab in sample_slabs(x, axes, rows):
            block = part_of(x, slab)
            _stage(curve_map, block, axes, room.address)
            if weights is not None:
                _stage(UNCHANGED, part_of(weights, slab), axes, row_weights)
                weighing = room.address, block.size, features, row_weights
                strided.launch_threads(
                    matmul.weigh_kernel(), device, x.stream, block.size, *weighing
                )
            columns = Factor(room.address, features, 1, features)
            gram.add(columns, block.size // features, FLOAT64, centers.address + center.nbytes)
        return gram.result()


def _factors(product: Product, device: int, stream: int) -> list[DeviceArray]:
    if ("cuda", device) not in product.prepared:
        factors = [product.first]
        if product.second is not None:
            factors = [product.first * product.gains, product.second]
        product.prepared.setdefault(("cuda", device), [memory.upload(f, stream) for f in factors])
    uploaded: list[DeviceArray] = product.prepared["cuda", device]
    return uploaded


def multiply(
    product: Product,
    x: DeviceArray,
    out: DeviceArray,
    axes: Ints,
    out_axes: Ints,
    checked: bool = False,
) -> None:
    (samples, depth), inner = matrix_shape(x.shape, axes), product.first.shape[1]
    rows = min(samples, max(BLOCK_ELEMENTS // max(depth, inner), 1))

    def write(staged: int, slab: Slab, place: Slab) -> None:
        block, target = part_of(x, slab), part_of(out, place)._replace(stream=x.stream)
        count, middle = matrix_shape(block.shape, axes)[0], staged + 8 * rows * depth
        _stage(product.before, block, axes, staged)
        pair = Factor(staged, count, depth, 1), Factor(first.address, inner, 1, inner)
        _multiply(x, device, *pair, depth, middle, 0.0)
        if second:
            pair = Factor(middle, count, inner, 1), Factor(second[0].address, depth, 1, depth)
            _multiply(x, device, *pair, inner, staged, float(product.skip))
        results = _over(staged if second else middle, target, out_axes)
        strided.apply_map(product.finish, results, target, out_axes, checked=checked)

    with strided.working_on(x, out) as device:
        first, *second = _factors(product, device, x.stream)
        with memory.queued_workspace(x, device, 8 * rows * (depth + inner)) as staged:
            slabs, place_of = sample_slabs(x, axes, rows), same_samples(axes, out_axes, out)
            write_by_slabs(functools.partial(write, staged), slabs, place_of)
