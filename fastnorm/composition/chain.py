"""`Chain`: transforms one after another."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastnorm.arrays.device import part_of
from fastnorm.arrays.sparse import SparseMatrix
from fastnorm.composition.each import Each, Part, for_features
from fastnorm.composition.variables import Variables
from fastnorm.core import archive, dtypes, missing, slabs
from fastnorm.core.labels import arrangement
from fastnorm.core.schema import Schema, spans
from fastnorm.core.types import Slab
from fastnorm.engines import faults, scratch
from fastnorm.engines.faults import FaultError
from fastnorm.engines.jobs import CurveMap, fused
from fastnorm.export.symbols import Symbol
from fastnorm.scaling import Scaling, write_curve
from fastnorm.transform import Job, Transform, explain_fault, selected, value_at


class _Stage(NamedTuple):
    """One pass: a step, or some neighbouring scalings as one curve."""

    steps: list[tuple[int, Any]]  # each with its number in the chain
    curve_map: CurveMap | None

    def write(self, job: Job) -> None:
        try:
            write_curve(self.curve_map, job) if self.curve_map else self.steps[0][1].write(job)
        except FaultError as fault:
            raise self._explain(fault, job) from None

    @np.errstate(all="ignore")
    def _explain(self, fault: FaultError, job: Job) -> ValueError:
        (number, step), *others = self.steps
        if not others:
            return ValueError(f"in step {number} ({step.method}), {step.explain(fault, job)}")
        at = slabs.kept_items(fault.index, job.axes)
        feature = np.ravel_multi_index(at, step.schema.feature_shape) if at else 0
        message = explain_fault(fault, job.x, job.out, job.axes, False, None, step.names, job.place)
        value = value_at(job.x, fault.index)
        for number, step in self.steps:  # follow the value, to find where it fails
            own = step.curve_map(job.inverse)
            if own.domain and np.isinf(own.curve(value, own.parameters[:, feature], own.constants)):
                start = str(message).partition(", has a result")[0]
                return ValueError(
                    f"{start}, is {value:.9g} by step {number} ({step.method}), where it must be "
                    f"{own.domain.description}"
                )
            value = own.curve(value, own.parameters[:, feature], own.constants)
        return message


class Chain(Transform, kind="chain"):
    """Its steps run in turn. Neighbouring scalings share one trip through memory."""

    method = "chain"
    steps: tuple[Transform, ...]
    _stages: dict[bool, list[_Stage]]

    def __init__(self, schema: Schema, steps: Sequence[Transform]) -> None:
        inputs = [schema, *(step.result_schema for step in steps)]
        for number, (given, step) in enumerate(zip(inputs, steps, strict=False), 1):
            if step.schema.shape != given.shape:
                raise ValueError(
                    f"step {number} ({step.method}) is for data shaped {step.schema}, but is "
                    f"given {given}"
                )
        vars(self).update(
            schema=schema, result_schema=steps[-1].result_schema, steps=tuple(steps), _stages={}
        )
        vars(self).update(elementwise=all(step.elementwise for step in steps))
        vars(self).update(keeps_gaps=all(step.keeps_gaps for step in steps))

    def _plan(self, inverse: bool) -> list[_Stage]:
        if inverse not in self._stages:
            numbered, stages = list(enumerate(self.steps, 1))[:: -1 if inverse else 1], []
            for scalings, run in itertools.groupby(
                numbered, lambda pair: isinstance(pair[1], Scaling)
            ):
                steps: list[tuple[int, Any]] = list(run)
                if scalings:
                    stages.append(
                        _Stage(
                            steps, functools.reduce(fused, (t.curve_map(inverse) for _, t in steps))
                        )
                    )
                else:
                    stages += [_Stage([each], None) for each in steps]
            self._stages[inverse] = stages
        return self._stages[inverse]

    def _write_slab(self, job: Job) -> None:
        *earlier, last = self._plan(job.inverse)
        for stage in earlier:
            step = stage.steps[-1][1]
            shape, axes = step.schemas(job.inverse)[1].with_samples_of(job.x.shape, job.axes)
            # What a whitening or a norm gives is near 1, and needs no more digits than the result.
            narrow = (
                not (job.inverse or step.elementwise or isinstance(step, Each))
                and job.out.dtype.itemsize < 8
            )
            between = scratch.like(job.x, dtypes.FLOAT32 if narrow else dtypes.FLOAT64, shape)
            stage.write(job._replace(out=between))
            job = job._replace(x=between, axes=axes)
        last.write(job)

    def write(self, job: Job) -> None:
        if len(self._plan(job.inverse)) == 1 or isinstance(job.x, SparseMatrix):
            return self._write_slab(job)
        out_axes = self.schemas(job.inverse)[1].with_samples_of(job.x.shape, job.axes)[1]

        def write(slab: Slab, place: Slab) -> None:
            x, mask = part_of(job.x, slab), None if job.mask is None else job.mask[slab]
            self._write_slab(job._replace(x=x, mask=mask, out=part_of(job.out, place), place=slab))

        places = slabs.same_samples(job.axes, out_axes, job.out)
        faults.write_by_slabs(write, scratch.sample_slabs(job.x, job.axes), places)

    def traced(self, inverse: bool, x: Symbol) -> Symbol:
        for step in self.steps[:: -1 if inverse else 1]:
            x = step.traced(inverse, x)
        return x

    def select(self, features: int | slice | ArrayLike) -> Transform:
        """The chain for some features, if no step mixes them."""
        chosen = selected(self.schema, features)
        return Chain(self.schema.only(chosen), [for_features(step, chosen) for step in self.steps])

    def __repr__(self) -> str:
        methods = ", ".join(step.method for step in self.steps)
        shape = f"{self.schema}{self.schema.described()}"
        return f"<Transform chain of {methods}, for data shaped {shape}>"

    def __getstate__(self) -> archive.Members:
        return self._members("chain", **archive.nested(step.__getstate__() for step in self.steps))

    def __setstate__(self, members: archive.Members) -> None:
        steps = list(map(Transform.restored, archive.parts_of(members)))
        Chain.__init__(self, archive.Saved(members).schema(), steps)


def _columns_needed(steps: Sequence[Transform]) -> Schema:
    """Of a chain of tables' transforms: those that no earlier step makes."""
    needed, made, lists = dict[str, None](), set[str](), dict[str, None]()
    for step in steps:
        needed |= dict.fromkeys(name for name in step.names or () if name not in made)
        made |= set(step.result_schema.names or ())
        lists |= dict.fromkeys(step.schema.lists)
    kept = tuple(name for name in spans(tuple(needed), tuple(lists)) if name in lists)
    return Schema((None, len(needed)), tuple(needed), kept)


