"""Other libraries' arrays, as far as the host can exercise them."""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastnorm as fn
from fastnorm.arrays.output import unwrap
from fastnorm.core.dtypes import BFLOAT16
from tests import awkward, reference
from tests.backends import HostMemoryAsDevice, has_gpu

X = awkward.values((6, 4))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def test_bfloat16(torch, device):
    x = torch.from_numpy(awkward.values((50, 8))).to(device, torch.bfloat16)
    exact = x.float().cpu().numpy()
    reference.assert_summary(fn.stats(x), reference.summary(exact))
    result = fn.standardize(x)
    assert (result.dtype, result.device) == (torch.bfloat16, x.device)
    np.testing.assert_allclose(result.float().cpu(), reference.standardize(exact), rtol=2**-8)


def test_bfloat16_rounds_as_pytorch_does(torch, device):
    bits = np.arange(0, 2**32, 2**15, dtype="u4")  # every bfloat16, and every tie between two
    x = torch.from_numpy(np.concatenate([bits, bits + 1]).view("f4"))
    x = x[~(x.isfinite() & x.bfloat16().isinf())]
    identity = fn.fit.standard([0.0, 1.0], center=False, scale=False)
    result = identity(x.to(device), dtype=torch.bfloat16)
    assert_array_equal(result.float().cpu(), x.bfloat16().float())


@pytest.mark.simulated
def test_bfloat16_in_the_simulator():
    bits = (X.view("u4") >> 16).astype("u2")
    exact = (bits.astype("u4") << 16).view("f4")
    s = fn.stats(bits.view(BFLOAT16), device="cuda")
    reference.assert_summary(s, reference.summary(exact))
    t = fn.fit.standard(s)
    assert t(bits.view(BFLOAT16), device="cuda").tobytes() == t(bits.view(BFLOAT16)).tobytes()


def test_tensors_that_cannot_be_read(torch):
    x = torch.from_numpy(X)
    with pytest.raises(ValueError, match=r"requires grad.*no gradients; pass x.detach\(\)"):
        fn.standardize(x.clone().requires_grad_())
    with pytest.raises(TypeError, match="dense tensor"):
        fn.stats(x.to_sparse())
    with pytest.raises(TypeError, match="is on meta"):
        fn.stats(x.to("meta"))
    with pytest.raises(TypeError, match="for tensors, bfloat16"):
        fn.standardize(X, dtype=torch.bfloat16)


def test_autograd_notices_an_overwritten_tensor(torch):
    x, weight = torch.from_numpy(X.copy()), torch.ones(4, requires_grad=True)
    loss = (x * weight).sum()
    fn.standardize(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_cuda_tensors_pointer_strides_and_stream(torch, monkeypatch):
    class OnGpuOne(torch.Tensor):
        is_cuda, device = True, torch.device("cuda", 1)

    monkeypatch.setattr(torch.cuda, "current_stream", lambda i: SimpleNamespace(cuda_stream=70 + i))
    seen = unwrap(torch.from_numpy(X)[1:, ::2].T.as_subclass(OnGpuOne), "x")[0]
    assert seen[:6] == (X[1:].ctypes.data, (2, 5), (8, 16), np.float32, 1, 71)


def test_a_cupy_arrays_stream_is_that_of_its_own_device(monkeypatch):
    current = [0]

    class Device(contextlib.AbstractContextManager):
        id = 1

        def __enter__(self):
            current.append(self.id)

        def __exit__(self, *_):
            current.pop()

    class Array:
        data, device = SimpleNamespace(ptr=4096), Device()
        shape, strides, dtype = (3,), (-8,), np.dtype("f4")

    cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=70 + current[-1]))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Array, cuda=cuda))
    assert unwrap(Array(), "x")[0][:6] == (4096, (3,), (-8,), np.float32, 1, 71)


def test_no_gpu_is_an_error_and_not_a_fallback():
    if has_gpu():
        pytest.skip("there is a GPU")
    with pytest.raises(ValueError, match="device is 'cuda', but no GPU can be used"):
        fn.stats(X, device="cuda")
    with pytest.raises(ValueError, match="data is on a GPU, but no GPU can be used"):
        fn.standardize(HostMemoryAsDevice(X))


def test_a_missing_numba_cuda_is_named(python):
    script = """
        import sys; sys.modules["numba_cuda"] = None
        from fastnorm import cli; cli.main(["info"])
    """
    assert "numba_cuda is missing; install numba-cuda[cu12]" in python(script)
