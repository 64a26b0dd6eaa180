import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import fastnorm.sklearn as ours
from fastnorm import fit
from fastnorm.cli import main
from tests.export.cases import CASES, NO_INVERSE, X, fitted

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")


def run(model, *inputs):
    onnx.checker.check_model(model, full_check=True)
    session = runtime.InferenceSession(model.SerializeToString())
    return session.run(
        None, {a.name: b for a, b in zip(session.get_inputs(), inputs, strict=True)}
    )[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_both_directions_match(name, dtype):
    t, x = fitted(name)
    x = np.where(x == x.flat[5], np.nan, x).astype(dtype)
    np.testing.assert_allclose(run(t.to_onnx(dtype), x), y := t(x), 1e-5, 1e-5, strict=True)
    if name not in NO_INVERSE:
        np.testing.assert_allclose(run(t.to_onnx(dtype, inverse=True), y), t.inverse(y), 1e-5, 1e-5)


def test_groups_take_codes():
    codes = np.array([1, 0, 2] * 20)
    t = fit.robust(X, by=codes)
    np.testing.assert_allclose(run(t.to_onnx(np.float64), X, codes), t(X, by=codes))


def test_more_batch_axes_and_data_far_from_zero():
    x = (X + 1e6).astype(np.float32)
    t = fit.whiten(x)
    np.testing.assert_allclose(run(t.to_onnx(ndim=3), x[None])[0], t(x), atol=1e-5)


def test_the_command_line(tmp_path):
    (t := fit.power(X)).save(tmp_path / "t.json")
    main(["export", str(tmp_path / "t.json"), str(tmp_path / "t.onnx"), "--dtype", "float64"])
    np.testing.assert_allclose(run(onnx.load(tmp_path / "t.onnx"), X), t(X), atol=1e-9)


@pytest.mark.parametrize(("dtype", "opset"), [(np.float32, None), (np.float64, 13)])
@pytest.mark.parametrize(
    "step",
    [
        *(ours.StandardScaler(), ours.MinMaxScaler(clip=True), ours.MaxAbsScaler()),
        *(ours.RobustScaler(), ours.Normalizer(), ours.PowerTransformer()),
        *(ours.QuantileTransformer(n_quantiles=20), ours.Whitener("pca", n_components=2)),
    ],
    ids=repr,
)
def test_skl2onnx_needs_no_registration(step, dtype, opset):
    from sklearn.linear_model import Ridge

    # skl2onnx 1.20 does not import beside scikit-learn 1.10.
    skl2onnx, x = pytest.importorskip("skl2onnx", exc_type=ImportError), X.astype(dtype)
    pipeline = make_pipeline(step, Ridge()).fit(x, x[:, 0])
    found = run(skl2onnx.to_onnx(pipeline, x[:1], target_opset=opset), x)
    np.testing.assert_allclose(found.ravel(), pipeline.predict(x), atol=1e-5)
