"""Fitting each feature of a chunk and scaling it, in one pass where the engine can."""

import math
from typing import NamedTuple

import numpy as np

from fastnorm import engines
from fastnorm.core import slabs
from fastnorm.core.dtypes import EXACT_INTEGERS
from fastnorm.core.types import Array, Device
from fastnorm.engines.cpu.summaries import evaluate
from fastnorm.engines.jobs import CurveMap, FitAndMap
from fastnorm.formulas import curves, rules
from fastnorm.formulas.moments import magnitude
from fastnorm.formulas.rules import Limits
from fastnorm.scaling import from_parameters
from fastnorm.sources.chunk import Chunk
from fastnorm.statistics.summary import summary_of
from fastnorm.statistics.training import Training


class Method(NamedTuple):
    name: str
    job: FitAndMap
    family: str | None = None  # of the `Scaling` that does the same, if there is one
    refuses_nan: bool = False


NORMS = {
    order: Method("unit_norm", FitAndMap(rule, curves.normed, measure=magnitude))
    for order, rule in ((1, rules.l1_norm), (2, rules.l2_norm), (math.inf, rules.max_norm))
}


def fit_and_write(
    method: Method, chunk: Chunk, x: Array, out: Array, device: Device = None
) -> None:
    """`x` is the chunk's own values, or a first result of them."""
    engine, job, mask, axes = engines.choose(x, device), method.job, chunk.mask, chunk.axes
    may_round = method.family and chunk.wide_integers() is not False  # a norm does not mind
    if method.refuses_nan or may_round:
        fewest = float(slabs.matrix_shape(x.shape, axes)[0] * method.refuses_nan)
        job = job._replace(limits=Limits(fewest, EXACT_INTEGERS - 1 if may_round else math.inf))
    if engine.fit_and_map(job, x, mask, out, axes):
        return
    moments = engine.moments(x, mask, None, axes, job.wanted)
    parameters, usable = evaluate(job.rule, moments, job.constants)
    if may_round or method.refuses_nan or not usable:
        train = Training(method.name, summary_of(chunk, moments))
    if may_round:
        train.summary.refuse_rounded_integers()
    if method.refuses_nan:
        train.refuse(train.moments.weight < job.limits.fewest, "contains NaN")
    if not usable and job.measure is magnitude:
        # Its powers overflow or underflow. They cannot once the largest value is 1.
        train.finite()
        fit_and_write(NORMS[math.inf], chunk, x, out, device)
        return fit_and_write(method, chunk, out, out, device)
    if not usable:
        from_parameters(train, parameters[0], parameters[1])  # to say which feature, and why
    np.reciprocal(parameters[1], out=parameters[1])
    curve_map = CurveMap(job.curve, parameters, job.constants, checked=True)
    engine.mapper(curve_map, x, mask, out, axes)(x, mask, out)
