"""Letting kernels inline a Python function, without compiling it twice.

Numba would optimise each function and emit its machine code, then do so again in every caller.
Nothing calls a formula's own machine code, and skipping it takes a third off compiling a kernel.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import overload

_OPTIONS = {"forceinline": True, "error_model": "numpy", "fastmath": False}


class _OnlyForLinking(JITCodeLibrary):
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
    on_cpu = _OPTIONS | {"pipeline_class": _InliningCompiler, "no_cfunc_wrapper": True}
    for target, options in ("cpu", on_cpu), ("generic", _OPTIONS):
        overload(function, options, strict=False, target=target)(choose)
