"""One tiled float64 matrix product, which serves both covariance and whitening."""

import functools
from typing import Any, NamedTuple

from numba import float64

from fastnorm.formulas.ops import sqrt
from ..runtime import cuda, gpu
from .indexing import read_real, write_real

THREADS, TILE = gpu.THREADS, gpu.TILE
_ACROSS = 4  # results side by side in a thread
_DOWN = TILE * TILE // (THREADS * _ACROSS)
_COLUMNS, _ROWS = TILE // _ACROSS, TILE // _DOWN  # of threads
_PADDED = TILE + 1  # so that a column of a shared tile spans the banks


class Factor(NamedTuple):
    """A matrix whose lines each run along the axis that is summed over."""

    address: int
    lines: int
    line_step: int  # in elements
    depth_step: int


@gpu.device_function
def _fetch(tile: Any, source: Factor, first: int, start: int, stop: int, weights: int) -> None:
    for i in range(cuda.threadIdx.x, TILE * TILE, THREADS):
        line, k = i % TILE, i // TILE
        if source.depth_step == 1:  # neighbouring threads read neighbouring memory
            line, k = k, line
        value = 0.0
        if first + line < source.lines and start + k < stop:
            at = (first + line) * source.line_step + (start + k) * source.depth_step
            weight = read_real(weights, start + k) if weights else 1.0
            if weight > 0.0:
                value = read_real(source.address, at) * (sqrt(weight) if weights else 1.0)
        tile[k, line] = value


@functools.cache
def product_kernel() -> Any:
    def product(
        a: Factor, b: Factor, depth: int, share: int, weights: int, out: int, kept: float
    ) -> None:
        """For each share of the depth, out[share] = kept * out[share] + a @ b.T, in C order."""
        a_tile = cuda.shared.array((TILE, _PADDED), float64)
        b_tile = cuda.shared.array((TILE, _PADDED), float64)
        sums = cuda.local.array((_DOWN, _ACROSS), float64)
        x, y = cuda.threadIdx.x % _COLUMNS, cuda.threadIdx.x // _COLUMNS
        down, across = (a.lines + TILE - 1) // TILE, (b.lines + TILE - 1) // TILE
        tasks = down * across * ((depth + share - 1) // share)
        for task in range(cuda.blockIdx.x, tasks, cuda.gridDim.x):
            left, top = task % across * TILE, task // across % down * TILE
            part = task // (across * down)
            for i in range(_DOWN):
                for j in range(_ACROSS):
                    sums[i, j] = 0.0
            stop = min((part + 1) * share, depth)
            for start in range(part * share, stop, TILE):
                _fetch(a_tile, a, top, start, stop, weights)
                _fetch(b_tile, b, left, start, stop, weights)
                cuda.syncthreads()
                for k in range(TILE):
                    for i in range(_DOWN):
                        for j in range(_ACROSS):
                            sums[i, j] += a_tile[k, y + i * _ROWS] * b_tile[k, x + j * _COLUMNS]
                cuda.syncthreads()
            for i in range(_DOWN):
                for j in range(_ACROSS):
                    row, column = top + y + i * _ROWS, left + x + j * _COLUMNS
                    if row < a.lines and column < b.lines:
                        at = (part * a.lines + row) * b.lines + column
                        earlier = kept * read_real(out, at) if kept else 0.0
                        write_real(out, at, sums[i, j] + earlier)

    return gpu.Kernel(product)
