"""Vector loads and stores on a matrix: a two-dimensional view of raw memory.

A matrix's element type and spacing are part of its Numba type, so one kernel source serves
every dtype, byte order and stride. Nothing here checks bounds. Lanes past `count` are neither
read nor written, and load as NaN, which statistics skip.
"""

import enum
import functools
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from fastnorm.core.dtypes import FLOAT64, exact_float, is_float, overflow_limit
from fastnorm.core.numba_internals import cgutils
from fastnorm.core.types import DType
from fastnorm.formulas.codec import I32, I64, Builder, Codec, Value, call_llvm
from .vector import HAS_HALF, HAS_MASKS, LANES, primitive, shuffle, splat, vector_of, vector_type

type Matrix = Any  # a value of MatrixType, inside a kernel
_INDEX = types.intp


class Spacing(enum.Enum):
    """How the elements of a row lie in memory."""

    DENSE = enum.auto()
    STRIDED = enum.auto()
    LISTED = enum.auto()  # a row is one vector, and its step the address of the lanes' offsets
    REPEATED = enum.auto()  # one element serves the whole row
    ZEROS = enum.auto()  # there is no memory: an absent mask
    ONES = enum.auto()  # likewise: absent weights


class MatrixType(types.Type):
    """It loads as vectors of the type `real`.

    `rows` is set only for per-feature fields, `every` for a stride of a few elements, and
    `packed` for short rows of that length which follow one another.
    """

    def __init__(
        self,
        element: DType,
        spacing: Spacing,
        rows: int = 0,
        every: int = 0,
        real: DType = FLOAT64,
        packed: int = 0,
    ) -> None:
        super().__init__(f"matrix{element.str, spacing.name, rows, every, real.name, packed}")
        self.element, self.spacing, self.rows, self.every = element, spacing, rows, every
        self.real, self.vector, self.packed = real, vector_type(real), packed
        self.absent = spacing in (Spacing.ZEROS, Spacing.ONES)


matrix_type = functools.cache(MatrixType)  # making a Numba type is slow
NO_MASK, NO_WEIGHTS = MatrixType(FLOAT64, Spacing.ZEROS), MatrixType(FLOAT64, Spacing.ONES)


@register_model(MatrixType)
class _MatrixModel(models.StructModel):
    def __init__(self, manager: Any, matrix: MatrixType) -> None:
        members = [("origin", types.voidptr), ("row_step", _INDEX), ("column_step", _INDEX)]
        super().__init__(manager, matrix, members)


def make_matrix(builder: Builder, origin: Value, row_step: Value, column_step: Value) -> Value:
    return cgutils.make_anonymous_struct(builder, [origin, row_step, column_step])


def _address(builder: Builder, kind: MatrixType, matrix: Value, row: Value, column: Value) -> Value:
    origin, row_step, column_step = cgutils.unpack_tuple(builder, matrix, 3)
    if kind.spacing is Spacing.DENSE:
        column_step = I64(kind.element.itemsize)
    offset = builder.add(builder.mul(row, row_step), builder.mul(column, column_step))
    return builder.gep(origin, [offset])


def _whole_or_part(
    builder: Builder, count: Value, whole: Callable[[], Value], part: Callable[[Value], Value]
) -> Value:
    """Branch to a plain access, or to one masked to the first `count` lanes."""
    is_whole = builder.icmp_signed(">=", count, I64(LANES))
    with builder.if_else(is_whole, likely=True) as (then, otherwise):
        with then:
            first = whole(), builder.block
        with otherwise:
            limit = splat(builder, builder.trunc(count, I32))
            active = builder.icmp_signed("<", vector_of(I32)(list(range(LANES))), limit)
            second = part(active), builder.block
    if first[0] is None:
        return None
    result = builder.phi(first[0].type)
    result.add_incoming(*first)
    result.add_incoming(*second)
    return result


