"""`UnitNorm`: each sample over its own norm, as a transform."""

from fastnorm.core import archive
from fastnorm.core.schema import Schema, schema_of
from fastnorm.core.slabs import kept_items
from fastnorm.scaling.one_pass import NORMS, fit_and_write
from fastnorm.sources.chunk import Chunk
from fastnorm.transform import Job, Transform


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

    def write(self, job: Job) -> None:
        if job.inverse:
            raise ValueError("unit_norm has no inverse, since each sample's norm is lost")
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
