"""What the engines for groups share: each sample's code."""

import abc
from collections.abc import Iterable
from typing import Self

import numpy as np

from fastnorm.core import arguments, slabs
from fastnorm.core.groups import Codes
from fastnorm.core.types import Array, Ints, Slab
from fastnorm.engines.protocol import Counter, Engine
from fastnorm.formulas.moments import FIELDS


class WithGroups(Engine):
    """Its features are those of each group in turn."""

    def __init__(self, codes: Codes, groups: int) -> None:
        self._codes, self._groups = codes, groups

    @abc.abstractmethod
    def slabs(self, x: Array, axes: Ints) -> Iterable[Slab]:
        """Whole samples, as many at a time as suit it."""

    def of_slab(self, slab: Slab) -> Self:
        pairs = zip(self._codes.shape, slab, strict=False)
        cuts = (cut if size > 1 else slice(None) for size, cut in pairs)
        return type(self)(self._codes[(*cuts, ...)], self._groups)

    def codes(self, x: Array, axes: Ints) -> Codes:
        """One for each sample, in C order."""
        shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
        return np.ascontiguousarray(np.broadcast_to(self._codes, shape), np.int64).ravel()

    def _require_memory(self, x: Array, axes: Ints) -> None:
        features = slabs.matrix_shape(x.shape, axes)[1]
        size = 3 * 8 * FIELDS * self._groups * features
        arguments.require_memory(size, f"{self._groups:,} groups of {features:,} features")


class CountsInGroups(WithGroups, Counter):
    """It can also find values by their rank within their group."""