def _fitted_to(step: Transform, given: Schema, number: int) -> Transform:
    """The step, as it applies to data that has this schema."""
    if step.names and given.names and step.names != given.names:
        places = {name: i for i, name in enumerate(given.names)}
        if absent := [name for name in step.names if name not in places]:
            raise ValueError(
                f"step {number} ({step.method}) needs the column {absent[0]!r}, which is gone by "
                "then"
            )
        return Each(given, [Part(tuple(places[name] for name in step.names), step)])
    own, axes = step.schema.labels, step.schema.axes or ()
    labelled = given.labels if given.shape == step.schema.shape else None
    if own and labelled and not arrangement(labelled, own, axes, False).is_identity:
        raise ValueError(
            f"step {number} ({step.method}) has its dimensions or labels in another order"
        )
    if isinstance(step, Scaling) and (
        not step.schema.feature_shape or step.schema.shape == given.shape
    ):
        return step.spread_over(given)
    return step


def chain(*transforms: Transform) -> Transform:
    """One transform that applies these in turn. Tables' columns are matched by name.

    >>> from fastnorm import fit, linear
    >>> chain(fit.log([1.0, 100.0]), linear(0.5, 0.5))([1.0, 10.0]).round(12) + 0
    array([-1.,  0.])
    """
    if not (transforms and all(isinstance(each, Transform) for each in transforms)):
        raise TypeError("chain takes one or more fitted transforms; to fit some, use fit.chain")
    if any(isinstance(each, Variables) for each in transforms):
        if not all(isinstance(each, Variables) for each in transforms):
            raise TypeError("a Dataset's transform can be chained only with others of its kind")
        parts = [getattr(each, "parts") for each in transforms]  # noqa: B009
        names = dict.fromkeys(name for own in parts for name in own)
        return Variables(
            {name: chain(*(own[name] for own in parts if name in own)) for name in names}
        )
    if any(each.schema.groups for each in transforms):
        raise ValueError("a transform that was fitted with by cannot be a step of a chain")
    steps = [
        step for each in transforms for step in (each.steps if isinstance(each, Chain) else [each])
    ]
    given = next((step.schema for step in steps if step.schema.feature_shape), steps[0].schema)
    if given.names and given.shape[0] is None:
        given = _columns_needed(
            list(itertools.takewhile(lambda t: t.names or t.elementwise, steps)) or steps
        )
    schema = given._replace(missing=missing.joined(*(t.schema.missing for t in transforms)))
    fitted = []
    for number, step in enumerate(steps, 1):
        fitted.append(_fitted_to(step, given._replace(missing=()), number))
        given = fitted[-1].result_schema
    return Chain(schema, fitted)
