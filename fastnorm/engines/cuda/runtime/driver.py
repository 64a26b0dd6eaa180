"""Everything that depends on numba-cuda: its import, intrinsics, devices, streams and memory.

`simulator` has the same names for Numba's simulator.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from fastnorm.arrays.device import LEGACY_STREAM
from fastnorm.core import numba_internals, records
from fastnorm.core.types import DType, Ints
from fastnorm.formulas.codec import F64, I32, I64, Builder, Codec, Value

THREADS = 128  # in a block
_RESIDENT_BLOCKS = 3  # on a multiprocessor, which leaves each thread 168 registers
WARP = 32
TILE = 32  # the side of a block's square of a matrix product
_FEWEST_BLOCKS = 128  # Numba warns about smaller grids, and idle blocks cost next to nothing
_GLOBAL_MEMORY = 1  # NVVM's address space


@contextlib.contextmanager
def _numpy_that_numba_cuda_expects() -> Iterator[None]:
    """numba-cuda 0.30 uses two things that NumPy 2.5 removed or deprecated."""
    with warnings.catch_warnings(), contextlib.ExitStack() as undo:
        warnings.filterwarnings("ignore", ".*timedelta", DeprecationWarning)
        if not hasattr(np, "row_stack"):
            vars(np)["row_stack"] = np.vstack
            undo.callback(delattr, np, "row_stack")
        yield


with _numpy_that_numba_cuda_expects():
    import numba_cuda  # noqa: F401  (without it, `numba.cuda` is Numba's deprecated own)
    from numba import cuda, typeof, types
    from numba.cuda.cudadrv.driver import Stream, binding, driver
    from numba.cuda.extending import intrinsic

device_function = cuda.jit(device=True, forceinline=True)


def _structure(value: Any) -> Any:
    return tuple(map(_structure, value)) if isinstance(value, tuple) else type(value)


class Kernel:
    """A function of integers, floats and tuples of them, compiled at its first launch."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._dispatcher = cuda.jit(function, launch_bounds=(THREADS, _RESIDENT_BLOCKS))
        self._specialized: dict[Any, Any] = {}

    def specialize(self, arguments: tuple[Any, ...]) -> Any:
        with numba_internals.compiler_lock, _numpy_that_numba_cuda_expects():
            return self._dispatcher.specialize(*arguments)

    def launch(self, device: int, stream: int, blocks: int, *arguments: Any) -> None:
        key = device, _structure(arguments)  # far quicker than Numba's own typing of tuples
        if key not in self._specialized:
            self._specialized[key] = self.specialize(arguments)
        grid = max(blocks, _FEWEST_BLOCKS)
        self._specialized[key][grid, THREADS, _wrapped(device, stream)](*arguments)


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
def loader(dtype: DType, count: int) -> Any:
    """`load(address)`: `count` neighbouring elements, aligned as a whole, as float64."""
    result = types.UniTuple(types.float64, count)

    def emit(context: Any, builder: Builder, _: Any, arguments: list[Value]) -> Value:
        codec = Codec(builder, dtype, count, has_half=True)
        words, alignment = _as_words(codec.bits)
        raw = builder.load(_pointer(builder, arguments[0], words), align=alignment)
        vector = codec.decode(_from_words(builder, raw, codec.bits))
        values = [builder.extract_element(vector, I32(i)) for i in range(count)]
        return context.make_tuple(builder, result, values)

    return intrinsic(lambda _, address: (result(types.int64), emit))


@functools.cache
def storer(dtype: DType, count: int) -> Any:
    """`store(address, values)`: the reverse of a load, from a local array."""

    def emit(context: Any, builder: Builder, signature: Any, arguments: list[Value]) -> None:
        codec = Codec(builder, dtype, count, has_half=True)
        values = context.make_array(signature.args[1])(context, builder, arguments[1]).data
        vector = ir.VectorType(F64, count)(ir.Undefined)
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


def unavailable() -> str | None:
    """Why no GPU can be used, if none can."""
    if cuda.is_available():
        return None
    with contextlib.suppress(cuda.CudaSupportError):
        if driver.is_available:
            return (
                "the compiler library NVVM is missing; install numba-cuda[cu12] or numba-cuda[cu13]"
            )
    return "no NVIDIA driver and GPU were found"


@functools.cache
def _context(device: int) -> Any:
    with cuda.gpus[device]:
        return driver.cuCtxGetCurrent()


@contextlib.contextmanager
def on_device(device: int) -> Iterator[None]:
    """Make `device` current, as everything below needs.

    Numba's own way loses the caller's context when it first meets a device.
    """
    callers = driver.cuCtxGetCurrent()
    try:
        driver.cuCtxSetCurrent(_context(device))
        yield
    finally:
        driver.cuCtxSetCurrent(callers)


def current_device() -> int:
    return int(cuda.get_current_device().id)


def device_of(address: int) -> int:
    cuda.current_context()
    ordinal = binding.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(driver.cuPointerGetAttribute(ordinal, binding.CUdeviceptr(address)))


@functools.cache
def multiprocessors(device: int) -> int:
    return int(cuda.gpus[device].MULTIPROCESSOR_COUNT)


def describe(device: int) -> str:
    gpu = cuda.gpus[device]
    major, minor = gpu.compute_capability
    return f"{gpu.name}, compute capability {major}.{minor}"


@functools.lru_cache(maxsize=64)
def _wrapped(device: int, stream: int) -> Any:
    return cuda.external_stream(stream) if stream else 0


def new_stream() -> tuple[int, Any]:
    """A stream's handle, and the object that keeps it alive."""
    stream = cuda.stream()
    return int(stream), stream


def synchronize(stream: int) -> None:
    driver.cuStreamSynchronize(binding.CUstream(stream))


def allocate(
    shape: Ints, dtype: DType, order: str = "C", stream: int = 0, owner: Any = None
) -> Any:
    """A Numba device array whose `__cuda_array_interface__` names `stream`, which is `owner`'s."""
    queue = getattr(owner, "stream", None)
    if not (stream and isinstance(queue, Stream) and int(queue) == stream):
        queue = cuda.external_stream(stream or LEGACY_STREAM)
        # Another library may destroy the stream with its array, or reuse that array's memory.
        queue.owner = None if cuda.cudadrv.devicearray.is_cuda_ndarray(owner) else owner
    return cuda.device_array(shape, dtype, order=order, stream=queue)


def allocate_pinned(size: int) -> NDArray[np.uint8]:
    return cuda.pinned_array(size, np.uint8)


def copy_to_device(address: int, source: NDArray[Any], stream: int) -> None:
    """Queue a copy of a contiguous array. Only pinned memory need outlive the call."""
    target, queue = binding.CUdeviceptr(address), binding.CUstream(stream)
    driver.cuMemcpyHtoDAsync(target, source.ctypes.data, source.nbytes, queue)


def copy_to_host(target: NDArray[Any], address: int, stream: int) -> None:
    """Fill a contiguous array, waiting for the stream."""
    source, queue = binding.CUdeviceptr(address), binding.CUstream(stream)
    driver.cuMemcpyDtoHAsync(target.ctypes.data, source, target.nbytes, queue)
    synchronize(stream)
