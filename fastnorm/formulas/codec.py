"""LLVM code that converts, in registers, between numbers and the bits of each stored type."""

from typing import Any

from llvmlite import ir

from fastnorm.core.dtypes import BFLOAT16, FLOAT64
from fastnorm.core.numba_internals import cgutils
from fastnorm.core.types import DType

type Value = Any  # an LLVM value
type Builder = Any

I32, I64, F32, F64 = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
_FLOATS = {2: ir.HalfType(), 4: F32, 8: F64}


def llvm_type(dtype: DType) -> ir.Type:
    return _FLOATS[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)


def call_llvm(builder: Builder, name: str, result: ir.Type, *arguments: Value) -> Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


class Codec:
    """For vectors of `count` elements. `has_half` says whether the target converts float16."""

    def __init__(self, builder: Builder, dtype: DType, count: int, has_half: bool) -> None:
        self.builder, self.dtype, self.count = builder, dtype, count
        self.bits = self._vector(ir.IntType(8 * dtype.itemsize))
        self._words, self._reals = self._vector(I64), self._vector(F64)
        self._by_hand = dtype.itemsize == 2 and not has_half

    def _vector(self, element: ir.Type) -> ir.VectorType:
        return ir.VectorType(element, self.count)

    def decode(self, bits: Value, to: DType = FLOAT64) -> Value:
        """As float64, or as another type that holds every value."""
        builder, kind, result = self.builder, self.dtype.kind, self._vector(llvm_type(to))
        bits = self._in_native_order(bits)
        if kind == "b":
            bits = builder.icmp_unsigned("!=", bits, bits.type(None))
        if kind in "biu" and to.kind == "i":
            return (builder.sext if kind == "i" else builder.zext)(bits, result)
        if kind in "biu":
            return (builder.sitofp if kind == "i" else builder.uitofp)(bits, result)
        if self.dtype == BFLOAT16:
            bits = builder.shl(builder.zext(bits, self._vector(I32)), self._vector(I32)(16))
        elif self._by_hand:
            return builder.fptrunc(self._widen_half(bits), result)
        stored = self._vector(_FLOATS[bits.type.element.width // 8])
        return builder.fpext(builder.bitcast(bits, stored), result)

    def encode(self, value: Value) -> Value:
        """From float64 or float32."""
        builder, size = self.builder, self.dtype.itemsize
        value = value if size == 4 else builder.fpext(value, self._reals)
        if self.dtype == BFLOAT16:
            return self._narrow(value, fraction=7)
        if self._by_hand:
            return self._in_native_order(self._narrow(value, fraction=10))
        if size == 2:
            value = builder.fptrunc(self._round_to_odd(value), self._vector(_FLOATS[4]))
        value = builder.fptrunc(value, self._vector(_FLOATS[size]))
        return self._in_native_order(builder.bitcast(value, self.bits))

    def _in_native_order(self, bits: Value) -> Value:
        if self.dtype.isnative:
            return bits
        name = f"llvm.bswap.v{self.count}{self.bits.element}"
        return call_llvm(self.builder, name, self.bits, bits)

    def _round_to_odd(self, value: Value) -> Value:
        """Cut to float32's precision with a sticky bit, so the next rounding is the only one."""
        builder, dropped = self.builder, self._words(2**29 - 1)
        bits = builder.bitcast(value, self._words)
        bits = builder.or_(bits, builder.add(builder.and_(bits, dropped), dropped))
        return builder.bitcast(builder.and_(bits, builder.not_(dropped)), self._reals)

    def _widen_half(self, half: Value) -> Value:
        """Move the fields into place, then correct the exponent's bias by multiplying."""
        builder, words = self.builder, self._words
        sign_and_fields, exponent = words(-(2**63) + (0x7FFF << 42)), words(0x7C00 << 42)
        bits = builder.and_(builder.shl(builder.sext(half, words), words(42)), sign_and_fields)
        special = builder.icmp_unsigned("==", builder.and_(bits, exponent), exponent)
        bits = builder.select(special, builder.or_(bits, words(0x7FF << 52)), bits)
        return builder.fmul(builder.bitcast(bits, self._reals), self._reals(2.0 ** (1023 - 15)))

    def _narrow(self, value: Value, fraction: int) -> Value:
        """The nearest 16-bit float with so many fraction bits, ties to even."""
        builder, words = self.builder, self._words
        dropped, bias = 52 - fraction, 2 ** (14 - fraction) - 1
        infinity = words(0x8000 - 2**fraction)
        rebiased = builder.bitcast(builder.fmul(value, self._reals(2.0 ** (bias - 1023))), words)
        bits = builder.and_(rebiased, words(2**63 - 1))
        odd = builder.and_(builder.lshr(bits, words(dropped)), words(1))
        bits = builder.add(bits, builder.add(odd, words(2 ** (dropped - 1) - 1)))
        bits = builder.lshr(bits, words(dropped))
        bits = builder.select(builder.icmp_unsigned("<", bits, infinity), bits, infinity)
        bits = builder.select(builder.fcmp_unordered("uno", value, value), words(0x7FFF), bits)
        sign = builder.and_(builder.lshr(rebiased, words(48)), words(0x8000))
        return builder.trunc(builder.or_(bits, sign), self.bits)
