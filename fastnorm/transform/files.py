"""Applying a function from file to file, a chunk at a time."""

import contextlib
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from fastnorm.arrays.containers import Data
from fastnorm.core.files import PathLike, blaming, staging
from fastnorm.core.layout import Slab, slab_along
from fastnorm.core.prefetch import read_ahead
from fastnorm.core.schema import Pattern, names_of, reduced_axes, result_names, result_shape
from fastnorm.sources import files as stored
from fastnorm.sources.formats import arrays as grids
from fastnorm.sources.formats import tables
from fastnorm.sources.streams import with_progress

Function: TypeAlias = Callable[[Any], Any]


def _grids(
    function: Function,
    ends: tuple[Pattern, Pattern],
    source: stored.Source,
    path: Path,
    progress: bool | None,
) -> None:
    """Several files are joined along the first reduced axis."""
    headers = [(grid.shape, grid.dtype) for _, grid in source.grids()]
    shapes = [shape for shape, _ in headers]
    axes = reduced_axes(shapes[0], ends[0], str(source.items[0]), batches=True)
    joined = axes[0] if axes else -1
    if len({shape[:joined] + shape[joined + 1 :] for shape in shapes}) > 1 or (
        shapes[1:] and not axes
    ):
        raise ValueError(f"cannot join arrays of shapes {shapes}")
    whole = tuple(sum(s[i] for s in shapes) if i == joined else n for i, n in enumerate(shapes[0]))
    shape, out_axes = result_shape(whole, axes, ends[1])
    kind = np.result_type(*(dtype for _, dtype in headers))

    def pieces() -> Generator[tuple[Slab, Any], None, None]:
        offset = 0
        for item, grid in source.grids():
            for slab in grids.cut(grid, axes, 8 if kind.kind != "f" else 0):
                with blaming(item):
                    values = grid[slab]
                starts = [slab[axis].start + offset * (axis == joined) for axis in axes]
                cuts = [
                    slice(at, at + values.shape[axis])
                    for at, axis in zip(starts, axes, strict=True)
                ]
                yield slab_along(cuts, out_axes, len(shape)), values
            offset += grid.shape[joined] if axes else 0

    with contextlib.ExitStack() as stack:
        target = None
        for place, values in with_progress(read_ahead(pieces()), progress):
            result = function(values.astype(kind, copy=False) if shapes[1:] else values)
            if target is None:
                target = stack.enter_context(
                    grids.writing(path, shape, result.dtype, result.shape, source.dataset)
                )
            target[place] = result
        if target is None:
            dtype = function(np.empty(whole, kind)).dtype
            stack.enter_context(
                grids.writing(path, shape, dtype, (1,) * len(shape), source.dataset)
            )


def _tables(
    function: Function, target: Pattern, source: stored.Source, path: Path, progress: bool | None
) -> None:
    with contextlib.ExitStack() as stack:
        write, headings = None, None
        for batch, matrix, columns in with_progress(read_ahead(source.rows()), progress):
            results, used = function(matrix), dict(zip(source.names or (), columns, strict=True))
            batch = tables.with_results(
                batch, used, result_names(used, target, results.shape[1]), results
            )
            if write is None:
                write = stack.enter_context(tables.writing(path, batch.schema, source.dialect))
                headings = sorted(batch.schema.names)
            if sorted(batch.schema.names) != headings:
                raise ValueError("cannot join tables that have different columns")
            write(batch)


def staged_result(path: PathLike, sources: Iterable[Any], overwrite: bool, is_table: bool) -> Any:
    """The staging for a result, once it is sure to destroy nothing but an earlier result."""
    path = Path(path)
    suffixes = tables.SUFFIXES if is_table else grids.SUFFIXES
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"destination must end in one of {', '.join(suffixes)} for this source")
    if path.is_dir() and not (path.suffix.lower() == ".zarr" and grids.is_zarr_store(path)):
        raise ValueError(f"destination {path} is a folder, and not a Zarr store")
    for item in sources:
        if (held := grids.path_of(item)) and held.resolve().is_relative_to(path.resolve()):
            raise ValueError(f"destination {path} is also the source; choose another")
    return staging(path, overwrite)


def convey(
    function: Function,
    ends: tuple[Pattern, Pattern],
    data: Data,
    path: PathLike,
    overwrite: bool,
    progress: bool | None,
) -> None:
    """`ends` are the patterns of the function's input and result."""
    if not stored.is_stored(data):
        raise TypeError(f"source must be a path or a stored array, not {type(data).__name__}")
    source = stored.source(data)
    if source.is_table and names_of(ends[0]):
        source = source.using(names_of(ends[0]))
    with staged_result(path, source.items, overwrite, source.is_table) as temporary:
        if source.is_table:
            _tables(function, ends[1], source, temporary, progress)
        else:
            _grids(function, ends, source, temporary, progress)
