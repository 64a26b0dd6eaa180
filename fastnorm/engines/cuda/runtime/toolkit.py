"""Importing numba-cuda."""

import contextlib
import warnings
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def numpy_that_numba_cuda_expects() -> Iterator[None]:
    """numba-cuda 0.30 uses two things that NumPy 2.5 removed or deprecated."""
    with warnings.catch_warnings(), contextlib.ExitStack() as undo:
        warnings.filterwarnings("ignore", ".*timedelta", DeprecationWarning)
        if not hasattr(np, "row_stack"):
            vars(np)["row_stack"] = np.vstack
            undo.callback(delattr, np, "row_stack")
        yield


with numpy_that_numba_cuda_expects():
    import numba_cuda  # without it, `numba.cuda` is Numba's deprecated own
    from numba import cuda
    from numba.cuda.cudadrv.driver import Stream, binding, driver
    from numba.cuda.extending import intrinsic

VERSION: str = numba_cuda.__version__

__all__ = ["Stream", "binding", "cuda", "driver", "intrinsic"]
