"""`gpu` is the real `driver` or, when Numba is told to simulate, its stand-in."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numba import config

from fastnorm.engines.cache import lasting_name

if config.ENABLE_CUDASIM and not TYPE_CHECKING:
    from . import simulator as gpu
else:
    from . import driver as gpu

cuda = gpu.cuda

__all__ = ["cuda", "gpu", "kernel"]


def kernel(specialize: Callable[..., Callable[..., None]]) -> Callable[..., Any]:
    """For a function from types and formulas to a kernel's source, which they then name."""

    @functools.cache
    @functools.wraps(specialize)
    def make(*options: Any) -> Any:
        return gpu.Kernel(specialize(*options), lasting_name((make, *options)))

    return make
