"""`Stats`: the small, mergeable summary that one pass makes of any data."""

import os
import threading
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from fastnorm import engines
from fastnorm.arrays.frames.choice import Choice, choice_of
from fastnorm.core import archive
from fastnorm.core.arguments import check_flags, non_negative
from fastnorm.core.compilers import uncompiled
from fastnorm.core.optional import import_optional
from fastnorm.core.schema import Schema, as_axes, schema_of
from fastnorm.core.types import Axes, AxisLike, ColumnNames, Data, Device, File, Floats, Names
from fastnorm.engines.cpu.summaries import evaluate
from fastnorm.formulas.moments import FIELDS, Moments
from fastnorm.formulas.rules import mean_and_variance
from fastnorm.sources import open_source
from fastnorm.sources.datasets import variables_of
from fastnorm.sources.files import is_stored
from fastnorm.sources.files import source as as_files
from fastnorm.sources.memory import Stream
from fastnorm.sources.source import Reading, Source
from fastnorm.statistics import covariance
from fastnorm.statistics.summary import Summary, merge_summaries, summarize_source

OUT_OF_RANGE = "beyond the range of float64; multiply the data by a constant first"
COLUMNS = "count", "mean", "std", "min", "max"
NO_COVARIANCE = "these statistics have no covariance; take them with cov=True"


