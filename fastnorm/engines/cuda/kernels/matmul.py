"""Float64 matrix products: a symmetric one for few features, and a general one without cuBLAS."""

import math
from typing import Any, NamedTuple

from numba import float64, int64, uint32

from fastnorm.core.dtypes import FLOAT64
from fastnorm.core.types import DType
from fastnorm.formulas.ops import sqrt
from ..runtime import cuda, gpu, kernel
from .indexing import cells_of_thread, read_real, reader, write_real

THREADS, TILE = gpu.THREADS, gpu.TILE
SIDE = 4  # of a thread's square of a symmetric product
NARROW = SIDE * ((math.isqrt(8 * THREADS + 1) - 1) // 2)  # features whose squares one block holds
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
def _fetch(tile: Any, source: Factor, first: int, start: int, stop: int) -> None:
    for i in range(cuda.threadIdx.x, TILE * TILE, THREADS):
        line, k = i % TILE, i // TILE
        if source.depth_step == 1:  # neighbouring threads read neighbouring memory
            line, k = k, line
        value = 0.0
        if first + line < source.lines and start + k < stop:
            at = (first + line) * source.line_step + (start + k) * source.depth_step
            value = read_real(source.address, at)
        tile[k, line] = value


@kernel
def product_kernel() -> Any:
    def product(a: Factor, b: Factor, depth: int, share: int, out: int, kept: float) -> None:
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
                _fetch(a_tile, a, top, start, stop)
                _fetch(b_tile, b, left, start, stop)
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

    return product


def squares_of(sides: int) -> int:
    """How many lie on or above the diagonal."""
    return sides * (sides + 1) // 2


def staged_rows(sides: int) -> int:
    """The samples that a block holds at a time: a few for each thread."""
    return 4 * max(THREADS // sides, 1)


@kernel
def gram_kernel(dtype: DType, sides: int, down: bool) -> Any:
    """For up to `sides * SIDE` features. With `down`, memory runs along the samples."""
    read, width = reader(dtype, FLOAT64), sides * SIDE
    squares, height = squares_of(sides), staged_rows(sides)
    teams, padded, fastest = THREADS // squares, width + 1, height if down else width

    @gpu.device_function
    def stage(tile: Any, x: Factor, center: int, start: int, stop: int) -> None:
        for i in range(cuda.threadIdx.x, height * width, THREADS):
            slow, fast = uint32(i) // uint32(fastest), uint32(i) % uint32(fastest)
            row, feature = (fast, slow) if down else (slow, fast)
            value = 0.0
            line, sample = int64(feature), start + int64(row)
            if line < x.lines and sample < stop:
                value = read(x.address, line * x.line_step + sample * x.depth_step)
                value -= read_real(center, line)
            tile[row, feature] = value

    @gpu.device_function
    def gram_part(x: Factor, samples: int, part: int, parts: int, center: int, out: int) -> None:
        """Write the upper triangle of one part of (x - center).T @ (x - center).

        A team has a thread for each square, and the teams take the samples in turn.
        """
        tile = cuda.shared.array((height, padded), float64)
        totals = cuda.shared.array(THREADS, float64)
        sums = cuda.local.array((SIDE, SIDE), float64)
        thread = cuda.threadIdx.x
        team, top, left = thread // squares, thread % squares, 0
        while top > left:
            top, left = top - left - 1, left + 1
        top, left = uint32(SIDE * top), uint32(SIDE * left)  # an index with no sign needs no check
        for i in range(SIDE):
            for j in range(SIDE):
                sums[i, j] = 0.0
        for start in range(part * height, samples, parts * height):
            stage(tile, x, center, start, samples)
            cuda.syncthreads()
            for row in range(team, height if team < teams else 0, teams):
                for i in range(SIDE):
                    for j in range(SIDE):
                        sums[i, j] += tile[uint32(row), top + i] * tile[uint32(row), left + j]
            cuda.syncthreads()
        for i in range(SIDE):
            for j in range(SIDE):
                totals[thread] = sums[i, j]
                cuda.syncthreads()
                if team == 0 and top + i < x.lines and left + j < x.lines:
                    total = 0.0
                    for other in range(teams):
                        total += totals[thread + other * squares]
                    at = (part * x.lines + int64(top) + i) * x.lines + int64(left) + j
                    write_real(out, at, total)
                cuda.syncthreads()

    def gram(x: Factor, samples: int, parts: int, center: int, out: int) -> None:
        for part in range(cuda.blockIdx.x, parts, cuda.gridDim.x):
            gram_part(x, samples, part, parts, center, out)

    return gram


@kernel
def sum_kernel() -> Any:
    def add_parts(partials: int, parts: int, features: int, total: int, kept: bool) -> None:
        """Add up the upper triangles of a stack of square matrices, and `total` too if `kept`."""
        cells = features * features
        for cell in cells_of_thread(cells):
            value = read_real(total, cell) if kept else 0.0
            for part in range(parts if cell // features <= cell % features else 0):
                value += read_real(partials, part * cells + cell)
            write_real(total, cell, value)

    return add_parts


@kernel
def weigh_kernel() -> Any:
    def weigh(matrix: int, cells: int, features: int, weights: int) -> None:
        """Scale each row by its weight's root. One of no weight vanishes, even if it has NaN."""
        for cell in cells_of_thread(cells):
            weight = read_real(weights, cell // features)
            write_real(
                matrix, cell, read_real(matrix, cell) * sqrt(weight) if weight > 0.0 else 0.0
            )

    return weigh
