"""Tables in memory: their columns as a matrix, and a result as a table of the same kind.

No library is imported until one of its tables is passed, and then the user has imported it already.
"""

from collections.abc import Mapping

from fastnorm.arrays.containers import is_instance
from fastnorm.core.types import Data
from .base import Frame
from .pandas import PandasFrame
from .polars import PolarsFrame
from .row import RowFrame

_LIBRARIES = {"pandas": PandasFrame, "polars": PolarsFrame}


def frame_of(data: Data) -> Frame | None:
    for library, adapter in _LIBRARIES.items():
        if is_instance(data, library, "DataFrame"):
            return adapter(data)
    if is_instance(data, "pyarrow", "Table") or is_instance(data, "pyarrow", "RecordBatch"):
        from .arrow import ArrowFrame

        return ArrowFrame(data)
    if isinstance(data, Mapping):
        return RowFrame(data)
    return data if isinstance(data, Frame) else None


def is_series(data: Data) -> bool:
    return any(is_instance(data, library, "Series") for library in _LIBRARIES)
