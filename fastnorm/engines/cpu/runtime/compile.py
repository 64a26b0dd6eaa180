"""Turning a task function into machine code that Python calls with almost no overhead.

A task is `task(index, *arguments)` and returns the lowest address of a fault, or NO_FAULT.
It is compiled once for each set of argument types, and that one copy runs on one thread or on
many. Arrays arrive as bare addresses, so their rank, order and flags cause no recompilation.
"""

import ctypes
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from fastnorm.core import numba_internals, records
from fastnorm.core.numba_internals import cgutils, compile_c_function
from fastnorm.engines import cache
from fastnorm.engines.faults import NO_FAULT
from fastnorm.formulas.codec import I64, Builder, Value
from fastnorm.formulas.ops import family
from ..simd.memory import MatrixType, make_matrix

_SIGNATURE = types.int64(*[types.int64] * 4)
_Kernel = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4, ctypes.py_object)
WORKER = types.uint32  # a parameter for the number of the thread, which picks its scratch memory

# Where a tuple keeps its items and an ndarray its data, as PyTuple_GET_ITEM and PyArray_DATA do.
_TUPLE_ITEMS = tuple.__basicsize__
_ARRAY_DATA = object.__basicsize__
_WORD = I64(8)


def _read_word(builder: Builder, address: Value, offset: int) -> Value:
    return builder.load(builder.inttoptr(builder.add(address, I64(offset)), I64.as_pointer()))


def _type_of(typing: Any, parameter: Any) -> Any:
    if isinstance(parameter, tuple):
        return types.BaseTuple.from_types([_type_of(typing, p) for p in parameter], type(parameter))
    if isinstance(parameter, np.dtype):
        return types.CPointer(types.uint8 if parameter.kind == "b" else numba.from_dtype(parameter))
    if isinstance(parameter, type):
        return numba.typeof(records.zeros(parameter))
    return parameter if isinstance(parameter, types.Type) else typing.resolve_value_type(parameter)


def _unpacker(parameters: tuple[Any, ...]) -> Any:
    """An intrinsic that makes a task's arguments from the address of a flat tuple of arrays."""

    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        items = itertools.count(_TUPLE_ITEMS, 8)

        def argument(parameter: Any, kind: Any) -> Value:
            if isinstance(parameter, tuple):
                return context.make_tuple(builder, kind, list(map(argument, parameter, kind)))
            if parameter is WORKER:
                return values[1]
            item = None if isinstance(kind, types.Function) else next(items)
            if item is None or kind == types.none or getattr(kind, "absent", False):
                return context.get_constant_null(kind)
            data = _read_word(builder, _read_word(builder, values[0], item), _ARRAY_DATA)
            if isinstance(kind, MatrixType):
                return make_matrix(builder, builder.inttoptr(data, cgutils.voidptr_t), _WORD, _WORD)
            value_type = context.get_value_type(kind)
            if isinstance(kind, types.BaseNamedTuple | types.Number):  # by value, for registers
                return builder.load(builder.inttoptr(data, value_type.as_pointer()))
            return builder.inttoptr(data, value_type)

        return argument(parameters, signature.return_type)

    return intrinsic(
        lambda typing, arrays, worker: (_type_of(typing, parameters)(types.int64, WORKER), emit)
    )


_loaded: dict[str, tuple[str, Any]] = {}  # symbols and their libraries, which this keeps alive


def machine_code(description: str, build: Callable[[str], Any], on_disk: bool = True) -> int:
    """The address of the C function that `description` identifies.

    If no cache has it, `build(name)` must compile it under that name.
    """
    name = f"kernel_{cache.digest(description)}"
    with numba_internals.compiler_lock:
        if name not in _loaded:
            if on_disk and (kept := cache.read(name)):
                symbol, library = kept[0], numba_internals.load_library(kept[1])
            else:
                symbol, library = build(name)
                if on_disk:
                    cache.write(name, (symbol, numba_internals.dump_library(library)))
            _loaded[name] = symbol, library
        symbol, library = _loaded[name]
        return numba_internals.address_in(library, symbol)


@functools.cache
def compiled(task: Callable[..., int], *parameters: Any) -> Any:
    """`task` as a C function of (worker, first task, end task, arrays), which frees the GIL.

    A parameter describes the next array: a dtype for a pointer, a class for a value that
    `records.pack` packed, or a Numba type. It may also be None, a formula, or a tuple of such,
    which the task gets as one argument. A matrix is one column until `view_at` gives it steps.
    """

    def build(name: str) -> Any:
        unpack = _unpacker(parameters)

        def run_tasks(worker: int, first: int, end: int, arrays: int) -> int:
            fault = NO_FAULT
            for index in range(first, end):
                fault = min(fault, task(index, *unpack(arrays, worker)))
            return fault

        run_tasks.__qualname__ = name
        return compile_c_function(run_tasks, _SIGNATURE, error_model="numpy")

    name = cache.lasting_name((task, *parameters))  # a closure is known only by its identity
    address = machine_code(name or repr((task, *parameters)), build, on_disk=bool(name))
    function: Any = _Kernel(address)
    function.address = address
    return function


@family
def constant(value: bool) -> Callable[[], bool]:
    """A parameter that a task calls for `value`, which is compiled in."""
    return lambda: value
