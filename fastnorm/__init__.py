"""Normalise data at the speed of memory: statistics in, transform out.

>>> import numpy as np, fastnorm as fn
>>> scale = fn.fit.standard(np.array([[1.0, 10.0], [3.0, 30.0]]))
>>> scale(np.array([2.0, 40.0]))
array([0., 2.])
"""

import importlib
import sys
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each public name and its module. They load on first use, since importing Numba takes a while.
_HOMES = {
    "Stats": "statistics",
    "Transform": "transform",
    "center": "functions",
    "fit": "fit",
    "image": "image",
    "jit": "jit",
    "load": "loading",
    "quantiles": "statistics.quantiles",
    "rescale": "functions",
    "source": "sources.files",
    "standardize": "functions",
    "stats": "statistics",
    "unit_norm": "functions",
    "whiten": "functions",
}
__all__ = list(_HOMES)
# A pickle names a function by its module, as in a saved FunctionTransformer(fn.standardize).
sys.modules["fastnorm.oneshot"] = sys.modules["fastnorm.ranks"] = sys.modules[__name__]

if TYPE_CHECKING:
    from fastnorm import fit as fit
    from fastnorm import image as image
    from fastnorm import jit as jit
    from fastnorm.functions import center as center
    from fastnorm.functions import rescale as rescale
    from fastnorm.functions import standardize as standardize
    from fastnorm.functions import unit_norm as unit_norm
    from fastnorm.functions import whiten as whiten
    from fastnorm.loading import load as load
    from fastnorm.sources.files import source as source
    from fastnorm.statistics import Stats as Stats
    from fastnorm.statistics import stats as stats
    from fastnorm.statistics.quantiles import quantiles as quantiles
    from fastnorm.transform import Transform as Transform
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'fastnorm' has no attribute {name!r}")
        module = importlib.import_module(f"fastnorm.{_HOMES[name]}")
        globals()[name] = module if name == _HOMES[name] else getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
