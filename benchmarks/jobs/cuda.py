"""Jobs on data that is on the GPU, beside CuPy, PyTorch and a device copy."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastnorm as fn
from benchmarks.job import Contender, Job, Table
from benchmarks.jobs.images import MEAN, STD
from benchmarks.jobs.scalers import QUARTILES
from benchmarks.jobs.scaling import our_stats

FULL_SIZE = 4 * 2**30
SLACK = 1 / 0.85


class OnGpu(NamedTuple):
    table: Table

    def make(self, size):
        import cupy

        cupy.get_default_memory_pool().free_all_blocks()
        return self.table.make(size, cupy)

    def __str__(self):
        return str(self.table)


class ImagesOnGpu:
    def make(self, size):
        import cupy

        return (
            cupy.random.default_rng(0).integers(0, 256, (512, 375, 500, 3), cupy.int32).astype("u1")
        )

    def __str__(self):
        return "512 x 375 x 500, uint8"


def torch_evaluation(torch, x):
    mean, std = (torch.tensor(255 * each, device="cuda")[:, None, None] for each in (MEAN, STD))
    images = x.permute(0, 3, 1, 2).float()
    resized = torch.nn.functional.interpolate(images, (256, 341), mode="bilinear", antialias=True)
    return (resized[..., 16:240, 58:282] - mean) / std


def sample(result: Any) -> np.ndarray:
    """Some of a result's numbers, on the host."""
    if isinstance(result, tuple):
        return np.concatenate([sample(part) for part in result])
    part = result[:: len(result) // 1000 + 1]
    return np.ravel(part.tolist())


def with_cupy(expression: Callable, *fitted: Callable) -> Contender:
    def contender(x):
        import cupy

        return partial(expression, cupy, x, *(cupy.asarray(each(x), x.dtype) for each in fitted))

    return contender


def with_torch(expression: Callable, *fitted: Callable, compiled: bool = False) -> Contender:
    def contender(x):
        import torch

        tensor = torch.from_dlpack(x)
        constants = [torch.tensor(each(x), dtype=tensor.dtype, device="cuda") for each in fitted]
        torch.cuda.empty_cache()
        function = partial(expression, torch)
        if compiled:
            torch.compiler.reset()
            function = torch.compile(lambda *arguments: expression(torch, *arguments))
        return partial(function, tensor, *constants)

    return contender


def peers(expression: Callable, *fitted: Callable, for_torch: Callable | None = None) -> dict:
    """`expression(library, x, *fitted)` is timed; each of `fitted` is worked out beforehand."""
    for_torch = for_torch or expression
    return {
        "CuPy": with_cupy(expression, *fitted),
        "PyTorch": with_torch(for_torch, *fitted),
        "torch.compile": with_torch(for_torch, *fitted, compiled=True),
    }


def device_copy(share: float) -> Contender:
    """Copy that share of the input. Half of it moves as many bytes as reading it all."""

    def contender(x):
        source = x.ravel("K")[: int(x.size * share)]
        target = source.copy()
        return partial(target.data.copy_from_device_async, source.data, source.nbytes)

    return contender


def torch_stats(torch, x):
    var, mean = torch.var_mean(x, 0, correction=1)
    return mean, var, *torch.aminmax(x, dim=0)


def job(name, tables, ours, rivals, share, speedup=None):
    inputs, limit = tuple(map(OnGpu, tables)), device_copy(share)
    options = {"for_reference": ("torch.compile",), "answer": sample}
    return Job(name, inputs, ours, rivals, limit, speedup, SLACK, **options)


TABLES = Table(3), Table(4096), Table(64, order="F")
JOBS = [
    job(
        "Mean, variance, min and max",
        (*TABLES, Table(100_000, "float64")),
        our_stats,
        peers(
            lambda _, x: (x.mean(0), x.var(0, ddof=1), x.min(0), x.max(0)), for_torch=torch_stats
        ),
        share=0.5,
        speedup=2,
    ),
    job(
        "Scale into a new array",
        TABLES,
        lambda x: partial(fn.fit.standard(x), x),
        peers(
            lambda _, x, mean, gain: (x - mean) * gain,
            lambda x: fn.stats(x).mean(),
            lambda x: 1 / fn.stats(x).std(),
            for_torch=lambda torch, x, mean, gain: torch.addcmul(-mean * gain, x, gain),
        ),
        share=1,
    ),
    job(
        "Standardise each row",
        (Table(64), Table(4096)),
        lambda x: partial(fn.standardize, x, axis=1),
        peers(
            lambda _, x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True),
            for_torch=lambda torch, x: torch.nn.functional.layer_norm(x, x.shape[1:], eps=0.0),
        ),
        share=1,
    ),
    job(
        "Unit norm",
        (Table(64), Table(4096)),
        lambda x: partial(fn.unit_norm, x),
        peers(
            lambda cupy, x: x / cupy.linalg.norm(x, axis=1, keepdims=True),
            for_torch=lambda torch, x: torch.nn.functional.normalize(x),
        ),
        share=1,
    ),
    job(
        "Covariance",
        (Table(16), Table(1024)),
        lambda x: lambda: fn.stats(x, cov=True).cov(1),
        peers(lambda library, x: library.cov(x.T)),
        share=0.5,
        speedup=2,
    ),
    job(
        "Curve: atan",
        (Table(64),),
        lambda x: partial(fn.fit.atan(x), x),
        peers(lambda library, x: library.arctan(x) * (2 / np.pi)),
        share=1,
    ),
]
JOBS += [
    Job(
        "Antialiased evaluation",
        (ImagesOnGpu(),),
        lambda x: partial(fn.image.preset("torchvision", to_layout="chw"), x),
        {"PyTorch": with_torch(torch_evaluation)},
        speedup=2,
        tolerance=0.02,
        answer=lambda result: sample(result[:2]),
    ),
    Job(
        "Three quantiles",
        (OnGpu(Table(32)),),
        lambda x: partial(fn.quantiles, x, QUARTILES),
        {"CuPy": with_cupy(lambda cupy, x: cupy.quantile(x, QUARTILES, axis=0))},
        speedup=2,
        answer=sample,
    ),
]
