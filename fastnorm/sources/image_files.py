"""Image files as a source, whose features are their channels."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from fastnorm.core.types import Data, DType, PathLike
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.files import Files, FileSource
from fastnorm.sources.formats import images
from fastnorm.sources.source import Reading, with_progress

PIXELS = 0, 1, 2


def white_of(dtype: DType) -> int | None:
    """The brightest value of a pixel type, if the type says."""
    return 2 ** (8 * dtype.itemsize) - 1 if dtype.kind == "u" and dtype.itemsize <= 2 else None


class ImageFiles(FileSource):
    @staticmethod
    def accepts(data: Data) -> bool:
        return isinstance(data, Files) and data.kind == "images"

    def __init__(self, data: Data, reading: Reading) -> None:
        if reading.axes not in (None, (0,), PIXELS):
            raise ValueError(
                f"images are reduced over their pixels, so axis cannot be {reading.axes}"
            )
        super().__init__(data, reading._replace(axes=reading.axes and PIXELS, progress=False))
        self._progress = reading.progress

    def pieces(self) -> Iterator[Chunk]:
        paths, first = self.files.items, None
        for pages in with_progress(
            images.decoded(paths, self.files.exif), self._progress, len(paths), "image"
        ):
            first = first or pages
            kinds = [(p.pixels.shape[3], white_of(p.pixels.dtype)) for p in (first, pages)]
            if kinds[0] != kinds[1]:
                ours, theirs = (
                    f"{p.pixels.shape[3]} channels of {p.pixels.dtype}" for p in (pages, first)
                )
                raise ValueError(f"{pages.path} has {ours}, but {first.path} has {theirs}")
            chunk = Chunk(None, pages.pixels)
            chunk.mark_gaps(pages.no_data)
            yield chunk

    def staged(
        self, destination: PathLike, overwrite: bool
    ) -> contextlib.AbstractContextManager[Path]:
        raise TypeError(
            "to write image files as one array, use the apply of a fastnorm.image.Recipe"
        )
