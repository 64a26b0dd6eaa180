"""`gpu` is the real `driver` or, when Numba is told to simulate, its stand-in."""

from typing import TYPE_CHECKING

from numba import config

if config.ENABLE_CUDASIM and not TYPE_CHECKING:
    from . import simulator as gpu
else:
    from . import driver as gpu

cuda = gpu.cuda  # type: ignore[attr-defined]

__all__ = ["cuda", "gpu"]
