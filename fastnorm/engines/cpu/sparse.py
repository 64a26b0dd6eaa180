"""The engine for sparse matrices: kernels see the stored values, and zeros are counted in here."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numba
import numpy as np

from fastnorm.arrays.sparse import Compressed
from fastnorm.core.dtypes import Floats
from fastnorm.core.layout import Ints, matrix_shape
from fastnorm.engines.cpu import strided as cpu
from fastnorm.engines.cpu.kernels import sparse as lines
from fastnorm.engines.cpu.runtime.compile import compiled
from fastnorm.engines.cpu.simd.features import table_type
from fastnorm.engines.cpu.simd.memory import NO_MASK, PanelType, Spacing
from fastnorm.engines.cpu.strided import Array
from fastnorm.engines.jobs import NO_FAULT, FaultError, Mapping, Scaler, UnusableFeatureError
from fastnorm.formulas.moments import (
    FIELDS,
    MAX_CANCELLATION,
    Lens,
    Moments,
    itself,
    magnitude,
    presence,
    value_near_mean,
)

_TASK_VALUES = 2**14
_MAX_TASKS = 64
_MAX_MARKS = 2**20
_ATTEMPTS = 3


def _cuts(x: Compressed, most: int = _MAX_TASKS) -> Array:
    """Lines at which to part the stored values evenly. They do not depend on the threads."""
    tasks = max(min((len(x.values) + x.lines) // _TASK_VALUES, most), 1)
    if tasks == 1:
        return np.array([0, x.lines])
    shares = (np.arange(1, tasks) * len(x.values) // tasks).astype(x.starts.dtype)
    return np.array([0, *x.starts.searchsorted(shares), x.lines])


@functools.cache
def _pointer(dtype: np.dtype[Any]) -> Any:
    return numba.types.CPointer(numba.uint8 if dtype.kind == "b" else numba.from_dtype(dtype))


def _run(task: Callable[..., int], cuts: Array, *arguments: Any) -> int:
    """Each argument is a contiguous array, None, a formula, or an array with its panel type.

    The first is the lines' starts.
    """
    kinds, arrays = [], []
    for each in cuts, *arguments:
        if isinstance(each, np.ndarray):
            each = each, _pointer(each.dtype)
        elif not isinstance(each, tuple):
            each = None, numba.types.none if each is None else each
        arrays.append(each[0])
        kinds.append(each[1])
    size = 16 * int(arrays[1][-1] + cuts[-1])
    return cpu.launcher(compiled(task, *kinds), len(cuts) - 1, size)(tuple(arrays))


def may_have_repeats(x: Compressed, argument: str) -> bool:
    """Whether a line may store one index twice. It refuses indices that are out of range."""
    length, cuts = x.shape[x.line_axis], _cuts(x, 8)
    slots = min(1 << length.bit_length(), _MAX_MARKS)
    marks, sizes = np.zeros((len(cuts) - 1) * slots, np.int64), np.array([length, slots])
    report = _run(lines.check_task, cuts, x.starts, x.indices, sizes, marks)
    if report == lines.OUT_OF_RANGE:
        raise ValueError(f"{argument} is a damaged sparse matrix: an index is outside its shape")
    return report == lines.REPEATED


def copy_of_indices(x: Compressed) -> Array:
    """On all threads, since it is as slow as the scaling itself."""
    indices = np.empty_like(x.indices)
    _run(lines.copy_task, _cuts(x), x.starts, x.indices, indices)
    return indices


def _of_stored(
    x: Compressed, along: bool, weights: Floats | None, shifts: Floats | None, lens: Lens
) -> tuple[Floats, bool]:
    """The moments of the stored values, and whether any of them is NaN."""
    features = x.lines if along else x.shape[x.line_axis]
    operands = x.starts, x.indices, x.values, weights, shifts, np.array([features])
    if along:
        table = np.empty((FIELDS, features))
        return table, _run(lines.along_task, _cuts(x), *operands, table, lens) == lines.HAS_NAN
    # Each task has sums of its own for every feature, which must stay small beside the data.
    values_each = len(x.values) // features
    cuts = _cuts(x, min(max(values_each // 64, 1 + (values_each >= 4)), _MAX_TASKS))
    tables, room = (np.empty((len(cuts) - 1, rows, features)) for rows in (FIELDS, lines.SUMS))
    report = _run(lines.across_task, cuts, *operands, tables, room, lens)
    return cpu.merged(tables), report == lines.HAS_NAN


def _weight_of_zeros(
    x: Compressed, along: bool, weights: Floats | None, samples: int, stored: Floats | None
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
def _per_feature(x: Compressed, axis: int, weights: Floats | None, lens: Lens) -> Floats:
    along = axis == x.line_axis
    samples = x.shape[axis] if axis < len(x.shape) else 1
    stored, has_nan = _of_stored(x, along, weights, None, lens)
    zeros = np.zeros_like(stored)
    m = Moments(*zeros)
    m.weight[:] = _weight_of_zeros(x, along, weights, samples, None if has_nan else stored[0])
    m.low[m.weight == 0], m.high[m.weight == 0] = np.inf, -np.inf
    shifts: Any = 0.0
    for attempt in range(_ATTEMPTS):
        if attempt:  # the sums cancelled, so take them again about the means
            shifts = value_near_mean(Moments(*stored))
            stored = _of_stored(x, along, weights, shifts, lens)[0]
        total, m = zeros.copy(), Moments(*stored)
        cpu.merge_into(total, stored)
        squares = m.weight * (m.mean - shifts) ** 2
        if ((squares <= MAX_CANCELLATION * Moments(*total).m2) & (squares < np.inf)).all():
            break
    return total


def _line_up(x: Compressed, weights: Array | None, axes: Ints) -> tuple[int, Floats | None]:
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


def moments(
    x: Compressed, mask: None, weights: Array | None, axes: Ints, lens: Lens = itself
) -> Floats:
    table = _per_feature(x, *_line_up(x, weights, axes), lens)
    return cpu.merged_columns(table) if len(axes) == 2 else table


def _keeps_zeros(mapping: Mapping) -> bool:
    if "keeps zeros" not in mapping.prepared:
        with np.errstate(all="ignore"):
            zero = np.zeros(mapping.parameters.shape[1])
            images = mapping.curve(zero, list(mapping.parameters), mapping.constants)
        mapping.prepared["keeps zeros"] = not (abs(images) > 0).any()
    return bool(mapping.prepared["keeps zeros"])


def _map(mapping: Mapping, axes: Ints, x: Compressed, mask: None, out: Compressed) -> None:
    cuts, (rows, features) = _cuts(x), mapping.parameters.shape
    if "varies" not in mapping.prepared:
        first, others = np.split(mapping.parameters, [1], axis=1)
        mapping.prepared["varies"] = (others != first).any(axis=1)
    constants = cpu.shared_values(mapping.constants, out.dtype)
    sizes = [rows, features, x.line_axis not in axes, x.dtype.itemsize, out.dtype.itemsize]
    fault = _run(
        lines.map_task,
        cuts,
        x.starts,
        x.indices,
        (x.values, PanelType(x.dtype, Spacing.DENSE)),
        (None, NO_MASK),
        (out.values, PanelType(out.dtype, Spacing.DENSE)),
        (np.ascontiguousarray(mapping.parameters), table_type(0)),
        mapping.prepared["varies"],
        (constants, table_type(len(constants))),
        np.array(sizes),
        (np.empty((len(cuts) - 1, rows, lines.ROOM)), table_type(rows)),
        mapping.curve,
        mapping.refused,
    )
    if fault != NO_FAULT:
        raise FaultError(x.index_of((fault - out.values.ctypes.data) // out.dtype.itemsize))


def mapper(
    mapping: Mapping, x: Compressed, mask: None, out: Compressed, axes: Ints
) -> Callable[..., None]:
    _line_up(x, None, axes)
    if not _keeps_zeros(mapping):
        raise ValueError(
            "cannot center or shift a sparse matrix: its zeros would change, and it would become "
            "dense; use standard or robust with center=False, maxabs or unit_norm"
        )
    return functools.partial(_map, mapping, axes)


def fit_and_map(scaler: Scaler, x: Compressed, mask: None, out: Compressed, axes: Ints) -> bool:
    """Only for the norms of lines."""
    if scaler.lens is not magnitude or axes != (x.line_axis,):
        return False
    table, sizes = np.empty((2, x.lines)), np.array([x.lines, scaler.complete])
    operands = x.starts, x.values, sizes, (table, table_type(2)), scaler.lens, scaler.rule
    if _run(lines.fit_task, _cuts(x), *operands) != NO_FAULT:
        raise UnusableFeatureError
    _map(Mapping(scaler.curve, table, scaler.constants), axes, x, mask, out)
    return True


def _transposed(x: Compressed) -> Compressed:
    """The same matrix, in lines that run the other way."""
    from scipy.sparse import csr_array

    shape = x.lines, x.shape[x.line_axis]
    other = csr_array((x.values, x.indices, x.starts), shape).tocsc()
    return Compressed(other.data, other.indices, other.indptr, x.shape, 1 - x.line_axis)


def order_statistics(x: Compressed, axes: Ints, m: Moments, rank: Array) -> Floats:
    """The values at `rank`, of shape (features, n): selected among the stored ones, or else 0."""
    if matrix_shape(x.shape, axes)[1] == 1:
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
    found = cpu.select(values, np.stack(np.broadcast_arrays(first, position, end * stored), -1))
    return np.where(stored, found, np.where(zeros > 0, 0.0, np.nan))
