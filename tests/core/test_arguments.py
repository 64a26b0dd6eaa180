"""Every public option that is a flag refuses anything else."""

import inspect

import numpy as np
import pytest

import fastnorm as fn
from fastnorm import image

X = np.array([[1.0, 2.0], [3.0, 5.0], [4.0, 4.0]])
PUBLIC = [
    *(getattr(home, name) for home in (fn, fn.fit, image) for name in home.__all__),
    *(fn.Transform.apply, image.Recipe.apply),
]
FLAGS = [
    (function, name)
    for function in filter(callable, PUBLIC)
    for name, parameter in inspect.signature(function).parameters.items()
    if parameter.annotation in (bool, bool | None)
]


@pytest.mark.parametrize(
    ("function", "flag"), FLAGS, ids=[f"{f.__qualname__}-{n}" for f, n in FLAGS]
)
@pytest.mark.parametrize("value", [5.0, "no", (0.01, 0.99), 1])
def test_a_flag_is_true_or_false(function, flag, value, tmp_path):
    np.save(data := tmp_path / "x.npy", X)
    pytest.importorskip("PIL.Image").new("RGB", (2, 2)).save(picture := tmp_path / "x.png")
    is_recipe = function is image.Recipe.apply
    required = {
        "self": image.Recipe() if is_recipe else fn.fit.standard(X),
        "source": picture if is_recipe else data,
        "destination": tmp_path / "y.npy",
        **{"data": data, "images": picture if function is image.stats else X},
        **{"mean": 0, "size": 2, "side": 2, "name": "vgg", "config": {}},
    }
    parameters = inspect.signature(function).parameters.values()
    with pytest.raises(TypeError, match=f"{flag} must be True or False"):
        function(*(required[p.name] for p in parameters if p.default is p.empty), **{flag: value})


def test_numpys_bools_are_flags():
    assert fn.fit.standard(X, center=np.False_).center.tolist() == [0, 0]
