"""The engine for host data whose samples belong to groups, each with features of its own."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastnorm.core import records, slabs
from fastnorm.core.layout import ceil_div
from fastnorm.core.types import Array, Floats, Ints, Slab
from fastnorm.engines import faults
from fastnorm.engines.faults import FaultError
from fastnorm.engines.groups import WithGroups
from fastnorm.engines.jobs import CurveMap
from fastnorm.engines.protocol import Mapper
from fastnorm.formulas.moments import EVERYTHING, FIELDS, Wanted
from .kernels import grouped as kernels
from .kernels.map import call_of
from .kernels.moments import Summing, summing_for
from .runtime.compile import compiled
from .runtime.threads import MOST_TASKS, launcher, task_count
from .simd.features import fields_type
from .simd.memory import NO_MASK, NO_WEIGHTS, MatrixType, Spacing, matrix_type
from .simd.pointers import INTEGERS
from .summaries import merge_moments, merge_stack

_NARROW = 4  # features
_SLAB_SAMPLES = 2**23
_COPIED_VALUES = 2**22  # in a slab, for data that must be copied to be a matrix
_PARTIAL_CELLS = 2**21  # of all the shares' moments


def type_of(matrix: Array | None, absent: MatrixType) -> MatrixType:
    if matrix is None:
        return absent
    dense = matrix.strides[1] == matrix.itemsize or matrix.shape[1] == 1
    return matrix_type(matrix.dtype, Spacing.DENSE if dense else Spacing.STRIDED)


def _sizes(groups: int, shares: int, *matrices: Any) -> tuple[kernels.Sizes, int]:
    samples, features = matrices[0].shape
    share = ceil_div(samples, max(min(shares, task_count(8 * samples * features)), 1))
    steps = (kernels.Steps(*(each.strides if each is not None else (0, 0))) for each in matrices)
    sizes = kernels.Sizes(
        samples, features, groups, share, min(max(32 * groups, 2**13), share), *steps
    )
    return sizes, ceil_div(samples, share) * ceil_div(features, kernels.STRIP)


class GroupedEngine(WithGroups):
    def slabs(self, x: Array, axes: Ints) -> Iterator[Slab]:
        features = slabs.matrix_shape(x.shape, axes)[1]
        plain = isinstance(x, np.ndarray) and x.ndim <= 2 and len(axes) == 1
        most = (
            _SLAB_SAMPLES
            if plain
            else max(_COPIED_VALUES // features, min(4 * self._groups, _SLAB_SAMPLES))
        )
        return slabs.sample_slabs(x, axes, most)

    def slab_moments(
        self, x: Array, mask: Array, weights: Array, axes: Ints, summing: Summing
    ) -> Floats:
        codes = self.codes(x, axes)
        matrices = [slabs.matrix_of(each, axes) for each in (x, mask, weights)]
        cells = self._groups * matrices[0].shape[1]
        shares = min(len(codes) // (16 * self._groups), _PARTIAL_CELLS // cells)
        sizes, tasks = _sizes(self._groups, shares, *matrices)
        kinds = tuple(map(type_of, matrices, (NO_MASK, NO_MASK, NO_WEIGHTS)))
        kernel = compiled(
            kernels.moments_task,
            kernels.Sizes,
            kinds,
            INTEGERS,
            np.dtype(np.int32),
            fields_type(FIELDS),
            summing,
            kernels.sum_singly if sizes.features <= 2 else kernels.sum_in_lanes,
        )
        partials = np.empty((ceil_div(sizes.samples, sizes.share), FIELDS, cells))
        room = np.empty(tasks * kernels.room_for(sizes), np.int32)
        launcher(kernel, tasks, 4 * x.nbytes)(
            (records.pack(sizes), *matrices, codes, room, partials)
        )
        return merge_stack(partials)

    def moments(
        self, x: Array, mask: Array, weights: Array, axes: Ints, wanted: Wanted = EVERYTHING
    ) -> Floats:
        self._require_memory(x, axes)
        summing = summing_for(Wanted(wanted.measure))  # both powers cost little beside sorting

        def of_slab(slab: Slab) -> Floats:
            own_mask, own_weights = (a if a is None else a[slab] for a in (mask, weights))
            return self.of_slab(slab).slab_moments(x[slab], own_mask, own_weights, axes, summing)

        return functools.reduce(merge_moments, map(of_slab, self.slabs(x, axes)))

    def write_slab(
        self, curve_map: CurveMap, x: Array, mask: Array, out: Array, axes: Ints
    ) -> None:
        matrices = [slabs.matrix_of(each, axes) for each in (x, mask, out)]
        sizes, tasks = _sizes(self._groups, MOST_TASKS, *matrices)
        narrow = sizes.features <= _NARROW and mask is None and len(curve_map.parameters) == 2
        kinds = tuple(type_of(m.T if narrow and m is not None else m, NO_MASK) for m in matrices)
        task = kernels.narrow_map_task if narrow else kernels.map_task
        call = call_of(curve_map.curve)
        kernel = compiled(task, kernels.Sizes, kinds, INTEGERS, fields_type(0), call)
        tables = np.ascontiguousarray(curve_map.parameters), np.array(curve_map.constants, float)
        report = launcher(kernel, tasks, 4 * x.nbytes)(
            (records.pack(sizes), *matrices, self.codes(x, axes), *tables)
        )
        slabs.write_back(matrices[2], out, axes)
        try:
            faults.check_report(report, matrices[2])
        except FaultError as fault:
            order = (*axes, *slabs.kept_items(range(x.ndim), axes))
            flat = fault.index[0] * sizes.features + fault.index[1]
            index = np.unravel_index(flat, [x.shape[axis] for axis in order])
            raise FaultError(
                tuple(int(index[order.index(axis)]) for axis in range(x.ndim))
            ) from None

    def mapper(self, curve_map: CurveMap, x: Array, mask: Array, out: Array, axes: Ints) -> Mapper:
        def run(x: Array, mask: Array, out: Array) -> None:
            def write(slab: Slab, place: Slab) -> None:
                own = None if mask is None else mask[slab]
                self.of_slab(slab).write_slab(curve_map, x[slab], own, out[place], axes)

            faults.write_by_slabs(write, self.slabs(x, axes))

        return run
