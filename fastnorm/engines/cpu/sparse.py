"""The engine for sparse matrices: kernels see the stored values, and zeros are counted in here."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from fastnorm.arrays.sparse import SparseMatrix
from fastnorm.core import slabs
from fastnorm.core.dtypes import FLOAT32, FLOAT64
from fastnorm.core.records import pack
from fastnorm.core.types import Array, Floats, Ints
from fastnorm.engines.faults import NO_FAULT, FaultError
from fastnorm.engines.jobs import CurveMap, FitAndMap
from fastnorm.engines.protocol import Engine, Mapper
from fastnorm.formulas.moments import (
    EVERYTHING,
    FIELDS,
    MAX_CANCELLATION,
    Measure,
    Moments,
    Wanted,
    magnitude,
    presence,
    value_near_mean,
)
from fastnorm.formulas.rules import Limits
from . import summaries
from .kernels import sparse as kernels
from .kernels.map import call_of
from .runtime.compile import compiled, constant
from .runtime.threads import MOST_TASKS, launcher, task_count
from .selection import select
from .simd.features import fields_type
from .simd.memory import NO_MASK, Spacing, matrix_type

_MAX_MARKS = 2**20
_ATTEMPTS = 3


def _cuts(x: SparseMatrix, most: int = MOST_TASKS) -> Array:
    """Lines at which to part the stored values evenly. They do not depend on the threads."""
    tasks = min(task_count(8 * (len(x.values) + x.lines)), most)
    if tasks == 1:
        return np.array([0, x.lines])
    shares = (np.arange(1, tasks) * len(x.values) // tasks).astype(x.starts.dtype)
    return np.array([0, *x.starts.searchsorted(shares), x.lines])


def _run(task: Any, x: SparseMatrix, cuts: Array, parameters: Any, *arrays: Any) -> int:
    """`parameters` and `arrays` are for the arguments that follow the task's `Lines`."""
    kernel = compiled(task, kernels.Lines(cuts.dtype, x.starts.dtype, x.indices.dtype), *parameters)
    launch = launcher(kernel, len(cuts) - 1, 16 * (len(x.values) + x.lines))
    return launch((cuts, x.starts, x.indices, *arrays))


def may_have_repeats(x: SparseMatrix, argument: str) -> bool:
    """Whether a line may store one index twice. It refuses indices that are out of range."""
    length, cuts = x.shape[x.line_axis], _cuts(x, 8)
    slots = min(1 << int(length).bit_length(), _MAX_MARKS)
    marks, sizes = np.zeros((len(cuts) - 1) * slots, np.int64), map(pack, (int(length), slots))
    report = _run(kernels.check_task, x, cuts, (int, int, marks.dtype), *sizes, marks)
    if report == kernels.OUT_OF_RANGE:
        raise ValueError(f"{argument} is a damaged sparse matrix: an index is outside its shape")
    return report == kernels.REPEATED


def copy_of_indices(x: SparseMatrix) -> Array:
    """On all threads, since it is as slow as the scaling itself."""
    indices = np.empty_like(x.indices)
    _run(kernels.copy_task, x, _cuts(x), [indices.dtype], indices)
    return indices


