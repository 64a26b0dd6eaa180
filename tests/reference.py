"""Naive answers, one feature at a time, in exact rational arithmetic."""

import colorsys
from fractions import Fraction
from typing import NamedTuple

import numpy as np


class Summary(NamedTuple):
    count: np.ndarray
    mean: np.ndarray
    var: np.ndarray
    min: np.ndarray
    max: np.ndarray


def reduced_axes(ndim, axis):
    return tuple(range(ndim)) if axis is None else tuple(sorted(np.atleast_1d(axis) % ndim))


def as_float64(x):
    """Plain float64, with NaN for what is masked."""
    return np.ma.filled(np.ma.asarray(x).astype(np.float64), np.nan)


def _exact(values, weights):
    present = ~np.isnan(values) & (weights > 0)
    if not present.any():
        return 0, np.nan, np.nan, np.nan, np.nan
    pairs = list(zip(map(Fraction, values[present]), map(Fraction, weights[present]), strict=True))
    count = sum(w for _, w in pairs)
    mean = sum(w * x for x, w in pairs) / count
    var = (sum(w * x * x for x, w in pairs) - count * mean * mean) / count
    return count, mean, var, values[present].min(), values[present].max()


def _two_pass(values, weights):
    """For sizes at which fractions are too slow: extended precision about a real value."""
    present = ~np.isnan(values) & (weights > 0)
    if not present.any():
        return 0, np.nan, np.nan, np.nan, np.nan
    x, w = values[present].astype(np.longdouble), weights[present].astype(np.longdouble)
    shift = x[w.argmax()]
    offset = np.average(x - shift, weights=w)
    var = np.average((x - shift - offset) ** 2, weights=w)
    return w.sum(), shift + offset, var, x.min(), x.max()


def by_feature(x, axis):
    """`x` as (features..., samples)."""
    axes = reduced_axes(x.ndim, axis)
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    return moved.reshape(*moved.shape[: x.ndim - len(axes)], -1)


def summary(x, axis=0, weights=1.0):
    """`weights` must broadcast to `x`."""
    values = by_feature(as_float64(x), axis)
    weights = by_feature(np.broadcast_to(np.asarray(weights, np.float64), x.shape), axis)
    summarise = _exact if x.size <= 2000 else _two_pass
    table = np.empty((*values.shape[:-1], 5))
    for feature in np.ndindex(values.shape[:-1]):
        table[feature] = summarise(values[feature], weights[feature])
    return Summary(*np.moveaxis(table, -1, 0))


def spread_over(x, axis, values):
    """Per-feature values, shaped to broadcast against `x`."""
    return np.expand_dims(values, reduced_axes(x.ndim, axis))


def _divisor(size, s):
    return np.where(s.min == s.max, 1.0, size)


def center(x, axis=0):
    return as_float64(x) - spread_over(x, axis, summary(x, axis).mean)


def standardize(x, axis=0):
    s = summary(x, axis)
    return center(x, axis) / spread_over(x, axis, _divisor(np.sqrt(s.var), s))


def rescale(x, axis=0, to=(0, 1)):
    s = summary(x, axis)
    low, extent = (spread_over(x, axis, each) for each in (s.min, _divisor(s.max - s.min, s)))
    return to[0] + (as_float64(x) - low) / extent * (to[1] - to[0])


def unit_norm(x, axis, order):
    x = as_float64(x)
    norm = np.linalg.norm(np.nan_to_num(x), order, axis, keepdims=True)
    return x / np.where(norm > 0, norm, 1)


def covariance(x, axis=0, weights=None, ddof=0):
    """`weights` are whole numbers, along the first reduced axis."""
    if weights is not None:
        x = x.repeat(weights, reduced_axes(x.ndim, axis)[0])
    columns = by_feature(as_float64(x), axis)
    columns = columns.reshape(-1, columns.shape[-1])
    for _ in range(2):
        columns = columns - columns.mean(axis=1, keepdims=True)
    return columns @ columns.T / (columns.shape[1] - ddof)


