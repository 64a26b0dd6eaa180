"""The engines for moving z-scores, beside a loop over the samples."""

import numpy as np
import pytest

import fastnorm as fn
from tests import awkward

OPTIONS = [{"window": 3}, {"halflife": 4}, {}]


def naive(x, window=None, halflife=np.inf):
    result = np.full(x.shape, np.nan)
    for i, *feature in np.argwhere(x == x):
        past = x[max(i + 1 - (window or i + 1), 0) : i + 1, *feature][::-1].astype(float)
        weights, past = 2 ** (-np.flatnonzero(past == past) / halflife), past[past == past]
        if len(past) > 1:
            deviations = past - np.average(past, weights=weights)
            result[i, *feature] = deviations[0] / np.average(deviations**2, weights=weights) ** 0.5
    return result


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_stream_in_segments_and_in_place(backend, options, monkeypatch):
    if backend.marks:
        monkeypatch.setattr("fastnorm.engines.cuda.moving.SHORTEST_SEGMENT", 5)
    x, stream = awkward.values((60, 2), missing=0.1), fn.Moving(**options)
    parts = [backend.put(part.copy()) for part in (x[:7], x[7:55], x[55:])]
    close(
        np.concatenate([backend.get(stream(part, out=part)) for part in parts]), naive(x, **options)
    )


def test_time_along_a_middle_axis(backend):
    x = awkward.values((2, 9, 2)).astype("f4")
    found = backend.get(fn.moving(backend.put(x), 1, window=4))
    close(found, naive(x.swapaxes(0, 1), 4).swapaxes(0, 1))


@pytest.mark.parametrize("options", OPTIONS[:2], ids=str)
def test_many_series(backend, options):
    x, labels = awkward.values((30, 2)), np.resize([0, 1, 2, np.nan, 1], 30)
    expected, stream = np.full(x.shape, np.nan), fn.Moving(**options)
    for label in range(3):
        expected[labels == label] = naive(x[labels == label], **options)
    close(backend.get(fn.moving(backend.put(x), by=labels, **options)), expected)
    for cut in slice(11), slice(11, None):
        close(backend.get(stream(backend.put(x[cut]), by=labels[cut])), expected[cut])
