"""The engine for `Columns`: the CPU's own, on one slab after another."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from fastnorm.arrays.columns import Columns
from fastnorm.core.dtypes import Floats
from fastnorm.core.layout import Ints, Slab, same_samples
from fastnorm.engines.cpu import products
from fastnorm.engines.cpu import strided as cpu
from fastnorm.engines.cpu.strided import Array
from fastnorm.engines.jobs import Faults, Mapping, Product, Scaler
from fastnorm.formulas.moments import Lens, itself


def _whole_features(x: Columns, axes: Ints) -> Iterator[Slab]:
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


def _map(mapping: Mapping, axes: Ints, x: Columns, mask: None, out: Array) -> None:
    faults = Faults()
    for slab in _whole_features(x, axes):
        arrays = x[slab], None, out[slab]
        with faults.within(slab):
            cpu.mapper(mapping.of_slab(x.shape, axes, slab), *arrays, axes)(*arrays)
    faults.raise_first()


def mapper(mapping: Mapping, x: Columns, mask: None, out: Array, axes: Ints) -> Callable[..., None]:
    return functools.partial(_map, mapping, axes)


def fit_and_map(scaler: Scaler, x: Columns, mask: None, out: Array, axes: Ints) -> bool:
    """Only for rows. Long columns gain nothing by it."""
    if axes != (1,):
        return False
    faults = Faults()
    for slab in x.slabs(across=0):
        with faults.within(slab):
            if not cpu.fit_and_map(scaler, x[slab], None, out[slab], axes):
                return False  # the output is a new array, so starting again loses nothing
    faults.raise_first()
    return True


def multiply(product: Product, x: Columns, out: Array, axes: Ints, out_axes: Ints) -> None:
    if len(axes) != 1:
        return products.multiply(product, x.whole(), out, axes, out_axes)
    faults = Faults()
    for slab in x.slabs(across=axes[0]):
        place = same_samples(slab, axes, out_axes, out.ndim)
        with faults.within(place):
            products.multiply(product, x[slab], out[place], axes, out_axes)
    faults.raise_first()


def as_matrix(mapping: Mapping, x: Columns, axes: Ints) -> Array:
    return products.as_matrix(mapping, x.whole(), axes)
