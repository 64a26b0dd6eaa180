"""Kernels that send each value through a curve, with given parameters or ones fitted on the way."""

from collections.abc import Callable
from typing import Any, TypeAlias

from fastnorm.cpu.lanes import LANES, all_true, first_true, lane_numbers
from fastnorm.cpu.panels import (
    Panel,
    load,
    prefetch,
    read_column,
    read_columns,
    scratch_table,
    store,
    window,
    write_columns,
)
from fastnorm.cpu.reduce import AHEAD, FIELDS, Sweep, summarize
from fastnorm.cpu.threads import NO_FAULT
from fastnorm.cpu.tiling import (
    MAX_STRIP,
    Block,
    Geometry,
    Operands,
    block_of,
    panels_at,
    run_length,
)
from fastnorm.formulas.curves import Curve, Values, is_fault
from fastnorm.formulas.moments import Moments
from fastnorm.formulas.ops import Real, formula, where
from fastnorm.formulas.rules import Rule, is_usable

UNUSABLE = -1  # the fault of a feature that a rule cannot fit
# The curve, its constants, and the magnitude at which the output overflows.
Mapping: TypeAlias = tuple[Curve, Values, Real]
Painter: TypeAlias = Callable[[Operands, Panel, Mapping, int, int, int], tuple[int, int]]


@formula
def _map_vector(
    operands: Operands, row: int, column: int, count: int, feature: Values, mapping: Mapping
) -> int:
    """Transform one vector and return its first faulty lane, or LANES. Faults keep their input."""
    source, mask, out = operands
    curve, constants, limit = mapping
    prefetch(source, row, column + AHEAD)
    x = load(source, row, column, count)
    visible = load(mask, row, column, count) == 0.0
    y = where(visible, curve(x, feature, constants), x)
    faulty = LANES
    if first_true(abs(y) >= limit) < LANES:  # rare, and cheaper to rule out than a fault
        fault = is_fault(x, y, limit) & visible
        y, faulty = where(fault, x, y), first_true(fault)
    store(out, row, column, count, y)
    return faulty


@formula
def map_across(
    operands: Operands, table: Panel, mapping: Mapping, width: int, height: int, fold: int
) -> tuple[int, int]:
    """Transform a panel, and return the feature and sample of a fault, or (width, 0)."""
    fault = NO_FAULT
    period, done, row = width * fold, 0, 0
    while done < width * height:
        length = min(period, width * height - done)
        for column in range(0, length, LANES):
            feature = read_columns(table, column, length - column)
            faulty = _map_vector(operands, row, column, length - column, feature, mapping)
            if faulty < LANES:
                fault = min(fault, done + column + faulty)
        done += period
        row += 1
    return (width, 0) if fault == NO_FAULT else (fault % width, fault // width)


@formula
def map_along(
    operands: Operands, table: Panel, mapping: Mapping, width: int, height: int, fold: int
) -> tuple[int, int]:
    fault = NO_FAULT
    for row in range(width):
        feature = read_column(table, row, LANES)
        for column in range(0, height, LANES):
            faulty = _map_vector(operands, row, column, height - column, feature, mapping)
            if faulty < LANES:
                fault = min(fault, row * height + column + faulty)
    return (width, 0) if fault == NO_FAULT else (fault // height, fault % height)


@formula
def _map_block(
    operands: Operands, table: Panel, mapping: Mapping, g: Geometry, block: Block, paint: Painter
) -> int:
    fault, sample = NO_FAULT, block.start
    while sample < block.stop:
        height = run_length(g, sample, block.stop)
        panels = panels_at(operands, g, block.feature, sample)
        feature, offset = paint(panels, table, mapping, block.width, height, g.fold)
        if feature < block.width:
            fault = min(fault, (block.feature + feature) * g.samples + sample + offset)
        sample += height
    return fault


@formula
def map_task(
    task: int,
    g: Geometry,
    x: Panel,
    mask: Panel,
    out: Panel,
    parameters: Panel,
    constants: Panel,
    curve: Curve,
    paint: Painter,
) -> int:
    """Transform a block. `parameters` has a column for each feature, repeated for each fold."""
    block = block_of(task, g)
    table = window(parameters, 8 * block.feature * g.fold, 8 * g.features * g.fold, 8)
    shared = read_column(constants, 0, LANES)
    return _map_block((x, mask, out), table, (curve, shared[1:], shared[0]), g, block, paint)


@formula
def fit_and_map_task(
    task: int,
    g: Geometry,
    x: Panel,
    mask: Panel,
    out: Panel,
    constants: Panel,
    rehearsal: Any,
    no_weights: Panel,
    rule: Rule,
    curve: Curve,
    sweep: Sweep,
    paint: Painter,
) -> int:
    """Fit whole features and transform them while they are in cache. A rehearsal only fits."""
    block = block_of(task, g)
    moments, table = scratch_table(FIELDS, MAX_STRIP), scratch_table(2, MAX_STRIP)
    shared = read_column(constants, 0, LANES)
    summarize(moments, (x, mask, no_weights), g, block, sweep)
    for column in range(0, block.width, LANES):
        m = Moments(*read_columns(moments, column, LANES))
        center, scale = rule(m, shared[1:])
        if not all_true(is_usable(m, center, scale) | (lane_numbers() >= block.width - column)):
            return UNUSABLE
        parameters = center, 1.0 / scale
        for copy in range(column, block.width * g.fold, block.width):
            write_columns(table, copy, block.width - column, parameters)
    if rehearsal[0]:
        return NO_FAULT
    return _map_block((x, mask, out), table, (curve, shared[1:], shared[0]), g, block, paint)
