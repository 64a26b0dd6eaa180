"""`Transform`: what every fitted transform offers."""

import abc
import functools
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastnorm import engines
from fastnorm.arrays.device import part_of
from fastnorm.arrays.frames.choice import Choice
from fastnorm.arrays.xarray import is_data_array
from fastnorm.core import archive, arguments, dtypes, slabs
from fastnorm.core.compilers import uncompiled
from fastnorm.core.optional import import_optional
from fastnorm.core.schema import Schema, feature_label
from fastnorm.core.types import (
    Array,
    Axes,
    Data,
    Device,
    File,
    FloatType,
    Ints,
    Names,
    PathLike,
    Slab,
)
from fastnorm.engines.cpu.runtime.threads import beside_readers
from fastnorm.engines.faults import FaultError
from fastnorm.engines.jobs import Domain
from fastnorm.export import onnx, tracing
from fastnorm.export.symbols import Symbol
from fastnorm.formulas.moments import Moments
from fastnorm.sources import open_input, open_source
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.derived import features_of
from fastnorm.sources.files import FileSource, is_stored
from fastnorm.sources.files import source as as_files
from fastnorm.sources.source import Reading, Source


class NoInverseError(ValueError):
    pass


class Job(NamedTuple):
    """Some samples to transform, as an engine sees them."""

    inverse: bool
    x: Array
    mask: Array | None
    axes: Ints
    out: Array
    device: Device
    place: Slab | None = None  # of `x` in the user's data, for messages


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
    keeps_gaps = False  # whether a gap stays in its place, and spoils no other value
    kinds: ClassVar[dict[str, type["Transform"]]] = {}  # by the names that files store

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind:
            Transform.kinds[kind] = cls

    @staticmethod
    def restored(members: archive.Members) -> "Transform":
        if (kind := archive.Saved(members).text("kind")) not in Transform.kinds:
            raise ValueError(f"its kind {kind!r} is unknown; a newer fastnorm may read it")
        loaded = object.__new__(Transform.kinds[kind])
        loaded.__setstate__(members)
        return loaded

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

    @uncompiled
    def __call__(
        self,
        x: Data,
        *,
        by: Data = None,
        out: Data = None,
        dtype: FloatType = None,
        device: Device = None,
    ) -> Data:
        """Transform a batch, or one sample without its batch axis. NaN stays NaN.

        Floats keep their type unless `dtype` or `out` gives another. `out=x` works in place.
        Data on a GPU is transformed there; `device="cuda"` streams host data through one.
        If it was fitted to groups, `by` has their labels, unless columns of `x` do.
        """
        return self._run(False, x, out, dtype, device, by)

    @uncompiled
    def inverse(
        self,
        y: Data,
        *,
        by: Data = None,
        out: Data = None,
        dtype: FloatType = None,
        device: Device = None,
    ) -> Data:
        """Undo the transform, with the same options as calling it."""
        return self._run(True, y, out, dtype, device, by)

    def apply(
        self,
        source: Data,
        destination: PathLike,
        *,
        by: Data = None,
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
        schema, target = self.schemas(inverse)
        reading = Reading(schema=schema, progress=progress, transforming=True)
        reading = reading.grouped(self._labels(by), source)
        files = open_source(as_files(source), reading._replace(subsets=self.elementwise))
        assert isinstance(files, FileSource)
        with files.staged(destination, overwrite) as path, beside_readers():
            files.map(functools.partial(self._map_chunk, inverse, dtype, device), target, path)

    def schemas(self, inverse: bool) -> tuple[Schema, Schema]:
        # Of the input and the result.
        return (self.result_schema, self.schema) if inverse else (self.schema, self.result_schema)

    def _labels(self, by: Data) -> Data:
        if by is not None and not self.schema.groups:
            raise ValueError("by is for a transform that was fitted with by")
        return by

    def _members(self, kind: str, **members: Any) -> archive.Members:
        return archive.members_of(kind, self.schema, method=self.method, **members)

    def _run(self, inverse: bool, x: Data, out: Data, dtype: Any, device: Device, by: Data) -> Data:
        schema, target = self.schemas(inverse)
        function = functools.partial(self._map_chunk, inverse, dtype, device)
        return open_input(x, None, schema, subsets=self.elementwise, by=self._labels(by)).map(
            function, target, out
        )

    def on_columns(
        self, x: Data, out: Data, dtype: FloatType, choice: Choice, by: Data = None
    ) -> Data:
        # A transform without names takes whichever columns it is given.
        if self.names or not choice.given:
            return self(x, by=by, out=out, dtype=dtype)
        return self.on_source(open_input(x, None, self.schema, choice, by=by), out, dtype)

    def on_source(self, source: Source, out: Data, dtype: FloatType) -> Data:
        return source.map(
            functools.partial(self._map_chunk, False, dtype, None), self.result_schema, out
        )

    def save(self, path: File) -> None:
        """Write what `fastnorm.load` reads: to a binary file or, atomically, a path.

        It is JSON for a `.json` path, and otherwise an `.npz`.
        """
        archive.write(path, self.__getstate__())

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types, exact to the last bit, which `fastnorm.from_dict` reads."""
        return archive.to_dict(self.__getstate__())

    def to_torch(self) -> Any:
        """A differentiable `torch.nn.Module` with an `inverse` method. Features go by position.

        If it was fitted to groups, both take each sample's place in `groups` as a second argument.
        """
        import_optional("torch", "to_torch")
        from fastnorm.export.pytorch import TransformModule

        forward = self.program(False)
        try:
            return TransformModule(self.method, forward, self.program(True))
        except NoInverseError as reason:
            return TransformModule(self.method, forward, str(reason))

    def to_onnx(
        self, dtype: FloatType = np.float32, *, inverse: bool = False, ndim: int | None = None
    ) -> Any:
        """An `onnx.ModelProto` from `x` to `y`. Features go by position, and other axes are free.

        `ndim` is the input's number of axes: by default the fitted data's, or 2 for `axis=None`.
        """
        arguments.check_flags(inverse=inverse)
        return onnx.model_of(self.program(inverse), self.method, dtype, ndim)

    def program(self, inverse: bool) -> tracing.Traced:
        return tracing.trace(functools.partial(self.traced, inverse), *self.schemas(inverse))

    @abc.abstractmethod
    def traced(self, inverse: bool, x: Symbol) -> Symbol: ...

    def _map_chunk(self, inverse: bool, dtype: Any, device: Any, chunk: Chunk, out: Data) -> Data:
        """Transform one chunk into `out`, or into a new array if that is None."""
        x, mask, axes = chunk.x, chunk.mask, chunk.axes
        dense = not self.keeps_gaps
        engine = (engines.choose_dense if dense else engines.choose)(x, device)
        shape, out_axes = self.schemas(inverse)[1].with_samples_of(x.shape, axes)
        if mask is not None and dense:  # a sample with any value missing has no result
            samples = [n if i in out_axes else 1 for i, n in enumerate(shape)]
            chunk.mask, mask = (
                mask.any(slabs.kept_items(range(x.ndim), axes)).reshape(samples),
                None,
            )
        result, target = chunk.output(out, dtype, engine, shape)
        job = Job(bool(inverse), x, mask, axes, target, device)
        try:
            if x.size:
                self.write(job)
        except FaultError as fault:
            raise self.explain(fault, job) from None
        return result

    def converted(self, chunk: Chunk) -> Data:
        # What a later step is fitted to: the result, with nothing rounded away.
        return self._map_chunk(False, dtypes.FLOAT64, None, chunk, None)

    @abc.abstractmethod
    def write(self, job: Job) -> None: ...

    def explain(self, fault: FaultError, job: Job) -> ValueError:
        wider = "; ask for a wider dtype" * (job.out.dtype != dtypes.FLOAT64)
        index = (fault.within(job.place) if job.place else fault).index
        name = dtypes.dtype_name(job.out.dtype)
        return ValueError(f"the result at index {index} is too large for {name}{wider}")

    @abc.abstractmethod
    def __getstate__(self) -> archive.Members:
        """The members of its file, which are also what is pickled."""

    @abc.abstractmethod
    def __setstate__(self, members: archive.Members) -> None:
        """Become what `members` describe, or raise a ValueError."""


def selected(schema: Schema, features: int | slice | ArrayLike) -> NDArray[np.intp]:
    """The places of some features, given by index, name, slice or mask."""
    shape = schema.sample_shape
    if len(shape) != 1:
        raise ValueError(f"select needs features along one axis, but these have shape {shape}")
    picks = features if isinstance(features, slice) else np.asarray(features)
    if isinstance(picks, np.ndarray) and picks.dtype.kind == "U":
        if not {*(schema.names or ()), *schema.lists} >= set(picks.flat):
            raise ValueError(f"features must be among the names {schema.names}, not {features!r}")
        found = features_of(schema, picks.ravel().tolist(), "it")
        picks = np.array(found if picks.ndim or picks.item() in schema.lists else found[0])
    try:
        chosen = np.asarray(np.arange(shape[0])[picks])
    except IndexError as error:
        raise ValueError(f"features must pick among {shape[0]} features: {error}") from None
    if chosen.ndim > 1:
        raise ValueError(f"features must be flat, not of shape {chosen.shape}")
    return chosen


def value_at(x: Array, index: Ints) -> float:
    element = part_of(x, (*(slice(i, i + 1) for i in index), ...))
    return Moments(*engines.choose(element).moments(element, None, None, ())).low.item()


def explain_fault(
    fault: FaultError,
    x: Array,
    out: Array,
    axes: Ints,
    given: bool,
    domain: Domain | None = None,
    names: Names = None,
    place: Slab | None = None,
) -> ValueError:
    """For an element-wise map. `given` says whether the user passed `out`."""
    feature = feature_label(slabs.kept_items(fault.index, axes), names)
    value, index = value_at(x, fault.index), (fault.within(place) if place else fault).index
    message = f"the value {value:.9g} at index {index}, in {feature}, "
    if domain and not domain.holds(value):
        message += f"must be {domain.description}"
    else:
        message += f"has a result too large for {dtypes.dtype_name(out.dtype)}"
        message += "; ask for a wider dtype" if out.dtype.itemsize < 8 else ""
    if given:
        message += ". In out, such entries keep their input value and the rest are transformed"
    return ValueError(message)
