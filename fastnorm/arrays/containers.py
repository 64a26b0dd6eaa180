"""One small adapter for each library's arrays: how to see their memory, and how to make more.

No library is imported here. Whoever passes one of its arrays has imported it already.
"""

import os
import sys
from typing import Any, NamedTuple

import numpy as np

from fastnorm.arrays.device import DeviceArray, from_interface
from fastnorm.core.dtypes import BFLOAT16, dtype_name
from fastnorm.core.types import Array, Data, DType, Ints


def is_instance(data: Data, module: str, name: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def torch_dtype(dtype: Any) -> DType | None:
    """The NumPy type for one of PyTorch's, if there is one."""
    name = str(dtype).removeprefix("torch.")
    return BFLOAT16 if name == "bfloat16" else np.dtype(name) if name in np.sctypeDict else None


class ArraySpec(NamedTuple):
    """An array that is yet to be made, in the terms of `np.empty_like`."""

    dtype: DType
    shape: Ints
    order: Any

    def like(self, library: Any, x: Any) -> Any:
        shape = None if self.shape == x.shape else self.shape
        return library.empty_like(x, self.dtype, order=self.order, shape=shape)


def refuse_masked_items(data: Data, argument: str) -> None:
    """NumPy would join a list of masked arrays without their masks."""
    if not isinstance(data, list | tuple) or "numpy.ma" not in sys.modules:
        return
    nested = list, tuple, np.ma.MaskedArray
    while any(issubclass(kind, nested) for kind in set(map(type, data))):
        if any(np.ma.is_masked(item) for item in data if isinstance(item, np.ma.MaskedArray)):
            raise ValueError(
                f"{argument} is a list of masked arrays, whose masks would be lost; "
                "join them with np.ma.stack"
            )
        data = [each for item in data if isinstance(item, list | tuple) for each in item]


class Container:
    """NumPy arrays, and anything that NumPy can turn into one."""

    def view(self, data: Data, argument: str) -> Array:
        if type(data) is np.ndarray and data.ndim:
            return data
        refuse_masked_items(data, argument)
        try:
            foreign = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
            values = np.from_dlpack(data) if foreign else np.asarray(data)
        except ValueError as error:
            raise ValueError(f"{argument} is not a rectangular array: {error}") from None
        if values.dtype.kind in "OUS" and values.ndim == 0:
            hint = "; to transform a file, use apply" * isinstance(data, str | os.PathLike)
            raise TypeError(
                f"{argument} must be an array of numbers, not {type(data).__name__}{hint}"
            )
        return values

    def mask(self, data: Data) -> Array | None:
        return None

    def empty_like(self, data: Data, x: Array, spec: ArraySpec, engine: Any) -> Data:
        """A new array in the same place as `x`, which is the view of `data`."""
        return spec.like(engine, x)

    def before_writing(self, out: Data, mask: Array | None) -> None:
        """Make `out` ready for a result that has this mask."""


class Masked(Container):
    def mask(self, data: Data) -> Array | None:
        return None if data.mask is np.ma.nomask else data.mask

    def empty_like(self, data: Data, x: Array, spec: ArraySpec, engine: Any) -> Data:
        return np.ma.MaskedArray(spec.like(np, x), hard_mask=data.hardmask)

    def before_writing(self, out: Data, mask: Array | None) -> None:
        if out.mask is not np.ma.nomask:
            out.mask[...] = False if mask is None else mask  # assigning cannot clear a hard mask
        elif mask is not None:
            out.mask = np.broadcast_to(mask, out.shape)


class Tensor(Container):
    def view(self, data: Data, argument: str) -> Array:
        torch, dtype = sys.modules["torch"], torch_dtype(data.dtype)
        if torch.jit.is_tracing() or torch.compiler.is_compiling():
            raise RuntimeError(
                "PyTorch cannot trace or export fastnorm's kernels; "
                "put the transform's to_torch() in the model"
            )
        if data.requires_grad:
            raise ValueError(
                f"{argument} requires grad, but fastnorm's kernels record no gradients; "
                f"pass {argument}.detach(), or use the transform's to_torch()"
            )
        if dtype is None or dtype.kind == "c" or data.layout != torch.strided or data.is_nested:
            raise TypeError(f"{argument} must be a dense tensor of real numbers")
        if data.is_neg():
            raise TypeError(f"{argument} is lazily negated; pass {argument}.resolve_neg()")
        if data.is_cuda:
            strides = tuple(stride * dtype.itemsize for stride in data.stride())
            device = data.device.index
            stream = torch.cuda.current_stream(device).cuda_stream
            place = device, stream, data
            return DeviceArray(data.data_ptr(), tuple(data.shape), strides, dtype, *place)
        if data.device.type != "cpu":
            raise TypeError(f"{argument} is on {data.device}; move it to the CPU or to CUDA")
        return data.view(torch.int16).numpy().view(dtype) if dtype == BFLOAT16 else data.numpy()

    def empty_like(self, data: Data, x: Array, spec: ArraySpec, engine: Any) -> Data:
        torch = sys.modules["torch"]
        kind = getattr(torch, dtype_name(spec.dtype))
        if spec.shape == x.shape and spec.order == "K":
            return torch.empty_like(data, dtype=kind)
        return data.new_empty(spec.shape, dtype=kind)

    def before_writing(self, out: Data, mask: Array | None) -> None:
        # Autograd may have saved this tensor for a backward pass, and must learn that it changed.
        sys.modules["torch"].autograd.graph.increment_version(out)


class CudaInterface(Container):
    """Anything with `__cuda_array_interface__`. Its results are Numba device arrays."""

    def view(self, data: Data, argument: str) -> Array:
        return from_interface(data)


class CuPy(CudaInterface):
    def view(self, data: Data, argument: str) -> Array:
        with data.device:
            stream = sys.modules["cupy"].cuda.get_current_stream().ptr
        place = data.device.id, stream, data
        return DeviceArray(data.data.ptr, data.shape, data.strides, data.dtype, *place)

    def empty_like(self, data: Data, x: Array, spec: ArraySpec, engine: Any) -> Data:
        with data.device:
            return spec.like(sys.modules["cupy"], data)


PLAIN, MASKED, TENSOR, CUPY = Container(), Masked(), Tensor(), CuPy()
_CLASSES = ("numpy.ma", "MaskedArray"), ("torch", "Tensor"), ("cupy", "ndarray")
_BY_CLASS = tuple(zip(_CLASSES, (MASKED, TENSOR, CUPY), strict=True))
_CUDA_INTERFACE = CudaInterface()


def container_of(data: Data) -> Container:
    if type(data) is np.ndarray:
        return PLAIN
    for (module, name), container in _BY_CLASS:
        if is_instance(data, module, name):
            return container
    return _CUDA_INTERFACE if hasattr(data, "__cuda_array_interface__") else PLAIN


def in_kind(data: Data, result: Data) -> Data:
    """A new result as an array of the library of `data`, if that is JAX or another with DLPack."""
    if (
        isinstance(data, np.ndarray)
        or type(result) is type(data)
        or not hasattr(data, "__dlpack__")
    ):
        return result
    if hasattr(data, "__array_namespace__"):
        return data.__array_namespace__().asarray(result, device=data.device)
    library = sys.modules[type(data).__module__.partition(".")[0]]
    return library.from_dlpack(result) if hasattr(library, "from_dlpack") else result
