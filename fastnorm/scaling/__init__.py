"""`Scaling`: each feature's parameters, and the one pass that applies them."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastnorm import engines
from fastnorm.arrays.containers import CUPY, TENSOR, container_of
from fastnorm.core import archive
from fastnorm.core.schema import Schema
from fastnorm.core.types import Data, Device, Floats
from fastnorm.engines.cpu.summaries import evaluate
from fastnorm.engines.faults import FaultError
from fastnorm.engines.jobs import CurveMap
from fastnorm.export import tracing
from fastnorm.export.symbols import Symbol
from fastnorm.formulas.curves import is_infinite
from fastnorm.formulas.ops import Real
from fastnorm.formulas.rules import Rule, is_usable
from fastnorm.scaling.families import FAMILIES, Constants
from fastnorm.sources.chunk import Chunk
from fastnorm.statistics.training import Training
from fastnorm.transform import Job, Transform, explain_fault, selected


class Scaling(Transform, kind="transform"):
    """A transform that sends each value through its own feature's curve."""

    elementwise = keeps_gaps = True
    _family: str
    _rows: Floats  # of parameters, with a column for each feature
    _constants: tuple[float, ...]
    _maps: dict[bool, CurveMap]  # forward and inverse, once they are needed

    def __init__(
        self, method: str, schema: Schema, family: str, parameters: Any, constants: Constants = ()
    ) -> None:
        rows = np.ascontiguousarray(parameters, float).reshape(len(parameters), schema.features)
        rows.flags.writeable = False
        result = schema._replace(missing=()) if schema.missing else schema
        vars(self).update(method=method, schema=schema, result_schema=result, _rows=rows)
        vars(self).update(_family=family, _constants=constants, _maps={})

    def curve_map(self, inverse: bool) -> CurveMap:
        if inverse not in self._maps:
            self._maps[inverse] = FAMILIES[self._family].map(inverse, self._rows, self._constants)
        return self._maps[inverse]

    def spread_over(self, schema: Schema) -> "Scaling":
        # From one feature, or from as many as `schema` has.
        rows = np.broadcast_to(self._rows, (len(self._rows), schema.features))
        return Scaling(self.method, schema, self._family, rows, self._constants)

    @property
    def parameters(self) -> Floats:
        return self._rows

    def with_pooled(self, pooled: "Scaling") -> "Scaling":
        # `pooled` is the same fit, with all the labels as one group.
        assert self.schema.groups
        schema = self.schema._replace(groups=self.schema.groups._replace(pooled=True))
        rows = np.concatenate([self._rows, pooled.parameters], axis=1)
        return Scaling(self.method, schema, self._family, rows, self._constants)

    @property
    def groups(self) -> Any:
        """With `by`, the sorted labels along the leading axis of its parameters."""
        return self.schema.groups.labels if self.schema.groups else None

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
        """Where a piecewise or quantile transform bends, as (knots, features...)."""
        return self._shown("knots")

    @property
    def lambdas(self) -> Floats:
        """A power transform's exponent for each feature."""
        return self._shown("lambdas")

    def _named_parameters(self) -> dict[str, Floats]:
        rows = self._rows.reshape(len(self._rows), *self.schema.feature_shape)
        pooled = self.schema.groups and self.schema.groups.pooled
        return FAMILIES[self._family].shown(rows[:, :-1] if pooled else rows)

    def _shown(self, name: str) -> Floats:
        if name not in (named := self._named_parameters()):
            raise AttributeError(f"a {self.method} transform has no {name}")
        return named[name]

    def select(self, features: int | slice | ArrayLike) -> "Scaling":
        """The transform for some features: an index or name, a list of them, a slice or a mask.

        A single index drops the feature axis, so the result takes a plain column, such as a
        predicted target.

        >>> from fastnorm import fit
        >>> fit.minmax([[0, 10], [4, 30]]).select(1).inverse([0.0, 0.5, 1.0])
        array([10., 20., 30.])
        """
        chosen = selected(self.schema, features)
        schema = self.schema.only(chosen)
        parameters = self._rows[:, self.schema.in_every_group(chosen)]
        return Scaling(self.method, schema, self._family, parameters, self._constants)

    def strict(self) -> "Scaling":
        # The same, except that on the CPU an infinity in its input is an error.
        if "_strict" not in vars(self):
            twin = Scaling(self.method, self.schema, self._family, self._rows, self._constants)
            for inverse in False, True:
                twin._maps[inverse] = replace(
                    self.curve_map(inverse), refused=is_infinite, prepared={}
                )
            vars(self)["_strict"] = twin
        return vars(self)["_strict"]

    def _run(self, inverse: bool, x: Data, out: Data, dtype: Any, device: Device, by: Data) -> Data:
        # An array laid out like an earlier one skips the checks, which cost more than a row.
        known = device is by is None and dtype.__hash__ and self._maps.get(inverse)
        if known and type(x) is np.ndarray and out is None:
            if shortcut := known.layouts.get((x.shape, x.strides, x.dtype, dtype)):
                run, result_type = shortcut
                try:
                    run(x, None, result := np.empty_like(x, result_type))
                    return result
                except FaultError:
                    pass  # the long way explains it
        elif known and (chunk := _familiar_chunk(known, x)):
            return self._map_chunk(inverse, dtype, None, chunk, out)
        return super()._run(inverse, x, out, dtype, device, by)

    def _map_chunk(self, inverse: bool, dtype: Any, device: Any, chunk: Chunk, out: Data) -> Data:
        x, curve_map = chunk.x, self.curve_map(bool(inverse))
        engine, groups = engines.choose(x, device), self.schema.groups
        if groups and chunk.keys:
            engine = engines.choose_grouped(x, chunk.keys, groups, device)
        result, target = chunk.output(out, dtype, engine)
        if not x.size:
            return result
        run = engine.mapper(curve_map, x, chunk.mask, target, chunk.axes)
        if type(chunk) is Chunk and device is None and not (self.schema.missing or groups):
            curve_map.remembered((x.shape, x.dtype), lambda _: chunk.axes)
            if type(chunk.data) is np.ndarray and out is None and dtype.__hash__:
                curve_map.remembered(
                    (x.shape, x.strides, x.dtype, dtype), lambda _: (run, target.dtype)
                )
        try:
            run(x, chunk.mask, target)
        except FaultError as fault:
            place = x, target, chunk.axes, out is not None
            raise explain_fault(fault, *place, curve_map.domain, self.names) from None
        return result

    def write(self, job: Job) -> None:
        write_curve(self.curve_map(job.inverse), job)

    def traced(self, inverse: bool, x: Symbol) -> Symbol:
        return tracing.curve(self.curve_map(inverse), x, self.schema)

    def explain(self, fault: FaultError, job: Job) -> ValueError:
        domain = self.curve_map(job.inverse).domain
        return explain_fault(fault, job.x, job.out, job.axes, False, domain, self.names, job.place)

    def __repr__(self) -> str:
        fields = [f"{self.method} for data shaped {self.schema}{self.schema.described()}"]
        for name, values in self._named_parameters().items():
            shown = np.array2string(values, threshold=6, formatter={"all": "{:.6g}".format})
            fields.append(f"{name}={' '.join(shown.split())}")
        fields += filter(None, [FAMILIES[self._family].describe(self._constants)])
        if self._family.startswith("clipped"):
            fields.append("clip=True")
        return f"<Transform {', '.join(fields)}>"

    def __getstate__(self) -> archive.Members:
        if not FAMILIES[self._family].accepts(self._rows, self._constants):
            raise ValueError("cannot save a centre or scale that is infinite, or nearly so")
        curve = {"curve": self._family, "constants": np.array(self._constants, np.float64)}
        return self._members("transform", parameters=self._rows, **curve)

    def __setstate__(self, members: archive.Members) -> None:
        saved = archive.Saved(members)
        schema, family = saved.schema(), saved.text("curve")
        constants = tuple(saved.vector("constants").tolist())
        if family not in FAMILIES:
            raise ValueError(f"its curve {family!r} is unknown; a newer fastnorm may read it")
        parameters = saved.matrix("parameters", None, schema.features)
        valid = FAMILIES[family].accepts(parameters, constants)
        saved.require(valid, f"its parameters do not describe a {family} curve")
        Scaling.__init__(self, saved.text("method"), schema, family, parameters, constants)