class Access:
    """Emits the instructions that reach the lanes starting at one element of a matrix."""

    def __init__(self, builder: Builder, kind: MatrixType, matrix: Value, *at: Value) -> None:
        self.builder, self.kind = builder, kind
        self.start = _address(builder, kind, matrix, *at)
        self.step = builder.extract_value(matrix, 2)
        self.codec = Codec(builder, kind.element, LANES, HAS_HALF)
        self.bits = self.codec.bits
        self.dense, self.vector = kind.spacing is Spacing.DENSE, vector_of(kind.vector.element)

    def _pointer(self, lane: int, to: ir.Type) -> Value:
        builder = self.builder
        if self.kind.spacing is Spacing.LISTED:
            entry = builder.add(self.step, I64(8 * lane))
            offset = builder.load(builder.inttoptr(entry, I64.as_pointer()))
        else:
            offset = builder.mul(self.step, I64(lane))
        return builder.bitcast(builder.gep(self.start, [offset]), to.as_pointer())

    def _masked(self, operation: str) -> tuple[str, Value]:
        """The name of LLVM's masked instruction for dense lanes, and its address operand."""
        return f"llvm.masked.{operation}.v{LANES}{self.bits.element}.p0", self._pointer(
            0, self.bits
        )

    def _lanes_up_to(self, count: Value, visit: Callable[[int], None]) -> None:
        """One at a time, which for strided lanes is far quicker than a masked gather or scatter."""
        builder = self.builder
        done = builder.append_basic_block()
        for lane in range(LANES - 1):
            wanted = builder.append_basic_block()
            builder.cbranch(builder.icmp_signed(">", count, I64(lane)), wanted, done)
            builder.position_at_end(wanted)
            visit(lane)
        builder.branch(done)
        builder.position_at_end(done)

    def load_bits(self) -> Value:
        """A whole vector, as it is stored."""
        builder = self.builder
        if self.dense:
            bits = builder.load(self._pointer(0, self.bits), align=1)
        elif every := self.kind.every:
            # Two overlapping loads of a power of two cover the span, and nothing beyond it.
            span, half = (LANES - 1) * every + 1, LANES * (1 if every == 2 else 2)
            start = builder.bitcast(self.start, self.bits.element.as_pointer())
            pointer = ir.VectorType(self.bits.element, half).as_pointer()
            ends = (
                builder.bitcast(builder.gep(start, [I64(i)]), pointer) for i in (0, span - half)
            )
            picks = [at if at < half else at + 2 * half - span for at in range(0, span, every)]
            halves = (builder.load(end, align=1) for end in ends)
            bits = builder.shuffle_vector(*halves, vector_of(I32)(picks))
        elif self.kind.spacing is Spacing.REPEATED:
            bits = splat(builder, builder.load(self._pointer(0, self.bits.element), align=1))
        else:
            bits = self.bits(ir.Undefined)
            for lane in range(LANES):
                element = builder.load(self._pointer(lane, self.bits.element), align=1)
                bits = builder.insert_element(bits, element, I32(lane))
        return bits

    def _load_whole(self) -> Value:
        return self.codec.decode(self.load_bits(), self.kind.real)

    def _load_part(self, count: Value, active: Value) -> Value:
        builder = self.builder
        if self.dense:
            name, address = self._masked("load")
            bits = call_llvm(builder, name, self.bits, address, I32(1), active, self.bits(None))
        else:
            so_far = cgutils.alloca_once_value(builder, self.bits(None))

            def insert(lane: int) -> None:
                element = builder.load(self._pointer(lane, self.bits.element), align=1)
                builder.store(
                    builder.insert_element(builder.load(so_far), element, I32(lane)), so_far
                )

            self._lanes_up_to(count, insert)
            bits = builder.load(so_far)
        value = self.codec.decode(bits, self.kind.real)
        return self.builder.select(active, value, self.vector(math.nan))

    def load(self, count: Value) -> Value:
        if self.kind.absent:
            return self.vector(float(self.kind.spacing is Spacing.ONES))
        if self.kind.spacing is Spacing.REPEATED:
            return self._load_whole()
        return _whole_or_part(
            self.builder, count, self._load_whole, functools.partial(self._load_part, count)
        )

    def store(self, count: Value, value: Value) -> None:
        builder = self.builder
        bits = self.codec.encode(value)

        def one(lane: int) -> None:
            element = builder.extract_element(bits, I32(lane))
            builder.store(element, self._pointer(lane, element.type), align=1)

        def whole() -> None:
            if self.dense:
                builder.store(bits, self._pointer(0, self.bits), align=1)
            else:
                for lane in range(LANES):
                    one(lane)

        def part(active: Value) -> None:
            if not self.dense:
                return self._lanes_up_to(count, one)
            if not HAS_MASKS:
                return self._store_in_pieces(count, bits)
            name, address = self._masked("store")
            call_llvm(builder, name, ir.VoidType(), bits, address, I32(1), active)

        _whole_or_part(builder, count, whole, part)

    def _store_in_pieces(self, count: Value, bits: Value) -> None:
        """The first half if it is wanted whole, then likewise within the half that is left."""
        builder, size, done = self.builder, LANES // 2, I64(0)
        while size:
            low, high = (shuffle(builder, bits, list(range(at, at + size))) for at in (0, size))
            wanted = builder.icmp_signed(">=", count, builder.add(done, I64(size)))
            with builder.if_then(wanted):
                at = builder.gep(self._pointer(0, low.type.element), [done])
                builder.store(low, builder.bitcast(at, low.type.as_pointer()), align=1)
            bits = builder.select(wanted, high, low)
            done, size = builder.select(wanted, builder.add(done, I64(size)), done), size // 2


