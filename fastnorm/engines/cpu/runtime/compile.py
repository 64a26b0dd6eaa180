"""Turning a task function into machine code that Python calls with almost no overhead.

A task is `task(index, *arguments)` and returns the lowest address of a fault, or NO_FAULT.
It is compiled once for each set of argument types, and that one copy runs on one thread or on
many. Arrays arrive as bare addresses, so their rank, order and flags cause no recompilation.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastnorm.engines.cpu.runtime.cache import machine_code
from fastnorm.engines.cpu.simd.memory import PanelType, Spacing, make_panel
from fastnorm.engines.jobs import NO_FAULT
from fastnorm.formulas.codec import I64, Builder, Value

_SIGNATURE = types.int64(types.int64, types.int64, types.int64)
_Kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.py_object)

# Where a tuple keeps its items and an ndarray its data, as PyTuple_GET_ITEM and PyArray_DATA do.
_TUPLE_ITEMS = tuple.__basicsize__
_ARRAY_DATA = object.__basicsize__


def _unpacker(parameters: tuple[Any, ...]) -> Any:
    """An intrinsic that makes a task's arguments from the address of a tuple of arrays."""

    def read_word(builder: Builder, address: Value, offset: int) -> Value:
        return builder.load(builder.inttoptr(builder.add(address, I64(offset)), I64.as_pointer()))

    def argument(context: Any, builder: Builder, kind: Any, arrays: Value, index: int) -> Value:
        absent = isinstance(kind, PanelType) and kind.spacing in (Spacing.ZEROS, Spacing.ONES)
        if absent or isinstance(kind, types.Function | types.NoneType):
            return context.get_constant_null(kind)
        data = read_word(builder, read_word(builder, arrays, _TUPLE_ITEMS + 8 * index), _ARRAY_DATA)
        if isinstance(kind, PanelType):
            return make_panel(builder, builder.inttoptr(data, cgutils.voidptr_t), I64(8), I64(8))
        return builder.inttoptr(data, context.get_value_type(kind))

    @intrinsic
    def unpack(typing: Any, arrays: Any) -> Any:
        kinds = [typing.resolve_value_type(p) if _is_function(p) else p for p in parameters]

        def emit(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
            items = [argument(context, builder, k, values[0], i) for i, k in enumerate(kinds)]
            return context.make_tuple(builder, signature.return_type, items)

        return types.Tuple(kinds)(types.int64), emit

    return unpack


def _is_function(parameter: Any) -> bool:
    return not isinstance(parameter, types.Type)


@functools.cache
def compiled(task: Callable[..., int], *parameters: Any) -> Any:
    """`task` as a C function of (first task, end task, tuple of arrays), which frees the GIL.

    `parameters` are a panel or record type for each array, then any formulas the task takes.
    A table arrives as a single column; `window` gives any panel its real steps.
    """

    def build(name: str) -> Any:
        unpack = _unpacker(parameters)

        def run_tasks(first: int, end: int, arrays: int) -> int:
            fault = NO_FAULT
            for index in range(first, end):
                fault = min(fault, task(index, *unpack(arrays)))
            return fault

        run_tasks.__qualname__ = name
        return numba.cfunc(_SIGNATURE, error_model="numpy", _nrt=False)(run_tasks)

    parts = (f"{p.__module__}.{p.__name__}" if _is_function(p) else p for p in (task, *parameters))
    address = machine_code(" ".join(map(str, parts)), build)
    function: Any = _Kernel(address)
    function.address = address
    return function
