"""Living inside a function that PyTorch compiles."""

import functools
import sys
from collections.abc import Callable


def uncompiled[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Make `torch.compile` end its graph at `function`, since it cannot follow it into Numba."""

    disabled: list[Callable[Arguments, Result]] = []

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        # Not `is_compiling`: the compiler can give up on this frame, and still enter the next.
        if "torch._dynamo" not in sys.modules:
            return function(*arguments, **keywords)
        if not disabled:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return disabled[0](*arguments, **keywords)

    return call
