"""What PTX's register instructions compute, for many threads at once.

Each takes the instruction and its inputs, which have the types that `input_types` gives.
"""

import functools
import operator

import numba
import numpy as np
from numba.extending import intrinsic


@functools.cache
def numpy_type(name):
    if name == "pred":
        return np.dtype(bool)
    return np.dtype({"s": "i", "b": "u"}.get(name[0], name[0]) + str(int(name[1:]) // 8))


def _doubled(name):
    return f"{name[0]}{2 * int(name[1:])}"


def input_types(instruction):
    own = instruction.types[-1]
    special = {
        "shl": (own, "u32"),
        "shr": (own, "u32"),
        "selp": (own, own, "pred"),
        "bfe": (own, "u32", "u32"),
        "bfi": (own, own, "u32", "u32"),
    }
    if instruction.name == "mad" and "wide" in instruction.modifiers:
        return own, own, _doubled(own)
    return special.get(instruction.name, (own,) * 3)


@intrinsic
def _fused(_, a, b, c):
    return a(a, b, c), lambda _, builder, __, values: builder.fma(*values)


_fma = numba.vectorize(["f4(f4, f4, f4)", "f8(f8, f8, f8)"])(lambda a, b, c: _fused(a, b, c))


def _exactly(operation, *values):
    """With Python's integers, which cannot overflow."""
    results = operation(*(each.astype(object) for each in values))
    return (results % 2**64).astype(np.uint64).astype(values[0].dtype)


def _multiply(instruction, a, b):
    if "wide" in instruction.modifiers:
        return a.astype(numpy_type(_doubled(instruction.types[-1]))) * b
    if "hi" in instruction.modifiers:
        return _exactly(lambda a, b, bits=8 * a.itemsize: a * b >> bits, a, b)
    return a * b


def _divide(_, a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _reciprocal(instruction, x):
    if "approx" not in instruction.modifiers or x.itemsize < 8:
        return 1 / x
    upper_half = np.uint64(2**64 - 2**32)  # all that this form reads and writes
    cut = (x.view(np.uint64) & upper_half).view(np.float64)
    return ((1 / cut).view(np.uint64) & upper_half).view(np.float64)


def _convert(instruction, x):
    target, rounding = numpy_type(instruction.types[0]), instruction.modifiers[0]
    if rounding in ("rz", "rm", "rp") or "sat" in instruction.modifiers:
        raise NotImplementedError(instruction)
    whole = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
    x = whole[rounding](x) if rounding in whole else x
    if x.dtype.kind != "f" or target.kind == "f":
        return x.astype(target)
    limits = np.iinfo(target)
    inside = np.maximum(np.nan_to_num(x), limits.min).astype(target)
    return np.where(x >= limits.max, target.type(limits.max), inside)


def _compare(instruction, a, b):
    test, unordered = instruction.modifiers[0], (a != a) | (b != b)
    if test in ("nan", "num"):
        return unordered == (test == "nan")
    name = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}.get(test, test[:2])
    return np.where(unordered, test.endswith("u"), getattr(operator, name)(a, b))


def _shift(direction, x, count):
    """NumPy, like PTX, shifts everything out once the count reaches the width."""
    return direction(x, np.minimum(count, 64).astype(x.dtype))


def _joined(low, high):
    return high.astype(np.uint64) << 32 | low


def _funnel_shift(instruction, low, high, count):
    count = count % 32 if "wrap" in instruction.modifiers else np.minimum(count, 32)
    count = 32 - count if "l" in instruction.modifiers else count
    return (_joined(low, high) >> count).astype(np.uint32)


def _permute_bytes(_, low, high, choices):
    result = np.zeros_like(low)
    for place in range(4):
        choice = choices >> 4 * place
        byte = (_joined(low, high) >> choice % 8 * 8).astype(np.uint8)
        byte = np.where(choice & 8, (byte >> 7) * 255, byte)  # which spreads its sign
        result |= byte.astype(np.uint32) << 8 * place
    return result


def _extract_bits(_, x, start, length):
    spare = 8 * x.itemsize - length
    return _shift(operator.rshift, _shift(operator.lshift, x, spare - start), spare)


def _insert_bits(_, field, x, start, length):
    mask = _shift(operator.lshift, _shift(operator.lshift, np.ones_like(x), length) - 1, start)
    return x & ~mask | _shift(operator.lshift, field, start) & mask


_PLAIN = {
    "add": np.add,
    "sub": np.subtract,
    "rem": np.fmod,
    "fma": _fma,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.fmin,
    "max": np.fmax,
    "sqrt": np.sqrt,
    "ex2": np.exp2,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": functools.partial(_shift, operator.lshift),
    "shr": functools.partial(_shift, operator.rshift),
    "copysign": lambda sign, size: np.copysign(size, sign),
    "selp": lambda if_true, if_false, condition: np.where(condition, if_true, if_false),
}
OPERATIONS = {
    **{name: lambda _, *values, f=function: f(*values) for name, function in _PLAIN.items()},
    "mov": lambda _, x: x,
    "cvta": lambda _, x: x,
    "mul": _multiply,
    "mad": lambda instruction, a, b, c: _multiply(instruction, a, b) + c,
    "div": _divide,
    "rcp": _reciprocal,
    "cvt": _convert,
    "setp": _compare,
    "shf": _funnel_shift,
    "prmt": _permute_bytes,
    "bfe": _extract_bits,
    "bfi": _insert_bits,
}
