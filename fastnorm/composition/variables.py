"""`Variables`: a transform for each variable of an xarray Dataset."""

import contextlib
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fastnorm.core import archive, files
from fastnorm.core.optional import import_optional
from fastnorm.core.schema import Schema
from fastnorm.core.types import Data, Device, FloatType, Names, PathLike
from fastnorm.export.symbols import Symbol
from fastnorm.sources.datasets import is_dataset
from fastnorm.sources.files import source as as_files
from fastnorm.sources.files import staged_array
from fastnorm.sources.formats import arrays
from fastnorm.sources.formats.arrays import netcdf
from fastnorm.transform import Job, Transform

_CHUNKING = "chunks", "chunksizes", "preferred_chunks", "shards", "contiguous", "original_shape"


class Variables(Transform, kind="variables"):
    """`t["air"]` is one variable's own. Variables that it has no part for pass through."""

    method, schema, result_schema = "variables", Schema(()), Schema(())
    parts: Mapping[str, Transform]

    def __init__(self, parts: Mapping[str, Transform]) -> None:
        vars(self).update(parts=types.MappingProxyType(dict(parts)))

    def __getitem__(self, name: str) -> Transform:
        return self.parts[name]

    @property
    def names(self) -> Names:
        return tuple(self.parts)

    def traced(self, inverse: bool, x: Symbol) -> Symbol:
        raise TypeError(
            f"a model takes one array; export each variable, as t[{next(iter(self.parts))!r}]"
        )

    def select(self, features: str | Sequence[str]) -> Transform:
        """One variable's own transform or, for a list of names, one for those."""
        if absent := {*([features] if isinstance(features, str) else features)} - self.parts.keys():
            raise ValueError(f"features must be among the names {self.names}, not {min(absent)!r}")
        return (
            self[features]
            if isinstance(features, str)
            else Variables({n: self[n] for n in features})
        )

    def _run(self, inverse: bool, x: Data, out: Data, dtype: Any, device: Device, by: Data) -> Data:
        options = {"by": by, "dtype": dtype, "device": device}
        if not is_dataset(x) and getattr(x, "name", None) in self.parts:
            return (self[x.name].inverse if inverse else self[x.name])(x, out=out, **options)
        if not is_dataset(x) or out is not None:
            raise TypeError(
                f"this transform takes a Dataset with {self.names}, or one of them, and no out"
            )
        if absent := [name for name in self.parts if name not in x.data_vars]:
            raise ValueError(
                f"the dataset has no variable {absent[0]!r}, among {list(x.data_vars)}"
            )
        return x.assign(
            {n: (t.inverse if inverse else t)(x[n], **options) for n, t in self.parts.items()}
        )

    def apply(
        self,
        source: Data,
        destination: PathLike,
        *,
        by: Data = None,
        inverse: bool = False,
        overwrite: bool = False,
        dtype: FloatType = None,
        device: Device = None,
        progress: bool | None = None,
    ) -> None:
        import_optional("dask.array", "writing several variables")
        suffix = Path(destination).suffix.lower()
        paths = () if is_dataset(source) else as_files(source).items
        if suffix == ".npy":
            raise ValueError("destination must be NetCDF or Zarr, to hold several variables")
        with contextlib.ExitStack() as stack:
            parts = (
                [source] if not paths else [stack.enter_context(_opened(path)) for path in paths]
            )
            whole = parts[0].chunk("auto") if not parts[1:] else self._joined(parts)
            sources = [
                *paths,
                *(Path(v.encoding["source"]) for v in whole.values() if "source" in v.encoding),
            ]
            path = stack.enter_context(
                staged_array(destination, sources, overwrite, *whole.data_vars)
            )
            result = self._run(inverse, whole, None, dtype, device, by).copy()
            for variable in result.variables.values():  # the chunks were the source's
                variable.encoding = {
                    k: v for k, v in variable.encoding.items() if k not in _CHUNKING
                }
            if suffix == ".zarr":
                even = {dim: max(cuts) for dim, cuts in result.unify_chunks().chunks.items()}
                result.chunk(even).to_zarr(path, consolidated=False)
            else:
                result.to_netcdf(path, engine="netcdf4")

    def _joined(self, parts: list[Data]) -> Data:
        """Along the first reduced dimension. Packing can differ between files, so none is kept."""
        first = next(iter(self.parts.values())).schema
        dim = (
            first.labels.dims[first.axes[0]]
            if first.labels and first.axes
            else parts[0][next(iter(self.parts))].dims[0]
        )
        options = {"data_vars": "minimal", "coords": "minimal", "compat": "equals", "join": "exact"}
        whole = import_optional("xarray", "Datasets").concat(
            [part.chunk("auto") for part in parts], dim, **options
        )
        for variable in whole.data_vars.values():
            variable.encoding = {
                k: v for k, v in variable.encoding.items() if k in ("zlib", "complevel", "source")
            }
        return whole

    def write(self, job: Job) -> None:
        raise TypeError("a Dataset's transform cannot be a step for an array")

    def __repr__(self) -> str:
        parts = ", ".join(f"{name} ({part.method})" for name, part in self.parts.items())
        return f"<Transform for the variables {parts}>"

    def __getstate__(self) -> archive.Members:
        parts = archive.nested(part.__getstate__() for part in self.parts.values())
        return archive.members_of("variables", None, names=self.names, **parts)

    def __setstate__(self, members: archive.Members) -> None:
        saved, parts = archive.Saved(members), archive.parts_of(members)
        saved.require(
            len(set(names := saved.texts("names") or ())) == len(parts) == len(names),
            "'names' do not fit",
        )
        Variables.__init__(self, dict(zip(names, map(Transform.restored, parts), strict=True)))


def _opened(path: Path) -> Data:
    with files.naming_errors(path):
        if grouped := [name for name in arrays.datasets_in(path) if "/" in name]:
            raise ValueError(f"its variable {grouped[0]!r} is in a group, and would be lost")
        options = (
            {"engine": "zarr", "consolidated": False} if path.is_dir() else {"engine": "netcdf4"}
        )
        return netcdf.opened(path, "", **options, mask_and_scale=True)
