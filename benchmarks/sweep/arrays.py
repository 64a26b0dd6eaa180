"""The functions and transforms, on arrays."""

from functools import partial

import numpy as np

import fastnorm as fn
from benchmarks import limits
from benchmarks.job import Job
from benchmarks.jobs import distributions, images, series
from benchmarks.jobs.scalers import QUARTILES
from benchmarks.jobs.whitening import BLAS_SPIN
from benchmarks.sweep import peers
from benchmarks.sweep.inputs import FLOATS, TYPES, draw, log_uniform


def flat(results):
    parts = results if isinstance(results, tuple | list) else [results]
    return np.concatenate([np.asarray(part, float).ravel() for part in parts])


def job(source, ours, rivals, limit=None, nan_functions=False, **options):
    target = 5 if nan_functions and source.gaps else 2
    options.setdefault("tolerance", 1e-2 if source.dtype == "float16" else 1e-3)
    return Job("", (source,), ours, rivals, limit, speedup=target, **options)


def read(s):
    return limits.read(s.x)


def convert(s):
    return limits.convert(s.x)


def moments_of(s):
    return s.mean(), s.var(), s.min(), s.max()


def stats(rng, size):
    def ours(s):
        return lambda: moments_of(fn.stats(s.x, s.axis, weights=s.weights))

    rivals = {
        "NumPy": peers.numpy_stats,
        "PyTorch": peers.torch_stats,
        "oneDAL": peers.onedal_stats,
    }
    return job(draw(rng, size, weights=True), ours, rivals, read, True, answer=flat)


def quantiles(rng, size):
    return job(
        draw(rng, size),
        lambda s: partial(fn.quantiles, s.x, QUARTILES, s.axis),
        {"NumPy": lambda s: partial(peers.numpy_quantiles, s, QUARTILES)},
        nan_functions=True,
    )


def one_call(name, rule, with_torch, rng, size):
    rivals = {"NumPy": lambda s: lambda: peers.scaled(s.x, *rule(s)), "PyTorch": with_torch}
    function = getattr(fn, name)
    return job(draw(rng, size), lambda s: partial(function, s.x, s.axis), rivals, convert, True)


def fit(name, rule, rng, size):
    def ours(s):
        return lambda: getattr(fn.fit, name)(s.x, s.axis).scale

    def numpy(s):
        return lambda: np.where((divisor := rule(s)[1]) == 0, 1, divisor)

    return job(draw(rng, size), ours, {"NumPy": numpy}, read, True)


def _fitted(name, s):
    """A transform, and its centre and scale in a shape and type that suit the peers."""
    t = getattr(fn.fit, name)(s.x, s.axis)
    axes = tuple(range(s.x.ndim)) if s.axis is None else s.axis
    parameters = (np.expand_dims(each, axes) for each in (t.center, t.scale))
    return t, *(each.astype(peers.working_type(s.x)) for each in parameters)


def _multiply_add(x, gain, offset):
    y = x * gain
    return np.add(y, offset, out=y)


def linear(name, inverse, rng, size):
    def ours(s):
        t = _fitted(name, s)[0]
        return partial(t.inverse if inverse else t, s.x)

    def factors(s):
        _, center, scale = _fitted(name, s)
        return (scale, center) if inverse else (1 / scale, -center / scale)

    def with_numpy(s):
        gain, offset = factors(s)
        return partial(_multiply_add, s.x, gain, offset) if offset.any() else lambda: s.x * gain

    def with_torch(s):
        torch, x, _ = peers.tensor(s._replace(gaps=False))
        gain, offset = map(torch.from_numpy, map(np.array, factors(s)))
        return None if x is None else partial(torch.addcmul, offset, x, gain)

    return job(draw(rng, size), ours, {"NumPy": with_numpy, "PyTorch": with_torch}, convert)


CURVES = {
    "log": lambda x, center, gain: np.log10(x, dtype=gain.dtype) * gain,
    "atan": lambda x, center, gain: np.arctan(x, dtype=gain.dtype) * (2 / np.pi),
    "fuzzy": lambda x, center, gain: np.sin(((x - center) * gain).clip(0, 1) * (np.pi / 2)) ** 2,
    "half_normal": lambda x, center, gain: 1 - np.exp(-0.5 * ((x - center).clip(0) * gain) ** 2),
}


def curve(name, rng, size):
    def with_numpy(s):
        _, center, scale = _fitted(name, s)
        return partial(CURVES[name], s.x, center, 1 / scale)

    source = draw(rng, size, types=tuple(each for each in TYPES if each != "bool"))
    return job(source, lambda s: partial(_fitted(name, s)[0], s.x), {"NumPy": with_numpy}, convert)


def piecewise(rng, size):
    at, to = [20, 50, 70, 100], [0, 0.25, 0.75, 1]
    return job(
        draw(rng, size),
        lambda s: partial(fn.fit.piecewise(s.x, s.axis, at=at, to=to), s.x),
        {"NumPy": lambda s: partial(np.interp, s.x, at, to)},
        convert,
    )


def tall_table(rng, size, **options):
    return draw(rng, size, axes=(0,), most_columns=2048, tall=True, gaps=False, **options)


def reshaping(name, estimator, rng, size):
    """Fit and apply. The peer takes seconds for each megabyte, so the input is held down."""
    source = tall_table(rng, min(size, 2**24), types=FLOATS)
    rivals = {"scikit-learn": lambda s: lambda: estimator(s.x).fit_transform(s.x.astype(float))}
    return job(source, lambda s: lambda: getattr(fn.fit, name)(s.x)(s.x), rivals)


