"""scikit-learn's scalers, under scikit-learn's names, on fastnorm's kernels.

>>> from fastnorm.sklearn import StandardScaler
>>> StandardScaler().fit([[1, 10], [3, 30]]).transform([[2, 40]])
array([[0., 2.]])
"""

from fastnorm.core.optional import import_optional

import_optional("sklearn", "fastnorm.sklearn", "scikit-learn")

from fastnorm.sklearn.distributions import (
    PowerTransformer,
    QuantileTransformer,
    power_transform,
    quantile_transform,
)
from fastnorm.sklearn.functions import maxabs_scale, minmax_scale, robust_scale, scale
from fastnorm.sklearn.norms import Normalizer, normalize
from fastnorm.sklearn.scalers import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from fastnorm.sklearn.whitener import Whitener

__all__ = [
    "StandardScaler",
    "MinMaxScaler",
    "MaxAbsScaler",
    "RobustScaler",
    "Normalizer",
    "QuantileTransformer",
    "PowerTransformer",
    "Whitener",
]
__all__ += ["scale", "minmax_scale", "maxabs_scale", "robust_scale", "normalize"]
__all__ += ["quantile_transform", "power_transform"]
