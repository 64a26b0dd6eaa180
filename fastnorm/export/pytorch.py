"""A traced transform as a PyTorch module."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fastnorm.export.tracing import Traced, axes_after_codes, trailing


def _guarded(function: Callable[..., Tensor], zero_too: bool = False) -> Callable[..., Tensor]:
    """With no gradient where its slope is infinite.

    Autograd goes through the branch that `where` did not take too, and 0 times infinity is NaN.
    """

    def call(*operands: Tensor) -> Tensor:
        plain = function(*(each.detach() for each in operands))
        if not any(each.requires_grad for each in operands):
            return plain
        smooth = plain.isfinite() & (plain != 0) if zero_too else plain.isfinite()
        return torch.where(
            smooth, function(*(torch.where(smooth, each, 1.0) for each in operands)), plain
        )

    return call


def _snap(condition: Tensor, exact: Tensor, near: Tensor) -> Tensor:
    return torch.where(condition, exact + (near - near.detach()).nan_to_num(0.0), near)


_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    **{
        name: getattr(torch, name) for name in ("add", "subtract", "multiply", "negative", "arctan")
    },
    **{name: getattr(torch, name) for name in ("less", "less_equal", "greater", "greater_equal")},
    **{name: getattr(torch, name) for name in ("bitwise_and", "where", "matmul")},
    **{name: _guarded(getattr(torch, name)) for name in ("divide", "log", "exp", "expm1")},
    "equal": torch.eq,
    "sqrt": _guarded(torch.sqrt, zero_too=True),
    "multiply_infinity": _guarded(torch.multiply),
    "snap": _snap,
    "same": lambda x: x,
    "gather": lambda table, places: table[places.long().reshape(-1)].reshape(places.shape),
    # These take their step's option first.
    "pad": lambda count, x: x.reshape(*x.shape, *[1] * count),
    "take": lambda axis, x, places: x.index_select(axis, places.long()),
    "join": lambda axis, *parts: torch.cat(parts, axis),
    "einsum": lambda equation, x, table: torch.einsum(equation, x, table),
    "max": lambda axes, x: x.amax(axes, keepdim=True),
    "sum": lambda axes, x: x.sum(axes, keepdim=True),
}


class _Direction(NamedTuple):
    steps: tuple[Any, ...]  # each followed by the steps that it is the last to use
    tables: tuple[Any, ...]  # where each starts among the values, and its shape
    shape: tuple[int | None, ...]
    later_axes: int | None  # than the one that has group codes, if it has them

    @classmethod
    def of(cls, traced: Traced) -> tuple["_Direction", Tensor]:
        steps, tables = traced.program.steps, traced.program.tables
        last_use = {used: i for i, step in enumerate(steps) for used in step.operands}
        freeing = (
            (*s, tuple(k for k in s.operands if last_use[k] == i)) for i, s in enumerate(steps)
        )
        starts = itertools.accumulate((table.size for table in tables), initial=0)
        places = tuple(zip(starts, (table.shape for table in tables), strict=False))
        values = torch.from_numpy(np.concatenate([table.ravel() for table in tables]))
        return cls(
            tuple(freeing), places, trailing(traced.source), axes_after_codes(traced.source)
        ), values

    def _check(self, x: Tensor, by: Tensor | None) -> None:
        pairs = zip(self.shape[::-1], x.shape[::-1], strict=False)
        if x.ndim < len(self.shape) or any(
            want is not None and want != size for want, size in pairs
        ):
            raise ValueError(f"x has shape {tuple(x.shape)}, which must end in {self.shape}")
        if self.later_axes is None:
            if by is not None:
                raise ValueError("by is for a transform that was fitted with by")
        elif by is None or by.is_floating_point():
            raise ValueError("it was fitted with by, so it needs integer group codes")
        elif by.shape != (samples := x.shape[: x.ndim - self.later_axes]):
            raise ValueError(f"the group codes have shape {tuple(by.shape)}, not {tuple(samples)}")

    def run(self, values: Tensor, x: Tensor, by: Tensor | None) -> Tensor:
        # A trace cannot compare sizes.
        if not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            self._check(x, by)
        inputs: Any = x, by
        results: list[Any] = []
        for operation, operands, option, finished in self.steps:
            if operation == "input":
                results.append(inputs[option].double())
            elif operation == "table":
                start, shape = self.tables[option]
                results.append(values[start : start + math.prod(shape)].reshape(shape))
            else:
                first = [] if option is None else [option]
                results.append(_OPERATIONS[operation](*first, *[results[i] for i in operands]))
            for i in finished:
                results[i] = None
        return results[-1].to(x.dtype if x.is_floating_point() else torch.float32)


class TransformModule(torch.nn.Module):
    """It computes in float64, whatever type the model around it has, and gives its input's type."""

    forward_values: Tensor
    inverse_values: Tensor
    _inverse: _Direction | str

    def __init__(self, method: str, forward: Traced, inverse: Traced | str) -> None:
        """`inverse` may be the reason why there is none."""
        super().__init__()
        self.method = method
        self._forward, values = _Direction.of(forward)
        self.register_buffer("forward_values", values)
        self._inverse, values = (
            (inverse, values[:0].clone()) if isinstance(inverse, str) else _Direction.of(inverse)
        )
        self.register_buffer("inverse_values", values)

    def forward(self, x: Tensor, by: Tensor | None = None) -> Tensor:
        return self._forward.run(self.forward_values, x, by)

    def inverse(self, y: Tensor, by: Tensor | None = None) -> Tensor:
        if isinstance(self._inverse, str):
            raise ValueError(self._inverse)
        return self._inverse.run(self.inverse_values, y, by)

    def extra_repr(self) -> str:
        return self.method

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Every move and cast of a model comes through here.
        return super()._apply(functools.partial(_uncast, fn), recurse)  # type: ignore[no-untyped-call]


def _uncast(change: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    changed = change(values)
    return changed if changed.dtype == values.dtype else values.to(changed.device)