def whiten(x, method, eps):
    x = standardize(x) if method.endswith("-cor") else center(x)
    damped = covariance(x) + eps * np.eye(x.shape[1])
    if method == "cholesky":
        return x @ np.linalg.cholesky(np.linalg.inv(damped))
    axes, variances, _ = np.linalg.svd(damped)
    largest = axes[abs(axes).argmax(axis=0), range(len(axes))]
    axes = axes * np.sign(axes.diagonal() if method == "pca-cor" else largest)
    components = x @ axes / np.sqrt(variances)
    return components if method.startswith("pca") else components @ axes.T


def resize(images, size, antialias):
    """Bilinear, as a matrix along each axis of (images, height, width, channels)."""
    for axis, m in (1, size[0]), (2, size[1]):
        n, i = images.shape[axis], np.arange(m)[:, None]
        centres = (i + 0.5) * n / m - 0.5 if antialias else i.astype("f4") * np.float32(n / m)
        weights = np.maximum(
            1 - abs(np.arange(n) - centres) / (max(n / m, 1) if antialias else 1), 0
        )
        weights /= weights.sum(axis=1, keepdims=True)
        images = np.moveaxis(np.tensordot(weights, images, (1, axis)), 0, axis)
    return images


def saturate(images, factor):
    def one(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel)
        return colorsys.hsv_to_rgb(hue, min(saturation * factor, 1), value)

    return np.apply_along_axis(one, -1, images)


def _fuzzy(t, x):
    x = np.clip(x, t.min(), t.max())
    return 0.5 + 0.5 * np.sin(np.pi * (x - (t.max() + t.min()) / 2) / np.ptp(t))


def _half_normal(t, x):
    return 1 - np.exp(-(np.maximum(x - t.min(), 0) ** 2) / (2 * np.mean((t - t.min()) ** 2)))


# Each takes one feature's training values and the values to scale.
SCALERS = {
    "maxabs": lambda t, x: x / abs(t).max(),
    "max_ratio": lambda t, x: x / t.max(),
    "mean_range": lambda t, x: (x - t.mean()) / np.ptp(t),
    "robust": lambda t, x: (x - np.median(t)) / np.ptp(np.quantile(t, [0.25, 0.75])),
    "log": lambda t, x: np.log10(x) / np.log10(t.max()),
    "atan": lambda t, x: 2 / np.pi * np.arctan(x),
    "fuzzy": _fuzzy,
    "half_normal": _half_normal,
    "piecewise": lambda t, x: np.interp(x, np.quantile(t, [0, 0.25, 0.75, 1]), [0, 0.25, 0.75, 1]),
}


def scale(name, train, test, axis):
    axes, result = reduced_axes(train.ndim, axis), np.empty(test.shape)
    for feature in np.ndindex(by_feature(train, axis).shape[:-1]):
        position = iter(feature)
        at = tuple(slice(None) if i in axes else next(position) for i in range(train.ndim))
        values = as_float64(train[at])
        result[at] = SCALERS[name](values[~np.isnan(values)], as_float64(test[at]))
    return result


def assert_summary(stats, expected, rtol=1e-12):
    np.testing.assert_allclose(stats.count(), expected.count, rtol=1e-13, atol=0)
    np.testing.assert_array_equal(stats.min(), expected.min)
    np.testing.assert_array_equal(stats.max(), expected.max)
    np.testing.assert_allclose(stats.var(), expected.var, rtol=rtol)
    spread = np.sqrt(np.nan_to_num(expected.var))
    error = np.abs(stats.mean() - expected.mean)
    assert not (error > 1e-13 * spread + 2 * np.spacing(np.abs(expected.mean))).any()
    np.testing.assert_array_equal(np.isnan(stats.mean()), expected.count == 0)
    assert np.shape(stats.mean()) == expected.mean.shape


def assert_transformed(result, expected):
    """Within 2 ulp, taken at 1 for smaller results; float64 to its own accumulated rounding."""
    result = np.ma.filled(result, np.nan)
    tolerance = 1e-12 if result.dtype.itemsize == 8 else 2 * float(np.finfo(result.dtype).eps)
    assert result.shape == expected.shape
    np.testing.assert_allclose(result.astype(float), expected, rtol=tolerance, atol=tolerance)
