"""`UnitNorm`: each sample over its own norm, as a transform."""

from fastnorm.core import archive
from fastnorm.core.schema import Schema, schema_of
from fastnorm.core.slabs import kept_items
from fastnorm.export import tracing
from fastnorm.export.symbols import Symbol
from fastnorm.scaling.one_pass import NORMS, fit_and_write
from fastnorm.sources.chunk import Chunk
from fastnorm.transform import Job, NoInverseError, Transform


def check_order(order: float) -> float:
    if order not in tuple(NORMS):
        raise ValueError(f"ord must be 1, 2 or inf, not {order!r}")
    return float(order)


class UnitNorm(Transform, kind="unit_norm"):
    """It learns nothing but which features there are, and has no inverse."""

    method, keeps_gaps = "unit_norm", True
    ord: float

    def __init__(self, schema: Schema, order: float) -> None:
        result = schema._replace(missing=())
        vars(self).update(schema=schema, result_schema=result, ord=check_order(order))

    def _refuse(self, inverse: bool) -> None:
        if inverse:
            raise NoInverseError("unit_norm has no inverse, since each sample's norm is lost")

    def traced(self, inverse: bool, x: Symbol) -> Symbol:
        self._refuse(inverse)
        return tracing.unit_norm(x, self.ord, self.schema)

    def write(self, job: Job) -> None:
        self._refuse(job.inverse)
        chunk = Chunk(None, job.x, job.mask)
        chunk.axes = kept_items(range(len(job.x.shape)), job.axes)
        chunk.schema = schema_of(job.x.shape, chunk.axes)
        fit_and_write(NORMS[self.ord], chunk, job.x, job.out, job.device)

    def __repr__(self) -> str:
        shape = f"{self.schema}{self.schema.described()}"
        return f"<Transform unit_norm for data shaped {shape}, ord={self.ord:g}>"

    def __getstate__(self) -> archive.Members:
        return self._members("unit_norm", ord=self.ord)

    def __setstate__(self, members: archive.Members) -> None:
        saved = archive.Saved(members)
        UnitNorm.__init__(self, saved.schema(), saved.number("ord"))