class Stats:
    """Count, mean, variance, minimum and maximum of each feature, accumulated chunk by chunk.

    `axis` picks the axes that are reduced, by place or by name; the others index the features. NaN
    and masked entries are skipped. Results are NumPy arrays with the reduced axes dropped.
    With `cov`, it also keeps the covariance between features, and refuses NaN.

    >>> s = Stats().update([[1, 10], [2, 20]])
    >>> (s + Stats().update([[6, np.nan]])).mean()
    array([ 3., 15.])
    """

    def __init__(self, axis: AxisLike = 0, *, cov: bool = False) -> None:
        check_flags(cov=cov)
        self._axes, self._cov = as_axes(axis), bool(cov)
        # It is replaced, never modified, so whoever reads it once sees a consistent state.
        self._summary: Summary | None = None
        self._locks: dict[int, threading.Lock] = {}

    @property
    def axis(self) -> Axes:
        """The reduced axes, or None for all of them."""
        return self._axes

    @property
    def names(self) -> Names:
        """The features' names, if they came from a table."""
        return self._summary.schema.names if self._summary else None

    @property
    def groups(self) -> NDArray[Any] | None:
        """With `by`, the sorted labels along the leading axis of each result."""
        groups = self._summary.schema.groups if self._summary else None
        return groups.labels if groups else None

    @uncompiled
    def update(
        self, chunk: Data, weights: Data = None, *, by: Data = None, device: Device = None
    ) -> Self:
        """Take in more samples, or one without its batch axis. If it fails, nothing changes.

        `weights` are frequencies: a weight of 2 counts a sample twice, and 0 leaves it out.
        """
        so_far = self._summary
        schema, provisional = (so_far.schema, so_far.empty) if so_far else (None, False)
        plain = type(chunk) is np.ndarray and chunk.dtype.char in "fd" and chunk.size
        plain = plain and weights is by is device is None and not (provisional or self._cov)
        if plain and schema and not (schema.missing or schema.groups):
            axes = schema.reduced_axes(chunk.shape, "data")  # a source costs more than a row
            return self.add_summary(Summary(schema, engines.cpu.moments(chunk, None, None, axes)))
        reading = Reading(self._axes, schema, Choice(open_ended=True), weights, None, provisional)
        if by is not None or (schema and schema.groups):
            reading = reading.grouped(by, chunk)
        return self.add_source(open_source(chunk, reading, (Stream,)), device)

    def add_source(self, source: Source, device: Device = None) -> Self:
        return self.add_summary(summarize_source(source, self._cov, device))

    def add_summary(self, new: Summary | None) -> Self:
        # A lock for each process, since a fork can copy one while another thread holds it.
        with self._locks.get(pid := os.getpid()) or self._locks.setdefault(pid, threading.Lock()):
            if new:
                self._summary = merge_summaries(self._summary, new) if self._summary else new
        return self

    @uncompiled
    def __add__(self, other: "Stats") -> "Stats":
        """The statistics of both sets of samples together."""
        if not isinstance(other, Stats):
            return NotImplemented
        if not (self.reduces(other._axes) or other.reduces(self._axes)):
            raise ValueError(f"cannot merge statistics over axis {self.axis} and {other.axis}")
        if self._cov != other._cov:
            raise ValueError("cannot merge statistics with and without cov=True")
        return (
            Stats(self._axes, cov=self._cov).add_summary(self._summary).add_summary(other._summary)
        )

    def __radd__(self, zero: int) -> "Stats":
        """Lets `sum` start from 0."""
        return self + Stats(self._axes, cov=self._cov) if zero == 0 else NotImplemented

    def reduces(self, axes: Axes) -> bool:
        # An axis can be spelt from either end, once the number of axes is known.
        if not (summary := self._summary) or (axes is None) != (self._axes is None):
            return axes == self._axes
        shape, labels = summary.schema.shape, summary.schema.labels
        sizes = tuple(size or 0 for size in shape)
        return schema_of(sizes, axes, labels.dims if labels else ()).shape == shape

    def summary(self) -> Summary:
        if not (summary := self._summary):
            raise ValueError("these statistics have seen no data")
        return summary

    def count(self) -> NDArray[Any]:
        """How many values each feature had: integers, or with weights their float sum."""
        s = self.summary()
        return _shaped(s, Moments(*s.moments).weight.astype(np.float64 if s.weighted else np.int64))

    @uncompiled
    def mean(self) -> Floats:
        """The mean, or NaN for a feature with no values."""
        return _derived(self.summary(), "mean", 0)

    @uncompiled
    def var(self, ddof: float = 0) -> Floats:
        """The variance with divisor `count - ddof`, or NaN where that is not positive."""
        return _derived(self.summary(), "variance", ddof)

    @uncompiled
    def std(self, ddof: float = 0) -> Floats:
        """The square root of `var`."""
        return np.sqrt(self.var(ddof))

    def min(self) -> Floats:
        """The smallest value, or NaN for a feature with none."""
        return _extreme(self.summary(), "low")

    def max(self) -> Floats:
        """The largest value, or NaN for a feature with none."""
        return _extreme(self.summary(), "high")

    @np.errstate(all="ignore")
    def cov(self, ddof: float = 0) -> Floats:
        """The (features, features) covariance, with the features flattened in C order."""
        if not self._cov:
            raise ValueError(NO_COVARIANCE)
        s = self.summary()
        variance = np.ravel(_derived(s, "variance", ddof))
        sums = s.scatter.matrix if s.scatter else np.zeros((len(variance),) * 2)
        matrix = sums / (Moments(*s.moments).weight - ddof)
        if not (variance > 0).all():
            for which, special in (variance == 0, 0), (np.isnan(variance), np.nan):
                matrix[which] = matrix[:, which] = special
        np.fill_diagonal(matrix, variance)
        return matrix

    @np.errstate(all="ignore")
    def corr(self) -> Floats:
        """The correlation matrix; NaN for a constant feature, as in NumPy."""
        matrix = self.cov()
        std = np.sqrt(matrix.diagonal())
        matrix = np.clip(matrix / np.outer(std, std), -1, 1)
        np.fill_diagonal(matrix, std / std)
        return matrix

    def to_frame(self) -> Any:
        """A pandas DataFrame of count, mean, std, min and max, with a row for each feature."""
        pandas, schema = import_optional("pandas", "to_frame"), self.summary().schema
        dims, coords = _axes_of(schema)
        levels = [
            coords.get(dim, range(size))
            for dim, size in zip(dims, schema.feature_shape, strict=True)
        ]
        known = [dim if dim in coords and dim != "feature" else None for dim in dims]
        index = pandas.MultiIndex.from_product(levels or [[0]], names=known or None)
        index = index if levels[1:] else index.get_level_values(0)
        return pandas.DataFrame({k: np.ravel(v) for k, v in self._columns().items()}, index)

    def to_xarray(self) -> Any:
        """An xarray Dataset of count, mean, std, min and max, with the features' coordinates."""
        xarray = import_optional("xarray", "to_xarray")
        (dims, coords) = _axes_of(self.summary().schema)
        return xarray.Dataset({name: (dims, v) for name, v in self._columns().items()}, coords)

    def _columns(self) -> dict[str, Any]:
        fixed = 0 + self  # so that an update in another thread cannot come between them
        return {name: getattr(fixed, name)() for name in COLUMNS}

    def __repr__(self) -> str:
        if not (s := self._summary) or s.empty:
            return f"<Stats over axis {self._axes}, with no data yet>"
        fewest, most = s.moments[0].min(), s.moments[0].max()
        count = f"{most:,.15g}" if fewest == most else f"{fewest:,.15g} to {most:,.15g}"
        extra = ", with covariance" if self._cov else ""
        return f"<Stats of data shaped {s.schema}, count {count}{extra}{s.schema.described()}>"

    def save(self, path: File) -> None:
        """Write an `.npz` that `fastnorm.load` reads: to a binary file or, atomically, a path."""
        archive.write(path, self.__getstate__())

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types, exact to the last bit, which `fastnorm.from_dict` reads."""
        return archive.to_dict(self.__getstate__())

    def __getstate__(self) -> archive.Members:
        members: archive.Members = {"weighted": False, "cov": self._cov or None}
        if self._axes is not None and any(isinstance(axis, str) for axis in self._axes):
            members["axis_names"] = self._axes
        elif self._axes is not None:
            members["axis"] = np.array(self._axes, np.int64)
        if s := self._summary:
            s.refuse_rounded_integers()  # a file has no place to note them
            members |= {"weighted": s.weighted, "moments": s.moments}
            members |= zip(("scatter", "resolution"), s.scatter or (), strict=False)
        return archive.members_of("stats", s.schema if s else None, **members)

    def __setstate__(self, members: archive.Members) -> None:
        saved = archive.Saved(members)
        axis = saved.integers("axis") if "axis" in saved else saved.texts("axis_names")
        Stats.__init__(self, axis, cov="cov" in saved)
        saved.require(self._cov or "scatter" not in saved, "'cov' is missing")
        if "shape" not in saved and "moments" not in saved:
            return
        schema = saved.schema()
        saved.require(len(set(schema.names or ())) == len(schema.names or ()), "'names' repeat")
        moments = saved.matrix("moments", FIELDS, schema.features).copy()
        m = Moments(*moments)
        blank = (m.weight == 0) & (m.m2 == 0) & (m.low == np.inf) & (m.high == -np.inf)
        plausible = (m.weight > 0) & (m.weight < np.inf) & (m.low <= m.high) & ~(m.m2 < 0)
        saved.require(blank | plausible, "'moments' holds values that no data could give")
        seen = bool((m.weight > 0).any())
        scatter = covariance.restored(saved, m) if self._cov and seen else None
        self._summary = Summary(schema, moments, scatter, saved.flag("weighted"), None, not seen)
        saved.require(self.reduces(self._axes), "'axis' and 'shape' disagree")


def _axes_of(schema: Schema) -> tuple[list[str], dict[str, Any]]:
    """Names for the results' axes, and their labels where they have any."""
    dims = list(schema.feature_dims or (f"dim_{i}" for i in range(len(schema.sample_shape))))
    coords: dict[str, Any] = dict(schema.labels.coords) if schema.labels else {}
    if schema.names:
        dims, coords = ["feature"], {"feature": list(schema.names)}
    if groups := schema.groups:
        name = groups.by[0].rpartition(".")[2] if groups.by and not groups.by[1:] else "group"
        labels = groups.labels
        dims.insert(0, name)
        coords[name] = np.fromiter(labels.tolist(), object) if labels.dtype.names else labels
    return dims, coords


