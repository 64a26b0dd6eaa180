"""`Transform`: what every fitted transform offers."""

import abc
import functools
from typing import Any, NoReturn

from fastnorm import engines
from fastnorm.arrays.device import part_of
from fastnorm.arrays.frames.choice import Choice
from fastnorm.arrays.xarray import is_data_array
from fastnorm.core import archive, arguments, dtypes, slabs
from fastnorm.core.schema import Schema, feature_label
from fastnorm.core.types import Array, Axes, Data, Device, File, FloatType, Ints, Names, PathLike
from fastnorm.engines.cpu.runtime.threads import beside_readers
from fastnorm.engines.faults import FaultError
from fastnorm.engines.jobs import Domain
from fastnorm.formulas.moments import Moments
from fastnorm.sources import open_input, open_source
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.files import FileSource, is_stored
from fastnorm.sources.files import source as as_files
from fastnorm.sources.source import Reading


class Transform(abc.ABC):
    """An immutable, fitted transform. Make one with a `fastnorm.fit` function or `fastnorm.load`.

    >>> from fastnorm import fit
    >>> t = fit.minmax([[0, 10], [4, 30]])
    >>> t([1, 20])
    array([0.25, 0.5 ])
    >>> t.inverse([0.25, 0.5])
    array([ 1., 20.])
    """

    method: str  # what was fitted
    schema: Schema  # of its input
    result_schema: Schema
    elementwise = False  # whether each feature's result depends on that feature alone

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Transform is immutable; fit a new one")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    @property
    def axis(self) -> Axes:
        """The axes that were reduced in fitting, or None for all of them."""
        return self.schema.axes

    @property
    def names(self) -> Names:
        """The features' names, if it was fitted to a table."""
        return self.schema.names

    def __call__(
        self, x: Data, *, out: Data = None, dtype: FloatType = None, device: Device = None
    ) -> Data:
        """Transform a batch, or one sample without its batch axis. NaN stays NaN.

        Floats keep their type unless `dtype` or `out` gives another. `out=x` works in place.
        Data on a GPU is transformed there; `device="cuda"` streams host data through one.
        """
        return self._run(False, x, out, dtype, device)

    def inverse(
        self, y: Data, *, out: Data = None, dtype: FloatType = None, device: Device = None
    ) -> Data:
        """Undo the transform, with the same options as calling it."""
        return self._run(True, y, out, dtype, device)

    def apply(
        self,
        source: Data,
        destination: PathLike,
        *,
        inverse: bool = False,
        overwrite: bool = False,
        dtype: FloatType = None,
        device: Device = None,
        progress: bool | None = None,
    ) -> None:
        """Transform files into one file, in bounded memory. It appears only once it is complete.

        A table's columns are matched by name, and those that were not fitted pass through. If the
        destination of several tables is a folder, it mirrors their layout.
        """
        arguments.check_flags(inverse=inverse)
        if not (is_stored(source) or is_data_array(source)):
            raise TypeError(f"source must be a path or a stored array, not {type(source).__name__}")
        schema, target = self._schemas(inverse)
        reading = Reading(schema=schema, progress=progress, transforming=True)
        files = open_source(as_files(source), reading._replace(subsets=self.elementwise))
        assert isinstance(files, FileSource)
        with files.staged(destination, overwrite) as path, beside_readers():
            files.map(functools.partial(self._map_chunk, inverse, dtype, device), target, path)

    def _schemas(self, inverse: bool) -> tuple[Schema, Schema]:
        """Of the input and the result."""
        return (self.result_schema, self.schema) if inverse else (self.schema, self.result_schema)

    def _members(self, kind: str, **members: Any) -> archive.Members:
        return archive.members_of(kind, self.schema, method=self.method, **members)

    def _run(self, inverse: bool, x: Data, out: Data, dtype: Any, device: Device) -> Data:
        schema, target = self._schemas(inverse)
        function = functools.partial(self._map_chunk, inverse, dtype, device)
        return open_input(x, None, schema, subsets=self.elementwise).map(function, target, out)

    def on_columns(self, x: Data, out: Data, dtype: FloatType, choice: Choice) -> Data:
        # A transform without names takes whichever columns it is given.
        if self.names or not choice.given:
            return self(x, out=out, dtype=dtype)
        function = functools.partial(self._map_chunk, False, dtype, None)
        return open_input(x, None, self.schema, choice).map(function, self.result_schema, out)

    def save(self, path: File) -> None:
        """Write an `.npz` that `fastnorm.load` reads: to a binary file or, atomically, a path."""
        archive.write(path, self.__getstate__())

    @abc.abstractmethod
    def _map_chunk(self, inverse: bool, dtype: Any, device: Any, chunk: Chunk, out: Data) -> Data:
        """Transform one chunk into `out`, or into a new array if that is None."""

    @abc.abstractmethod
    def __getstate__(self) -> archive.Members:
        """The members of its file, which are also what is pickled."""

    @abc.abstractmethod
    def __setstate__(self, members: archive.Members) -> None:
        """Become what `members` describe, or raise a ValueError."""


def explain_fault(
    fault: FaultError,
    x: Array,
    out: Array,
    axes: Ints,
    given: bool,
    domain: Domain | None = None,
    names: Names = None,
) -> ValueError:
    """For an element-wise map. `given` says whether the user passed `out`."""
    feature = feature_label(slabs.kept_items(fault.index, axes), names)
    element = part_of(x, (*(slice(i, i + 1) for i in fault.index), ...))
    value = Moments(*engines.choose(element).moments(element, None, None, ())).low.item()
    message = f"the value {value:.9g} at index {fault.index}, in {feature}, "
    if domain and not domain.holds(value):
        message += f"must be {domain.description}"
    else:
        message += f"has a result too large for {dtypes.dtype_name(out.dtype)}"
        message += "; ask for a wider dtype" if out.dtype.itemsize < 8 else ""
    if given:
        message += ". In out, such entries keep their input value and the rest are transformed"
    return ValueError(message)
