"""The recipe kernel, which makes a *band* of LANES output rows at a time.

It blends source rows into the band's rows, and then gives each of those a lane, so that mixing
columns and recolouring need no shuffles. It reads only the pixels under the crop.
"""

from typing import Any, NamedTuple

import numpy as np

from fastnorm.engines.faults import NO_FAULT
from fastnorm.formulas.ops import formula, where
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
from ..simd.features import one_feature, stack_like
from ..simd.memory import (
    Matrix,
    address_of,
    itemsize_of,
    load,
    may_have_nan,
    prefetch,
    store,
    view_at,
)
from ..simd.pointers import as_reals
from ..simd.transpose import load_columns, store_columns
from ..simd.vector import LANES, every_lane, lane_numbers

_THREE_VECTORS = 3 * LANES


class Sizes(NamedTuple):
    bands: int  # in the whole output
    share: int  # bands in a task
    row_room: int  # values in a row of scratch
    worker_room: int  # bytes of scratch: two bands of such rows, then the taps
    packed: bool  # whether the output's channels are innermost
    # The output's steps, in bytes.
    image_step: int
    row_step: int
    pixel_step: int
    channel_step: int


class Columns(NamedTuple):
    """For each output column: where its source pixels start, and `taps` weights."""

    starts: Any
    weights: Matrix
    taps: int


@formula
def _plan_columns(image: ImagePlan, room: Matrix) -> tuple[int, int, Columns]:
    """Also the first source column that is used, and how many are."""
    span = image.across
    starts, weights = as_reals(room), view_at(room, 8 * span.size, 0, itemsize_of(room))
    left = taps_of(span, 0, image.filter).first
    right = taps_of(span, span.size - 1, image.filter).stop
    count = min(reach(span, image.filter), right - left)
    for x in range(span.size):
        taps = taps_of(span, span.size - 1 - x if image.flip else x, image.filter)
        first, share = min(taps.first, right - count), 1.0 / taps_total(taps)
        starts[x] = 3 * (first - left)
        for k in range(count):
            store(weights, 0, x * count + k, LANES, every_lane(tap_weight(taps, first + k) * share))
    return left, right - left, Columns(starts, weights, count)


@formula
def _blend(source: Matrix, blended: Matrix, at: int, image: ImagePlan, y: int, length: int) -> None:
    taps = taps_of(image.down, y, image.filter)
    share = 1.0 / taps_total(taps)
    for row in range(taps.first, taps.stop, 2):  # two at a time
        other = min(row + 1, taps.stop - 1)
        upper, lower = tap_weight(taps, row) * share, tap_weight(taps, row + 1) * share
        for i in range(0, length, LANES):
            prefetch(source, row + 4, i)
            prefetch(source, row + 5, i)
            total = load(source, row, i, length - i) * upper
            if other > row:
                total = total + load(source, other, i, length - i) * lower
            if row > taps.first:
                total = total + load(blended, at, i, LANES)
            store(blended, at, i, LANES, total)


@formula
def _mixed(held: Matrix, columns: Columns, x: int, count: int, careful: bool) -> Any:
    """A tap of no weight only pads the others. With `careful`, it brings no NaN along."""
    start, weight = int(columns.starts[x]), one_feature(columns.weights, x * count)[0]
    r = g = b = weight - weight
    for k in range(count):
        weight, at = one_feature(columns.weights, x * count + k)[0], start + 3 * k
        pixel = load(held, at, 0, LANES), load(held, at + 1, 0, LANES), load(held, at + 2, 0, LANES)
        if careful:
            idle = weight == 0.0
            pixel = (
                where(idle, 0.0, pixel[0]),
                where(idle, 0.0, pixel[1]),
                where(idle, 0.0, pixel[2]),
            )
        r, g, b = r + pixel[0] * weight, g + pixel[1] * weight, b + pixel[2] * weight
    return r, g, b


@formula
def _padded(rgb: Any, image: ImagePlan, color: ColorPlan, top: int, x: int) -> Any:
    down, across, fill = image.down, image.across, color.fill
    y = lane_numbers() + (top + down.offset)
    if is_padding(across, across.size - 1 - x if image.flip else x):
        y = every_lane(-1.0)
    outside = (y < 0.0) | (y >= down.resized)
    return (
        where(outside, fill.r, rgb[0]),
        where(outside, fill.g, rgb[1]),
        where(outside, fill.b, rgb[2]),
    )


@formula
def _write_band(
    held: Matrix,
    columns: Columns,
    out: Matrix,
    sizes: Sizes,
    plans: tuple[ImagePlan, ColorPlan],
    top: int,
    careful: bool,
) -> None:
    (image, color), results = plans, stack_like(held, _THREE_VECTORS, LANES)
    down, across, vector_bytes = image.down, image.across, itemsize_of(held) * LANES
    rows, width = min(down.size - top, LANES), across.size
    pads = is_padding(across, 0) or is_padding(across, width - 1)
    pads = pads or is_padding(down, top) or is_padding(down, top + rows - 1)
    pixel_rows, channel_rows = (3, 1) if sizes.packed else (1, LANES)
    for left in range(0, width, LANES):
        for i in range(min(width - left, LANES)):
            if columns.taps == 2:  # the usual case, compiled without its inner loop
                rgb = _mixed(held, columns, left + i, 2, careful)
            else:
                rgb = _mixed(held, columns, left + i, columns.taps, careful)
            if pads:
                rgb = _padded(rgb, image, color, top, left + i)
            values = output_pixel(rgb, image, color, np.float64)
            for channel in range(3):
                store(results, i * pixel_rows + channel * channel_rows, 0, LANES, values[channel])
        for third in range(3):
            start, count = left * sizes.pixel_step + third * sizes.channel_step, width - left
            if sizes.packed:
                start += third * (LANES - 1) * sizes.channel_step
                count = 3 * count - third * LANES
            target = view_at(out, start, sizes.row_step, sizes.pixel_step)
            own = view_at(results, third * LANES * vector_bytes, vector_bytes, 0)
            store_columns(own, target, rows, 0, count)


@formula
def resample_task(
    task: int,
    worker: int,
    sizes: Sizes,
    images: Any,
    color: ColorPlan,
    x: Matrix,
    out: Matrix,
    scratch: Matrix,
) -> int:
    """Make a share of the bands. `x` only lends its type: each image has its own address."""
    size, start = itemsize_of(scratch), task * sizes.share
    band_bytes, stop = size * LANES * sizes.row_room, min(start + sizes.share, sizes.bands)
    blended = view_at(scratch, worker * sizes.worker_room, size * sizes.row_room, size)
    held = view_at(blended, band_bytes, size * LANES, size)
    height = images[0].down.size
    bands = (height + LANES - 1) // LANES  # in an image
    for index in range(start // bands, (stop - 1) // bands + 1):
        image = images[index]
        left, width, columns = _plan_columns(image, view_at(held, band_bytes, 0, 0))
        corner = image.address + left * image.pixel_step - address_of(x, 0, 0)
        source = view_at(x, corner, image.row_step, image.channel_step)
        for band in range(max(start - index * bands, 0), min(stop - index * bands, bands)):
            top = band * LANES
            rows = min(height - top, LANES)
            for row in range(rows):
                _blend(source, blended, row, image, top + row, 3 * width)
            for column in range(0, 3 * width, LANES):
                load_columns(held, blended, rows, column, LANES)
            target = view_at(out, index * sizes.image_step + top * sizes.row_step, 0, 0)
            _write_band(held, columns, target, sizes, (image, color), top, may_have_nan(x))
    return NO_FAULT
