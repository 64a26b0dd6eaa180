"""Kernels for samples in groups. Neighbouring threads take neighbouring features."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import float64

from fastnorm.core.dtypes import FLOAT64, overflow_limit
from fastnorm.core.types import DType, Ints
from fastnorm.formulas.curves import Curve, Values, is_fault
from fastnorm.formulas.moments import (
    Measure,
    add,
    from_sums,
    merge,
    no_moments,
    no_sums,
    value_near_mean,
)
from fastnorm.formulas.ops import NAN
from ..runtime import cuda, gpu
from .indexing import offsets
from .map import ANY_LENGTH
from .moments import read_moments, write_moments

THREADS = gpu.THREADS
_atomic_min, _reals, integers = gpu.atomic_min, gpu.viewer(FLOAT64), gpu.viewer(np.dtype(np.int64))


class Table(NamedTuple):
    """Two arrays of one shape. Each axis is its size and their strides, innermost first."""

    x: int
    other: int
    features: int
    kept: tuple[Ints, ...]
    reduced: tuple[Ints, ...]


@gpu.device_function
def _addresses(table: Table, sample: int, feature: int) -> tuple[int, int]:
    down, across = offsets(table.reduced, sample), offsets(table.kept, feature)
    return table.x + down[0] + across[0], table.other + down[1] + across[1]


@gpu.device_function
def cells_of_thread(count: int) -> range:
    return range(cuda.blockIdx.x * THREADS + cuda.threadIdx.x, count, cuda.gridDim.x * THREADS)


@functools.cache
def pieces_kernel(dtype: DType, weight_type: DType | None, measure: Measure) -> Any:
    load, load_weight = gpu.loader(dtype, 1), gpu.loader(weight_type or FLOAT64, 1)
    weighted = weight_type is not None

    def summarize(table: Table, cells: int, order: int, bounds: int, partials: int) -> None:
        """A thread takes one feature of a piece: the samples in `order` between two `bounds`."""
        samples, starts = integers(order, ANY_LENGTH, 8), integers(bounds, ANY_LENGTH, 8)
        for cell in cells_of_thread(cells):
            piece, feature, m = cell // table.features, cell % table.features, no_moments(0.0)
            for _ in range(2):  # the first time only finds the shift
                sums, shift = no_sums(0.0), value_near_mean(m)
                for i in range(starts[piece], starts[piece + 1]):
                    x, w = _addresses(table, samples[i], feature)
                    sums = add(
                        sums, measure(load(x)[0]), load_weight(w)[0] if weighted else 1.0, shift
                    )
                m = from_sums(sums, shift)
            write_moments(partials, cell, cells, m)

    return gpu.Kernel(summarize)


@functools.cache
def groups_kernel() -> Any:
    def join(
        partials: int, parts: int, bounds: int, features: int, cells: int, totals: int
    ) -> None:
        """A thread merges one feature of a group: the pieces between two `bounds`."""
        starts = integers(bounds, ANY_LENGTH, 8)
        for cell in cells_of_thread(cells):
            group, m = cell // features, no_moments(0.0)
            for piece in range(starts[group], starts[group + 1]):
                m = merge(m, read_moments(partials, piece * features + cell % features, parts))
            write_moments(totals, cell, cells, m)

    return gpu.Kernel(join)


@functools.cache
def map_kernel(source: DType, target: DType, curve: Curve) -> Any:
    load, store, limit = gpu.loader(source, 1), gpu.storer(target, 1), overflow_limit(target)

    def transform(
        table: Table,
        size: int,
        labels: int,
        fitted: int,
        cells: int,
        constants: Values,
        faults: int,
    ) -> None:
        codes, result = integers(labels, ANY_LENGTH, 8), cuda.local.array(1, float64)
        for element in cells_of_thread(size):
            sample, feature = element // table.features, element % table.features
            x, out = _addresses(table, sample, feature)
            value, result[0] = load(x)[0], NAN
            if codes[sample] >= 0:
                first = fitted + 8 * (codes[sample] * table.features + feature)
                result[0] = curve(value, _reals(first, ANY_LENGTH, 8 * cells), constants)
                if is_fault(value, result[0], limit):
                    _atomic_min(faults, out)
                    result[0] = value
            store(out, result)

    return gpu.Kernel(transform)
