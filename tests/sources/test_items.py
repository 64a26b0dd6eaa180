"""Loaders, datasets, and the arrays of other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastnorm as fn
from tests import awkward, reference

X, Y = awkward.values((20, 3)), awkward.values((20, 3), seed=1) + 100
EXPECTED = reference.summary(X)


def test_an_item_is_an_input_and_its_targets():
    cuts = [slice(i, i + 8) for i in range(0, 20, 8)]
    pairs = [(X[cut], Y[cut]) for cut in cuts]
    lists = [[X[cut], Y[cut, 0]] for cut in cuts]
    for data in pairs, iter(pairs), lists, zip(X, range(20), strict=True):
        reference.assert_summary(fn.stats(data), EXPECTED)
    dicts = [{"y": Y[cut], "x": X[cut]} for cut in cuts]
    reference.assert_summary(fn.stats(dicts, columns="x"), EXPECTED)
    with pytest.raises(ValueError, match=r"columns= with one of the keys \['y', 'x'\]"):
        fn.stats(dicts)
    with pytest.raises(ValueError, match="samples or an input and its target"):
        fn.stats(map(list, pairs))


def test_torch_loaders_and_datasets():
    torch = pytest.importorskip("torch")
    data = torch.utils.data

    class Keyed(data.Dataset):
        def __len__(self):
            return len(X)

        def __getitem__(self, i):
            return {"label": i, "x": X[i], "name": "a"}

    x, y = torch.tensor(X), torch.tensor(Y)
    for dataset in data.TensorDataset(x), data.TensorDataset(x, y):
        loader = data.DataLoader(dataset, 8, shuffle=True)
        for each in dataset, data.Subset(dataset, range(20)), loader, iter(loader), list(loader):
            reference.assert_summary(fn.stats(each), EXPECTED)
        assert_allclose(fn.fit.robust(loader).center, np.median(X, 0), rtol=1e-6)
    for each in Keyed(), data.DataLoader(Keyed(), 8):
        reference.assert_summary(fn.stats(each, columns=["x"]), EXPECTED)


def test_torch_datasets_of_images():
    torch, pillow = pytest.importorskip("torch"), pytest.importorskip("PIL.Image")
    data, x = torch.utils.data, awkward.values((6, 9, 8, 3), "u1")
    tensors = data.TensorDataset(torch.tensor(x).permute(0, 3, 1, 2), torch.arange(6))
    pictures = data.Subset([(pillow.fromarray(image), 7) for image in x], range(6))
    for each in tensors, data.DataLoader(tensors, 4), pictures:
        assert_allclose(fn.image.stats(each).mean(), x.mean((0, 1, 2)))


def test_jax_arrays_come_back_in_kind():
    x = pytest.importorskip("jax.numpy").asarray(X)
    images = x.reshape(4, 5, 3)
    for result, expected in [
        (fn.standardize(x), fn.standardize(X)),
        (fn.fit.whiten(x)(x), fn.whiten(X)),
        (fn.image.normalize(images, 1, 2), (images - 1) / 2),
        (fn.image.preset("tf")(images), images / 127.5 - 1),
    ]:
        assert type(result) is type(x)
        assert_allclose(result, expected, atol=1e-6)


class Foreign:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


def test_any_dlpack_array_comes_back_in_kind(monkeypatch):
    monkeypatch.setattr("tests.from_dlpack", Foreign, raising=False)
    result = fn.standardize(Foreign(X))
    assert isinstance(result, Foreign)
    assert_allclose(np.from_dlpack(result), fn.standardize(X))
