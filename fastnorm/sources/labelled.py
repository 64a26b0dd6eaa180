"""Chunks whose dimensions have names, as xarray's and NetCDF's do."""

from typing import Any

from fastnorm.arrays import xarray
from fastnorm.arrays.output import unwrap
from fastnorm.core.labels import Arrangement, Labels, arrangement, moved
from fastnorm.core.schema import Schema
from fastnorm.core.types import Array, Data, Ints
from fastnorm.sources.chunk import Chunk, ChunkFunction


def arranged(labels: Labels, fitted: Schema | None, subsets: bool) -> Arrangement:
    if fitted and fitted.labels:
        return arrangement(labels, fitted.labels, fitted.axes or (), subsets)
    return Arrangement(labels.dims, labels, {}, {})


def labelled_result(
    result: Array, way: Arrangement, shape: Ints, axes: Ints, source: Schema, target: Schema
) -> tuple[Array, Labels]:
    """The result for an arranged array of this shape, in the order that it was given in.

    Its labels lack the coordinates that are the input's.
    """
    if source.feature_dims == target.feature_dims and source.shape == target.shape:
        return way.undo(result), Labels(way.given, {})
    out_axes = target.with_samples_of(shape, axes)[1]
    samples = dict(zip(out_axes, (way.labels.dims[axis] for axis in axes), strict=True))
    features = iter(target.feature_dims or (f"feature_{i}" for i in range(result.ndim)))
    dims = tuple(samples.get(axis) or next(features) for axis in range(result.ndim))
    given = tuple(dim for dim in dims if dim in way.given or dim not in samples.values())
    return moved(result, dims, given), Labels(given, target.labels.coords if target.labels else {})


class LabelledChunk(Chunk):
    def __init__(self, values: Array, labels: Labels) -> None:
        super().__init__(values, *unwrap(values, "data"))
        self.labels, self._way = labels, arranged(labels, None, False)

    def arrange(self, fitted: Schema, subsets: bool) -> None:
        self._way = arranged(self._way.labels, fitted, subsets)
        if not self._way.is_identity:
            self.data = self._way.apply(self.data)
            self.x, self.mask = unwrap(self.data, "data")
        self.labels = self._way.labels

    def labelled(self, result: Array, target: Schema) -> tuple[Array, Labels]:
        return labelled_result(result, self._way, self.x.shape, self.axes, self.schema, target)

    def map(self, function: ChunkFunction, target: Schema | None, out: Data = None) -> Data:
        if out is not None and not self._way.is_identity:
            raise ValueError("out needs the dimensions and labels in the order that was fitted")
        return super().map(function, target, out)


class DataArrayChunk(LabelledChunk):
    def __init__(self, array: Any) -> None:
        values = xarray.decoded(array.data, xarray.packing_of(array.attrs))
        super().__init__(values.compute() if array.chunks else values, xarray.labels_of(array))
        self._array = array

    def column(self, name: str) -> Data:
        return xarray.coordinate(self._array, name)

    def restore(self, result: Data, target: Schema) -> Data:
        return xarray.rebuilt(self._array, *self.labelled(result, target))
