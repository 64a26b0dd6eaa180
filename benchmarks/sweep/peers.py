"""What NumPy and PyTorch users would write. A peer that cannot take an input gives None."""

from functools import partial

import numpy as np

from benchmarks.jobs import scaling
from fastnorm.core.dtypes import result_dtype


def working_type(x):
    """Nobody computes in float16."""
    return np.result_type(result_dtype(x.dtype), np.float32)


def reducer(s, name, **options):
    return partial(getattr(np, "nan" * s.gaps + name), axis=s.axis, keepdims=True, **options)


def numpy_moments(s, x=None):
    x = s.x if x is None else x
    if s.weights is None:
        return reducer(s, "mean", dtype="f8")(x), reducer(s, "var", dtype="f8")(x)
    average = partial(np.average, axis=s.axis, weights=s.weights, keepdims=True)
    mean = average(x)
    return mean, average((x - mean) ** 2)


def numpy_stats(s):
    return lambda: (*numpy_moments(s), reducer(s, "min")(s.x), reducer(s, "max")(s.x))


def tensor(s):
    import torch

    usable = s.x.dtype.kind == "f" and min(s.x.strides) >= 0 and not s.gaps and s.weights is None
    axes = tuple(range(s.x.ndim)) if s.axis is None else s.axis
    return torch, torch.from_numpy(s.x) if usable else None, {"dim": axes, "keepdim": True}


def on_tensor(formula):
    def peer(s):
        torch, x, over = tensor(s)
        return None if x is None else partial(formula, torch, x, over)

    return peer


@on_tensor
def torch_stats(torch, x, over):
    var, mean = torch.var_mean(x, correction=0, **over)
    return mean, var, x.amin(**over), x.amax(**over)


def onedal_stats(s):
    plain = s.x.ndim == 2 and s.axis == 0 and not s.gaps and s.weights is None
    if not plain or s.x.dtype.name not in ("float32", "float64"):
        return None
    run, share = scaling.onedal_stats(s.x), 1 - 1 / len(s.x)
    return lambda: [each * (share if i == 1 else 1) for i, each in enumerate(run())]


def scaled(x, center, divisor):
    """With one temporary, which is the result."""
    kind = working_type(x)
    gain = None if divisor is None else (1 / np.where(divisor == 0, 1, divisor)).astype(kind)
    if center is None:
        return np.multiply(x, gain, dtype=kind)
    y = np.subtract(x, center.astype(kind), dtype=kind)
    return y if gain is None else np.multiply(y, gain, out=y)


def standard(s):
    mean, var = numpy_moments(s)
    return mean, np.sqrt(var)


def centered(s):
    return reducer(s, "mean", dtype="f8")(s.x), None


def ranged(s):
    low, high = (reducer(s, name)(s.x).astype(working_type(s.x)) for name in ("min", "max"))
    return low, high - low


def normed(s):
    return None, np.sqrt(reducer(s, "sum")(np.square(s.x, dtype=working_type(s.x))))


def peaked(s):
    return None, reducer(s, "max")(s.x).astype(working_type(s.x))


def numpy_quantiles(s, q):
    return reducer(s, "quantile")(s.x.view("u1") if s.x.dtype == bool else s.x, q)


def robust(s):
    low, median, high = numpy_quantiles(s, [0.25, 0.5, 0.75])
    return median, high - low


@on_tensor
def torch_standardize(torch, x, over):
    std, mean = torch.std_mean(x, correction=0, **over)
    return (x - mean).div_(std)


@on_tensor
def torch_center(torch, x, over):
    return x - x.mean(**over)


@on_tensor
def torch_rescale(torch, x, over):
    low = x.amin(**over)
    return (x - low).div_(x.amax(**over) - low)


@on_tensor
def torch_unit_norm(torch, x, over):
    return x / torch.linalg.vector_norm(x, **over)
