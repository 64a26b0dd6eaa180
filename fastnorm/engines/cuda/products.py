"""Matrix products of data on a GPU: centre a block into float64, multiply it, and map it out."""

import functools
from typing import Any

import numpy as np

from fastnorm.arrays.device import DeviceArray, part_of
from fastnorm.core.dtypes import FLOAT64
from fastnorm.core.layout import ceil_div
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
from fastnorm.engines.jobs import CurveMap, Product, centering
from fastnorm.formulas.moments import Moments, value_near_mean
from . import strided
from .kernels.matmul import Factor, product_kernel
from .runtime import gpu, memory

BLOCK_ELEMENTS = 2**24
_BLOCKS = 8  # for each multiprocessor


def _over(address: int, like: DeviceArray, axes: Ints) -> DeviceArray:
    """The C-order (samples, features) matrix at `address`, in the shape of `like`."""
    strides = matrix_strides(like.shape, axes, 8)
    return like._replace(address=address, strides=strides, dtype=FLOAT64)


def _stage(curve_map: CurveMap, x: DeviceArray, axes: Ints, address: int) -> None:
    strided.apply_map(curve_map, x, _over(address, x, axes), axes, checked=False)


def _launch(
    device: int, stream: int, a: Factor, b: Factor, depth: int, share: int, *rest: Any
) -> None:
    blocks = ceil_div(a.lines, gpu.TILE) * ceil_div(b.lines, gpu.TILE) * ceil_div(depth, share)
    product_kernel().launch(device, stream, blocks, a, b, depth, share, *rest)


def as_matrix(x: DeviceArray, axes: Ints) -> Floats:
    matrix = np.empty(matrix_shape(x.shape, axes))
    with strided.working_on(x):
        room = memory.allocate(matrix.nbytes)
        _stage(centering(np.zeros(matrix.shape[1])), x, axes, room.address)
        gpu.copy_to_host(matrix, room.address, x.stream)
    return matrix


def comoments(x: DeviceArray, weights: Any, axes: Ints, m: Moments) -> Floats:
    samples, features = matrix_shape(x.shape, axes)
    rows, stream = min(samples, max(BLOCK_ELEMENTS // features, 1)), x.stream
    curve_map, unchanged = centering(value_near_mean(m)), centering(np.zeros(1))
    with strided.working_on(x) as device:
        if weights is not None:
            kept = kept_items(range(len(x.shape)), axes)
            first_feature = slab_along([slice(0, 1)] * len(kept), kept, len(x.shape))
            weights = part_of(strided.weights_on_device(weights, x, device), first_feature)
            weights = weights._replace(stream=stream)
        wanted = max(_BLOCKS * gpu.multiprocessors(device) // ceil_div(features, gpu.TILE) ** 2, 1)
        share = ceil_div(rows, wanted * gpu.TILE) * gpu.TILE
        partials = np.zeros((ceil_div(rows, share), features, features))
        sums, room = memory.upload(partials, x.stream), memory.allocate(8 * rows * (features + 1))
        columns = Factor(room.address, features, 1, features)
        row_weights = 0 if weights is None else room.address + 8 * rows * features
        for slab in sample_slabs(x, axes, rows):
            block = part_of(x, slab)
            _stage(curve_map, block, axes, room.address)
            if weights is not None:
                _stage(unchanged, part_of(weights, slab), axes, row_weights)
            depth = matrix_shape(block.shape, axes)[0]
            _launch(device, stream, columns, columns, depth, share, row_weights, sums.address, 1.0)
        gpu.copy_to_host(partials, sums.address, x.stream)
    return partials.sum(axis=0)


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
        _launch(device, x.stream, *pair, depth, depth, 0, middle, 0.0)
        if second:
            pair = Factor(middle, count, inner, 1), Factor(second[0].address, depth, 1, depth)
            _launch(device, x.stream, *pair, inner, inner, 0, staged, float(product.skip))
        results = _over(staged if second else middle, target, out_axes)
        strided.apply_map(product.finish, results, target, out_axes, checked=checked)

    with strided.working_on(x, out) as device:
        first, *second = _factors(product, device, x.stream)
        with memory.queued_workspace(device, x.stream, 8 * rows * (depth + inner)) as staged:
            slabs, place_of = sample_slabs(x, axes, rows), same_samples(axes, out_axes, out)
            write_by_slabs(functools.partial(write, staged), slabs, place_of)
