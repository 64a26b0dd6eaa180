"""The recipe kernels: one lists the taps of each output row and column, and one gathers pixels."""

from typing import Any, NamedTuple

from fastnorm.core.types import DType
from fastnorm.formulas import pixels
from ..runtime import cuda, gpu, kernel
from .indexing import cells_of_thread, integers, read_integer, reader, writer

THREADS = gpu.THREADS
HEADER = 16  # bytes before an entry's weights: its first pixel, and their count, or 0 for padding
_load_plan = gpu.record_loader(pixels.ImagePlan)


class Output(NamedTuple):
    """A batch of three channels, with steps in bytes."""

    address: int
    images: int
    height: int
    width: int
    image_step: int
    row_step: int
    pixel_step: int
    channel_step: int


class TapTable(NamedTuple):
    """For each image, an entry for each output row and then for each column."""

    address: int
    entry_size: int


@kernel
def taps_kernel(real: DType) -> Any:
    write = writer(real, real)

    def list_taps(plans: int, out: Output, table: TapTable) -> None:
        lines = out.height + out.width
        for cell in cells_of_thread(out.images * lines):
            image, index = _load_plan(plans, cell // lines), cell % lines
            span = image.down
            if index >= out.height:
                span, index = image.across, lines - 1 - index if image.flip else index - out.height
            taps, entry = (
                pixels.taps_of(span, index, image.filter),
                table.address + cell * table.entry_size,
            )
            header, share = integers(entry, 2, 8), 1.0 / pixels.taps_total(taps)
            header[0] = taps.first
            header[1] = 0 if pixels.is_padding(span, index) else taps.stop - taps.first
            for k in range(taps.stop - taps.first):
                write(entry + HEADER, k, pixels.tap_weight(taps, taps.first + k) * share)

    return list_taps


@kernel
def resample_kernel(source: DType, target: DType, real: DType) -> Any:
    read, read_weight, write = reader(source, real), reader(real, real), writer(target, real)
    as_real = real.type

    @gpu.device_function
    def gather(image: pixels.ImagePlan, down: int, across: int) -> tuple[float, float, float]:
        corner = image.address + read_integer(down, 0) * image.row_step
        corner += read_integer(across, 0) * image.pixel_step
        r = g = b = as_real(0)
        for row in range(read_integer(down, 1)):
            red = green = blue = as_real(0)  # a sum for each row rounds less than one long sum
            for column in range(read_integer(across, 1)):
                weight = read_weight(across + HEADER, column)
                pixel = corner + row * image.row_step + column * image.pixel_step
                red += weight * read(pixel, 0)
                green += weight * read(pixel + image.channel_step, 0)
                blue += weight * read(pixel + 2 * image.channel_step, 0)
            weight = read_weight(down + HEADER, row)
            r, g, b = r + weight * red, g + weight * green, b + weight * blue
        return r, g, b

    def resample(plans: int, color: pixels.ColorPlan, out: Output, table: TapTable) -> None:
        """A block takes an output row at a time."""
        fill = as_real(color.fill.r), as_real(color.fill.g), as_real(color.fill.b)
        for line in range(cuda.blockIdx.x, out.images * out.height, cuda.gridDim.x):
            index, y = line // out.height, line % out.height
            image, start = _load_plan(plans, index), out.address + index * out.image_step
            entries = table.address + index * (out.height + out.width) * table.entry_size
            down = entries + y * table.entry_size
            for x in range(cuda.threadIdx.x, out.width, THREADS):
                across = entries + (out.height + x) * table.entry_size
                inside = read_integer(down, 1) and read_integer(across, 1)
                rgb = gather(image, down, across) if inside else fill
                values = pixels.output_pixel(rgb, image, color, as_real)
                pixel = start + y * out.row_step + x * out.pixel_step
                for channel in range(3):
                    write(pixel + channel * out.channel_step, 0, values[channel])

    return resample
