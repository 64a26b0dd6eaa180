"""Launching the kernels for order statistics."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastnorm.arrays.device import DeviceArray
from fastnorm.core.layout import ceil_div
from fastnorm.core.types import Ints
from fastnorm.formulas.radix import Buckets, Tree, histogram_length
from .kernels import select
from .runtime import gpu, memory
from .strided import REDUCE_BLOCKS, enqueue, plan, working_on

FEW_CANDIDATES = 64  # they go to the host, to be selected among
_MOST_COUNTERS = 2**17


def _visit(
    x: DeviceArray, axes: Ints, tree: Tree, take: Any, arrays: Sequence[Any], describe: Any
) -> None:
    """Run `take` on copies of host `arrays`, and copy them back. `describe` names the addresses."""
    with working_on(x) as device:
        layout, launches = plan(x, None, axes, REDUCE_BLOCKS * gpu.multiprocessors(device), 1)
        sent = layout.to_memory_order(tree.roots), tree.children, tree.levels, *arrays
        starts = np.cumsum([0, *(ceil_div(array.nbytes, 16) * 16 for array in sent)]).tolist()
        space = memory.workspace(device, starts.pop())
        roots, children, levels, *outputs = addresses = [space.address + at for at in starts]
        for address, array in zip(addresses, sent, strict=True):
            if array.size:
                gpu.copy_to_device(address, array, x.stream)
        on_device = select.DeviceTree(roots, children, levels, len(tree.children), tree.size)
        for launch in launches:
            kernel = select.visit_kernel(x.dtype, take)
            enqueue(kernel, launch, device, x, 0, on_device, describe(*outputs))
        for address, array in zip(outputs, arrays, strict=True):
            gpu.copy_to_host(array, address, x.stream)


def histogram(x: DeviceArray, mask: None, axes: Ints, tree: Tree) -> Any:
    copies = min(max(_MOST_COUNTERS // histogram_length(tree.size), 1), 64)
    histograms = tree.empty_histograms(copies)
    describe = functools.partial(select.DeviceHistograms, copies=copies)
    _visit(x, axes, tree, select.count, [histograms], describe)
    return histograms


def collect(x: DeviceArray, mask: None, axes: Ints, tree: Tree, buckets: Buckets) -> None:
    _visit(x, axes, tree, select.keep, buckets, select.DeviceBuckets)
