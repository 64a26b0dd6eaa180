"""scikit-learn's scalers, under scikit-learn's names, on fastnorm's kernels.

>>> from fastnorm.sklearn import StandardScaler
>>> StandardScaler().fit([[1, 10], [3, 30]]).transform([[2, 40]])
array([[0., 2.]])
"""

from fastnorm.core.optional import need

need("sklearn", "fastnorm.sklearn", "scikit-learn")

from fastnorm.sklearn.functions import maxabs_scale, minmax_scale, robust_scale, scale
from fastnorm.sklearn.norms import Normalizer, normalize  # noqa: E402
from fastnorm.sklearn.scalers import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from fastnorm.sklearn.whitener import Whitener  # noqa: E402

__all__ = [
    "MaxAbsScaler",
    "MinMaxScaler",
    "Normalizer",
    "RobustScaler",
    "StandardScaler",
    "Whitener",
    "maxabs_scale",
    "minmax_scale",
    "normalize",
    "robust_scale",
    "scale",
]
