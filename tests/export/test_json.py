import json

import numpy as np
import pandas as pd
import pytest

import fastnorm as fn
from fastnorm import fit, image
from fastnorm.cli import main
from fastnorm.scaling.families import FAMILIES
from tests.export.cases import CASES, X, fitted


def through_json(saved):
    return fn.from_dict(json.loads(json.dumps(saved.to_dict(), allow_nan=False)))


def test_the_cases_have_every_curve_and_kind():
    saved = [fitted(name)[0].to_dict() for name in CASES]
    assert {each.get("curve") for each in saved} == {*FAMILIES, None}
    assert {each["kind"] for each in saved} == fn.Transform.kinds.keys() - {"variables"}


@pytest.mark.parametrize("name", CASES)
def test_a_transform_keeps_every_bit(name):
    t, x = fitted(name)
    assert through_json(t)(x).tobytes() == t(x).tobytes()


def test_statistics_keep_their_gaps_names_and_groups(tmp_path):
    days = pd.to_datetime(["2020-01-01", "2020-01-01", "2021-05-05"])
    frame = pd.DataFrame(
        {"NaN": [1.0, 2, np.nan], "é": [np.inf, 0.1, 3], "day": days, "id": 2**62 + 1}
    )
    s = fn.stats(frame, by=["day", "id"])
    s.save(tmp_path / "s.json")
    assert json.loads((tmp_path / "s.json").read_text(), parse_constant=pytest.fail) == s.to_dict()
    pd.testing.assert_frame_equal((fn.load(tmp_path / "s.json") + s).to_frame(), (s + s).to_frame())


def test_a_stream_goes_on():
    (stream := fn.Moving(window=5))(X[:20])
    np.testing.assert_array_equal(through_json(stream)(X[20:]), stream(X[20:]))


def test_an_npz_under_a_json_name_still_loads(tmp_path):
    with open(tmp_path / "t.json", "wb") as file:
        fit.standard(X).save(file)
    np.testing.assert_array_equal(fn.load(tmp_path / "t.json")(X), fit.standard(X)(X))


@pytest.mark.parametrize("suffix", [".json", ".npz"])
@pytest.mark.parametrize(
    "recipe",
    [
        image.preset("inception_v3", train=True, dtype=np.float16),
        image.preset("vgg", train=True),
        image.preset("caffe", to_layout="chw"),
        image.from_config(
            {"input_size": [3, 9, 8], "mean": 0.4, "std": 0.2, "crop_mode": "border"}
        ),
    ],
)
def test_recipes(recipe, suffix, tmp_path):
    recipe.save(tmp_path / f"r{suffix}")
    assert fn.load(tmp_path / f"r{suffix}") == recipe


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "upgrade"),
        ({"format": "other"}, "not saved by fastnorm"),
        ({"curve": "spline"}, "unknown"),
        ({"parameters": None}, "not a valid array"),
        ({"parameters": {"dtype": "object", "shape": [], "data": [1]}}, "not a valid array"),
        ({"parameters": {"dtype": "float64", "shape": [2, 4], "data": [1] * 7}}, "not a valid"),
        ({"parameters": {"dtype": "float64", "shape": [2, 4], "data": ["1"] * 8}}, "not a valid"),
        ({"parameters": {"dtype": "float64", "shape": [2, 4], "data": [0] * 8}}, "inconsistent"),
    ],
)
def test_damage_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        fn.from_dict(fit.standard(X).to_dict() | change)


def test_the_command_line_converts_and_a_cut_file_is_refused(tmp_path):
    (t := fit.standard(X)).save(tmp_path / "t.npz")
    main(["export", str(tmp_path / "t.npz"), str(path := tmp_path / "t.json")])
    assert json.loads(path.read_text()) == t.to_dict()
    path.write_text(path.read_text()[:-9])
    with pytest.raises(ValueError, match="truncated"):
        fn.load(path)
