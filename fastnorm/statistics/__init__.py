"""`Stats`: the small, mergeable summary that one pass makes of any data."""

import functools
import threading
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastnorm import engines as backend
from fastnorm.arrays.containers import Data
from fastnorm.core import archive as storage
from fastnorm.core.arguments import non_negative
from fastnorm.core.dtypes import Floats
from fastnorm.core.files import PathLike
from fastnorm.core.schema import (
    Axes,
    AxisLike,
    Names,
    Pattern,
    as_axes,
    describe,
    feature_count,
    feature_shape,
    label_of,
    named,
    names_of,
    pattern_of,
    reduced_axes,
)
from fastnorm.formulas.moments import FIELDS, Moments, no_moments
from fastnorm.formulas.rules import mean_and_variance
from fastnorm.sources import dask as clusters
from fastnorm.sources import files as stored
from fastnorm.sources.chunk import take
from fastnorm.sources.streams import weighted_chunks
from fastnorm.sources.weights import broadcast_weights
from fastnorm.statistics import covariance
from fastnorm.statistics.covariance import Scatter

OUT_OF_RANGE = "beyond the range of float64; multiply the data by a constant first"


class Stats:
    """Count, mean, variance, minimum and maximum of each feature, accumulated chunk by chunk.

    `axis` names the axes that are reduced, as in NumPy; the others index the features. NaN and
    masked entries are skipped. Results are NumPy arrays with the reduced axes dropped.
    With `cov`, it also keeps the covariance between features, and refuses NaN.

    >>> s = Stats().update([[1, 10], [2, 20]])
    >>> (s + Stats().update([[6, np.nan]])).mean()
    array([ 3., 15.])
    """

    def __init__(self, axis: AxisLike = 0, *, cov: bool = False) -> None:
        self._axes = as_axes(axis)
        self._cov = bool(cov)
        self._pattern: Pattern | None = None
        # One column of `Moments` for each feature. It is replaced, never modified.
        self._table: Floats | None = None
        self._scatter: Scatter | None = None  # likewise
        self._weighted = False
        self._lock = threading.Lock()

    @property
    def axis(self) -> Axes:
        """The reduced axes, or None for all of them."""
        return self._axes

    @property
    def names(self) -> Names:
        """The features' names, if they came from a table."""
        return names_of(self._pattern)

    def update(
        self, chunk: Data, weights: Data | None = None, *, device: str | None = None
    ) -> Self:
        """Take in more samples, or one without its batch axis. If it fails, nothing changes.

        `weights` are frequencies: a weight of 2 counts a sample twice, and 0 leaves it out.
        """
        if type(chunk) is not np.ndarray and (stored.is_stored(chunk) or clusters.is_dask(chunk)):
            axes, cov, columns = self._axes, self._cov, self.names
            self._take(stats(chunk, axes, weights=weights, cov=cov, columns=columns, device=device))
            return self
        taken = take(chunk, "data", self.names)
        x, mask = taken.x, taken.mask
        engine = backend.choose(x, device)
        if self._table is not None and not x.size:
            return self
        pattern = self._pattern
        if pattern is None or self._table is None:
            pattern = taken.named(pattern_of(x.shape, self._axes))
        axes = reduced_axes(x.shape, pattern, "data")
        if weights is not None:
            weights = broadcast_weights(weights, x, axes)
        table = scatter = None
        if x.size and self._cov:
            table, scatter = covariance.summarize(x, mask, weights, axes, pattern, device)
        elif x.size:
            table = engine.moments(x, mask, weights, axes)
        self._absorb(pattern, table, scatter, weights is not None)
        return self

    def _absorb(
        self,
        pattern: Pattern,
        table: Floats | None,
        scatter: Scatter | None,
        weighted: bool,
        borrowed: bool = False,
    ) -> None:
        """Merge in a table, which is overwritten unless it is `borrowed`."""
        with self._lock:
            if self._table is not None:
                if table is None:
                    return
                if pattern != self._pattern:
                    shapes = f"{describe(self._pattern or ())} and {describe(pattern)}"
                    raise ValueError(f"cannot merge statistics of data with shapes {shapes}")
                if scatter and self._scatter:
                    scatter = covariance.merged(scatter, table, self._scatter, self._table)
                table = table.copy() if borrowed else table
                backend.merge_into(table, self._table)
            weighted |= self._weighted
            if weighted and table is not None and np.isinf(table[0]).any():
                raise ValueError("the sum of the weights is beyond the range of float64")
            self._pattern, self._table, self._weighted = pattern, table, weighted
            self._scatter = scatter

    def __add__(self, other: "Stats") -> "Stats":
        """The statistics of both sets of samples together."""
        if not isinstance(other, Stats):
            return NotImplemented
        if not (self._reduces(other._axes) or other._reduces(self._axes)):
            raise ValueError(f"cannot merge statistics over axis {self.axis} and {other.axis}")
        if self._cov != other._cov:
            raise ValueError("cannot merge statistics with and without cov=True")
        total = Stats(self._axes, cov=self._cov)
        total._take(self)
        total._take(other)
        return total

    def _take(self, other: "Stats") -> None:
        """Merge in other statistics, matching features by name if both have names."""
        pattern, table, scatter = other._pattern, other._table, other._scatter
        if pattern is None:
            return
        names = self.names or other.names
        if names and other.names and names != other.names:
            if set(names) != set(other.names):
                raise ValueError(
                    f"cannot merge statistics of the columns {names} and {other.names}"
                )
            order = list(map(other.names.index, names))
            table = None if table is None else table.take(order, axis=1)
            scatter = scatter and scatter._replace(matrix=scatter.matrix[np.ix_(order, order)])
        self._absorb(named(pattern, names), table, scatter, other._weighted, borrowed=True)

    def _reduces(self, axes: Axes) -> bool:
        """Whether `axes` are the reduced ones, however they are spelt."""
        if self._pattern is None or (axes is None) != (self._axes is None):
            return axes == self._axes
        return pattern_of(tuple(size or 0 for size in self._pattern), axes) == self._pattern

    def __radd__(self, zero: int) -> "Stats":
        """Lets `sum` start from 0."""
        return self + Stats(self._axes, cov=self._cov) if zero == 0 else NotImplemented

    def _state(self) -> tuple[Pattern, Floats]:
        if self._pattern is None:
            raise ValueError("these statistics have seen no data")
        if self._table is None:
            return self._pattern, np.array(no_moments(np.zeros(feature_count(self._pattern))))
        return self._pattern, self._table

    def _moments(self) -> Moments:
        return Moments(*self._state()[1])

    def _shaped(self, values: NDArray[Any]) -> Any:
        return values.reshape(feature_shape(self._pattern or ()))[()]

    def _derived(self, name: str, ddof: float) -> Any:
        """The mean or the variance."""
        pattern, table = self._state()
        results, ordinary = backend.evaluate(mean_and_variance, table, (ddof,))
        values = results[1 if name == "variance" else 0]
        if not ordinary:  # finite data gives NaN only through overflow or underflow
            m = Moments(*table)
            lost = np.isnan(values) & (m.weight > ddof) & np.isfinite(m.low) & np.isfinite(m.high)
            if lost.any():
                label = label_of(pattern, lost.argmax())
                raise ValueError(f"the {name} of {label} is {OUT_OF_RANGE}")
        return self._shaped(values)

    def count(self) -> NDArray[Any]:
        """How many values each feature had: integers, or with weights their float sum."""
        weight = self._moments().weight
        return self._shaped(weight.astype(np.float64 if self._weighted else np.int64))

    def mean(self) -> Floats:
        """The mean, or NaN for a feature with no values."""
        return self._derived("mean", 0)

    def var(self, ddof: float = 0) -> Floats:
        """The variance with divisor `count - ddof`, or NaN where that is not positive."""
        return self._derived("variance", non_negative(ddof, "ddof"))

    def std(self, ddof: float = 0) -> Floats:
        """The square root of `var`."""
        return np.sqrt(self.var(ddof))

    def min(self) -> Floats:
        """The smallest value, or NaN for a feature with none."""
        m = self._moments()
        return self._shaped(np.where(m.weight > 0, m.low, np.nan))

    def max(self) -> Floats:
        """The largest value, or NaN for a feature with none."""
        m = self._moments()
        return self._shaped(np.where(m.weight > 0, m.high, np.nan))

    def _checked_scatter(self) -> Scatter:
        if not self._cov:
            raise ValueError("these statistics have no covariance; take them with cov=True")
        return self._scatter or Scatter(np.zeros((self._state()[1].shape[1],) * 2), 0.0)

    @np.errstate(all="ignore")
    def cov(self, ddof: float = 0) -> Floats:
        """The (features, features) covariance, with the features flattened in C order."""
        scatter, variance = self._checked_scatter(), np.ravel(self.var(ddof))
        matrix = scatter.matrix / (self._moments().weight - ddof)
        if not (variance > 0).all():
            for which, special in (variance == 0, 0), (np.isnan(variance), np.nan):
                matrix[which] = matrix[:, which] = special
        np.fill_diagonal(matrix, variance)
        return matrix

    @np.errstate(all="ignore")
    def corr(self) -> Floats:
        """The correlation matrix; NaN for a constant feature, as in NumPy."""
        std = np.ravel(self.std())
        matrix = np.clip(self.cov() / np.outer(std, std), -1, 1)
        np.fill_diagonal(matrix, std / std)
        return matrix

    def __repr__(self) -> str:
        if self._pattern is None or self._table is None:
            return f"<Stats over axis {self._axes}, with no data yet>"
        fewest, most = self._table[0].min(), self._table[0].max()
        count = f"{most:,.15g}" if fewest == most else f"{fewest:,.15g} to {most:,.15g}"
        extra = ", with covariance" if self._cov else ""
        return f"<Stats of data shaped {describe(self._pattern)}, count {count}{extra}>"

    def save(self, path: PathLike) -> None:
        """Write an `.npz` file, atomically, that `fastnorm.load` reads."""
        storage.write(path, self.__getstate__())

    def __getstate__(self) -> storage.Members:
        with self._lock:
            return storage.members_of(
                "stats",
                axis=None if self._axes is None else np.array(self._axes, np.int64),
                **storage.encode_pattern(self._pattern),
                weighted=self._weighted,
                cov=self._cov or None,
                scatter=self._scatter and self._scatter.matrix,
                resolution=self._scatter and self._scatter.resolution,
                moments=None if self._pattern is None else self._state()[1],
            )

    def __setstate__(self, members: storage.Members) -> None:
        saved = storage.Saved(members)
        Stats.__init__(
            self, saved.integers("axis") if "axis" in saved else None, cov="cov" in saved
        )
        saved.require(self._cov or "scatter" not in saved, "'cov' is missing")
        if "shape" not in saved and "moments" not in saved:
            return
        self._pattern = pattern = saved.pattern()
        saved.require(self._reduces(self._axes), "'axis' and 'shape' disagree")
        table = saved.table("moments", FIELDS, feature_count(pattern))
        m = Moments(*table)
        blank = (m.weight == 0) & (m.m2 == 0) & (m.low == np.inf) & (m.high == -np.inf)
        plausible = (m.weight > 0) & (m.weight < np.inf) & (m.low <= m.high) & ~(m.m2 < 0)
        saved.require(blank | plausible, "'moments' holds values that no data could give")
        seen = bool((m.weight > 0).any())
        scatter = covariance.restored(saved, m) if self._cov and seen else None
        self._absorb(pattern, table.copy() if seen else None, scatter, saved.flag("weighted"))


