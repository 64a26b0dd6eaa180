"""Fitting and mapping a NumPy array in one trip through memory, where its features allow."""

import functools
from typing import Any

import numpy as np

from fastnorm.core import records
from fastnorm.core.dtypes import FLOAT32, FLOAT64
from fastnorm.core.layout import (
    Layout,
    OperandTypes,
    canonical,
    ceil_div,
    continues,
    distance,
    operand_types,
)
from fastnorm.core.types import Array, DType, Floats, Ints
from fastnorm.engines.faults import check_report
from fastnorm.engines.jobs import FitAndMap
from fastnorm.formulas import single
from fastnorm.formulas.rules import Limits
from .kernels import fit as kernels
from .kernels.map import call_of
from .kernels.moments import summing_for
from .runtime.compile import compiled
from .runtime.threads import Launch, launcher, task_count
from .simd.memory import NO_WEIGHTS, MatrixType, Spacing
from .simd.vector import HAS_FMA, LANES
from .strided import map_loop, sum_loop
from .tiling import Work, matrix_types, short_axis, tile

_YES, _NO = records.pack(True), records.pack(False)
_MANY_FEATURES = 256  # fewer short ones are not worth compiling another kernel for
_LONGEST_ROW = 27 * LANES  # bytes; beyond it, transposing costs more than it saves
_MOST_STREAMS = 32  # samples that lie far apart, and are read side by side


def _is_short(layout: Layout, operands: OperandTypes) -> bool:
    (line, *more), (run, *others) = layout.kept, layout.reduced
    in_row = min(kernels.MAX_SHORT, _LONGEST_ROW // operands[0][0].itemsize)
    longest = in_row if distance(run) < distance(line) else _MOST_STREAMS
    plain = not (more or others or operands[1])
    return plain and run.size <= longest and line.size >= _MANY_FEATURES


def _plan_short(
    layout: Layout, operands: OperandTypes, real: DType, *parameters: Any
) -> tuple[Launch, Array]:
    (line,), (run,) = layout.kept, layout.reduced
    in_rows = distance(run) < distance(line)
    x, mask, out = matrix_types(operands, run if in_rows else line, real)
    dense = x.spacing is out.spacing is Spacing.DENSE
    if in_rows and dense and run.size < LANES and continues(run, line):
        x, out = (MatrixType(m.element, m.spacing, real=real, packed=run.size) for m in (x, out))
    size = line.size * (run.size + 2) * real.itemsize
    share = ceil_div(line.size, task_count(size) * LANES) * LANES
    steps = (kernels.Steps(line.strides[i], run.strides[i]) for i in (0, 2))
    sizes = records.pack(kernels.ShortSizes(line.size, run.size, share, *steps))
    rows, columns = (
        (kernels.hold_rows, kernels.put_rows),
        (kernels.hold_columns, kernels.put_columns),
    )
    moves = rows if in_rows else columns
    kernel = compiled(kernels.short_task, kernels.ShortSizes, (x, mask, out), *parameters, moves)
    return launcher(kernel, ceil_div(line.size, share), size), sizes


@functools.lru_cache(maxsize=256)
def _plan(
    shape: Ints, axes: Ints, operands: OperandTypes, job: FitAndMap
) -> tuple[Launch, Array, Floats, Array] | None:
    layout, (source, _, target) = canonical(shape, axes, operands), operands
    assert target
    twin = single.twin_of(job.curve, source[0], target[0]) if HAS_FMA else None
    (curve, split), real = twin or (job.curve, kernels.unsplit), FLOAT32 if twin else FLOAT64
    call, summing = call_of(curve), summing_for(job.wanted)
    fit = kernels.Fit._make([Limits, bool, summing, job.rule, split])
    options = np.array(job.constants, np.float64), records.pack(job.limits)
    if _is_short(layout, operands):
        return *_plan_short(layout, operands, real, call, fit), *options
    tiling = tile(layout, operands, Work.FIT_AND_MAP, real=real)
    if tiling.shares > 1 or short_axis(layout, axes, source[1]) is not None:
        return None
    loops = sum_loop(tiling), map_loop(tiling)
    launch = tiling.launcher(kernels.fit_and_map_task, call, fit, NO_WEIGHTS, loops)
    return launch, tiling.geometry, *options


def fit_and_map(job: FitAndMap, x: Array, mask: Array, out: Array, axes: Ints) -> bool:
    plan = _plan(x.shape, axes, operand_types(x, mask, out), job)
    if plan is None:
        return False
    launch, sizes, constants, limits = plan
    # In place, find any feature that cannot be fitted before overwriting the others.
    for dry_run in (_YES, _NO) if np.may_share_memory(x, out) else (_NO,):
        if not check_report(launch((sizes, x, mask, out, constants, limits, dry_run)), out):
            return False
    return True