def _of_stored(
    x: SparseMatrix, along: bool, weights: Floats | None, shifts: Floats | None, measure: Measure
) -> tuple[Floats, bool]:
    """The moments of the stored values, and whether any of them is NaN."""
    features = x.lines if along else x.shape[x.line_axis]
    weighted, shifted = (None if each is None else FLOAT64 for each in (weights, shifts))
    stored = kernels.Stored(x.dtype, weighted, shifted, int, measure)
    inputs = x.values, weights, shifts, pack(int(features))
    if along:
        moments = np.empty((FIELDS, features))
        report = _run(kernels.along_task, x, _cuts(x), (stored, FLOAT64), *inputs, moments)
        return moments, report == kernels.HAS_NAN
    # Each task has sums of its own for every feature, which must stay small beside the data.
    values_each = len(x.values) // features
    cuts = _cuts(x, max(values_each // 64, 1 + (values_each >= 4)))
    partials, room = (np.empty((len(cuts) - 1, rows, features)) for rows in (FIELDS, kernels.SUMS))
    report = _run(kernels.across_task, x, cuts, (stored, FLOAT64, FLOAT64), *inputs, partials, room)
    return summaries.merge_stack(partials), report == kernels.HAS_NAN


def _weight_of_zeros(
    x: SparseMatrix, along: bool, weights: Floats | None, samples: int, stored: Floats | None
) -> Floats:
    """For each feature, given the weight of its stored values if that is known."""

    def unstored(weights: Floats | None) -> Floats:
        found = _of_stored(x, along, weights, None, presence)[0][0]
        return (samples if weights is None else weights.sum()) - found

    if weights is None:
        return unstored(None) if stored is None else samples - stored
    total = weights.sum()
    if total == np.inf:
        raise ValueError("the sum of the weights is beyond the range of float64")
    if stored is not None and (stored <= 0.99 * total).all():
        return total - stored
    # The difference would cancel. Coarse parts of the weights add up exactly; the rest are small.
    grid = np.spacing(total) * 4
    coarse = np.floor(weights / grid) * grid
    amounts = np.maximum(unstored(coarse) + unstored(weights - coarse), np.finfo(float).tiny)
    return np.where(unstored(np.sign(weights)) > 0, amounts, 0)


@np.errstate(all="ignore")
def _per_feature(x: SparseMatrix, axis: int, weights: Floats | None, measure: Measure) -> Floats:
    along = axis == x.line_axis
    samples = x.shape[axis] if axis < len(x.shape) else 1
    stored, has_nan = _of_stored(x, along, weights, None, measure)
    zeros = np.zeros_like(stored)
    m = Moments(*zeros)
    m.weight[:] = _weight_of_zeros(x, along, weights, samples, None if has_nan else stored[0])
    m.low[m.weight == 0], m.high[m.weight == 0] = np.inf, -np.inf
    shifts: Any = 0.0
    for attempt in range(_ATTEMPTS):
        if attempt:  # the sums cancelled, so take them again about the means
            shifts = value_near_mean(Moments(*stored))
            stored = _of_stored(x, along, weights, shifts, measure)[0]
        total, m = summaries.merge_moments(zeros, stored), Moments(*stored)
        squares = m.weight * (m.mean - shifts) ** 2
        if ((squares <= MAX_CANCELLATION * Moments(*total).m2) & (squares < np.inf)).all():
            break
    return total


def _axis_and_weights(
    x: SparseMatrix, weights: Array | None, axes: Ints
) -> tuple[int, Floats | None]:
    """The axis to reduce first, and the weights along it. A single row has a second axis of 1."""
    if len(x.shape) == 2 and not axes:
        raise ValueError("a sparse matrix needs an axis to reduce")
    axis = x.line_axis if x.line_axis in axes else 1 - x.line_axis
    if weights is None:
        return axis, None
    varying = [i for i, size in enumerate(x.shape) if size > 1 and weights.strides[i]]
    if len(varying) > 1 or not set(varying) <= set(axes):
        raise ValueError("a sparse matrix needs weights along one reduced axis")
    axis = varying[0] if varying else axis
    vector = weights[tuple(slice(None) if i == axis else 0 for i in range(weights.ndim))]
    return axis, np.array(vector, np.float64, ndmin=1)


def _keeps_zeros(curve_map: CurveMap) -> bool:
    if "keeps zeros" not in curve_map.prepared:
        with np.errstate(all="ignore"):
            zero = np.zeros(curve_map.parameters.shape[1])
            images = curve_map.curve(zero, list(curve_map.parameters), curve_map.constants)
        curve_map.prepared["keeps zeros"] = not (abs(images) > 0).any()
    return bool(curve_map.prepared["keeps zeros"])


def _map(curve_map: CurveMap, axes: Ints, x: SparseMatrix, mask: None, out: SparseMatrix) -> None:
    cuts, (rows, features) = _cuts(x), curve_map.parameters.shape
    if "varies" not in curve_map.prepared:
        first, others = np.split(curve_map.parameters, [1], axis=1)
        curve_map.prepared["varies"] = (others != first).any(axis=1)
    varies, constants = curve_map.prepared["varies"], np.array(curve_map.constants, float)
    operands = matrix_type(x.dtype, Spacing.DENSE), NO_MASK, matrix_type(out.dtype, Spacing.DENSE)
    call = call_of(curve_map.curve, curve_map.refused)
    own = kernels.Parameters(fields_type(0), varies.dtype, fields_type(0))
    across, room = x.line_axis not in axes, np.empty((len(cuts) - 1, rows, kernels.ROOM))
    sizes = pack(kernels.MapSizes(rows, features, across, x.dtype.itemsize, out.dtype.itemsize))
    arrays = (
        x.values,
        None,
        out.values,
        constants,
        sizes,
        np.ascontiguousarray(curve_map.parameters),
    )
    fault = _run(
        kernels.map_task, x, cuts, (operands, call, kernels.MapSizes, own), *arrays, varies, room
    )
    if fault != NO_FAULT:
        raise FaultError(x.index_of((fault - out.values.ctypes.data) // out.dtype.itemsize))


class SparseEngine(Engine):
    def moments(
        self, x: Array, mask: None, weights: Array, axes: Ints, wanted: Wanted = EVERYTHING
    ) -> Floats:
        moments = _per_feature(x, *_axis_and_weights(x, weights, axes), wanted.measure)
        return summaries.merge_features(moments) if len(axes) == 2 else moments

    def mapper(self, curve_map: CurveMap, x: Array, mask: None, out: Array, axes: Ints) -> Mapper:
        _axis_and_weights(x, None, axes)
        if not _keeps_zeros(curve_map):
            raise ValueError(
                "cannot center or shift a sparse matrix: its zeros would change, and it would "
                "become dense; use standard or robust with center=False, maxabs or unit_norm"
            )
        return functools.partial(_map, curve_map, axes)

    def fit_and_map(self, job: FitAndMap, x: Array, mask: None, out: Array, axes: Ints) -> bool:
        """Only for the norms of lines."""
        plain = out.dtype in (FLOAT32, FLOAT64)
        if not (plain and job.measure is magnitude and axes == (x.line_axis,)):
            return False
        stored = kernels.Stored(x.dtype, None, None, int, job.measure)
        kinds = stored, Limits, bool, out.dtype, job.rule, job.curve, constant(1 in job.powers)
        arrays = x.values, None, None, pack(x.lines), pack(job.limits)
        # In place, find any line that cannot be fitted before overwriting the others.
        passes = (True, False) if np.may_share_memory(x.values, out.values) else (False,)
        reports = (
            _run(kernels.norm_task, x, _cuts(x), kinds, *arrays, pack(dry), out.values)
            for dry in passes
        )
        return all(report == NO_FAULT for report in reports)


def _transposed(x: SparseMatrix) -> SparseMatrix:
    """The same matrix, in lines that run the other way."""
    from scipy.sparse import csr_array

    shape = x.lines, x.shape[x.line_axis]
    other = csr_array((x.values, x.indices, x.starts), shape).tocsc()
    return SparseMatrix(other.data, other.indices, other.indptr, x.shape, 1 - x.line_axis)


def order_statistics(x: SparseMatrix, axes: Ints, m: Moments, rank: Array) -> Floats:
    """The values at `rank`, of shape (features, n): selected among the stored ones, or else 0."""
    if slabs.matrix_shape(x.shape, axes)[1] == 1:
        x = replace(x, starts=x.starts[[0, -1]])
    elif x.line_axis not in axes:
        x = _transposed(x)
    present = x.values == x.values
    values, bounds = x.values[present].astype(np.float64, copy=False), x.starts.astype(np.int64)
    if len(values) < len(present):
        bounds -= np.flatnonzero(~present).searchsorted(bounds)
    first, end = bounds[:-1, None], bounds[1:, None]
    negatives = np.diff(np.flatnonzero(values < 0).searchsorted(bounds))[:, None]
    zeros = m.weight[:, None].astype(np.int64) - (end - first)
    stored = ((rank < negatives) | (rank >= negatives + zeros)) & (end > first)
    position = first + np.where(rank < negatives, rank, rank - zeros)
    found = select(values, np.stack(np.broadcast_arrays(first, position, end * stored), -1))
    return np.where(stored, found, np.where(zeros > 0, 0.0, np.nan))
