"""scikit-learn's rules for input, kept without its passes over the data or its copies.

Kernels find infinity and NaN on their way. Only then is scikit-learn asked, for its message.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any, cast

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from fastnorm.arrays.columns import ColumnMatrix
from fastnorm.arrays.containers import is_instance, refuse_masked_items
from fastnorm.arrays.frames import frame_of
from fastnorm.arrays.frames.base import Frame
from fastnorm.arrays.frames.pandas import PandasFrame
from fastnorm.arrays.frames.row import RowFrame
from fastnorm.arrays.sparse import is_sparse
from fastnorm.core.dtypes import FLOAT64
from fastnorm.core.schema import Schema
from fastnorm.core.types import Data, DType
from fastnorm.sources.chunk import Chunk, FrameChunk, as_chunk
from fastnorm.statistics import stats

_FLOATS = np.float64, np.float32, np.float16
BOTH_FORMATS = "csr", "csc"
_checked = contextvars.ContextVar[list[Any] | None]("checked", default=None)


@contextlib.contextmanager
def checking_once() -> Iterator[None]:
    """Within one call of the user's, the input cannot change between a fit and its map."""
    token = _checked.set([])
    try:
        yield
    finally:
        _checked.reset(token)


def _chunk_of(values: Data, make: Callable[[Data], Chunk | None]) -> Chunk | None:
    """What `make` gives, if anything. The last chunk is kept while `checking_once`."""
    earlier = _checked.get()
    if earlier and earlier[0] is values:
        return cast(Chunk, earlier[1])
    if (chunk := make(values)) and earlier is not None:
        earlier[:] = values, chunk
    return chunk


def _is_readable(dtype: DType) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def _float_type(*dtypes: DType) -> DType:
    common = np.result_type(*dtypes)
    return common if common in _FLOATS else FLOAT64


def _is_dense_and_numeric(frame: Frame) -> bool:
    kinds = {type(kind): kind for kind in frame.kinds}.values()  # a set would compare them, slowly
    sparse = (is_instance(kind, "pandas", "SparseDtype") for kind in kinds)
    shaped = not isinstance(frame, RowFrame) and all(frame.native.shape)
    return shaped and all(map(_is_readable, set(frame.dtypes))) and not any(sparse)


class _Matrix(FrameChunk):
    """A frame's values, whose results stay arrays."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.places, self.names = frame, list(range(len(frame.dtypes))), ()
        Chunk.__init__(self, None, frame.values(self.places))

    def restore(self, result: Data, target: Schema) -> Data:
        return result


def _matrix_of(X: Data) -> _Matrix | None:
    frame = frame_of(X)
    return _Matrix(frame) if frame is not None and _is_dense_and_numeric(frame) else None


class Input:
    """`X` as the kernels will read it. Within `with`, their refusal of it is scikit-learn's."""

    def __init__(
        self,
        X: Data,
        estimator: Any = None,
        *,
        sparse: tuple[str, ...] = (),
        allow_nan: bool = True,
        flat: bool = False,
        narrow: bool = False,
    ) -> None:
        """`sparse` are the accepted formats; others become the first. `flat` accepts 1-D.

        A Polars frame gives float64 unless `narrow` is set.
        """
        self.given, self._estimator, self._allow_nan = X, estimator, allow_nan
        self.values: Data = X
        self._chunk: Chunk | None = None
        ready = type(X) is np.ndarray or (is_sparse(X) and X.format in sparse)
        if ready and X.ndim == 2 and all(X.shape) and _is_readable(X.dtype):
            self.dtype = X.dtype if X.dtype in _FLOATS else FLOAT64
        elif not ready and isinstance(matrix := _chunk_of(X, _matrix_of), _Matrix):
            self._chunk, self.values, frame = matrix, matrix.x, matrix.frame
            self.given = None  # a frame is never changed
            plain = frame.has_numpy_types if isinstance(frame, PandasFrame) else narrow
            self.dtype = _float_type(*set(frame.dtypes)) if plain else FLOAT64
        else:
            refuse_masked_items(X, "X")
            numbers = _is_readable(X.dtype) if is_sparse(X) else False
            filled = np.ma.filled(X.astype(_float_type(X.dtype)), np.nan) if np.ma.isMA(X) else X
            rules = {"dtype": None if numbers else _FLOATS, "ensure_2d": not flat}
            self.values = self._check(filled, sparse or False, ensure_all_finite=False, **rules)
            self.dtype = _float_type(self.values.dtype)
        self.shape = self.values.shape

    def _check(self, values: Data, sparse: Any, **rules: Any) -> Data:
        return check_array(values, sparse, estimator=self._estimator, input_name="X", **rules)

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.values)

    @property
    def data(self) -> Data:
        """What to pass to fastnorm, which then checks a sparse matrix only once."""
        if self._chunk is None and type(self.values) is not np.ndarray:
            self._chunk = _chunk_of(self.values, functools.partial(as_chunk, argument="X"))
        return self._chunk or self.values

    def gathered(self) -> Data:
        """The values, with separate columns copied into one array."""
        return self.values.whole() if isinstance(self.values, ColumnMatrix) else self.values

    def destination(self, copy: bool) -> dict[str, Any]:
        """Where a result goes. Before it may overwrite the input, that is checked whole."""
        values = self.values
        memory = values.data if self.is_sparse else values
        ours = values is self.given or isinstance(self.given, np.memmap)
        if copy or not ours or memory.dtype != self.dtype or not memory.flags.writeable:
            return {"dtype": self.dtype}
        self.require_finite(memory)
        return {"out": values}

    def require_finite(self, values: Data) -> None:
        s = stats(Chunk(None, values) if isinstance(values, ColumnMatrix) else values, None)
        gaps = s.count() < values.size and not self._allow_nan
        if gaps or np.isinf([s.min(), s.max()]).any():
            raise ValueError("X is not finite, or its result overflows")

    def __enter__(self) -> "Input":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if isinstance(error, ValueError):
            finite = "allow-nan" if self._allow_nan else True
            self._check(self.gathered(), True, ensure_2d=False, ensure_all_finite=finite)


def checked_input(estimator: Any, X: Data, *, reset: bool, **options: Any) -> Input:
    """As `validate_data` does, record the features of `X` or compare them with the record."""
    state, checked = vars(estimator), Input(X, estimator, **options)
    if type(X) is np.ndarray and "feature_names_in_" not in state:
        if reset:
            estimator.n_features_in_ = checked.shape[1]
        if state.get("n_features_in_") == checked.shape[1]:
            return checked
    shaped = X if hasattr(X, "shape") else checked.values
    validate_data(estimator, shaped, reset=reset, skip_check_array=True)
    return checked
