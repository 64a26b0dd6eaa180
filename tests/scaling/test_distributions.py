"""The quantile and power transforms, and the options against outliers."""

import io
from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn.preprocessing import QuantileTransformer

import fastnorm as fn
from tests.reference import assert_transformed

RNG = np.random.default_rng(0)
SKEWED = np.c_[
    RNG.lognormal(0, 1, 200), RNG.poisson(2, 200), RNG.normal(size=200) ** 3, np.ones(200)
]
YEARS = np.array([2003.0, 1950, 1997, 2000, 2009, 2009, 1980, 1999, 2007, 1991])
AMOUNTS = np.array([6e5, 7e5, 3.2e6, 3e7, 5.1e7, 8e7, 8.5e7, 9e7])


def reloaded(t):
    t.save(file := io.BytesIO())
    return fn.load(io.BytesIO(file.getvalue()))


@pytest.mark.filterwarnings("ignore:n_quantiles")
@pytest.mark.parametrize("to", ["uniform", "normal"])
@pytest.mark.parametrize("n", [2, 7, 1000])
def test_quantile_gives_scikit_learns_values(backend, to, n):
    train = SKEWED[:41].copy()
    train[3] = np.nan
    test = np.r_[train, SKEWED[41:60] * 3 - 1]
    theirs = QuantileTransformer(n_quantiles=n, output_distribution=to, subsample=None).fit(train)
    t = reloaded(fn.fit.quantile(backend.put(train), n=n, to=to))
    levels = np.linspace(0, 1, min(n, len(train)))
    assert_allclose(t.knots, np.nanquantile(train, levels, 0), rtol=1e-13)
    theirs.quantiles_, theirs.references_ = t.knots, levels  # a last bit decides what is tied
    result = backend.get(t(backend.put(test)))
    assert_allclose(result, theirs.transform(test), atol=2e-9 if to == "normal" else 1e-14)
    inside = np.clip(result, -5, 5)  # at the very ends, theirs stops just short of the extremes
    assert_allclose(
        backend.get(t.inverse(backend.put(inside))), theirs.inverse_transform(inside), atol=1e-9
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_many_knots_in_memory_and_out_of_core(axis):
    x = RNG.lognormal(size=(20_000, 19)).astype("f4")
    x = x.T.copy() if axis else x
    levels = np.linspace(0, 1, 1000)
    for data in x, np.array_split(x, 3, axis):
        t = fn.fit.quantile(data, axis)
        assert_allclose(t.knots, np.quantile(x.astype(float), levels, axis), rtol=1e-14)
    columns = zip(x if axis else x.T, t.knots.T, strict=True)
    expected = np.array([np.interp(values, knots, levels) for values, knots in columns])
    assert_transformed(t(x), expected if axis else expected.T)


def test_normal_scores():
    t, shares = fn.fit.quantile([0.0, 1.0], to="normal"), np.r_[np.logspace(-6.9, -0.3, 999), 0.75]
    assert_allclose(t(shares), special.ndtri(shares), atol=1e-12)
    assert_allclose(t.inverse(special.ndtri(shares)), shares, rtol=1e-12)
    assert t.inverse(t(np.float32([0, 1]))).tolist() == [0, 1]


def exact_power(x, exponent, method):
    """Standardised, and its log-likelihood, with 80 digits."""
    with localcontext(prec=80, Emin=-(10**12), Emax=10**12):
        k, values, shift = Decimal(exponent), list(map(Decimal, x.tolist())), method != "box-cox"
        logs = [(abs(v) + shift).ln() for v in values]
        one = int(x.min() < 0 <= x.max())  # on one side it is only an offset
        y = [
            ((k * log).exp() - one) / k if v >= 0 else (one - ((2 - k) * log).exp()) / (2 - k)
            for v, log in zip(values, logs, strict=True)
        ]
        mean = sum(y) / len(y)
        std = (sum((v - mean) ** 2 for v in y) / len(y)).sqrt()
        jacobian = sum(log if v >= 0 else -log for v, log in zip(values, logs, strict=True)) / len(
            y
        )
        return np.array([float((v - mean) / std) for v in y]), (k - 1) * jacobian - std.ln()


HARD = {
    "years": YEARS,
    "late years": 3960 - YEARS,
    "float32 years": YEARS.astype("f4"),
    "amounts": AMOUNTS,
    "tight": 1e6 + SKEWED[:20, 0],
    "tiny": 1e-30 * SKEWED[:20, 0],
    "huge range": np.exp(60 * np.log(SKEWED[:20, 0])),
    "one outlier": np.r_[np.ones(30), 9],
}
SIGNED = {
    "negative": -YEARS,
    "both": SKEWED[:30, 2],
    "zeros": SKEWED[:30, 1],
    "one below": np.r_[YEARS, -1],
}


@pytest.mark.parametrize(
    ("name", "method"),
    [*((n, "box-cox") for n in HARD), *((n, "yeo-johnson") for n in HARD | SIGNED if n != "tiny")],
)
def test_power_has_the_greatest_likelihood(name, method):
    x = (HARD | SIGNED)[name]
    t = reloaded(fn.fit.power(x, method=method))
    exponent = float(t.lambdas) or 1e-30
    expected, best = exact_power(x, exponent, method)
    step = 1e-4 * max(abs(exponent), 0.01)
    assert all(exact_power(x, exponent + d, method)[1] < best for d in (step, -step))
    assert_allclose(t(x), expected, atol=1e-6 if x.itemsize == 4 else 1e-9)
    if name != "one outlier":  # which lands where the curve is flat
        assert_allclose(
            t.inverse(t(x)),
            x,
            rtol=1e-5 if x.itemsize == 4 else 1e-9,
            atol=1e-12 * (method != "box-cox"),
        )


def test_power_beyond_the_training_range():
    t = fn.fit.power(YEARS)
    assert (np.diff(t(np.array([1900.0, 1950, 2009, 2030, 2100]))) > 0).all()
    both = np.array([-3.0, -0.5, 0, 0.5, 40])
    for train in SKEWED[:, 0], -SKEWED[:, 0]:
        t = fn.fit.power(train)
        plain = stats.yeojohnson(train, float(t.lambdas))
        assert_allclose(
            t(both), (stats.yeojohnson(both, float(t.lambdas)) - plain.mean()) / plain.std()
        )
        assert_allclose(t.inverse(t(both)), both, atol=1e-12)
    for x in YEARS, YEARS.astype("f4"):
        assert (np.diff(fn.fit.power(x, standardize=False)(np.unique(x))) > 0).all()


def test_power_on_any_engine(backend):
    x = SKEWED[:30].copy()
    x[4, 0] = np.nan
    t = fn.fit.power(backend.put(x), standardize=False)
    columns = [column[column == column] for column in x.T[:3]]
    best = [optimize.brent(lambda k, c=c: -stats.yeojohnson_llf(k, c)) for c in columns]
    assert_allclose(t.lambdas, [*best, 1], atol=1e-5)
    expected = np.array([stats.yeojohnson(c, k) for c, k in zip(x.T, t.lambdas, strict=True)]).T
    assert_transformed(result := backend.get(t(backend.put(x))), expected)
    assert_allclose(backend.get(t.inverse(backend.put(result))), x, atol=1e-12)


def test_power_takes_few_passes():
    class Chunks(list):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return super().__iter__()

    x = RNG.gamma([0.5, 2, 9], size=(60_000, 3))
    t = fn.fit.power(chunks := Chunks(np.split(x, 6)), method="box-cox")
    assert_allclose(t.lambdas, [stats.boxcox(column)[1] for column in x.T], atol=1e-6)
    assert chunks.passes <= 8
    assert_allclose(t(x).std(0), 1, rtol=1e-12)


@pytest.mark.parametrize("method", ["box-cox", "yeo-johnson"])
def test_a_constant_has_the_exponent_one(method):
    t = fn.fit.power(np.full(9, 14.62), method=method)
    assert (t.lambdas, t([14.62, 15.62]).tolist()) == (1, [0, pytest.approx(1)])


def test_options_against_outliers(backend):
    x = SKEWED[:40]
    centred, (low, median, high) = x - x.mean(0), np.quantile(x, [0.25, 0.5, 0.75], 0)
    extent = np.where(high > low, high - low, 1)
    for t, expected in [
        (fn.fit.standard(x, eps=0.5, clip=2), np.clip(centred / np.sqrt(x.var(0) + 0.5), -2, 2)),
        (fn.fit.robust(x, clip=1), np.clip((x - median) / extent, -1, 1)),
        (fn.fit.minmax(x, q=(0.25, 0.75)), (x - low) / extent),
        (fn.fit.log(x, offset=99), np.log(x + 99) / np.log(x.max(0) + 99)),
        (fn.linear(median, 2), (x - median) / 2),
        (fn.fit.unit_norm(x, ord=1), x / abs(x).sum(1, keepdims=True)),
    ]:
        assert_transformed(backend.get(reloaded(t)(backend.put(x))), expected)
    t = fn.fit.log([0, 9], offset=1)
    assert_allclose(backend.get(t.inverse(backend.put(np.array([0.0, 2])))), [0, 99])


def test_linear_puts_its_features_where_the_samples_are_not():
    x = np.ones((2, 3, 4))
    assert_array_equal(fn.linear([1, 2, 3], 1, (0, 2))(x), x - [[1], [2], [3]])
    assert_array_equal(fn.linear(1, 2)(x), 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fn.fit.power(SKEWED, method="box-cox"), "feature 1 has the value 0, and Box-Cox"),
        (lambda: fn.fit.power(YEARS, method="box-cox")([0.0]), "must be positive"),
        (lambda: fn.fit.power(YEARS).inverse([-9.0]), "results that the curve can reach"),
        (lambda: fn.fit.power(iter([YEARS])), "can be read only once"),
        (lambda: fn.fit.power(fn.stats(YEARS)), "needs the data itself"),
        (lambda: fn.fit.quantile(YEARS, n=1), "at least 2"),
        (lambda: fn.fit.quantile(YEARS, to="gauss"), "'uniform' or 'normal'"),
        (lambda: fn.fit.standard(YEARS, clip=True), "clip must be a positive number"),
        (lambda: fn.fit.log([0, 9], offset=1)([-1.0]), "must be above -1"),
        (lambda: fn.linear([0, 0], [1, 0]), "not 0"),
        (lambda: fn.linear([0, 0], 1, names=list("abc")), "for 3 names"),
        (lambda: fn.fit.unit_norm(SKEWED).inverse(SKEWED), "no inverse"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
