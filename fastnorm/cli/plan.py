"""Fits that are described by text: a scaler's name with its options, or a plan in TOML."""

import functools
import inspect
import tomllib
from collections.abc import Callable, Mapping
from typing import Any

import fastnorm as fn
from fastnorm.composition.scalers import SCALERS
from fastnorm.core import files


def with_options(name: str, options: Mapping[str, Any]) -> Callable[..., fn.Transform]:
    if name not in SCALERS:
        raise ValueError(f"there is no step {name!r}; the scalers are {', '.join(SCALERS)}")
    known = sorted(
        inspect.signature(SCALERS[name]).parameters.keys() - {"data", "axis", "columns", "exclude"}
    )
    if unknown := options.keys() - {*known, "unseen"}:
        raise ValueError(f"{name} has no option {min(unknown)!r}; it has {known}")
    return functools.partial(SCALERS[name], **options)


def _step(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_step, value))
    if isinstance(value, dict) and "step" in value:
        return with_options(value["step"], {k: v for k, v in value.items() if k != "step"})
    if value is False or isinstance(value, str):
        return value or None
    raise ValueError(f"{value!r} is no step; write a name, a list, or {{ step = NAME, ... }}")


def _fit(each: Any, plan: Any, default: Any, data: Any, axis: Any, **options: Any) -> fn.Transform:
    return each(data, plan, axis, default=default, **options)


def read_plan(path: str) -> Callable[..., fn.Transform]:
    with open(path, "rb") as file, files.naming_errors(path):
        text = tomllib.loads(file.read().decode("utf-8-sig"))
        if unknown := text.keys() - {"default", "columns", "groups"}:
            raise ValueError(
                f"it has {min(unknown)!r}, where a plan has default, columns and groups"
            )
        plan = {name: _step(step) for name, step in text.get("columns", {}).items()}
        for group in text.get("groups", []):
            if not isinstance(group.get("columns"), list) or group.keys() != {"columns", "steps"}:
                raise ValueError("each of its groups must have a list of columns, and steps")
            if (key := tuple(group["columns"])) in plan:
                raise ValueError(f"the plan has the column {key[0]!r} twice")
            plan[key] = _step(group["steps"])
        default = _step(text.get("default", False))
    return functools.partial(_fit, fn.fit.each, plan, default)
