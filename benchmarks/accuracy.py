"""Small inputs that go wrong elsewhere, with each library's answer from its default settings."""

import warnings

import numpy as np

import fastnorm as fn


def _column(values, dtype="f4"):
    return np.array(values, dtype)[:, None]


def _cases():
    import torch
    from sklearn import preprocessing as sk
    from sklearn.decomposition import PCA

    def on_tensor(function):
        return lambda x: function(torch.from_numpy(x)).numpy()

    mean = (
        lambda x: fn.stats(x).mean(),
        lambda x: x.mean(0),
        lambda x: sk.StandardScaler().fit(x).mean_,
        on_tensor(lambda x: x.mean(0)),
    )
    std = (
        lambda x: fn.stats(x).std(),
        lambda x: x.std(0),
        lambda x: np.sqrt(sk.StandardScaler().fit(x).var_),
        on_tensor(lambda x: x.std(0, correction=0)),
    )
    standardize = (
        fn.standardize,
        lambda x: (x - x.mean(0)) / x.std(0),
        sk.StandardScaler().fit_transform,
        on_tensor(lambda x: (x - x.mean(0)) / x.std(0, correction=0)),
    )
    rescale = (
        fn.rescale,
        lambda x: (x - x.min(0)) / np.ptp(x, 0),
        sk.minmax_scale,
        on_tensor(lambda x: (x - x.min()) / (x.max() - x.min())),
    )
    unit_norm = (
        fn.unit_norm,
        lambda x: x / np.linalg.norm(x),
        sk.normalize,
        on_tensor(torch.nn.functional.normalize),
    )

    def largest_error(whiten):
        return lambda x: abs(np.cov(whiten(x).T) - np.eye(16)).max()

    ours, pca = (lambda x: fn.whiten(x, method="pca", ddof=1)), PCA(whiten=True).fit_transform
    whiten = largest_error(ours), None, largest_error(pca), None
    normal = np.random.default_rng(0).normal(100, 1, (200_000, 16)).astype("f4")
    return [
        ("Mean of 2e7 x 2 float32 ones", 1, np.ones((20_000_000, 2), "f4"), mean),
        (
            "Std of 1e6 float32 rows (100, -100)",
            0,
            np.tile(np.float32([100, -100]), (10**6, 1)),
            std,
        ),
        ("Mean of four times 1e308", 1e308, _column([1e308] * 4, "f8"), mean),
        ("Z-score of 1,000 times 14.62", 0, _column([14.62] * 1000, "f8"), standardize),
        (
            "First z-score of float32 (16000001, 16000001, 16000000)",
            0.5**0.5,
            _column([16000001, 16000001, 16000000]),
            standardize,
        ),
        ("Min-max of the first of float32 (3e-7, 1e-7)", 1, _column([3e-7, 1e-7]), rescale),
        ("Unit norm of float32 (1e30, 1e30)", 0.5**0.5, _column([1e30, 1e30]).T, unit_norm),
        ("Unit norm of float32 (1e-30, 1e-30)", 0.5**0.5, _column([1e-30, 1e-30]).T, unit_norm),
        ("Error in the whitened covariance of 200,000 x 16 float32, mean 100", 0, normal, whiten),
    ]


def _after_a_spike() -> list[str]:
    import bottleneck
    import numbagg
    import pandas as pd
    import polars as pl

    def score(mean, std):
        return (x[-1] - np.asarray(mean)[-1]) / np.asarray(std)[-1]

    title = "Last z-score in a window of 50, long after one value of"
    lines = [f"| {title} | Right | fastnorm | pandas | Polars | numbagg | Bottleneck |"]
    lines.append("|---|" + "--:|" * 6)
    for spike in 1e9, 1e15:
        x = np.random.default_rng(0).normal(size=1000)
        x[100] = spike
        rolling, series = pd.Series(x).rolling(50), pl.Series(x)
        found = [
            score([x[-50:].mean()], [x[-50:].std(ddof=1)]),
            fn.moving(x, window=50, ddof=1)[-1],
            score(rolling.mean(), rolling.std()),
            score(series.rolling_mean(50), series.rolling_std(50)),
            score(numbagg.move_mean(x, window=50), numbagg.move_std(x, window=50)),
            score(bottleneck.move_mean(x, 50), bottleneck.move_std(x, 50, ddof=1)),
        ]
        lines.append(f"| {spike:g} | {' | '.join(f'{each:.4g}' for each in found)} |")
    return lines


def table() -> str:
    lines = ["| Input | Right | fastnorm | NumPy | scikit-learn | PyTorch |", "|---|" + "--:|" * 5]
    with warnings.catch_warnings(action="ignore"):
        for title, right, x, contenders in _cases():
            found = (f"{np.ravel(each(x))[0]:.4g}" if each else "" for each in contenders)
            lines.append(f"| {title} | {right:.4g} | {' | '.join(found)} |")
        lines += ["", *_after_a_spike()]
    return "\n".join(lines)
