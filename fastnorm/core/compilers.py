"""Living inside a function that PyTorch compiles."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def uncompiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make `torch.compile` end its graph at `function`, since it cannot follow it into Numba."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if (
            "torch._dynamo" in sys.modules
            and (compiler := sys.modules["torch"].compiler).is_compiling()
        ):
            return compiler.disable(function)(*arguments, **keywords)
        return function(*arguments, **keywords)

    return call
