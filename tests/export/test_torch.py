import copy
import pickle

import numpy as np
import pytest

import fastnorm as fn
from fastnorm import fit
from tests.export.cases import CASES, NO_INVERSE, X, fitted

torch = pytest.importorskip("torch")


def close(found, expected, tolerance=1e-9):
    np.testing.assert_allclose(found.detach().double(), expected, tolerance, tolerance)


def slopes(function, x):
    x = torch.tensor(x, requires_grad=True)
    return torch.autograd.grad(function(x).sum(), x)[0]


@pytest.mark.parametrize("name", CASES)
def test_both_directions_match(name):
    t, x = fitted(name)
    module, x = pickle.loads(pickle.dumps(t.to_torch())), np.where(x == x.flat[5], np.nan, x)
    close(module(torch.tensor(x)), y := t(x))
    if name in NO_INVERSE:
        with pytest.raises(ValueError, match="no inverse"):
            module.inverse(torch.tensor(y))
    else:
        close(module.inverse(torch.tensor(y)), t.inverse(y))


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"marks"}))
def test_gradients_match_differences_and_are_finite_on_the_training_data(name):
    t, x = fitted(name)
    module, between = t.to_torch(), 0.37 * x + 0.63 * x[::-1]
    assert slopes(module, x).isfinite().all()
    assert torch.autograd.gradcheck(
        module, torch.tensor(between, requires_grad=True), eps=1e-8, fast_mode=True
    )
    if name not in NO_INVERSE:
        assert slopes(module.inverse, t(x)).isfinite().all()
    if t.elementwise and name not in ("half_normal", "clipped_linear", "uniform", "channels"):
        close(slopes(lambda x: module.inverse(module(x)), between), np.ones(x.shape), 1e-6)


def test_gradients_at_extremes_zero_and_beyond_clips():
    x = np.array([0.0, 49.0, -1.0, 50.0])  # 49 * (1 / 49) is not 1
    close(slopes(fit.minmax(x[:2], clip=True).to_torch(), x), [1 / 49, 1 / 49, 0, 0])
    close(slopes(fit.maxabs(x[:2], clip=True).to_torch(), x), [1 / 49, 1 / 49, 1 / 49, 0])
    close(slopes(fit.quantile(x[:2]).to_torch(), x), [1 / 49, 1 / 49, 0, 0])
    close(slopes(fit.power(X[:, 0] - 2, standardize=False).to_torch(), x[:1]), [1])
    inverse = fit.quantile(np.linspace(0, 1, 10), to="normal").to_torch().inverse
    close(slopes(inverse, x[:1]), [1 / np.sqrt(2 * np.pi)])


@pytest.mark.parametrize("name", ["linear", "zca"])
def test_narrow_models_keep_their_accuracy(name):
    far = (X + 1e6).astype(np.float32)
    t = CASES[name][1](far)
    model = torch.nn.Sequential(t.to_torch()).half()
    with torch.autocast("cpu"):
        close(model(torch.tensor(far)), t(far), 1e-6)
    assert model(torch.tensor(X).half()).dtype == torch.float16
    assert model.to("meta", torch.bfloat16)[0].forward_values.device.type == "meta"


def test_the_state_dict_holds_the_fit():
    t, module = fit.minmax(X, to=(2, 5)), copy.deepcopy(fit.minmax(X**2).to_torch())
    module.load_state_dict(t.to_torch().state_dict())
    close(module(torch.tensor(X)), t(X))
    close(module.inverse(torch.tensor(X)), t.inverse(X))


@pytest.mark.parametrize("method", [fit.standard, fit.quantile])
def test_groups_take_codes(method):
    labels = np.array(["b", "a", "c"] * 20)
    t, codes = method(X, by=labels), torch.tensor([1, 0, 2] * 20)
    close(t.to_torch()(torch.tensor(X), codes), t(X, by=labels))
    assert t.to_torch()(torch.tensor(X[:2]), torch.tensor([-1, 3])).isnan().all()
    with pytest.raises(ValueError, match="group codes"):
        t.to_torch()(torch.tensor(X))
    with pytest.raises(ValueError, match=r"codes have shape \(60, 1\)"):
        t.to_torch()(torch.tensor(X), codes[:, None])


def test_a_wrong_width_is_not_broadcast():
    with pytest.raises(ValueError, match="must end in"):
        fit.standard(X).to_torch()(torch.ones(5, 1))


@pytest.mark.parametrize("name", ["each", "uniform", "unit_norm"])
def test_modules_compile_and_export(name):
    t, x = fitted(name)
    module, tensor = t.to_torch(), torch.tensor(x)
    close(
        torch.compile(module, fullgraph=True, backend="aot_eager")(tensor.clone().requires_grad_()),
        t(x),
    )
    program = torch.export.export(module, (tensor,), dynamic_shapes=[{0: torch.export.Dim("n")}])
    close(program.module()(tensor[:7]), t(x[:7]))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: fn.stats(x).update(x).std(),
        lambda x: fit.minmax(x)(x),
        lambda x: fit.whiten(x)(x),
        lambda x: fn.quantiles(x, [0.5]),
        lambda x: fn.moving(x, window=4),
    ],
)
def test_fits_run_beside_compiled_code(call):
    np.testing.assert_array_equal(torch.compile(call, backend="eager")(torch.tensor(X)), call(X))


def test_kernels_run_beside_compiled_code_and_refuse_tracing():
    t, x = fit.standard(X), torch.tensor(X)
    both = torch.compile(lambda x: t(x * 2) + fn.standardize(x), backend="eager")
    close(both(x), t(X * 2) + t(X))

    class Model(torch.nn.Module):
        def forward(self, x):
            return t(x)

    with pytest.raises(RuntimeError, match="to_torch"):
        torch.export.export(Model(), (x,))
