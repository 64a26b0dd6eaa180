"""What an engine can do. An engine is a module or an object, and mypy checks it against these.

Arrays are never empty, `axes` are the reduced ones, and features are numbered in C order. A mask
or weights have the shape of the data. Results that are returned are on the host.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastnorm.core.types import Array, DType, Floats, Ints
from fastnorm.engines.jobs import Alike, CurveMap, FitAndMap, Product
from fastnorm.formulas.moments import EVERYTHING, Moments, Wanted
from fastnorm.formulas.pixels import ColorPlan
from fastnorm.formulas.radix import Buckets, Tree

type Mapper = Callable[[Array, Array | None, Array], None]  # (x, mask, out)


class Engine(Protocol):
    """Statistics and element-wise maps, for one kind of memory."""

    def empty_like(self, x: Array, dtype: DType, /, *, order: Any, shape: Ints | None) -> Any:
        return np.empty_like(x, dtype, order=order, shape=shape)

    def moments(
        self, x: Array, mask: Array, weights: Array, axes: Ints, wanted: Wanted = EVERYTHING
    ) -> Floats:
        """A row for each field of `Moments`, and a column for each feature.

        Only the fields that follow from the wanted powers can be relied on.
        """

    def mapper(self, curve_map: CurveMap, x: Array, mask: Array, out: Array, axes: Ints) -> Mapper:
        """A function that applies the map to arrays laid out like these, and raises FaultError."""

    def fit_and_map(self, job: FitAndMap, x: Array, mask: Array, out: Array, axes: Ints) -> bool:
        """False, with `x` unchanged, if a feature cannot be fitted or two passes are quicker."""
        return False


class DenseEngine(Engine, Protocol):
    """Also the matrix products of covariance and whitening."""

    def comoments(self, x: Array, weights: Array, axes: Ints, m: Moments) -> Floats:
        """The weighted sum of outer(x - mean, x - mean), for `x` whose moments are `m`."""

    def multiply(self, product: Product, x: Array, out: Array, axes: Ints, out_axes: Ints) -> None:
        """Write the product of each sample of `x` to the same sample of `out`, which may be `x`."""


class Counter(Protocol):
    """The passes that find values by their rank."""

    def histogram(self, x: Array, mask: Array, axes: Ints, tree: Tree) -> NDArray[np.int64]:
        """A stack of the leaves' histograms, which together count every value."""

    def collect(self, x: Array, mask: Array, axes: Ints, tree: Tree, buckets: Buckets) -> None:
        """Append each leaf's values to its bucket."""


class StridedEngine(DenseEngine, Counter, Protocol):
    """Also the jobs that need the data as one strided array, where it lies."""

    FEW_CANDIDATES: int  # for each feature: selecting among so many beats another pass

    def as_matrix(self, x: Array, axes: Ints) -> Floats:
        """A new C-order (samples, features) matrix."""

    def readable_images(self, batch: Array) -> Array:
        """A batch of shape (images, height, width, 3), in memory that `resample` can read."""

    def resample(self, runs: Sequence[Alike], color: ColorPlan, x: Array, out: Array) -> None:
        """Fill the batch `out`. `x` is one of the source batches, which are all of its type."""


class DeviceEngine(StridedEngine, Protocol):
    def scratch_like(self, x: Array, dtype: DType, shape: Ints) -> Array:
        """Memory for work on the stream of `x`, with its axes in the same order."""
