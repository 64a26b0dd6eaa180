"""The recipe kernel. For each output row: blend source rows, mix columns, then recolour and store.

It reads only the pixels under the crop, and holds only one row at a time.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastnorm.core.numba_internals import cgutils
from fastnorm.engines.faults import NO_FAULT
from fastnorm.formulas.codec import F64, I32, I64, Builder, Value
from fastnorm.formulas.ops import formula
from fastnorm.formulas.pixels import (
    ColorPlan,
    ImagePlan,
    is_padding,
    output_pixel,
    reach,
    tap_weight,
    taps_of,
    taps_total,
)
from ..simd.memory import Matrix, address_of, load, prefetch, store, view_at
from ..simd.pointers import REALS, as_reals
from ..simd.vector import LANES, every_lane, primitive, reals, shuffle

_PIXEL = ir.VectorType(F64, 4)  # red, green, blue and one to spare
_THREE = types.UniTuple(reals, 3)


class Sizes(NamedTuple):
    rows: int  # in the whole output
    share: int  # rows in a task
    height: int
    row_room: int  # float64 values in a row of scratch
    task_room: int  # in all of a task's scratch: two such rows, then its taps
    packed: bool  # whether the output's channels are innermost
    # The output's steps, in bytes.
    image_step: int
    row_step: int
    pixel_step: int
    channel_step: int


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
        all_weights = builder.gep(taps, [builder.add(first, I64(1))])
        total = cgutils.alloca_once_value(builder, _PIXEL(-0.0))
        with cgutils.for_range(builder, count) as loop:
            place = builder.add(start, builder.mul(loop.index, I64(3)))
            pixel = builder.load(_vector_at(builder, row, place, _PIXEL), align=8)
            weight = builder.load(builder.gep(all_weights, [loop.index]))
            lowest = builder.insert_element(_PIXEL(None), weight, I32(0))
            weights = shuffle(builder, lowest, [0] * 4)
            # A tap of no weight only pads the others, and must not bring its pixel's NaN along.
            pixel = builder.select(builder.fcmp_ordered("==", weights, _PIXEL(0.0)), weights, pixel)
            product = builder.fmul(pixel, weights, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        builder.store(builder.load(total), _vector_at(builder, out, at, _PIXEL), align=8)

    return primitive(types.void(REALS, types.intp, REALS, REALS, types.intp, types.intp), emit)


@intrinsic
def _channels_at(_: Any, row: Any, at: Any) -> Any:
    """A vector's worth of pixels as their three channels."""

    def emit(builder: Builder, row: Value, at: Value) -> Value:
        values = builder.load(_vector_at(builder, row, at, ir.VectorType(F64, 3 * LANES)), align=8)
        picks = (list(range(channel, 3 * LANES, 3)) for channel in range(3))
        return cgutils.pack_array(builder, [shuffle(builder, values, each) for each in picks])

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
        return cgutils.pack_array(builder, [builder.shuffle_vector(*halves, t) for t in thirds])

    return primitive(_THREE(_THREE), emit)


@formula
def _plan_columns(image: ImagePlan, all_taps: Any) -> tuple[int, int, int]:
    """Fill `all_taps`. Returns the first source column, how many, and the taps for each."""
    span = image.across
    left = taps_of(span, 0, image.filter).first
    right = taps_of(span, span.size - 1, image.filter).stop
    count = min(reach(span, image.filter), right - left)
    for x in range(span.size):
        taps = taps_of(span, span.size - 1 - x if image.flip else x, image.filter)
        first, share = min(taps.first, right - count), 1.0 / taps_total(taps)
        all_taps[x * (count + 1)] = np.int64(3 * (first - left)).view(np.float64)
        for k in range(count):
            all_taps[x * (count + 1) + 1 + k] = tap_weight(taps, first + k) * share
    return left, right - left, count


@formula
def _blend_rows(source: Matrix, blended: Matrix, image: ImagePlan, y: int, length: int) -> None:
    taps = taps_of(image.down, y, image.filter)
    share = 1.0 / taps_total(taps)
    for row in range(taps.first, taps.stop, 2):  # two at a time
        other = min(row + 1, taps.stop - 1)
        upper, lower = tap_weight(taps, row) * share, tap_weight(taps, row + 1) * share
        for i in range(0, length, LANES):
            prefetch(source, row + 4, i)
            prefetch(source, row + 5, i)
            earlier = every_lane(-0.0) if row == taps.first else load(blended, 0, i, LANES)
            a, b = load(source, row, i, length - i), load(source, other, i, length - i)
            b = b if other > row else every_lane(0.0)
            store(blended, 0, i, LANES, earlier + a * upper + b * lower)


@formula
def _pad_row(mixed: Any, image: ImagePlan, y: int, color: ColorPlan) -> None:
    span, whole = image.across, is_padding(image.down, y)
    if whole or is_padding(span, 0) or is_padding(span, span.size - 1):
        for x in range(span.size):
            if whole or is_padding(span, span.size - 1 - x if image.flip else x):
                mixed[3 * x], mixed[3 * x + 1], mixed[3 * x + 2] = color.fill


@formula
def _store_row(mixed: Any, out: Matrix, image: ImagePlan, color: ColorPlan, packed: bool) -> None:
    """`out` has a row for each channel or, if `packed`, is one row of whole pixels."""
    width = image.across.size
    for x in range(0, width, LANES):
        channels = output_pixel(_channels_at(mixed, 3 * x), image, color, np.float64)
        if packed:
            thirds = _interleaved(channels)
            for i in range(3):
                store(out, 0, 3 * x + i * LANES, 3 * (width - x) - i * LANES, thirds[i])
        else:
            for i in range(3):
                store(out, i, x, width - x, channels[i])


@formula
def resample_task(
    task: int, sizes: Sizes, images: Any, color: ColorPlan, x: Matrix, out: Matrix, scratch: Matrix
) -> int:
    """Make a share of the batch's rows. `x` only lends its type: each image has its own address."""
    blended = view_at(scratch, 8 * task * sizes.task_room, 0, 8)
    mixed = as_reals(view_at(blended, 8 * sizes.row_room, 0, 8))
    all_taps = as_reals(view_at(blended, 16 * sizes.row_room, 0, 8))
    start, height = task * sizes.share, sizes.height
    stop = min(start + sizes.share, sizes.rows)
    for index in range(start // height, (stop - 1) // height + 1):
        image = images[index]
        left, columns, count = _plan_columns(image, all_taps)
        corner = image.address + left * image.pixel_step - address_of(x, 0, 0)
        source = view_at(x, corner, image.row_step, image.channel_step)
        for y in range(max(start - index * height, 0), min(stop - index * height, height)):
            _blend_rows(source, blended, image, y, 3 * columns)
            if count == 2:  # the usual case, compiled without its inner loop
                for i in range(image.across.size):
                    _mix_pixel(mixed, 3 * i, as_reals(blended), all_taps, 3 * i, 2)
            else:
                for i in range(image.across.size):
                    _mix_pixel(mixed, 3 * i, as_reals(blended), all_taps, (count + 1) * i, count)
            _pad_row(mixed, image, y, color)
            row = index * sizes.image_step + y * sizes.row_step
            target = view_at(out, row, sizes.channel_step, sizes.pixel_step)
            _store_row(mixed, target, image, color, sizes.packed)
    return NO_FAULT
