"""Each channel's statistics, over images of any sizes."""

from collections.abc import Iterator

import numpy as np

from fastnorm.arrays.frames.choice import choice_of
from fastnorm.arrays.output import unwrap
from fastnorm.core.compilers import uncompiled
from fastnorm.core.missing import MarksLike, as_marks
from fastnorm.core.schema import Schema
from fastnorm.core.types import Array, ColumnNames, Data
from fastnorm.image import inputs
from fastnorm.sources import items
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.image_files import PIXELS, ImageFiles, white_of
from fastnorm.sources.source import NOT_A_TABLE, Reading, Source, with_progress
from fastnorm.statistics import Stats
from fastnorm.statistics.summary import summarize_source


class _Images(Source):
    """Images or batches in memory, each as (images, height, width, channels)."""

    def __init__(self, images: Data, reading: Reading, layout: str | None) -> None:
        super().__init__(images, reading)
        self._layout = layout

    accepts = staticmethod(items.is_chunked)

    def _layout_of(self, image: Data, x: Array) -> str:
        if items.is_pillow(image):
            return "hwc"
        # PyTorch's own datasets and loaders have their channels first.
        whole = 3 if items.is_dataset(self.data) else 4 if items.is_loader(self.data) else None
        first = len(x.shape) == whole and inputs.looks_transposed(inputs.as_batch(x, "hwc"), "hwc")
        return self._layout or ("chw" if first else "hwc")

    def _images(self) -> Iterator[Data]:
        key = self.reading.choice.named
        if type(self.data) is np.ndarray and not key and self.reading.progress is None:
            yield self.data  # looking into items takes as long as summing a small image
            return
        data = self.data if self.accepts(self.data) else [self.data]
        total = len(data) if hasattr(data, "__getitem__") and hasattr(data, "__len__") else None
        for item in with_progress(items.items_of(data), self.reading.progress, total, "image"):
            image, _, keyed = items.input_of(item, data, key)
            if key and not keyed:
                raise ValueError(NOT_A_TABLE)
            yield image

    def pieces(self) -> Iterator[Chunk]:
        first = None
        for image in self._images():
            x, mask = unwrap(inputs.pixels_of(image), "images")
            batch = inputs.as_batch(x, layout := self._layout_of(image, x))
            if not items.is_pillow(image) and inputs.looks_transposed(batch, layout):
                raise ValueError(
                    f"these images seem to have {batch.shape[3]} channels; pass "
                    f"layout={inputs.other_layout(layout)!r} or, if they do, use fastnorm.stats "
                    "with an axis"
                )
            if self._layout is None:
                inputs.refuse_many_channels(batch)
            kind = batch.shape[3], white_of(batch.dtype)
            if (first := first or kind) != kind:
                raise ValueError(
                    "images must all have the same number of channels and range of values"
                )
            yield Chunk(None, batch, None if mask is None else inputs.as_batch(mask, layout))

    def chunks(self) -> Iterator[Chunk]:
        for chunk in self.pieces():
            chunk.mark_gaps(self.reading.marks)
            chunk.schema = Schema((None, None, None, chunk.x.shape[3]), missing=self.reading.marks)
            chunk.axes = PIXELS
            yield chunk


@uncompiled
def stats(
    images: Data,
    *,
    layout: str | None = None,
    missing: MarksLike = (),
    columns: ColumnNames = None,
    progress: bool | None = None,
) -> Stats:
    """Each channel's statistics over all the pixels of images, a batch, files or a dataset.

    Sizes may differ. The values are in the pixels' own units, so 0 to 255 for uint8. `layout` is
    "hwc", unless there would then be over 16 channels. `missing` are no-data values, and `columns`
    is the image's key in items that are dicts.

    >>> import numpy as np
    >>> stats([np.zeros((2, 2, 1)), np.ones((1, 4, 1))]).std()
    array([0.5])
    """
    inputs.check_layout(layout or "hwc", "layout")
    reading = Reading(
        PIXELS, None, choice_of(columns, None), None, progress, marks=as_marks(missing)
    )
    files = inputs.image_files(images, missing=missing)
    source = ImageFiles(files, reading) if files else _Images(images, reading, layout)
    summary = summarize_source(source)
    if layout != "chw":
        return Stats(PIXELS).add_summary(summary)
    first = summary and summary.schema._replace(shape=(None, summary.schema.features, None, None))
    return Stats((0, 2, 3)).add_summary(
        summary._replace(schema=first) if summary and first else None
    )