def _familiar_chunk(curve_map: CurveMap, x: Data) -> Chunk | None:
    """For an array or tensor with the shape and type of one that was mapped lately."""
    if (container := container_of(x)) not in (TENSOR, CUPY) and type(x) is not np.ndarray:
        return None
    chunk = Chunk(x, container.view(x, "x"))
    if (axes := curve_map.layouts.get((chunk.x.shape, chunk.x.dtype))) is None:
        return None
    chunk.axes = axes
    return chunk


def write_curve(curve_map: CurveMap, job: Job) -> None:
    arrays = job.x, job.mask, job.out
    engines.choose(job.x, job.device).mapper(curve_map, *arrays, job.axes)(*arrays)


def from_rule(
    train: Training,
    rule: Rule,
    options: Constants = (),
    family: str = "linear",
    constants: Constants = (),
) -> Scaling:
    """`options` are for the rule, and `constants` for the family's curves."""
    parameters, usable = evaluate(rule, train.summary.moments, options)
    if not usable:  # say which feature, and why
        return from_parameters(train, parameters[0], parameters[1], family, constants)
    return Scaling(train.method, train.schema, family, parameters, constants)


def from_parameters(
    train: Training, center: Real, scale: Real, family: str = "linear", constants: Constants = ()
) -> Scaling:
    m = train.finite().moments
    train.refuse_spread(~is_usable(m, center, scale))
    seen = m.weight > 0
    parameters = np.where(seen, center, np.nan), np.where(seen, scale, np.nan)
    return Scaling(train.method, train.schema, family, parameters, constants)
