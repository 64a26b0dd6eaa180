"""The engine for `Columns`: the CPU's own, on one slab after another."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastnorm import cpu
from fastnorm.columns import Columns
from fastnorm.cpu import Array, products
from fastnorm.dtypes import Floats
from fastnorm.formulas.moments import Lens, itself
from fastnorm.jobs import FaultError, Mapping, Product, Scaler, raise_first
from fastnorm.layout import Ints, Slab, slab_along


def _whole_features(x: Columns, axes: Ints) -> Any:
    """Slabs that keep the features in order, and split none unless all is one feature."""
    return x.slabs(across=1 if 0 in axes else 0)


def moments(
    x: Columns, mask: None, weights: Array | None, axes: Ints, lens: Lens = itself
) -> Floats:
    tables = [
        cpu.moments(x[slab], None, None if weights is None else weights[slab], axes, lens)
        for slab in _whole_features(x, axes)
    ]
    table = np.concatenate(tables, axis=1)
    return cpu.merged_columns(table) if len(axes) == 2 else table


def _in_slabs(work: Callable[[Slab], Any], slabs: Any) -> None:
    faults: list[FaultError | None] = []
    for slab in slabs:
        try:
            work(slab)
        except FaultError as fault:
            faults.append(fault.within(slab))
    raise_first(faults)


def _map(mapping: Mapping, axes: Ints, x: Columns, mask: None, out: Array) -> None:
    def work(slab: Slab) -> None:
        part, target = x[slab], out[slab]
        cpu.mapper(mapping.of_slab(x.shape, axes, slab), part, None, target, axes)(
            part, None, target
        )

    _in_slabs(work, _whole_features(x, axes))


def mapper(mapping: Mapping, x: Columns, mask: None, out: Array, axes: Ints) -> Callable[..., None]:
    return functools.partial(_map, mapping, axes)


def fit_and_map(scaler: Scaler, x: Columns, mask: None, out: Array, axes: Ints) -> bool:
    """Only for rows. Long columns gain nothing by it."""
    if axes != (1,):
        return False
    done = []
    _in_slabs(lambda s: done.append(cpu.fit_and_map(scaler, x[s], None, out[s], axes)), x.slabs(0))
    return all(done)


def multiply(product: Product, x: Columns, out: Array, axes: Ints, out_axes: Ints) -> None:
    if len(axes) != 1:
        return products.multiply(product, x.whole(), out, axes, out_axes)

    def work(slab: Slab) -> None:
        place = slab_along([slab[axes[0]]], out_axes, 2)
        products.multiply(product, x[slab], out[place], axes, out_axes)

    _in_slabs(work, x.slabs(across=axes[0]))


def as_matrix(mapping: Mapping, x: Columns, axes: Ints) -> Array:
    return products.as_matrix(mapping, x.whole(), axes)
