"""Arrays of random size, type, shape and layout."""

import math
import random
from typing import Any, NamedTuple

import numpy as np

FLOATS = "float32", "float64"
TYPES = (
    *FLOATS * 5,
    "float16",
    "bool",
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
)
LAYOUTS = "C", "C", "C", "Fortran", "every other row", "some columns", "transposed", "reversed"
_MOST_VALUES = 2**27  # since peers make several float64 copies
_PATTERN = 2**20 + 7  # random values, which then repeat


class Sample(NamedTuple):
    x: Any
    axis: Any
    gaps: bool
    weights: Any


def _size(count: float) -> str:
    return f"{count / 2**20:,.0f} MiB" if count >= 2**21 else f"{count / 2**10:,.0f} KiB"


class Drawn(NamedTuple):
    shape: tuple[int, ...]
    axis: Any
    dtype: str
    layout: str
    gaps: bool
    weighted: bool

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def _values(self, shape: list[int], rng: np.random.Generator) -> Any:
        """Above 1, for the logarithm, and within every type's range."""
        values = rng.normal(60, 12, min(math.prod(shape), _PATTERN)).clip(2, 120)
        if self.gaps:
            values[rng.random(len(values)) < 0.1] = np.nan
        return np.resize(
            (values > 60 if self.dtype == "bool" else values).astype(self.dtype), shape
        )

    def make(self, _: int) -> Sample:
        rng, shape = np.random.default_rng(0), list(self.shape)
        if self.layout == "Fortran":
            x = self._values(shape[::-1], rng).T
        elif self.layout == "transposed":
            x = np.moveaxis(self._values([shape[-1], *shape[:-1]], rng), 0, -1)
        elif self.layout == "every other row":
            x = self._values([2 * shape[0], *shape[1:]], rng)[::2]
        elif self.layout == "some columns":
            x = self._values([*shape[:-1], shape[-1] + 1], rng)[..., :-1]
        else:
            x = self._values(shape, rng)[:: -1 if self.layout == "reversed" else 1]
        weights = rng.random(shape[self.axis]) + 0.1 if self.weighted else None
        return Sample(x, self.axis, self.gaps, weights)

    def __str__(self) -> str:
        shape = " x ".join(f"{size:,}" for size in self.shape)
        notes = ", 10% NaN" * self.gaps + ", weights" * self.weighted
        return f"{shape} {self.dtype}, {self.layout}, axis {self.axis}{notes}, {_size(self.bytes)}"


def log_uniform(rng: random.Random, low: int, high: int) -> int:
    return round(low * (max(high, low) / low) ** rng.random())


def draw(
    rng: random.Random,
    size: int,
    *,
    types: tuple[str, ...] = TYPES,
    axes: tuple[Any, ...] | None = None,
    most_columns: int = 10**6,
    most_values: int = _MOST_VALUES,
    tall: bool = False,
    gaps: bool = True,
    weights: bool = False,
) -> Drawn:
    """About `size` bytes. Given `axes`, it is a table, and one of them is reduced."""
    dtype = rng.choice(types)
    values = min(size // np.dtype(dtype).itemsize, most_values)
    widest = min(most_columns, math.isqrt(values // 4) if tall else values // 4)
    columns = log_uniform(rng, 2 if axes and 1 in axes else 1, widest)
    shape = values // columns, columns
    if axes is None and rng.random() < 0.3:
        middle = log_uniform(rng, 2, shape[0] // 2)
        shape, axes = (shape[0] // middle, middle, columns), (0, 1, 2, (0, 1), (0, 2), (1, 2))
    axis = rng.choice(axes or (0, 0, 0, 1, 1, None))
    if axis is not None and np.prod(np.take(shape, axis)) == 1:
        axis = 0
    has_gaps = gaps and "float" in dtype and rng.random() < 0.2
    weighted = weights and isinstance(axis, int) and not has_gaps and rng.random() < 0.25
    return Drawn(shape, axis, dtype, rng.choice(LAYOUTS), has_gaps, weighted)
