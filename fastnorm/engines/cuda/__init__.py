"""The engine for arrays on a GPU, a `DeviceEngine`. `streamed` feeds it data from the host."""

from .images import readable_images, resample
from .products import as_matrix, comoments, multiply
from .selection import FEW_CANDIDATES, collect, histogram
from .strided import empty_like, fit_and_map, mapper, moments, scratch_like

__all__ = ["empty_like", "moments", "mapper", "fit_and_map", "comoments", "multiply", "as_matrix"]
__all__ += ["FEW_CANDIDATES", "histogram", "collect", "readable_images", "resample", "scratch_like"]
