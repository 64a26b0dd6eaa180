"""Moving LANES rows of a matrix into and out of the lanes, so that a vector is a column.

The columns are `held` as the rows of another matrix. Each call moves up to LANES of them,
starting at `column`, for the first `rows` rows. The lanes of other rows load as NaN.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastnorm.formulas.codec import I32, I64, Builder, Value
from .memory import Access, MatrixType
from .vector import LANES, primitive

_INDEX = types.intp


def _pick(builder: Builder, a: Value, b: Value, picks: list[int]) -> Value:
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(picks))(picks))


def _transposed_square(builder: Builder, vectors: list[Value]) -> list[Value]:
    """Each round swaps one bit of the row's number with that bit of the column's."""
    bit = LANES
    while bit := bit // 2:
        low = [(i - bit + LANES) if i & bit else i for i in range(LANES)]
        high = [(i + LANES) if i & bit else i + bit for i in range(LANES)]
        vectors = [
            _pick(builder, vectors[i & ~bit], vectors[i | bit], high if i & bit else low)
            for i in range(LANES)
        ]
    return vectors


def _transposed_run(builder: Builder, vectors: list[Value], width: int) -> list[Value]:
    """The vectors hold a matrix that is `width` wide, row after row; the result, its transpose."""
    height, results = len(vectors) * LANES // width, []
    for start in range(0, len(vectors) * LANES, LANES):
        places = (at % height * width + at // height for at in range(start, start + LANES))
        sources, result = [divmod(place, LANES) for place in places], vectors[0]
        for index, vector in enumerate(vectors):
            picks = [LANES + at if own == index else i for i, (own, at) in enumerate(sources)]
            result = _pick(builder, result, vector, picks)
        results.append(result)
    return results


def _pieces(
    builder: Builder, kind: MatrixType, matrix: Value, rows: Value, column: Value, count: Value
) -> list[tuple[Access, Value]]:
    """Each vector of the matrix that is moved, and how many of its lanes."""
    if kind.packed:
        total, starts = builder.mul(rows, I64(kind.packed)), range(0, kind.packed * LANES, LANES)
        return [
            (Access(builder, kind, matrix, I64(0), at), builder.sub(total, at))
            for at in map(I64, starts)
        ]
    return [
        (
            Access(builder, kind, matrix, row, column),
            builder.select(builder.icmp_signed("<", row, rows), count, I64(0)),
        )
        for row in map(I64, range(LANES))
    ]


def _held_rows(builder: Builder, kind: MatrixType, held: Value, first: Value, count: int) -> Any:
    return [Access(builder, kind, held, builder.add(first, I64(i)), I64(0)) for i in range(count)]


@intrinsic
def load_columns(_: Any, room: Any, kind: Any, rows: Any, column: Any, count: Any) -> Any:
    def emit(builder: Builder, held: Value, x: Value, *place: Value) -> None:
        vectors = [access.load(lanes) for access, lanes in _pieces(builder, kind, x, *place)]
        if kind.packed:
            columns = _transposed_run(builder, vectors, kind.packed)
        else:
            columns = _transposed_square(builder, vectors)
        for i, access in enumerate(_held_rows(builder, room, held, place[1], len(columns))):
            access.store(I64(LANES), columns[i])

    return primitive(types.void(room, kind, _INDEX, _INDEX, _INDEX), emit)


@intrinsic
def store_columns(_: Any, room: Any, kind: Any, rows: Any, column: Any, count: Any) -> Any:
    def emit(builder: Builder, held: Value, out: Value, *place: Value) -> None:
        own = _held_rows(builder, room, held, place[1], kind.packed or LANES)
        columns = [access.load(I64(LANES)) for access in own]
        if kind.packed:
            vectors = _transposed_run(builder, columns, LANES)
        else:
            vectors = _transposed_square(builder, columns)
        for i, (access, lanes) in enumerate(_pieces(builder, kind, out, *place)):
            access.store(lanes, vectors[i])

    return primitive(types.void(room, kind, _INDEX, _INDEX, _INDEX), emit)


@intrinsic
def packed_length(_: Any, kind: Any) -> Any:
    """A constant: the length of a packed matrix's rows, or 0."""
    return primitive(_INDEX(kind), lambda *_: I64(kind.packed))
