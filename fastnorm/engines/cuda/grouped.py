"""The engine for data on a GPU whose samples belong to groups. Their labels are on the host."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastnorm.arrays.device import DeviceArray
from fastnorm.core.groups import Codes, in_order
from fastnorm.core.slabs import matrix_shape
from fastnorm.core.types import Array, DType, Floats, Ints, Slab
from fastnorm.engines import scratch
from fastnorm.engines.groups import CountsInGroups
from fastnorm.engines.jobs import CurveMap
from fastnorm.engines.protocol import Mapper
from fastnorm.formulas.moments import EVERYTHING, FIELDS, Wanted
from fastnorm.formulas.radix import Buckets, Tree
from . import selection, strided
from .kernels import grouped as kernels
from .kernels import select
from .runtime import gpu, memory
from .strided import launch_threads, table_of

_SHORTEST_PIECE = 32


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


class GroupedEngine(CountsInGroups):
    def empty_like(self, x: Array, dtype: DType, /, *, order: Any, shape: Ints | None) -> Any:
        return strided.empty_like(x, dtype, order, shape)

    def slabs(self, x: Array, axes: Ints) -> Iterable[Slab]:
        return scratch.sample_slabs(x, axes)

    def moments(
        self, x: Array, mask: Array, weights: Array, axes: Ints, wanted: Wanted = EVERYTHING
    ) -> Floats:
        self._require_memory(x, axes)
        order, starts = in_order(self.codes(x, axes), self._groups)
        (bounds, firsts), features = _pieces(starts), matrix_shape(x.shape, axes)[1]
        parts, cells = (len(bounds) - 1) * features, self._groups * features
        with strided.working_on(x) as device:
            w = None if weights is None else strided.weights_on_device(weights, x, device)
            plan = memory.send(np.concatenate([firsts, bounds, order]), x)
            bounds_at = plan.address + firsts.nbytes
            room, total = (
                memory.workspace(x, device, 8 * FIELDS * (cells + parts)),
                np.empty((FIELDS, cells)),
            )
            partials = room.address + total.nbytes
            kernel = kernels.pieces_kernel(x.dtype, None if w is None else w.dtype, wanted.measure)
            arguments = (
                table_of(x, w or x, axes),
                parts,
                bounds_at + bounds.nbytes,
                bounds_at,
                partials,
            )
            launch_threads(kernel, device, x.stream, parts, *arguments)
            joining = partials, parts, plan.address, features, cells, room.address
            launch_threads(kernels.groups_kernel(), device, x.stream, cells, *joining)
            gpu.copy_to_host(total, room.address, x.stream)
        return total

    def mapper(self, curve_map: CurveMap, x: Array, mask: Array, out: Array, axes: Ints) -> Mapper:
        def run(x: DeviceArray, mask: None, out: DeviceArray) -> None:
            with strided.working_on(x, out) as device:
                if (key := ("cuda, in groups", device)) not in curve_map.prepared:
                    curve_map.prepared.setdefault(
                        key, memory.upload(curve_map.parameters, x.stream)
                    )
                codes = memory.send(self.codes(x, axes), x)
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
                strided.run_checked(launch, device, x, out)

        return run

    def _walk(self, x: DeviceArray, axes: Ints) -> selection.Walk:
        def walk(device: int, options: tuple[Any, ...], *arguments: Any) -> None:
            codes, kernel = (
                memory.send(self.codes(x, axes), x),
                select.grouped_visit_kernel(*options),
            )
            data = table_of(x, x, axes), x.size, codes.address
            launch_threads(kernel, device, x.stream, x.size, *data, *arguments)

        return walk

    def histogram(self, x: Array, mask: Array, axes: Ints, tree: Tree) -> Any:
        return selection.count_by(x, tree, self._walk(x, axes))

    def collect(self, x: Array, mask: Array, axes: Ints, tree: Tree, buckets: Buckets) -> None:
        selection.collect_by(x, tree, self._walk(x, axes), buckets)
