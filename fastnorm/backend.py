"""Choosing where the work runs."""

from types import ModuleType

from fastnorm import cpu
from fastnorm.arrays import Array
from fastnorm.cpu import merge_into as merge_into  # summaries always live on the host


def choose(x: Array, device: str | None) -> ModuleType:
    if device not in (None, "cpu"):
        raise ValueError(f"device must be 'cpu' or None, not {device!r}")
    return cpu
