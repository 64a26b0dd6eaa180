"""Reading data for a whitening: the samples while they are few, and then their covariance."""

import functools
from typing import NamedTuple

import numpy as np

from fastnorm import engines
from fastnorm.core import arguments, dtypes, slabs
from fastnorm.core.types import Floats
from fastnorm.formulas.moments import Moments
from fastnorm.sources.chunk import Chunk
from fastnorm.sources.source import Reading, Source
from fastnorm.statistics import covariance
from fastnorm.statistics.summary import Summary, merge_summaries, summarize, summarize_source
from fastnorm.whitening import spectrum


class FewSamples(NamedTuple):
    samples: Floats  # (samples, features), with fewer rows than columns
    resolution: float  # of the coarsest type that they came in


class _Part(NamedTuple):
    summary: Summary  # it has a scatter unless the samples are held
    held: tuple[FewSamples, ...] = ()

    def joined(self) -> FewSamples:
        matrices, resolutions = zip(*self.held, strict=True)
        samples = np.concatenate(matrices) if matrices[1:] else matrices[0]
        return FewSamples(samples, max(resolutions))

    def with_scatter(self) -> Summary:
        if not self.held:
            return self.summary
        few = self.joined()
        moments, scatter = covariance.summarize(Reading().chunk(few.samples), None, None)
        scatter = scatter._replace(resolution=few.resolution)
        return self.summary._replace(moments=moments, scatter=scatter)


def _part_of(may_hold: bool, chunk: Chunk) -> _Part | None:
    x, schema = chunk.x, chunk.schema
    if not x.size:
        return None
    engines.choose_dense(x)  # a sparse matrix is refused for being one, not for its size
    samples, features = slabs.matrix_shape(x.shape, chunk.axes)
    count = chunk.preceding + samples
    if count >= features or not may_hold or None not in schema.shape:
        spectrum.require_room(features)
        return _Part(summarize(chunk, cov=True))
    size = 8 * count * (features * (2 if chunk.preceding else 1) + spectrum.SQUARES * count)
    arguments.require_memory(int(size), f"whitening {count:,} samples of {features:,} features")
    summary = summarize(chunk.gathered())
    covariance.refuse_missing(Moments(*summary.moments).weight < samples, schema)
    matrix = engines.choose_strided(chunk.x).as_matrix(chunk.x, chunk.axes)
    return _Part(summary, (FewSamples(matrix, dtypes.resolution(x.dtype)),))


def _merge(a: _Part, b: _Part) -> _Part:
    if a.held and b.held:
        return _Part(merge_summaries(a.summary, b.summary), a.held + b.held)
    return _Part(merge_summaries(a.with_scatter(), b.with_scatter()))


def gather(source: Source, may_hold: bool) -> tuple[Summary | None, FewSamples | None]:
    fold = functools.partial(source.fold, functools.partial(_part_of, may_hold), _merge)
    try:
        whole = fold()
    except covariance.IncompleteSamplesError:
        plain = summarize_source(source) if source.can_leave_out() else None
        if not (plain and plain.unfilled()):
            raise
        source.leave_out(plain.unfilled())
        whole = fold()
    return (whole.summary, whole.joined() if whole.held else None) if whole else (None, None)
