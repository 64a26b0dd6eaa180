"""What every function in `fit` shares: `by=`, datasets, and a name to be a step by."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from fastnorm.arrays.frames.choice import choice_of
from fastnorm.composition.variables import Variables
from fastnorm.core.compilers import uncompiled
from fastnorm.core.schema import as_axes
from fastnorm.core.types import Data
from fastnorm.sources.datasets import variables_of
from fastnorm.sources.keys import Grouped
from fastnorm.statistics import Stats
from fastnorm.statistics.training import Training

SCALERS: dict[str, Callable[..., Any]] = {}
MIXING = "whiten", "unit_norm"


def _in_groups(
    fit: Callable[..., Any], by: Data, unseen: str, data: Data, *arguments: Any, **options: Any
) -> Any:
    if unseen not in ("error", "pooled"):
        raise ValueError(f"unseen must be 'error' or 'pooled', not {unseen!r}")
    summary = data.summary() if isinstance(data, Stats) else None
    grouped = by is not None or (summary and summary.schema.groups)
    if (summary and by is not None) or (unseen == "pooled" and not grouped):
        raise ValueError(
            "by must be given when the statistics are taken" if grouped else "unseen needs by"
        )
    if not grouped:
        return fit(data, *arguments, **options)
    if fit.__name__ in (*MIXING, "chain", "each"):
        raise ValueError(f"by is for the element-wise scalers, and not for {fit.__name__}")
    if unseen == "pooled" and (isinstance(data, Iterator) or isinstance(by, Iterator)):
        raise TypeError(
            "unseen='pooled' reads the data twice; for an iterator, fit to its stats(by=...)"
        )
    each = fit(data if summary else Grouped(data, by), *arguments, **options)
    if unseen == "error":
        return each
    whole = (
        Stats(data.axis).add_summary(summary.pooled())
        if summary
        else Grouped(data, by, pooled=True)
    )
    return each.with_pooled(fit(whole, *arguments, **options))


def takes_groups_and_datasets[Fitted](plain: Callable[..., Fitted]) -> Callable[..., Fitted]:
    """Let a fit take `by`, a dataset, or the dict of a dataset's statistics."""

    @functools.wraps(plain)
    def wrapper(*arguments: Any, by: Data = None, unseen: str = "error", **options: Any) -> Any:
        fit = functools.partial(_in_groups, plain, by, unseen)
        data = arguments[0] if arguments else options.get("data")
        if type(data) is np.ndarray or isinstance(data, Stats | Training):
            return fit(*arguments, **options)
        given = inspect.signature(plain).bind(*arguments, **options).arguments
        choice = choice_of(given.get("columns"), given.get("exclude"))
        if isinstance(data, Mapping) and data and all(isinstance(s, Stats) for s in data.values()):
            return Variables({name: fit(**given | {"data": s}) for name, s in data.items()})
        if (variables := variables_of(data, as_axes(given.get("axis", 0)), choice)) is None:
            return fit(*arguments, **options)
        rest = {name: value for name, value in given.items() if name not in ("columns", "exclude")}
        fits = {
            n: functools.partial(fit, **rest | {"data": x, "axis": axes})
            for n, (x, axes) in variables.items()
        }
        return fit_variables(fits)

    return uncompiled(wrapper)


def fit_variables(fits: Mapping[str, Callable[[], Any]]) -> Variables:
    parts = {}
    for name, fit in fits.items():
        try:
            parts[name] = fit()
        except ValueError as error:
            raise ValueError(f"in the variable {name!r}, {error}") from None
    return Variables(parts)


def scaler[Fitted](fit: Callable[..., Fitted]) -> Callable[..., Fitted]:
    """Also make its name a step."""
    SCALERS[fit.__name__] = wrapper = takes_groups_and_datasets(fit)
    wrapper.__module__ = "fastnorm.fit"  # where a pickle finds it
    return wrapper
