"""Normalise data at the speed of memory: statistics in, transform out.

>>> import numpy as np, fastnorm as fn
>>> scale = fn.fit.standard(np.array([[1.0, 10.0], [3.0, 30.0]]))
>>> scale(np.array([2.0, 40.0]))
array([0., 2.])
"""

import importlib
import sys
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# Each public name and its module. They load on first use, since importing Numba takes a while.
_HOMES = {
    **{name: name for name in ("fit", "image", "jit")},
    **dict.fromkeys(["center", "rescale", "standardize", "unit_norm", "whiten"], "functions"),
    **{"Stats": "statistics", "stats": "statistics", "quantiles": "statistics.quantiles"},
    **{
        "Transform": "transform",
        "load": "loading",
        "from_dict": "loading",
        "source": "sources.files",
    },
    **{"chain": "composition.chain", "linear": "fit"},
    **dict.fromkeys(["moving", "Moving"], "streams"),
}
__all__ = [
    "stats",
    "Stats",
    "quantiles",
    "fit",
    "Transform",
    "load",
    "from_dict",
    "source",
    "image",
    "jit",
]
__all__ += [
    "standardize",
    "center",
    "rescale",
    "unit_norm",
    "whiten",
    "chain",
    "linear",
    "moving",
    "Moving",
]
# A pickle names a function by its module, as in a saved FunctionTransformer(fn.standardize).
sys.modules["fastnorm.oneshot"] = sys.modules["fastnorm.ranks"] = sys.modules[__name__]

if TYPE_CHECKING:
    from fastnorm import fit, image, jit
    from fastnorm.composition.chain import chain
    from fastnorm.fit import linear
    from fastnorm.functions import center, rescale, standardize, unit_norm, whiten
    from fastnorm.loading import from_dict, load
    from fastnorm.sources.files import source
    from fastnorm.statistics import Stats, stats
    from fastnorm.statistics.quantiles import quantiles
    from fastnorm.streams import Moving, moving
    from fastnorm.transform import Transform
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'fastnorm' has no attribute {name!r}")
        module = importlib.import_module(f"fastnorm.{_HOMES[name]}")
        globals()[name] = module if name == _HOMES[name] else getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
