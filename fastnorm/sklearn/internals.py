"""Every private name of scikit-learn's that we use, so that a release has one place to break."""

import functools
from collections.abc import Callable
from typing import Any

from sklearn.base import _fit_context
from sklearn.utils._param_validation import (
    Interval,
    Options,
    RealNotInt,
    StrOptions,
    validate_params,
)
from sklearn.utils.metadata_routing import _raise_for_params, _routing_enabled, process_routing
from sklearn.utils.validation import _check_sample_weight as check_sample_weight

__all__ = ["Interval", "Options", "RealNotInt", "StrOptions"]
__all__ += ["check_sample_weight", "validate_params"]

fitting = _fit_context(prefer_skip_nested_validation=True)  # validates the parameters first


class Hooks:
    """The private attributes through which scikit-learn and an estimator call each other."""

    def __init_subclass__(cls, constraints: dict[str, Any] | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if constraints:
            setattr(cls, "_parameter_constraints", constraints)  # noqa: B010

    @property
    def _n_features_out(self: Any) -> int:
        return self.n_components_


def check_parameters(estimator: Any) -> None:
    estimator._validate_params()


def start_callbacks(
    estimator: Any, method: str, X: Any, y: Any, sample_weight: Any, params: Any
) -> Callable[[], None]:
    """Tell any callbacks that a fit begins, and return what tells them that it has ended."""
    context, task = estimator._init_callback_context(), {"estimator": estimator, "X": X, "y": y}
    _raise_for_params(params, estimator, method)
    at_start = at_end = {"sample_weight": sample_weight}
    if hasattr(estimator, "_add_callback_routing"):  # from version 1.10 on
        if _routing_enabled():
            routed = process_routing(estimator, method, **at_start, **params).callback
        else:
            routed = estimator._get_manual_callback_params(sample_weight)
        at_start, at_end = routed["on_fit_task_begin"], routed["on_fit_task_end"]
    context.call_on_fit_task_begin(**task, metadata=at_start)
    end = context.call_on_fit_task_end
    return functools.partial(end, **task, metadata=at_end, reconstruction_attributes={})
