"""Launching the kernels for order statistics."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastnorm.arrays.device import DeviceArray
from fastnorm.core.layout import ceil_div
from fastnorm.core.types import Ints
from fastnorm.formulas.radix import Buckets, Tree, histogram_length
from .grid import power_of_two_within
from .kernels import select
from .runtime import gpu, memory
from .strided import REDUCE_BLOCKS, enqueue, plan, working_on

FEW_CANDIDATES = 64  # they go to the host, to be selected among
_MOST_COUNTERS = 2**17

# Queues a pass over the data, given the device, the kernel's options and its last arguments.
type Walk = Callable[[int, tuple[Any, ...], select.DeviceTree, Any], None]


def _visit(
    x: DeviceArray, tree: Tree, walk: Walk, take: Any, arrays: Sequence[Any], describe: Any
) -> None:
    """Run `take` on copies of host `arrays`, and copy them back. `describe` names the addresses."""
    with working_on(x) as device:
        sent: list[Any] = [tree.roots, tree.children, tree.levels, *arrays]
        starts = np.cumsum([0, *(ceil_div(array.nbytes, 16) * 16 for array in sent)]).tolist()
        space = memory.workspace(x, device, starts.pop())
        roots, children, levels, *outputs = addresses = [space.address + at for at in starts]
        for address, array in zip(addresses, sent, strict=True):
            if array.size:
                gpu.copy_to_device(address, array, x.stream)
        on_device = select.DeviceTree(roots, children, levels, tree.roots.shape[1], tree.size)
        walk(device, (x.dtype, take, min(tree.size.depth, 2)), on_device, describe(*outputs))
        for address, array in zip(outputs, arrays, strict=True):
            gpu.copy_to_host(array, address, x.stream)


def count_by(x: DeviceArray, tree: Tree, walk: Walk) -> Any:
    copies = power_of_two_within(min(_MOST_COUNTERS // histogram_length(tree.size), 64))
    histograms = tree.empty_histograms(copies)
    describe = functools.partial(select.DeviceHistograms, copies=copies)
    _visit(x, tree, walk, select.count, [histograms], describe)
    return histograms


def collect_by(x: DeviceArray, tree: Tree, walk: Walk, buckets: Buckets) -> None:
    _visit(x, tree, walk, select.keep, buckets, select.DeviceBuckets)


def _in_memory_order(x: DeviceArray, axes: Ints, tree: Tree) -> tuple[Tree, Walk]:
    with working_on(x) as device:
        layout, launches = plan(x, None, axes, REDUCE_BLOCKS * gpu.multiprocessors(device), 1)

    def walk(device: int, options: tuple[Any, ...], *arguments: Any) -> None:
        for launch in launches:
            enqueue(select.visit_kernel(*options), launch, device, x, 0, *arguments)

    return tree._replace(roots=layout.to_memory_order(tree.roots)), walk


def histogram(x: DeviceArray, mask: None, axes: Ints, tree: Tree) -> Any:
    return count_by(x, *_in_memory_order(x, axes, tree))


def collect(x: DeviceArray, mask: None, axes: Ints, tree: Tree, buckets: Buckets) -> None:
    collect_by(x, *_in_memory_order(x, axes, tree), buckets)
