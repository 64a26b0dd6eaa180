"""Every private name of Numba's that fastnorm uses, so that a new Numba has one place to break.

Those of numba-cuda, which is released separately, are in `engines.cuda.runtime`.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock as compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import overload
from numba.misc.appdirs import AppDirs

__all__ = ["AbstractTemplate", "cgutils", "compiler_lock", "infer_global"]

_codegen = cpu_target.target_context.codegen()
TARGET: tuple[str, str, str] = _codegen.magic_tuple()  # LLVM's triple, processor and features
_INLINED = {"forceinline": True, "error_model": "numpy", "fastmath": False}


class _OnlyForLinking(JITCodeLibrary):
    """Numba would optimise each function and emit its machine code, then again in every caller.

    Nothing calls an inlined function's own code, and skipping it takes a third off compiling.
    """

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        """Its callers will."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _InliningCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _OnlyForLinking(self.state.targetctx.codegen(), function.__name__)
        return super().compile_extra(function)


def inline(function: Callable[..., Any], choose: Callable[..., Any]) -> None:
    """Compile calls of `function` as what `choose(*argument_types)` returns, unless it is None."""
    on_cpu = _INLINED | {"pipeline_class": _InliningCompiler, "no_cfunc_wrapper": True}
    for target, options in ("cpu", on_cpu), ("generic", _INLINED):
        overload(function, options, strict=False, target=target)(choose)


def compile_c_function(function: Any, signature: Any, **options: Any) -> tuple[str, Any]:
    """The symbol and the library of a `cfunc` that allocates nothing."""
    compiled = numba.cfunc(signature, _nrt=False, **options)(function)
    return compiled.native_name, compiled._library


def dump_library(library: Any) -> Any:
    return library.serialize_using_object_code()


def load_library(dumped: Any) -> Any:
    return _codegen.unserialize_library(dumped)


def address_in(library: Any, symbol: str) -> int:
    return int(library.get_pointer_to_function(symbol))


def user_cache_folder(application: str) -> str:
    return AppDirs(appname=application, appauthor=False).user_cache_dir


def simulated_thread() -> Any:
    """What `numba.cuda` stands for on a thread of the CUDA simulator, or None outside a kernel."""
    from numba.cuda.simulator.kernel import _get_kernel_context

    return _get_kernel_context()
