"""Faults: finite values that have no finite result, as kernels report them and as exceptions.

A job runs to its end before its first fault is raised, so that all other results are in place.
"""

from collections.abc import Callable, Iterable
from typing import Any

from fastnorm.core.layout import index_at
from fastnorm.core.types import Ints, Slab

# A kernel reports the lowest address at which it could not write a result, or one of these.
NO_FAULT = 2**63 - 1
UNUSABLE = -1  # a rule could not fit some feature


class FaultError(Exception):
    """The finite value at `index` has no finite result, and was left as it was."""

    def __init__(self, index: Ints) -> None:
        super().__init__(index)
        self.index = index

    def within(self, slab: Slab) -> "FaultError":
        """The same fault, indexed in the array that `slab` was cut from."""
        return FaultError(tuple(cut.start + i for cut, i in zip(slab, self.index, strict=False)))


def check_report(report: int, out: Any) -> bool:
    """Raise any fault that a kernel reported in `out`. False if it could not fit a feature."""
    if report in (NO_FAULT, UNUSABLE):
        return report == NO_FAULT
    start = out.address if hasattr(out, "address") else out.ctypes.data
    raise FaultError(index_at(report - start, out.shape, out.strides))


def write_by_slabs(
    write: Callable[[Slab, Slab], Any],
    slabs: Iterable[Slab],
    place_of: Callable[[Slab], Slab] = lambda slab: slab,
    run: Callable[..., Iterable[Any]] = map,
) -> None:
    """Call `write(slab, place)` for each slab of the input and its place in the output.

    `run` works like `map`, and may use threads.
    """

    def fault_in(slab: Slab) -> FaultError | None:
        place = place_of(slab)
        try:
            write(slab, place)
        except FaultError as fault:
            return fault.within(place)
        return None

    if faults := list(filter(None, run(fault_in, slabs))):
        raise min(faults, key=lambda fault: fault.index)
