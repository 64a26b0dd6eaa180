"""Kernels for samples in groups. Neighbouring threads take neighbouring features."""

from typing import Any

from numba import float64

from fastnorm.core.dtypes import FLOAT64, overflow_limit
from fastnorm.core.types import DType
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
from ..runtime import cuda, gpu, kernel
from .indexing import ANY_LENGTH, Table, addresses, cells_of_thread, integers, reals, split
from .moments import read_moments, write_moments

_atomic_min = gpu.atomic_min


@kernel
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
                    x, w = addresses(table, samples[i], feature)
                    sums = add(
                        sums, measure(load(x)[0]), load_weight(w)[0] if weighted else 1.0, shift
                    )
                m = from_sums(sums, shift)
            write_moments(partials, cell, cells, m)

    return summarize


@kernel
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

    return join


@kernel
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
            sample, feature = split(element, table.features)
            x, out = addresses(table, sample, feature)
            value, result[0] = load(x)[0], NAN
            if codes[sample] >= 0:
                first = fitted + 8 * (codes[sample] * table.features + feature)
                result[0] = curve(value, reals(first, ANY_LENGTH, 8 * cells), constants)
                if is_fault(value, result[0], limit):
                    _atomic_min(faults, out)
                    result[0] = value
            store(out, result)

    return transform
