"""Sums of uint8 in integers, which are exact and take a third of the instructions."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastnorm.core.numba_internals import cgutils
from fastnorm.formulas.codec import F64, I32, I64, Builder, Value
from .memory import Access, Spacing
from .vector import LANES, primitive, reals, shuffle, vector_of


def _is_dense_uint8(kind: Any) -> bool:
    return bool(kind.element == np.uint8 and kind.spacing is Spacing.DENSE)


@intrinsic
def is_dense_uint8(_: Any, kind: Any) -> Any:
    """A constant."""
    return primitive(types.boolean(kind), lambda *_: ir.IntType(1)(_is_dense_uint8(kind)))


@intrinsic
def sum_uint8(_: Any, kind: Any, row: Any, column: Any, rows: Any) -> Any:
    """The sum, sum of squares, minimum and maximum down one vector of at most 512 rows.

    Rows are interleaved in pairs, whose squares x86 adds up in one instruction.
    """
    narrow, halves = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (8, 16))
    words, pairs = vector_of(I32), [i // 2 + i % 2 * LANES for i in range(2 * LANES)]

    def emit(builder: Builder, x: Value, row: Value, column: Value, rows: Value) -> Value:
        if not _is_dense_uint8(kind):
            return cgutils.pack_array(builder, [vector_of(F64)(ir.Undefined)] * 4)
        starts = halves(0), words(0), narrow(255), narrow(0)
        cells = [cgutils.alloca_once_value(builder, start) for start in starts]

        def row_at(index: Value) -> Value:
            at = x, builder.add(row, index), column
            return Access(builder, kind, *at).load_bits()

        def paired(a: Value, b: Value) -> Value:
            return builder.shuffle_vector(a, b, ir.VectorType(I32, 2 * LANES)(pairs))

        def apart(vector: Value) -> list[Value]:
            return [shuffle(builder, vector, list(range(i, 2 * LANES, 2))) for i in (0, 1)]

        def pick(symbol: str, a: Value, b: Value) -> Value:
            return builder.select(builder.icmp_unsigned(symbol, a, b), a, b)

        def take(summed: Value, compared: Value) -> None:
            linear, square, low, high = map(builder.load, cells)
            short = builder.zext(summed, halves)
            wide = builder.sext(short, ir.VectorType(I32, 2 * LANES))
            updated = (
                builder.add(linear, short),
                builder.add(square, builder.add(*apart(builder.mul(wide, wide)))),
                pick("<", compared, low),
                pick(">", compared, high),
            )
            for value, cell in zip(updated, cells, strict=True):
                builder.store(value, cell)

        with cgutils.for_range(builder, builder.lshr(rows, I64(1))) as loop:
            even = builder.shl(loop.index, I64(1))
            both = paired(row_at(even), row_at(builder.add(even, I64(1))))
            take(both, both)
        with builder.if_then(builder.trunc(rows, ir.IntType(1))):
            last = row_at(builder.sub(rows, I64(1)))
            take(paired(last, last.type(0)), paired(last, last))
        linear, square, low, high = map(builder.load, cells)
        linear = builder.add(*(builder.zext(half, words) for half in apart(linear)))
        totals = linear, square, pick("<", *apart(low)), pick(">", *apart(high))
        return cgutils.pack_array(builder, [builder.uitofp(t, vector_of(F64)) for t in totals])

    return primitive(types.UniTuple(reals, 4)(kind, types.intp, types.intp, types.intp), emit)
