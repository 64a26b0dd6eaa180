"""Conversion, in registers, between float64 lanes and the bits of each stored type."""

from llvmlite import ir

from fastnorm.cpu.lanes import (
    CPU_FEATURES,
    CPU_TRIPLE,
    F64,
    I32,
    I64,
    LANES,
    Builder,
    Value,
    call_llvm,
    vector_of,
)
from fastnorm.dtypes import BFLOAT16, DType

_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: F64}
# Elsewhere LLVM would call a library routine that Numba does not link.
_CONVERTS_HALF = "+f16c" in CPU_FEATURES or CPU_TRIPLE.startswith(("aarch64", "arm64"))
_WORDS, _REALS = vector_of(I64), vector_of(F64)


def bits_type(dtype: DType) -> ir.IntType:
    return ir.IntType(8 * dtype.itemsize)


def decode(builder: Builder, bits: Value, dtype: DType) -> Value:
    bits = _in_native_order(builder, bits, dtype)
    if dtype.kind == "b":
        return builder.uitofp(builder.icmp_unsigned("!=", bits, bits.type(None)), _REALS)
    if dtype.kind in "iu":
        return (builder.sitofp if dtype.kind == "i" else builder.uitofp)(bits, _REALS)
    if dtype == BFLOAT16:
        bits = builder.shl(builder.zext(bits, vector_of(I32)), vector_of(I32)(16))
    elif dtype.itemsize == 2 and not _CONVERTS_HALF:
        return _widen_half(builder, bits)
    value = builder.bitcast(bits, vector_of(_FLOATS[bits.type.element.width // 8]))
    return builder.fpext(value, _REALS)


def encode(builder: Builder, value: Value, dtype: DType) -> Value:
    if dtype == BFLOAT16:
        bits = _narrow(builder, value, fraction=7)
    elif dtype.itemsize == 2 and not _CONVERTS_HALF:
        bits = _narrow(builder, value, fraction=10)
    else:
        if dtype.itemsize == 2:
            value = builder.fptrunc(_round_to_odd(builder, value), vector_of(_FLOATS[4]))
        value = builder.fptrunc(value, vector_of(_FLOATS[dtype.itemsize]))
        bits = builder.bitcast(value, vector_of(bits_type(dtype)))
    return _in_native_order(builder, bits, dtype)


def _in_native_order(builder: Builder, bits: Value, dtype: DType) -> Value:
    if dtype.isnative:
        return bits
    return call_llvm(builder, f"llvm.bswap.v{LANES}{bits.type.element}", bits.type, bits)


def _round_to_odd(builder: Builder, value: Value) -> Value:
    """Cut to float32's precision with a sticky bit, so that the next rounding is the only one."""
    dropped = _WORDS(2**29 - 1)
    bits = builder.bitcast(value, _WORDS)
    bits = builder.or_(bits, builder.add(builder.and_(bits, dropped), dropped))
    return builder.bitcast(builder.and_(bits, builder.not_(dropped)), _REALS)


def _widen_half(builder: Builder, half: Value) -> Value:
    """Move the fields into place, then correct the exponent's bias by multiplying."""
    sign_and_fields = _WORDS(-(2**63) + (0x7FFF << 42))
    bits = builder.and_(builder.shl(builder.sext(half, _WORDS), _WORDS(42)), sign_and_fields)
    exponent = _WORDS(0x7C00 << 42)
    special = builder.icmp_unsigned("==", builder.and_(bits, exponent), exponent)
    bits = builder.select(special, builder.or_(bits, _WORDS(0x7FF << 52)), bits)
    return builder.fmul(builder.bitcast(bits, _REALS), _REALS(2.0 ** (1023 - 15)))


def _narrow(builder: Builder, value: Value, fraction: int) -> Value:
    """The nearest 16-bit float with so many fraction bits, ties to even."""
    dropped, bias = 52 - fraction, 2 ** (14 - fraction) - 1
    infinity = _WORDS(0x8000 - 2**fraction)
    rebiased = builder.bitcast(builder.fmul(value, _REALS(2.0 ** (bias - 1023))), _WORDS)
    bits = builder.and_(rebiased, _WORDS(2**63 - 1))
    odd = builder.and_(builder.lshr(bits, _WORDS(dropped)), _WORDS(1))
    bits = builder.add(bits, builder.add(odd, _WORDS(2 ** (dropped - 1) - 1)))
    bits = builder.lshr(bits, _WORDS(dropped))
    bits = builder.select(builder.icmp_unsigned("<", bits, infinity), bits, infinity)
    bits = builder.select(builder.fcmp_unordered("uno", value, value), _WORDS(0x7FFF), bits)
    sign = builder.and_(builder.lshr(rebiased, _WORDS(48)), _WORDS(0x8000))
    return builder.trunc(builder.or_(bits, sign), vector_of(ir.IntType(16)))
