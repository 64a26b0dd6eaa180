"""The engine for data on a GPU whose samples belong to groups. Their labels are on the host."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastnorm.arrays.device import DeviceArray
from fastnorm.core.groups import Codes, in_order
from fastnorm.core.layout import ceil_div
from fastnorm.core.slabs import kept_items, matrix_shape, sample_slabs
from fastnorm.core.types import Array, DType, Floats, Ints, Slab
from fastnorm.engines.groups import WithGroups
from fastnorm.engines.jobs import CurveMap
from fastnorm.engines.protocol import Mapper
from fastnorm.formulas.moments import FIELDS, Measure, identity
from . import strided
from .kernels import grouped as kernels
from .runtime import gpu, memory

_SHORTEST_PIECE, _SLAB_VALUES = 32, 2**26


def table_of(x: DeviceArray, other: DeviceArray, axes: Ints) -> kernels.Table:
    everything = list(zip(x.shape, x.strides, other.strides, strict=True))
    both = kept_items(everything, axes), tuple(everything[axis] for axis in axes)
    kept, reduced = (own[::-1] or ((1, 0, 0),) for own in both)
    return kernels.Table(x.address, other.address, matrix_shape(x.shape, axes)[1], kept, reduced)


def launch_threads(kernel: Any, device: int, stream: int, threads: int, *arguments: Any) -> None:
    blocks = min(
        ceil_div(threads, gpu.THREADS), strided.REDUCE_BLOCKS * gpu.multiprocessors(device)
    )
    kernel.launch(device, stream, blocks, *arguments)


def _pieces(starts: Codes) -> tuple[Codes, Codes]:
    """The bounds of the pieces among the samples, and of the groups among the pieces.

    Their length balances a thread that sums a piece against one that merges a group.
    """
    sizes = np.diff(starts)
    length = max(math.isqrt(sizes.max()), _SHORTEST_PIECE)
    counts = -(-sizes // length)
    firsts = np.append(0, np.cumsum(counts))
    bounds = np.repeat(starts[:-1] - firsts[:-1] * length, counts) + np.arange(firsts[-1]) * length
    return np.append(bounds, starts[-1]), firsts


class GroupedEngine(WithGroups):
    def empty_like(self, x: Array, dtype: DType, /, *, order: Any, shape: Ints | None) -> Any:
        return strided.empty_like(x, dtype, order, shape)

    def slabs(self, x: Array, axes: Ints) -> Iterable[Slab]:
        return sample_slabs(x, axes, max(_SLAB_VALUES // matrix_shape(x.shape, axes)[1], 1))

    def moments(
        self, x: Array, mask: Array, weights: Array, axes: Ints, measure: Measure = identity
    ) -> Floats:
        self._require_memory(x, axes)
        order, starts = in_order(self.codes(x, axes), self._groups)
        (bounds, firsts), features = _pieces(starts), matrix_shape(x.shape, axes)[1]
        parts, cells = (len(bounds) - 1) * features, self._groups * features
        with strided.working_on(x) as device:
            w = None if weights is None else strided.weights_on_device(weights, x, device)
            plan = memory.upload(np.concatenate([firsts, bounds, order]), x.stream)
            bounds_at = plan.address + firsts.nbytes
            room, total = (
                memory.workspace(device, 8 * FIELDS * (cells + parts)),
                np.empty((FIELDS, cells)),
            )
            partials = room.address + total.nbytes
            kernel = kernels.pieces_kernel(x.dtype, None if w is None else w.dtype, measure)
            arguments = (
                table_of(x, w or x, axes),
                parts,
                bounds_at + bounds.nbytes,
                bounds_at,
                partials,
            )
            launch_threads(kernel, device, x.stream, max(parts, 1), *arguments)
            joining = partials, parts, plan.address, features, cells, room.address
            launch_threads(kernels.groups_kernel(), device, x.stream, cells, *joining)
            gpu.copy_to_host(total, room.address, x.stream)
        return total

    def mapper(self, curve_map: CurveMap, x: Array, mask: Array, out: Array, axes: Ints) -> Mapper:
        def run(x: DeviceArray, mask: None, out: DeviceArray) -> None:
            with strided.working_on(x, out) as device:
                if (key := ("cuda, in groups", device)) not in curve_map.prepared:
                    curve_map.prepared[key] = memory.upload(curve_map.parameters, x.stream)
                codes = memory.upload(self.codes(x, axes), x.stream)
                fitted = curve_map.prepared[key].address, curve_map.parameters.shape[1]
                arguments = (
                    table_of(x, out, axes),
                    x.size,
                    codes.address,
                    *fitted,
                    curve_map.constants,
                )
                kernel = kernels.map_kernel(x.dtype, out.dtype, curve_map.curve)
                launch = functools.partial(
                    launch_threads, kernel, device, x.stream, x.size, *arguments
                )
                strided.run_checked(launch, device, x.stream, out)

        return run
