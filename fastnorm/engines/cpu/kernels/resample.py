"""The recipe kernel. For each output row: blend source rows, mix columns, then finish and store.

It reads only the pixels under the crop, and holds only one row at a time.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastnorm.core.dtypes import Floats
from fastnorm.core.layout import ceil_div
from fastnorm.engines.cpu import strided as cpu
from fastnorm.engines.cpu.runtime.compile import compiled
from fastnorm.engines.cpu.simd.features import aligned, table_type
from fastnorm.engines.cpu.simd.memory import (
    Panel,
    PanelType,
    Spacing,
    address_of,
    load,
    prefetch,
    store,
    window,
)
from fastnorm.engines.cpu.simd.pointers import INTEGERS, REALS, as_reals
from fastnorm.engines.cpu.simd.vector import LANES, every_lane, primitive, reals, shuffle
from fastnorm.engines.jobs import NO_FAULT
from fastnorm.formulas.codec import F64, I32, I64, Builder, Value
from fastnorm.formulas.ops import formula
from fastnorm.formulas.pixels import (
    Finish,
    Shot,
    finished,
    shot_at,
    tap_weight,
    taps_of,
    taps_total,
)

_PIXEL = ir.VectorType(F64, 4)  # red, green, blue and one to spare
_THREE = types.UniTuple(reals, 3)
_MIN_TASK_PIXELS = 2**13


def _vector_at(builder: Builder, pointer: Value, index: Value, kind: ir.Type) -> Value:
    return builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer())


@intrinsic
def _mix_pixel(_: Any, out: Any, at: Any, row: Any, taps: Any, first: Any, count: Any) -> Any:
    """Write to `out[at]` a weighted sum of `count` pixels. `taps[first]` is where they start in
    `row`, as an integer's bits, and their weights follow it."""

    def emit(
        builder: Builder, out: Value, at: Value, row: Value, taps: Value, first: Value, count: Value
    ) -> None:
        start = builder.load(_vector_at(builder, taps, first, I64))
        total = cgutils.alloca_once_value(builder, _PIXEL(-0.0))
        with cgutils.for_range(builder, count) as loop:
            place = builder.add(start, builder.mul(loop.index, I64(3)))
            pixel = builder.load(_vector_at(builder, row, place, _PIXEL), align=8)
            weight = builder.load(
                builder.gep(taps, [builder.add(first, builder.add(loop.index, I64(1)))])
            )
            weights = shuffle(
                builder, builder.insert_element(_PIXEL(None), weight, I32(0)), [0] * 4
            )
            product = builder.fmul(pixel, weights, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        builder.store(builder.load(total), _vector_at(builder, out, at, _PIXEL), align=8)

    return primitive(types.void(REALS, types.intp, REALS, REALS, types.intp, types.intp), emit)


@intrinsic
def _channels_at(_: Any, row: Any, at: Any) -> Any:
    """A vector's worth of pixels as their three channels."""

    def emit(builder: Builder, row: Value, at: Value) -> Value:
        pixels = builder.load(_vector_at(builder, row, at, ir.VectorType(F64, 3 * LANES)), align=8)
        picks = (list(range(channel, 3 * LANES, 3)) for channel in range(3))
        return cgutils.pack_array(builder, [shuffle(builder, pixels, each) for each in picks])

    return primitive(_THREE(REALS, types.intp), emit)


@intrinsic
def _interleaved(_: Any, channels: Any) -> Any:
    """The reverse, as three vectors in memory's order."""

    def emit(builder: Builder, channels: Value) -> Value:
        r, g, b = cgutils.unpack_tuple(builder, channels, 3)
        both = ir.VectorType(I32, 2 * LANES)(list(range(2 * LANES)))
        halves = builder.shuffle_vector(r, g, both), builder.shuffle_vector(b, b, both)
        picks = [i % 3 * LANES + i // 3 for i in range(3 * LANES)]
        thirds = (ir.VectorType(I32, LANES)(picks[i : i + LANES]) for i in (0, LANES, 2 * LANES))
        return cgutils.pack_array(
            builder, [builder.shuffle_vector(*halves, each) for each in thirds]
        )

    return primitive(_THREE(_THREE), emit)


@formula
def _plan_columns(shot: Shot, table: Any) -> tuple[int, int, int]:
    """Fill the table of taps. Returns the first source column, how many, and the taps for each."""
    span = shot.across
    left = taps_of(span, 0, shot.antialias).first
    right = taps_of(span, span.size - 1, shot.antialias).stop
    reach = int(np.ceil(2 * max(span.length / span.resized, 1.0))) if shot.antialias else 2
    count = min(reach, right - left)
    for x in range(span.size):
        taps = taps_of(span, span.size - 1 - x if shot.flip else x, shot.antialias)
        first, share = min(taps.first, right - count), 1.0 / taps_total(taps)
        table[x * (count + 1)] = np.int64(3 * (first - left)).view(np.float64)
        for k in range(count):
            table[x * (count + 1) + 1 + k] = tap_weight(taps, first + k) * share
    return left, right - left, count


@formula
def _blend_rows(source: Panel, blended: Panel, shot: Shot, y: int, length: int) -> None:
    taps = taps_of(shot.down, y, shot.antialias)
    share = 1.0 / taps_total(taps)
    for row in range(taps.first, taps.stop, 2):  # two at a time
        other = min(row + 1, taps.stop - 1)
        upper, lower = tap_weight(taps, row) * share, tap_weight(taps, row + 1) * share
        for i in range(0, length, LANES):
            prefetch(source, row + 4, i)
            prefetch(source, row + 5, i)
            earlier = every_lane(-0.0) if row == taps.first else load(blended, 0, i, LANES)
            a, b = load(source, row, i, length - i), load(source, other, i, length - i)
            store(blended, 0, i, LANES, earlier + a * upper + b * lower)


@formula
def _finish_row(mixed: Any, out: Panel, shot: Shot, finish: Any, packed: bool) -> None:
    """`out` has a row for each channel or, if `packed`, is one row of whole pixels."""
    width = shot.across.size
    for x in range(0, width, LANES):
        channels = finished(_channels_at(mixed, 3 * x), shot, finish)
        if packed:
            thirds = _interleaved(channels)
            for i in range(3):
                store(out, 0, 3 * x + i * LANES, 3 * (width - x) - i * LANES, thirds[i])
        else:
            for i in range(3):
                store(out, i, x, width - x, channels[i])


@formula
def recipe_task(
    task: int, sizes: Any, shots: Any, numbers: Any, x: Panel, out: Panel, scratch: Panel
) -> int:
    """Make a share of the batch's rows. `x` only lends its type: each shot has its own address."""
    rows, share, height, part, packed = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4] != 0
    image_step, row_step, pixel_step, channel_step = sizes[5], sizes[6], sizes[7], sizes[8]
    n = numbers
    finish = n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7], n[8]
    blended = window(scratch, 8 * task * sizes[9], 0, 8)
    mixed = as_reals(window(blended, 8 * part, 0, 8))
    table = as_reals(window(blended, 16 * part, 0, 8))
    start, stop = task * share, min((task + 1) * share, rows)
    for image in range(start // height, (stop - 1) // height + 1):
        shot = shot_at(shots, image)
        left, columns, count = _plan_columns(shot, table)
        corner = shot.address + left * shot.pixel_step - address_of(x, 0, 0)
        source = window(x, corner, shot.row_step, shot.channel_step)
        for y in range(max(start - image * height, 0), min(stop - image * height, height)):
            _blend_rows(source, blended, shot, y, 3 * columns)
            if count == 2:  # the usual case, compiled without its inner loop
                for i in range(shot.across.size):
                    _mix_pixel(mixed, 3 * i, as_reals(blended), table, 3 * i, 2)
            else:
                for i in range(shot.across.size):
                    _mix_pixel(mixed, 3 * i, as_reals(blended), table, (count + 1) * i, count)
            target = window(out, image * image_step + y * row_step, channel_step, pixel_step)
            _finish_row(mixed, target, shot, finish, packed)
    return NO_FAULT


def readable(image: Any) -> Any:
    """A (..., 3) view as the kernel needs it: each row's values side by side."""
    dense = image.strides[-2:] == (3 * image.itemsize, image.itemsize)
    return image if dense else image.copy()


def render(shots: Floats, finish: Finish, first: Any, out: Any, longest: int, reach: int) -> None:
    """Fill `out`, of shape (images, height, width, 3), from images of the type of `first`.

    No shot spans more than `longest` source columns, or `reach` for one output column.
    """
    images, height, width, _ = out.shape
    packed = out.strides[2:] == (3 * out.itemsize, out.itemsize)
    spacing = Spacing.DENSE if packed or out.strides[2] == out.itemsize else Spacing.STRIDED
    panels = PanelType(first.dtype, Spacing.DENSE), PanelType(out.dtype, spacing), table_type(0)
    kernel = compiled(recipe_task, INTEGERS, REALS, REALS, *panels)
    rows = images * height
    share = ceil_div(rows, min(max(rows * width // _MIN_TASK_PIXELS, 1), 2 * images + 2, 32))
    tasks, part = ceil_div(rows, share), (3 * max(longest, width) // LANES + 4) * LANES
    room = 2 * part + ceil_div(width * (reach + 1), 8) * 8
    sizes = np.array([rows, share, height, part, packed, *out.strides, room])
    arguments = sizes, shots, np.array(finish.flat()), first, out, aligned(np.empty, tasks * room)
    cpu.launcher(kernel, tasks, 8 * out.size)(arguments)
