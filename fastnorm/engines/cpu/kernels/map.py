"""Kernels that send each value through a curve, with given parameters or ones fitted on the way."""

from collections.abc import Callable
from typing import Any, TypeAlias

from fastnorm.engines.cpu.kernels.moments import AHEAD, Sweep, summarize
from fastnorm.engines.cpu.simd import math  # noqa: F401  (it gives the curves their vector functions)
from fastnorm.engines.cpu.simd.features import (
    columns,
    one_column,
    read_columns,
    scratch_table,
    write_columns,
)
from fastnorm.engines.cpu.simd.memory import Panel, address_of, load, prefetch, store, window
from fastnorm.engines.cpu.simd.vector import LANES, all_of_first, first_true
from fastnorm.engines.cpu.tiling import (
    MAX_STRIP,
    Block,
    Geometry,
    Operands,
    block_of,
    panels_at,
    run_length,
)
from fastnorm.engines.jobs import NO_FAULT, UNUSABLE
from fastnorm.formulas.curves import Curve, Refusal, Values, is_fault, nothing
from fastnorm.formulas.moments import FIELDS, Lens, Moments
from fastnorm.formulas.ops import NAN, Real, formula, where
from fastnorm.formulas.rules import Rule, is_usable

# The curve, its constants, the magnitude at which the output overflows, and the refused inputs.
Mapping: TypeAlias = tuple[Curve, Values, Real, Refusal]
Painter: TypeAlias = Callable[[Operands, Panel, Mapping, int, int, int], int]


@formula
def mapping_of(curve: Curve, constants: Panel, refused: Refusal) -> Mapping:
    shared = one_column(constants, 0)
    return curve, shared, shared[len(shared) - 1], refused


@formula
def _map_vector(
    operands: Operands, row: int, column: int, count: int, feature: Values, mapping: Mapping
) -> int:
    """Transform one vector and return the address of any fault, which keeps its input."""
    source, mask, out = operands
    curve, constants, limit, refused = mapping
    prefetch(source, row, column + AHEAD)
    x = load(source, row, column, count)
    visible = load(mask, row, column, count) == 0.0
    y = where(visible, curve(x, feature, constants), x)
    fault = NO_FAULT
    if first_true((abs(y) >= limit) | refused(x)) < LANES:  # cheaper to rule out than a fault
        faulty = (is_fault(x, y, limit) | refused(x)) & visible
        y = where(faulty, x, y)
        if first_true(faulty) < LANES:
            fault = address_of(out, row, column + first_true(faulty))
    store(out, row, column, count, y)
    return fault


@formula
def map_across(
    operands: Operands, table: Panel, mapping: Mapping, width: int, height: int, fold: int
) -> int:
    fault = NO_FAULT
    for row in range((height + fold - 1) // fold):
        length = width * min(fold, height - row * fold)
        for column in range(0, length, LANES):
            count = length - column
            feature = columns(table, column, count)
            fault = min(fault, _map_vector(operands, row, column, count, feature, mapping))
    return fault


@formula
def map_along(
    operands: Operands, table: Panel, mapping: Mapping, width: int, height: int, fold: int
) -> int:
    fault = NO_FAULT
    for row in range(width):
        feature = one_column(table, row)
        for column in range(0, height, LANES):
            count = height - column
            fault = min(fault, _map_vector(operands, row, column, count, feature, mapping))
    return fault


@formula
def _map_block(
    operands: Operands, table: Panel, mapping: Mapping, g: Geometry, block: Block, paint: Painter
) -> int:
    fault, sample = NO_FAULT, block.start
    while sample < block.stop:
        height = run_length(g, sample, block.stop)
        panels = panels_at(operands, g, block.feature, sample)
        fault = min(fault, paint(panels, table, mapping, block.width, height, g.fold))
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
    refused: Refusal,
    paint: Painter,
) -> int:
    """Transform a block. `parameters` has a column for each feature, repeated for each fold."""
    block = block_of(task, g)
    table = window(parameters, 8 * block.feature * g.fold, 8 * g.features * g.fold, 8)
    mapping = mapping_of(curve, constants, refused)
    return _map_block((x, mask, out), table, mapping, g, block, paint)


@formula
def fit_and_map_task(
    task: int,
    g: Geometry,
    x: Panel,
    mask: Panel,
    out: Panel,
    constants: Panel,
    mode: Any,
    no_weights: Panel,
    lens: Lens,
    rule: Rule,
    curve: Curve,
    sweep: Sweep,
    paint: Painter,
) -> int:
    """Fit whole features and transform them while they are in cache.

    `mode` says whether this is a rehearsal, which only fits, and how many values a feature needs.
    """
    block = block_of(task, g)
    moments, table = scratch_table(FIELDS, MAX_STRIP), scratch_table(2, MAX_STRIP)
    mapping, rehearsal, fewest = mapping_of(curve, constants, nothing), mode[0], mode[1]
    summarize(moments, (x, mask, no_weights, lens), g, block, sweep)
    for column in range(0, block.width, LANES):
        m = Moments(*read_columns(moments, column, LANES))
        center, scale = rule(m, mapping[1])
        usable = is_usable(m, center, scale) & (m.weight >= fewest)
        if not all_of_first(block.width - column, usable):
            return UNUSABLE
        parameters = center, 1.0 / scale
        for copy in range(column, block.width * g.fold, block.width):
            write_columns(table, copy, block.width - column, parameters)
    if rehearsal:
        return NO_FAULT
    return _map_block((x, mask, out), table, mapping, g, block, paint)


@formula
def rule_task(task: int, sizes: Any, moments: Panel, options: Panel, out: Panel, rule: Rule) -> int:
    """Write what `rule` gives for a strip of features, or NaN for one with no values."""
    features, report = sizes[0], NO_FAULT
    source, target = window(moments, 0, 8 * features, 8), window(out, 0, 8 * features, 8)
    for column in range(task * MAX_STRIP, min((task + 1) * MAX_STRIP, features), LANES):
        count = features - column
        m = Moments(*read_columns(source, column, count))
        center, scale = rule(m, one_column(options, 0))
        if not all_of_first(count, is_usable(m, center, scale)):
            report = UNUSABLE
        seen = m.weight > 0.0
        write_columns(target, column, count, (where(seen, center, NAN), where(seen, scale, NAN)))
    return report
