"""`Scaling`: each feature's parameters, and the one pass that applies them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastnorm import engines as backend
from fastnorm.arrays.containers import Array, Data
from fastnorm.arrays.device import part_of
from fastnorm.core import archive as storage
from fastnorm.core.dtypes import Floats, dtype_name
from fastnorm.core.layout import Ints
from fastnorm.core.schema import (
    Names,
    Pattern,
    describe,
    feature_count,
    feature_label,
    feature_shape,
    named,
    reduced_axes,
)
from fastnorm.engines.jobs import Domain, FaultError, Mapping
from fastnorm.formulas.moments import Moments
from fastnorm.scaling.families import FAMILIES
from fastnorm.sources import dask as clusters
from fastnorm.sources.chunk import take
from fastnorm.transform import Transform

_MAX_SHORTCUTS = 16


def _nothing_to_do(x: Array, mask: Array | None, out: Array) -> None:
    """What maps an empty array."""


class Scaling(Transform):
    """A transform that sends each value through its own feature's curve."""

    _family: str
    _parameters: Floats
    _constants: tuple[float, ...]

    def __init__(
        self,
        method: str,
        pattern: Pattern,
        family: str,
        parameters: Any,
        constants: tuple[float, ...] = (),
    ) -> None:
        table = np.ascontiguousarray(parameters, np.float64).reshape(len(parameters), -1)
        table.flags.writeable = False
        forward, inverse = FAMILIES[family].mappings(table, constants)
        vars(self).update(
            method=method,
            _pattern=pattern,
            _family=family,
            _parameters=table,
            _constants=constants,
            _forward=forward,
            _inverse=inverse,
        )

    @property
    def center(self) -> Floats:
        """What is subtracted from each feature."""
        return self._shown("center")

    @property
    def scale(self) -> Floats:
        """What each feature is then divided by."""
        return self._shown("scale")

    @property
    def knots(self) -> Floats:
        """Where a piecewise transform bends, as (knots, features...)."""
        return self._shown("knots")

    def _named_parameters(self) -> dict[str, Floats]:
        table = self._parameters.reshape(len(self._parameters), *feature_shape(self._pattern))
        if self._family == "polyline":
            return {"knots": table}
        return {"center": table[0, ...], "scale": table[1, ...]}

    def _shown(self, name: str) -> Floats:
        if name not in self._named_parameters():
            raise AttributeError(f"a {self.method} transform has no {name}")
        return self._named_parameters()[name]

    def select(self, features: int | slice | ArrayLike) -> "Scaling":
        """The transform for some features: an index or name, a list of them, a slice or a mask.

        A single index drops the feature axis, so the result takes a plain column, such as a
        predicted target.

        >>> from fastnorm import fit
        >>> fit.minmax([[0, 10], [4, 30]]).select(1).inverse([0.0, 0.5, 1.0])
        array([10., 20., 30.])
        """
        shape = feature_shape(self._pattern)
        if len(shape) != 1:
            raise ValueError(f"select needs features along one axis, but these have shape {shape}")
        picks = features if isinstance(features, slice) else np.asarray(features)
        names = np.array(self.names or ())
        if isinstance(picks, np.ndarray) and picks.dtype.kind == "U":
            if not np.isin(picks, names).all():
                raise ValueError(f"features must be among the names {self.names}, not {features!r}")
            picks = (picks[..., None] == names).argmax(axis=-1)
        try:
            chosen = np.arange(shape[0])[picks]
        except IndexError as error:
            raise ValueError(f"features must pick among {shape[0]} features: {error}") from None
        if chosen.ndim > 1:
            raise ValueError(f"features must be flat, not of shape {chosen.shape}")
        axis = self._pattern.index(shape[0])
        pattern = (*self._pattern[:axis], *chosen.shape, *self._pattern[axis + 1 :])
        pattern = named(pattern, self.names and tuple(names[chosen].ravel().tolist()))
        return Scaling(
            self.method, pattern, self._family, self._parameters[:, chosen], self._constants
        )

    def _strictly(self, x: Data, inverse: bool, out: Data | None = None, dtype: Any = None) -> Data:
        """Like calling it or its inverse, except that an infinity in `x` is an error."""
        mapping = self._inverse if inverse else self._forward
        return self._apply(mapping.refusing_infinity, x, out, dtype, None)

    def _apply(
        self, mapping: Mapping, data: Data, out: Data | None, dtype: Any, device: str | None
    ) -> Data:
        # A plain array laid out like an earlier one skips the checks, which cost more than a row.
        key = shortcut = mask = taken = None
        if type(data) is np.ndarray and out is None and device is None and dtype.__hash__:
            key = data.shape, data.strides, data.dtype, dtype
            shortcut = mapping.prepared.get(key)
        if shortcut:
            run, result_type, axes = shortcut
            x = data
            result = target = np.empty_like(data, result_type)
        elif clusters.is_dask(data):
            return self._lazily(mapping, data, out, dtype, device)
        else:
            taken = take(data, "x", self.names).bound_for(out)
            x, mask = taken.x, taken.mask
            axes = reduced_axes(x.shape, self._pattern, "x", batches=True)
            engine = backend.choose(x, device)
            result, target = taken.output(out, dtype, engine)
            run = engine.mapper(mapping, x, mask, target, axes) if x.size else _nothing_to_do
            if key and len(mapping.prepared) < _MAX_SHORTCUTS:
                mapping.prepared[key] = run, target.dtype, axes
        try:
            run(x, mask, target)
        except FaultError as fault:
            raise explain_fault(
                fault, x, target, axes, out is not None, mapping.domain, self.names
            ) from None
        return taken.dressed(result, self._pattern) if taken and out is None else result

    def __repr__(self) -> str:
        fields = [f"{self.method} for data shaped {describe(self._pattern)}"]
        for name, values in self._named_parameters().items():
            shown = np.array2string(values, threshold=6, formatter={"all": "{:.6g}".format})
            fields.append(f"{name}={' '.join(shown.split())}")
        if self._constants:
            fields.append(f"to={self._constants}")
        if self._family.startswith("clipped"):
            fields.append("clip=True")
        return f"<Transform {', '.join(fields)}>"

    def __getstate__(self) -> storage.Members:
        return storage.members_of(
            "transform",
            method=self.method,
            **storage.encode_pattern(self._pattern),
            curve=self._family,
            parameters=self._parameters,
            constants=np.array(self._constants, np.float64),
        )

    def __setstate__(self, members: storage.Members) -> None:
        saved = storage.Saved(members)
        pattern, family = saved.pattern(), saved.text("curve")
        constants = tuple(saved.vector("constants").tolist())
        if family not in FAMILIES:
            raise ValueError(f"its curve {family!r} is unknown; a newer fastnorm may read it")
        parameters = saved.table("parameters", None, feature_count(pattern))
        valid = FAMILIES[family].accepts(parameters, constants)
        saved.require(valid, f"its parameters do not describe a {family} curve")
        Scaling.__init__(self, saved.text("method"), pattern, family, parameters, constants)


def explain_fault(
    fault: FaultError,
    x: Array,
    out: Array,
    axes: Ints,
    given: bool,
    domain: Domain | None = None,
    names: Names = None,
) -> ValueError:
    feature = feature_label([i for axis, i in enumerate(fault.index) if axis not in axes], names)
    element = part_of(x, (*(slice(i, i + 1) for i in fault.index), ...))
    value = Moments(*backend.choose(element, None).moments(element, None, None, ())).low.item()
    message = f"the value {value:.9g} at index {fault.index}, in {feature}, "
    if domain and not domain.holds(value):
        message += f"must be {domain.description}"
    else:
        message += f"has a result too large for {dtype_name(out.dtype)}"
        message += "; ask for a wider dtype" if out.dtype.itemsize < 8 else ""
    if given:
        message += ". In out, such entries keep their input value and the rest are transformed"
    return ValueError(message)
