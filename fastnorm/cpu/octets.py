"""Sums of plain uint8 in integers, which are exact and take a third of the instructions."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastnorm.cpu.lanes import primitive, reals, vector_of
from fastnorm.cpu.panels import Access, Spacing
from fastnorm.formulas.elements import F64, I32, Builder, Value


def _plain(source: Any) -> bool:
    x, mask, weights = source[:3]
    absent = mask.spacing is Spacing.ZEROS and weights.spacing is Spacing.ONES
    return bool(absent and x.element == np.uint8 and x.spacing is Spacing.DENSE)


@intrinsic
def are_plain_bytes(_: Any, source: Any) -> Any:
    """A constant: whether the source is dense uint8 with no mask or weights."""
    return primitive(types.boolean(source), lambda *_: ir.IntType(1)(_plain(source)))


@intrinsic
def sum_bytes(_: Any, source: Any, row: Any, column: Any, rows: Any) -> Any:
    """The sum, sum of squares, minimum and maximum down one vector of plain bytes."""

    def emit(builder: Builder, panels: Value, row: Value, column: Value, rows: Value) -> Value:
        if not _plain(source):
            return cgutils.pack_array(builder, [vector_of(F64)(ir.Undefined)] * 4)
        words, octets = vector_of(I32), vector_of(ir.IntType(8))
        cells = [
            cgutils.alloca_once_value(builder, v)
            for v in (words(0), words(0), octets(255), octets(0))
        ]
        with cgutils.for_range(builder, rows) as loop:
            at = builder.extract_value(panels, 0), builder.add(row, loop.index), column
            x = Access(builder, source[0], *at).load_bits()
            wide, (linear, square, low, high) = builder.zext(x, words), map(builder.load, cells)
            updated = (
                builder.add(linear, wide),
                builder.add(square, builder.mul(wide, wide)),
                builder.select(builder.icmp_unsigned("<", x, low), x, low),
                builder.select(builder.icmp_unsigned(">", x, high), x, high),
            )
            for value, cell in zip(updated, cells, strict=True):
                builder.store(value, cell)
        totals = [builder.uitofp(builder.load(cell), vector_of(F64)) for cell in cells]
        return cgutils.pack_array(builder, totals)

    return primitive(types.UniTuple(reals, 4)(source, types.intp, types.intp, types.intp), emit)
