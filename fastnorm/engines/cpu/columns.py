"""The engine for a frame's separate columns: the CPU's own, on slabs of them."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastnorm.arrays.columns import LONG, ColumnMatrix
from fastnorm.core.slabs import same_samples
from fastnorm.core.types import Array, Floats, Ints, Slab
from fastnorm.engines import cpu, faults
from fastnorm.engines.jobs import CurveMap, FitAndMap, Product
from fastnorm.engines.protocol import DenseEngine, Mapper
from fastnorm.formulas.moments import EVERYTHING, Moments, Wanted
from .runtime.threads import side_by_side
from .summaries import merge_features


def _whole_features(x: ColumnMatrix, axes: Ints) -> Iterator[Slab]:
    """Slabs that keep the features in order, and split none unless all is one feature."""
    return x.slabs(across=1 if 0 in axes else 0)


def _runner(x: ColumnMatrix, axes: Ints) -> Callable[..., Any]:
    """Like `map`. A long column is read where it lies, so only its kernel needs threads."""
    if 0 in axes and x.shape[0] >= LONG:
        return map
    return functools.partial(side_by_side, size=x.size * x.itemsize)


def _map(curve_map: CurveMap, axes: Ints, x: ColumnMatrix, mask: None, out: Array) -> None:
    def write(slab: Slab, place: Slab) -> None:
        arrays = x[slab], None, out[place]
        cpu.mapper(curve_map.of_slab(x.shape, axes, slab), *arrays, axes)(*arrays)

    faults.write_by_slabs(write, _whole_features(x, axes), run=_runner(x, axes))


class ColumnsEngine(DenseEngine):
    def moments(
        self, x: Array, mask: None, weights: Array, axes: Ints, wanted: Wanted = EVERYTHING
    ) -> Floats:
        def summarize(slab: Slab) -> Floats:
            own = None if weights is None else weights[slab]
            return cpu.moments(x[slab], None, own, axes, wanted)

        moments = np.hstack(list(_runner(x, axes)(summarize, _whole_features(x, axes))))
        return merge_features(moments) if len(axes) == 2 else moments

    def mapper(self, curve_map: CurveMap, x: Array, mask: None, out: Array, axes: Ints) -> Mapper:
        return functools.partial(_map, curve_map, axes)

    def fit_and_map(self, job: FitAndMap, x: Array, mask: None, out: Array, axes: Ints) -> bool:
        if axes != (1,):  # long columns gain nothing by it
            return False
        refused = list[Slab]()

        def write(slab: Slab, place: Slab) -> None:
            if refused or not cpu.fit_and_map(job, x[slab], None, out[place], axes):
                refused.append(slab)

        faults.write_by_slabs(write, x.slabs(across=0), run=_runner(x, axes))
        return not refused

    def comoments(self, x: Array, weights: Array, axes: Ints, m: Moments) -> Floats:
        return cpu.comoments(x.whole(), weights, axes, m)

    def multiply(self, product: Product, x: Array, out: Array, axes: Ints, out_axes: Ints) -> None:
        if len(axes) != 1:
            return cpu.multiply(product, x.whole(), out, axes, out_axes)

        def write(slab: Slab, place: Slab) -> None:
            cpu.multiply(product, x[slab], out[place], axes, out_axes)

        faults.write_by_slabs(write, x.slabs(across=axes[0]), same_samples(axes, out_axes, out))