def stats(
    data: Data,
    axis: AxisLike = 0,
    *,
    weights: Data | None = None,
    cov: bool = False,
    columns: Sequence[str] | None = None,
    device: str | None = None,
    progress: bool | None = None,
) -> Stats:
    """Summarise an array, an iterable of chunks, files or a Dask collection in one pass.

    `weights` are frequencies. They have the shape of the reduced axes or of the first of them,
    or broadcast to the data; for chunks, pass one array for all or an iterable with one for each.
    `columns` picks a table's columns, which by default are its numeric ones.
    `cov` adds the covariance between features, which needs one weight for each whole sample.
    Data on a GPU is read there; `device="cuda"` streams host data through one.
    `progress` shows or hides a bar over the chunks; by default long work shows it on a terminal.

    >>> stats([[1, 10], [3, 30]]).std()
    array([ 1., 10.])
    """
    total = Stats(axis, cov=cov)
    if clusters.is_dask(data):
        data = clusters.Blocks(data, total.axis, columns)
    if isinstance(data, clusters.Blocks):
        total = data.summarize(functools.partial(_of_block, total.axis, cov, device), weights)
    else:
        data = stored.opened(data, total.axis, columns)
        for chunk, chunk_weights in weighted_chunks(data, weights, total.axis, progress):
            total.update(chunk, chunk_weights, device=device)
    if total._pattern and isinstance(data, stored.Source | clusters.Blocks):
        total._pattern = named(total._pattern, data.names)
    return total


def _of_block(
    axes: Axes, cov: bool, device: str | None, block: Data, weights: Data | None
) -> Stats:
    return Stats(axes, cov=cov).update(block, weights, device=device)