@intrinsic
def view_at(_: Any, kind: Any, offset: Any, row_step: Any, column_step: Any) -> Any:
    """A matrix that starts `offset` bytes into another, with new steps in bytes."""

    def emit(builder: Builder, matrix: Value, offset: Value, *steps: Value) -> Value:
        return make_matrix(builder, builder.gep(builder.extract_value(matrix, 0), [offset]), *steps)

    return primitive(kind(kind, _INDEX, _INDEX, _INDEX), emit)


@intrinsic
def transposed(_: Any, kind: Any) -> Any:
    def emit(builder: Builder, matrix: Value) -> Value:
        origin, row_step, column_step = cgutils.unpack_tuple(builder, matrix, 3)
        return make_matrix(builder, origin, column_step, row_step)

    return primitive(MatrixType(kind.element, Spacing.STRIDED, real=kind.real)(kind), emit)


def _loading_as(kind: MatrixType, real: DType) -> Any:
    other = MatrixType(kind.element, kind.spacing, kind.rows, kind.every, real)
    return primitive(other(kind), lambda _, matrix: matrix)


@intrinsic
def in_float64(_: Any, kind: Any) -> Any:
    """The same matrix, whatever type it loaded as."""
    return _loading_as(kind, FLOAT64)


@intrinsic
def in_exact_float(_: Any, kind: Any) -> Any:
    """Likewise, in the narrowest type that holds its values."""
    return _loading_as(kind, exact_float(kind.element))


@intrinsic
def zero_of(_: Any, kind: Any) -> Any:
    """A constant: zeros of the type that a matrix loads as."""
    return primitive(kind.vector(kind), lambda *_: vector_of(kind.vector.element)(0.0))


@intrinsic
def load(_: Any, kind: Any, row: Any, column: Any, count: Any) -> Any:
    def emit(builder: Builder, matrix: Value, row: Value, column: Value, count: Value) -> Value:
        return Access(builder, kind, matrix, row, column).load(count)

    return primitive(kind.vector(kind, _INDEX, _INDEX, _INDEX), emit)


@intrinsic
def store(_: Any, kind: Any, row: Any, column: Any, count: Any, value: Any) -> Any:
    def emit(builder: Builder, matrix: Value, row: Value, column: Value, *rest: Value) -> None:
        Access(builder, kind, matrix, row, column).store(*rest)

    return primitive(types.void(kind, _INDEX, _INDEX, _INDEX, value), emit)


@intrinsic
def address_of(_: Any, kind: Any, row: Any, column: Any) -> Any:
    def emit(builder: Builder, matrix: Value, row: Value, column: Value) -> Value:
        return builder.ptrtoint(_address(builder, kind, matrix, row, column), I64)

    return primitive(types.int64(kind, _INDEX, _INDEX), emit)


@intrinsic
def prefetch(_: Any, kind: Any, row: Any, column: Any) -> Any:
    """Ask for a vector's cache lines. Any address will do: a prefetch never faults."""

    def emit(builder: Builder, matrix: Value, row: Value, column: Value) -> None:
        start = _address(builder, kind, matrix, row, column)
        for line in range(0, LANES * kind.element.itemsize, 64):
            hints = I32(0), I32(3), I32(1)  # to read, into every cache level, as data
            address = builder.gep(start, [I64(line)])
            call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)

    return primitive(types.void(kind, _INDEX, _INDEX), emit)


@intrinsic
def is_absent(_: Any, kind: Any) -> Any:
    """A constant: whether a mask or weights were not given."""
    return primitive(types.boolean(kind), lambda *_: ir.IntType(1)(kind.absent))


@intrinsic
def is_listed(_: Any, kind: Any) -> Any:
    """A constant."""
    return primitive(types.boolean(kind), lambda *_: ir.IntType(1)(kind.spacing is Spacing.LISTED))


@intrinsic
def overflow_limit_of(_: Any, kind: Any) -> Any:
    """A constant: the magnitude from which a value would be stored as infinity."""
    limit = overflow_limit(kind.element) if kind.real == FLOAT64 else math.inf
    return primitive(kind.vector(kind), lambda *_: vector_of(kind.vector.element)(limit))


@intrinsic
def may_have_nan(_: Any, kind: Any) -> Any:
    """A constant: whether a matrix holds floats."""
    return primitive(types.boolean(kind), lambda *_: ir.IntType(1)(is_float(kind.element)))


@intrinsic
def itemsize_of(_: Any, kind: Any) -> Any:
    """A constant."""
    return primitive(_INDEX(kind), lambda *_: I64(kind.element.itemsize))