def _shaped(s: Summary, values: NDArray[Any]) -> Any:
    return values.reshape(s.schema.feature_shape)[()]


def _extreme(s: Summary, field: str) -> Floats:
    m = Moments(*s.moments)
    return _shaped(s, np.where(m.weight > 0, getattr(m, field), np.nan))


def _derived(s: Summary, name: str, ddof: float) -> Floats:
    """The mean or the variance."""
    if name == "variance":
        s.refuse_rounded_integers()
    results, ordinary = evaluate(mean_and_variance, s.moments, (non_negative(ddof, "ddof"),))
    values = results[1 if name == "variance" else 0]
    if not ordinary:  # finite data gives NaN only through overflow or underflow
        m = Moments(*s.moments)
        lost = np.isnan(values) & (m.weight > ddof) & np.isfinite(m.low) & np.isfinite(m.high)
        if lost.any():
            raise ValueError(f"the {name} of {s.schema.label(lost.argmax())} is {OUT_OF_RANGE}")
    return _shaped(s, values)


@uncompiled
def stats(
    data: Data,
    axis: AxisLike = 0,
    *,
    weights: Data = None,
    by: Data = None,
    cov: bool = False,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
    device: Device = None,
    progress: bool | None = None,
) -> Stats:
    """Summarise an array, an iterable of chunks, files or a Dask collection in one pass.

    `weights` are frequencies. They have the shape of the reduced axes or of the first of them,
    or broadcast to the data; for chunks, pass one array for all or an iterable with one for each.
    `columns` picks a table's columns, which by default are its numeric ones, less `exclude`.
    `by` has a label for each sample, or names columns or coordinates; results then gain a leading
    axis, in the order of `groups`.
    `cov` adds the covariance between features, which needs one weight for each whole sample.
    Data on a GPU is read there; `device="cuda"` streams host data through one.
    `progress` shows or hides a bar over the chunks; by default long work shows it on a terminal.
    An xarray Dataset, or a file with several variables, gives a dict with the `Stats` of each.

    >>> stats([[1, 10], [3, 30]]).std()
    array([ 1., 10.])
    """
    reading = Reading(as_axes(axis), None, choice_of(columns, exclude), weights, progress)
    data = as_files(data) if is_stored(data) else data  # so that a glob is searched once
    if type(data) is not np.ndarray and (
        variables := variables_of(data, reading.axes, reading.choice)
    ):
        options: Any = {
            "weights": weights,
            "by": by,
            "cov": cov,
            "device": device,
            "progress": progress,
        }
        return cast(Stats, {name: stats(x, own, **options) for name, (x, own) in variables.items()})
    opened = open_source(data, reading if by is None else reading.grouped(by, data))
    return Stats(opened.reading.axes, cov=cov).add_source(opened, device)
