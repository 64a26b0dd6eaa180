"""The engine for NumPy arrays, a `StridedEngine`. `columns` and `sparse` build theirs on it."""

from numpy import empty_like

from .fitting import fit_and_map
from .images import readable_images, resample
from .products import as_matrix, comoments, multiply
from .selection import FEW_CANDIDATES, collect, histogram
from .strided import mapper, moments

__all__ = ["empty_like", "moments", "mapper", "fit_and_map", "comoments", "multiply", "as_matrix"]
__all__ += ["FEW_CANDIDATES", "histogram", "collect", "readable_images", "resample"]