def chain(rng, size):
    def with_numpy(s):
        _, center, scale = _fitted("minmax", s)
        return partial(_multiply_add, s.x, 1 / scale, -center / scale)

    def ours(s):
        return partial(fn.fit.chain(s.x, ["standard", "minmax"], s.axis), s.x)

    return job(draw(rng, size), ours, {"NumPy": with_numpy}, convert)


def over_rows(ours, rivals, rng, size):
    """With labels for a random number of groups."""
    source = draw(
        rng, size, types=("float64",), axes=(0,), most_columns=size // 2**12 + 1, gaps=False
    )
    groups = log_uniform(rng, 2, source.shape[0] // 8)

    def labelled(contender):
        labels = np.arange(source.shape[0]) * 7919 % groups
        return lambda s: contender(series.Sample(s.x, labels, s.x))

    rivals = {name: labelled(peer) for name, peer in rivals.items()}
    return job(source, labelled(ours), rivals, convert, answer=lambda z: np.asarray(z)[9:])


def _moving(**options):
    return lambda s: partial(fn.moving, s.x, ddof=1, **options)


def products(gram, multiply):
    """With many features, the limit is BLAS's time for the products alone."""

    def limit(s):
        if s.x.shape[1] < 128:
            return convert(s) if multiply else read(s)
        wide, x = (np.ascontiguousarray(s.x, kind) for kind in (float, peers.working_type(s.x)))
        matrix = np.eye(x.shape[1], dtype=x.dtype)
        return lambda: (wide.T @ wide if gram else None, x @ matrix if multiply else None)

    return limit


def covariance(rng, size):
    return job(
        tall_table(rng, size, weights=True),
        lambda s: lambda: fn.stats(s.x, weights=s.weights, cov=True).cov(),
        {"NumPy": lambda s: partial(np.cov, s.x.T, ddof=0, aweights=s.weights)},
        products(gram=True, multiply=False),
        settle=BLAS_SPIN,
    )


def _zca(x):
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x.T, ddof=0)))
    kind = peers.working_type(x)
    return x.mean(0, "f8").astype(kind), (axes / np.sqrt(variances) @ axes.T).astype(kind)


def _whitened(x, mean, matrix):
    return (x - mean) @ matrix


def whiten(rng, size):
    rivals = {"NumPy": lambda s: lambda: _whitened(s.x, *_zca(s.x))}
    source, limit = tall_table(rng, size), products(gram=True, multiply=True)
    return job(source, lambda s: partial(fn.whiten, s.x), rivals, limit, settle=BLAS_SPIN)


def whitening(rng, size):
    rivals = {"NumPy": lambda s: partial(_whitened, s.x, *_zca(s.x))}
    source, ours = tall_table(rng, size), lambda s: partial(fn.fit.whiten(s.x), s.x)
    return job(source, ours, rivals, products(gram=False, multiply=True), settle=BLAS_SPIN)


class Batch(images.Images):
    @property
    def bytes(self):
        return 3 * self.count * self.height * self.width

    def make(self, _):
        return super().make(images.FULL_SIZE)


def on_images(name, rng, size):
    """One of the table's own jobs, with images of another size and number."""
    chosen = next(each for each in images.JOBS if each.name == name)
    height = log_uniform(rng, 32, 1500)
    width = round(height * rng.uniform(1, 1.8))
    # A small image grows to 224 x 224 floats, so count each as at least that.
    source = Batch(max(size // 4 // max(3 * height * width, 150_000), 1), height, width)
    options = {"tolerance": chosen.tolerance, "answer": chosen.answer}
    return Job("", (source,), chosen.ours, chosen.peers, speedup=min(chosen.speedup, 2), **options)


OPERATIONS = {
    "functions: stats": stats,
    "functions: quantiles": quantiles,
    "functions: standardize": partial(
        one_call, "standardize", peers.standard, peers.torch_standardize
    ),
    "functions: center": partial(one_call, "center", peers.centered, peers.torch_center),
    "functions: rescale": partial(one_call, "rescale", peers.ranged, peers.torch_rescale),
    "functions: unit_norm": partial(one_call, "unit_norm", peers.normed, peers.torch_unit_norm),
    "functions: covariance": covariance,
    "functions: whiten": whiten,
    "functions: groups": partial(over_rows, series.our_groups, series.GROUPS),
    "functions: rolling": partial(over_rows, _moving(window=series.WINDOW), series.ROLLING),
    "functions: decaying": partial(over_rows, _moving(halflife=series.HALFLIFE), series.DECAYING),
    "fit: standard": partial(fit, "standard", peers.standard),
    "fit: minmax": partial(fit, "minmax", peers.ranged),
    "fit: robust": partial(fit, "robust", peers.robust),
    **{f"transforms: {n}": partial(linear, n, False) for n in ("standard", "minmax", "maxabs")},
    "transforms: inverse": partial(linear, "standard", True),
    **{f"transforms: {name}": partial(curve, name) for name in CURVES},
    "transforms: piecewise": piecewise,
    "transforms: chain": chain,
    "fit: quantile": partial(reshaping, "quantile", distributions.sklearn_quantile),
    "fit: power": partial(reshaping, "power", lambda _: distributions.sklearn_power()),
    "transforms: whitening": whitening,
    "images: stats": partial(on_images, "Channel statistics"),
    "images: normalize": partial(on_images, "Normalise images to CHW"),
    "images: vgg": partial(on_images, "VGG evaluation"),
    "images: torchvision": partial(on_images, "Antialiased evaluation"),
}
