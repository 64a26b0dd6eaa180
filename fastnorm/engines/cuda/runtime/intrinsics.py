"""What kernels do with raw addresses and warps, in LLVM."""

import functools
from typing import Any

from llvmlite import ir
from numba import typeof, types

from fastnorm.core import records
from fastnorm.core.dtypes import FLOAT64
from fastnorm.core.types import DType
from fastnorm.formulas.codec import I32, I64, Builder, Codec, Value
from .toolkit import cuda, intrinsic

_GLOBAL_MEMORY = 1  # NVVM's address space
device_function = cuda.jit(device=True, forceinline=True)


def _pointer(builder: Builder, address: Value, to: ir.Type) -> Value:
    return builder.inttoptr(address, to.as_pointer(_GLOBAL_MEMORY))


def _as_words(bits: ir.VectorType) -> tuple[ir.Type, int]:
    """The type that moves a vector in one instruction, and its alignment."""
    size = bits.count * bits.element.width // 8
    return (ir.VectorType(I32, size // 4) if size > 4 else ir.IntType(8 * size)), min(size, 16)


def _from_words(builder: Builder, words: Value, bits: ir.VectorType) -> Value:
    """A bitcast, spelt out for 16-bit elements, whose load NVVM would otherwise split."""
    if bits.element.width != 16 or bits.count < 4:
        return builder.bitcast(words, bits)
    vector = bits(ir.Undefined)
    for i in range(bits.count):
        half = builder.lshr(builder.extract_element(words, I32(i // 2)), I32(i % 2 * 16))
        vector = builder.insert_element(vector, builder.trunc(half, bits.element), I32(i))
    return vector


@functools.cache
def loader(dtype: DType, count: int, to: DType = FLOAT64) -> Any:
    """`load(address)`: `count` neighbouring elements, aligned as a whole, in the type `to`."""
    result = types.UniTuple(getattr(types, to.name), count)

    def emit(context: Any, builder: Builder, _: Any, arguments: list[Value]) -> Value:
        codec = Codec(builder, dtype, count, has_half=True)
        words, alignment = _as_words(codec.bits)
        raw = builder.load(_pointer(builder, arguments[0], words), align=alignment)
        vector = codec.decode(_from_words(builder, raw, codec.bits), to)
        values = [builder.extract_element(vector, I32(i)) for i in range(count)]
        return context.make_tuple(builder, result, values)

    return intrinsic(lambda _, address: (result(types.int64), emit))


@functools.cache
def storer(dtype: DType, count: int) -> Any:
    """`store(address, values)`: the reverse of a load, from a local array of floats."""

    def emit(context: Any, builder: Builder, signature: Any, arguments: list[Value]) -> None:
        codec = Codec(builder, dtype, count, has_half=True)
        values = context.make_array(signature.args[1])(context, builder, arguments[1]).data
        vector = ir.VectorType(values.type.pointee, count)(ir.Undefined)
        for i in range(count):
            value = builder.load(builder.gep(values, [I64(i)]))
            vector = builder.insert_element(vector, value, I32(i))
        words, alignment = _as_words(codec.bits)
        raw = builder.bitcast(codec.encode(vector), words)
        builder.store(raw, _pointer(builder, arguments[0], words), align=alignment)

    return intrinsic(lambda _, address, values: (types.void(types.int64, values), emit))


@functools.cache
def record_loader(kind: Any) -> Any:
    """`load(address, index)`: one named tuple from an array that `records.pack` made."""
    result = typeof(records.zeros(kind))

    def emit(context: Any, builder: Builder, _: Any, arguments: list[Value]) -> Value:
        first = _pointer(builder, arguments[0], context.get_value_type(result))
        return builder.load(builder.gep(first, [arguments[1]]))

    return intrinsic(lambda _, address, index: (result(types.int64, types.int64), emit))


@functools.cache
def viewer(dtype: DType) -> Any:
    """`view(address, length, step)`: a 1-D array whose elements are `step` bytes apart."""
    result = types.Array(getattr(types, dtype.name), 1, "A")

    def emit(context: Any, builder: Builder, _: Any, arguments: list[Value]) -> Value:
        address, length, step = arguments
        array = context.make_array(result)(context, builder)
        data = builder.inttoptr(address, array.data.type)
        layout = {"shape": [length], "strides": [step], "itemsize": I64(dtype.itemsize)}
        context.populate_array(array, data=data, meminfo=None, **layout)
        return array._getvalue()  # noqa: SLF001

    return intrinsic(lambda _, address, length, step: (result(*[types.int64] * 3), emit))


@intrinsic
def atomic_increment(_: Any, address: Any) -> Any:
    def emit(_: Any, builder: Builder, __: Any, arguments: list[Value]) -> Value:
        return builder.atomic_rmw("add", _pointer(builder, arguments[0], I64), I64(1), "monotonic")

    return types.int64(types.int64), emit


@intrinsic
def atomic_min(_: Any, address: Any, value: Any) -> Any:
    def emit(_: Any, builder: Builder, __: Any, arguments: list[Value]) -> None:
        builder.atomic_rmw("min", _pointer(builder, arguments[0], I64), arguments[1], "monotonic")

    return types.void(types.int64, types.int64), emit


@device_function
def swap_in_warp(value: float, bit: int) -> float:
    """The value of the thread whose number differs in `bit`. The whole warp must call."""
    return cuda.shfl_xor_sync(0xFFFFFFFF, value, bit)
