"""Fitting a chain, and a plan for columns or variables."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastnorm.arrays.device import DeviceArray
from fastnorm.arrays.frames.choice import Choice, choice_of
from fastnorm.arrays.sparse import SparseMatrix
from fastnorm.composition.chain import chain as chained
from fastnorm.composition.each import Each, Part, gathered
from fastnorm.composition.passes import run_together
from fastnorm.composition.scalers import MIXING, SCALERS, fit_variables, takes_groups_and_datasets
from fastnorm.composition.variables import Variables
from fastnorm.core.compilers import uncompiled
from fastnorm.core.schema import Schema, as_axes
from fastnorm.core.slabs import kept_items
from fastnorm.core.types import Axes, AxisLike, ColumnNames, Data, Ints
from fastnorm.scaling import Scaling
from fastnorm.sources import open_source
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.datasets import variables_of
from fastnorm.sources.derived import View, features_of, with_schema
from fastnorm.sources.memory import InMemory
from fastnorm.sources.source import Reading, Source
from fastnorm.statistics import Stats
from fastnorm.statistics.summary import summarize_source
from fastnorm.statistics.training import checked_training
from fastnorm.transform import Transform, selected

type Step = str | Callable[..., Transform] | Sequence["Step"]


def _function(step: Step) -> Callable[..., Transform]:
    if isinstance(step, list | tuple) and step:
        steps = list(map(_function, step))
        return (
            steps[0]
            if len(steps) == 1
            else lambda data, axis, **choice: chain(data, steps, axis, **choice)
        )
    if isinstance(step, str) and step not in SCALERS:
        raise ValueError(f"there is no step {step!r}; the scalers are {', '.join(SCALERS)}")
    if isinstance(step, Transform) or not (isinstance(step, str) or callable(step)):
        raise TypeError(
            f"a step must be a scaler's name, a function of (data, axis) or a list of steps, not "
            f"{step!r}; fastnorm.chain joins transforms that are fitted already"
        )
    return SCALERS[step] if isinstance(step, str) else step


def _fitted(step: Callable[..., Transform], data: Data, axes: Any, **choice: Any) -> Transform:
    if not isinstance(result := step(data, axes, **choice), Transform):
        raise TypeError(f"a step must return a Transform, not {type(result).__name__}")
    return result


def _output(transform: Transform, chunk: Chunk) -> Data:
    return with_schema(transform.converted(chunk), transform.result_schema)


def _view(source: Source, fold: Any, convert: Callable[[Chunk], Data], schema: Schema) -> Data:
    return convert(source.chunk) if isinstance(source, InMemory) else View(fold, convert, schema)


def _repeatable(data: Data, reading: Reading, purpose: str) -> Source:
    if isinstance(data, Stats):
        raise TypeError(f"{purpose} needs the data itself, which a Stats does not keep")
    return open_source(data, reading).again(purpose)


@takes_groups_and_datasets
def chain(
    data: Data,
    steps: Sequence[Step],
    axis: AxisLike = 0,
    *,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Transform:
    """Fit each step to the output of the one before, which for files is never stored.

    A step is a scaler's name, a function `step(data, axis)` such as `partial(robust, clip=3)`, or
    a list of steps.

    >>> chain([1.0, 10.0, 100.0], ["log", "minmax"])([10.0]).round(12)
    array([0.5])
    """
    if not isinstance(steps, list | tuple) or not steps:
        raise TypeError(f"steps must be a list of one or more steps, not {steps!r}")
    (first, *others), choice = map(_function, steps), choice_of(columns, exclude)
    if others and isinstance(data, Stats | Iterator):
        _repeatable(data, Reading(as_axes(axis), None, choice), "a chain")
    options = {"columns": columns, "exclude": exclude} if choice.given else {}
    fitted = [_fitted(first, data, axis, **options)]
    for number, step in enumerate(others, 2):
        so_far = chained(*fitted)
        source = open_source(data, Reading(so_far.axis, so_far.schema))
        output = _view(
            source, source.fold, functools.partial(_output, so_far), so_far.result_schema
        )
        try:
            fitted.append(_fitted(step, output, so_far.result_schema.axes))
        except ValueError as error:
            raise ValueError(f"in step {number}, {error}") from None
    return chained(*fitted)


def _features(places: Ints, schema: Schema, chunk: Chunk) -> Data:
    (axis,) = kept_items(range(len(chunk.x.shape)), chunk.axes)
    if isinstance(chunk.x, SparseMatrix):
        raise TypeError("a plan needs dense data")
    values = gathered(chunk.x, axis, places)
    if chunk.mask is not None:
        values = np.ma.MaskedArray(values, gathered(chunk.mask, axis, places))
    return Chunk(None, values) if isinstance(values, DeviceArray) else with_schema(values, schema)


def _groups(plan: Mapping[Any, Step | None]) -> list[tuple[tuple[Any, ...], Step | None]]:
    """Columns that have the same scaler by name are fitted as one, unless it mixes them."""
    if not isinstance(plan, Mapping):
        raise TypeError(f"plan must map columns to steps, and not be a {type(plan).__name__}")
    groups: dict[Any, tuple[tuple[Any, ...], Step | None]] = {}
    seen = set()
    for key, step in plan.items():
        for column in (keys := key if isinstance(key, tuple) else (key,)):
            if column in seen:
                raise ValueError(f"the plan has the column {column!r} twice")
            seen.add(column)
        names = tuple(step) if isinstance(step, list | tuple) else (step,)
        alike = all(isinstance(name, str) and name not in MIXING for name in names)
        same = names if alike else len(groups)
        groups[same] = groups.get(same, ((),))[0] + keys, step
    return list(groups.values())


def _each_variable(
    data: Data, groups: list[Any], default: Step | None, axes: Axes, choice: Choice
) -> Variables | None:
    steps = {str(name): step for names, step in groups for name in names}
    if (others := variables_of(data, axes, choice)) is None:
        return None
    variables = (variables_of(data, axes, Choice(tuple(steps))) or {}) if steps else {}
    variables = others | variables if default else variables
    steps = {name: steps.get(name, default) for name in variables}
    return fit_variables(
        {
            name: functools.partial(_fitted, _function(step), *variables[name])
            for name, step in steps.items()
            if step
        }
    )


@uncompiled
def each(
    data: Data,
    plan: Mapping[Any, Step | None],
    axis: AxisLike = 0,
    *,
    default: Step | None = None,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
) -> Transform:
    """A step for each column or variable, or for each tuple of them, fitted in shared passes.

    The other numeric columns, or `columns`, get `default`. Those with no step pass through. An
    array's columns are given by number.

    >>> each([[1, 10], [100, 30]], {0: "log"}, default="minmax")([10, 15]).round(12)
    array([0.5 , 0.25])
    """
    axes, choice, groups = as_axes(axis), choice_of(columns, exclude), _groups(plan)
    functions = [(keys, _function(step)) for keys, step in groups if step is not None]
    listed, rest = [key for keys, _ in groups for key in keys], default and _function(default)
    if not (functions or rest):
        raise ValueError("the plan has no steps")
    if clash := set(map(str, listed)) & set(choice.excluded):
        raise ValueError(f"the column {min(clash)!r} is both in the plan and excluded")
    if (variables := _each_variable(data, groups, default, axes, choice)) is not None:
        return variables
    by_name, others = any(isinstance(key, str) for key in listed), tuple[str, ...]()
    source = (
        _repeatable(data, Reading(axes, None, choice), "a plan") if rest or not by_name else None
    )
    schema = source and source.schema()
    if source and schema and schema.names and rest:  # a pass shows which of them are features
        others = checked_training("each", summarize_source(source)).schema.columns or ()
    if by_name or (schema and schema.names):
        others = tuple(name for name in others if name not in set(map(str, listed)))
        named = Choice((*(str(key) for keys, _ in functions for key in keys), *others))
        schema = (source := _repeatable(data, Reading(axes, None, named), "a plan")).schema()
    if not (source and schema and len(schema.feature_shape) == 1):
        raise ValueError("a plan needs some data, with its features along one axis")

    def places(keys: Sequence[Any]) -> Ints:
        if schema.names:
            return tuple(features_of(schema, map(str, keys), "the data"))
        return tuple(selected(schema, list(keys)).tolist())

    fits = [(places(keys), step) for keys, step in functions]
    left = (
        places(others)
        if schema.names
        else tuple(sorted(set(range(schema.features)) - set(places(listed) if listed else ())))
    )
    fits += [(left, rest)] if rest and left else []

    def fit(own: Ints, step: Callable[..., Transform], fold: Any) -> Part:
        part = schema.only(np.array(own))._replace(missing=(), automatic=False)
        transform = _fitted(
            step, _view(source, fold, functools.partial(_features, own, part), part), part.axes
        )
        kept = (
            features_of(schema, transform.schema.columns, "the data")
            if transform.schema.columns
            else own
        )
        return Part(
            tuple(kept), transform if transform.schema.feature_shape else _spread(transform, part)
        )

    jobs = [functools.partial(fit, *each) for each in fits]
    parts = (
        [job(None) for job in jobs] if isinstance(source, InMemory) else run_together(source, jobs)
    )
    return Each(schema._replace(automatic=False), parts)


def _spread(transform: Transform, schema: Schema) -> Transform:
    return transform.spread_over(schema) if isinstance(transform, Scaling) else transform
