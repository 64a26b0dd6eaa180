"""What is particular to the CUDA engines: streaming, streams, uploads and real block sizes."""

import gc
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastnorm as fn
from fastnorm.arrays.device import from_interface
from tests import awkward, reference
from tests.backends import HostMemoryAsDevice
from tests.reference import assert_summary, assert_transformed

ON_CUDA = [
    pytest.param("simulator", marks=pytest.mark.simulated),
    pytest.param("cupy", marks=pytest.mark.gpu),
]
X = awkward.values((12, 8))


@pytest.fixture
def gpu():
    from fastnorm.engines.cuda.runtime import gpu

    return gpu


@pytest.fixture
def calls(gpu, monkeypatch):
    """A log of (what, stream) for each launch, copy and wait."""
    log = []

    def record(owner, name, position):
        original = getattr(owner, name)

        def logged(*arguments):
            log.append((name, arguments[position]))
            return original(*arguments)

        monkeypatch.setattr(owner, name, logged)

    record(gpu.Kernel, "launch", 2)
    for name in "synchronize", "copy_to_device", "copy_to_host":
        record(gpu, name, -1)
    return log


@pytest.mark.parametrize("backend", ON_CUDA, indirect=True)
class TestStreamed:
    @pytest.fixture(autouse=True)
    def small_slabs(self, backend, monkeypatch):
        from fastnorm.engines.cuda import streamed

        streamed._pipeline.cache_clear()
        monkeypatch.setattr(streamed, "SLAB_BYTES", 256)
        yield
        streamed._pipeline.cache_clear()

    @pytest.mark.parametrize(
        "case",
        [
            awkward.Case((70, 3), 0, ">f4", "unaligned", 0.1),
            awkward.Case((3, 70), 0, "u1"),
            awkward.Case((40, 5), 0, "f8", "F"),
            awkward.Case((4, 3, 20), (0, 2), "f2", "reversed"),
            awkward.Case((9, 20), None, "f4", "sliced"),
        ],
        ids=str,
    )
    def test_matches_the_reference(self, case):
        x = case.array()
        s = fn.stats(x, case.axis, device="cuda")
        assert_summary(s, reference.summary(x, case.axis))
        result = fn.fit.standard(s)(x, device="cuda")
        assert_transformed(result, reference.standardize(x, case.axis))

    def test_masks_weights_and_in_place(self):
        x, weights = np.ma.array(X.copy(), mask=X > 43), np.arange(12.0)
        s = fn.stats(x, weights=weights, device="cuda")
        assert_summary(s, reference.summary(x, 0, weights[:, None]))
        expected = reference.standardize(x)
        assert fn.fit.standard(x)(x, out=x, device="cuda") is x
        assert_transformed(x, expected)
        assert_array_equal(x.data[x.mask], X[x.mask])

    def test_overflow_names_the_entry(self):
        x = np.zeros((99, 3), "f2")
        x[90, 1] = 1000
        with pytest.raises(ValueError, match=r"1000 at index \(90, 1\), in feature 1"):
            fn.fit.standard([[0, 0, 0], [1, 1e-3, 1]])(x, out=x, device="cuda")
        assert (x == -1).sum() == x.size - 1

    def test_covariance_and_whitening(self, monkeypatch):
        from fastnorm.engines.cuda import products

        monkeypatch.setattr(products, "BLOCK_ELEMENTS", 12)
        x, weights = X.reshape(-1, 3), np.arange(32) % 3
        s = fn.stats(x, weights=weights, cov=True, device="cuda")
        np.testing.assert_allclose(s.cov(), reference.covariance(x, 0, weights), atol=1e-12)
        t = fn.fit.whiten(s, method="pca", n_components=2)
        assert_transformed(t(x, device="cuda"), t(x, dtype="f8"))

    def test_groups(self):
        x, labels = np.ma.array(X, mask=X > 43), np.arange(12) % 3
        s = fn.stats(x, by=labels, device="cuda")
        np.testing.assert_allclose(
            s.mean(), [x[labels == g].astype(float).mean(0) for g in range(3)]
        )
        result = fn.fit.standard(s)(x, by=labels, device="cuda")
        assert_transformed(result[labels == 1], reference.standardize(x[labels == 1]))

    def test_nothing_is_written_after_an_error(self, monkeypatch):
        from fastnorm.engines.cuda import streamed

        def send(x, mask, slab, original=streamed._send):
            if not slab[0].start:
                raise MemoryError
            time.sleep(0.1)
            return original(x, mask, slab)

        monkeypatch.setattr(streamed, "_send", send)
        with pytest.raises(MemoryError):
            fn.fit.standard(X)(X, out=(out := np.zeros_like(X)), device="cuda")
        at_the_error = out.copy()
        time.sleep(0.3)
        assert_array_equal(out, at_the_error)

    def test_slabs_use_streams_of_their_own(self, calls):
        fn.stats(np.tile(X, (3, 1)), device="cuda")
        streams = {stream for _, stream in calls}
        assert len(streams) == 3
        assert 0 not in streams


@pytest.mark.parametrize("backend", ON_CUDA, indirect=True)
class TestResident:
    def test_applying_uploads_once_and_never_waits_again(self, backend, calls):
        t, x = fn.fit.standard(X), backend.put(X.copy())
        t(x)
        assert [name for name, _ in calls] == ["copy_to_device", "synchronize", "launch"]
        calls.clear()
        t(backend.put(X[:4]))
        t(x, out=x)
        assert [name for name, _ in calls] == ["launch", "launch"]

    def test_rows_are_fitted_and_applied_in_one_launch(self, backend, calls):
        fn.standardize(backend.put(X), axis=1)
        assert [name for name, _ in calls].count("launch") == 1

    def test_long_columns_are_fitted_and_applied_with_one_wait(self, backend, calls):
        x = awkward.values((2100, 2))
        fn.standardize(on_gpu := backend.put(x))
        calls.clear()
        result = fn.standardize(on_gpu)
        assert [name for name, _ in calls].count("synchronize") == 1
        assert_transformed(backend.get(result), reference.standardize(x))

    @pytest.mark.parametrize(("shape", "axis"), [((2100, 2), 0), ((9, 8), 1), ((9, 8), 0)])
    def test_a_failed_fit_in_place_overwrites_nothing(self, backend, shape, axis):
        x = awkward.values(shape)
        x[-1, -1] = np.inf
        with pytest.raises(ValueError, match="contains infinity"):
            fn.standardize(on_gpu := backend.put(x.copy()), axis, out=on_gpu)
        assert_array_equal(backend.get(on_gpu), x)

    def test_quantiles_within_groups_stay_on_the_gpu(self, backend):
        x, labels = awkward.values((400, 2), missing=0.1), np.resize([3, 1, 1, np.nan], 400)
        expected = [np.nanquantile(x[labels == g].astype(float), [0.2, 0.5], 0) for g in (1, 3)]
        assert_array_equal(fn.quantiles(backend.put(x), [0.2, 0.5], by=labels), expected)

    def test_overflow_in_one_call_is_an_error(self, backend):
        with pytest.raises(ValueError, match=r"index \(1,\).*too large for float16"):
            fn.rescale(backend.put(np.arange(2, dtype="f2")), to=(0, 1e6))

    def test_host_and_device_do_not_mix(self, backend):
        t, x = fn.fit.standard(X), backend.put(X)
        with pytest.raises(ValueError, match="both be on the host, or both on the GPU"):
            t(x, out=X.copy())
        with pytest.raises(ValueError, match="data is on a GPU; copy it"):
            t(x, device="cpu")
        with pytest.raises(ValueError, match="weights is on a GPU"):
            fn.stats(X, weights=backend.put(np.ones(12)))


@pytest.mark.simulated
class TestInterface:
    def test_work_stays_on_the_owners_stream(self, calls):
        x = HostMemoryAsDevice(X, stream=7)
        result = fn.fit.standard(x)(x)
        assert {stream for _, stream in calls} == {7}
        assert result.__cuda_array_interface__["stream"] == 7

    @pytest.mark.parametrize("stream", [None, 1])
    def test_the_default_stream_is_named(self, stream):
        result = fn.fit.standard(X)(HostMemoryAsDevice(X, stream=stream))
        assert result.__cuda_array_interface__["stream"] == 1

    def test_threads_on_their_own_default_streams_share_no_scratch(self):
        from fastnorm.engines.cuda.runtime import memory

        def address():
            with memory.queued_workspace(
                from_interface(HostMemoryAsDevice(X, stream=2)), 0, 64
            ) as found:
                return found

        with ThreadPoolExecutor(1) as other:
            assert address() == address() != other.submit(address).result()

    def test_scratch_for_many_streams_is_bounded(self, monkeypatch):
        from fastnorm.engines.cuda.runtime import memory

        monkeypatch.setattr(memory, "QUEUED_BYTES", 4000)
        t = fn.fit.whiten(X)
        for stream in range(10, 16):
            t(HostMemoryAsDevice(X, stream=stream))
        assert 0 < sum(each.size for each in memory._per_stream.values()) <= 4000

    def test_a_transform_in_a_graph_only_launches(self, gpu, calls, monkeypatch):
        x = HostMemoryAsDevice(X.copy(), stream=7)
        steps = [fn.fit.log(X), fn.fit.unit_norm(X), fn.fit.chain(X, ["log", "whiten"])]
        expected = [t(x).memory for t in steps]
        monkeypatch.setattr(gpu, "is_capturing", lambda stream: True)
        calls.clear()
        for t, before in zip(steps, expected, strict=True):
            assert_array_equal(t(x).memory, before)
        assert {name for name, _ in calls} == {"launch"}
        x.memory[0, 0] = -1
        assert steps[0](x).memory[0, 0] == -np.inf
        for call in fn.stats, fn.fit.standard(X):
            with pytest.raises(RuntimeError, match="cannot go into a CUDA graph"):
                call(x)

    def test_an_out_on_another_stream_is_ordered_both_ways(self, calls):
        t, x = fn.fit.standard(X), HostMemoryAsDevice(X, stream=7)
        t(x)
        calls.clear()
        t(x, out=HostMemoryAsDevice(X.copy(), stream=9))
        assert calls == [("synchronize", 9), ("launch", 7), ("synchronize", 7)]

    @pytest.mark.parametrize("start", range(4))
    def test_any_alignment(self, start):
        x = X.ravel()[start : start + 90].reshape(30, 3)
        assert_summary(fn.stats(HostMemoryAsDevice(x)), reference.summary(x))

    def test_unsafe_memory_is_refused(self):
        t, x = fn.fit.standard(X), X.copy()
        with pytest.raises(ValueError, match="out overlaps x"):
            t(HostMemoryAsDevice(x[1:]), out=HostMemoryAsDevice(x[:-1]))
        with pytest.raises(ValueError, match="out is read-only"):
            t(HostMemoryAsDevice(X), out=HostMemoryAsDevice(np.broadcast_to(x, x.shape)))
        with pytest.raises(ValueError, match="must be aligned"):
            t(HostMemoryAsDevice(awkward.LAYOUTS["unaligned"](X)))


@pytest.mark.gpu
class TestOnAGpu:
    def test_numba_arrays(self, gpu):
        x = gpu.cuda.to_device(X, stream=gpu.cuda.stream())
        assert_transformed(fn.standardize(x).copy_to_host(), reference.standardize(X))

    def test_a_result_names_its_stream_and_keeps_it_alive(self, gpu):
        t, cuda = fn.fit.standard(X), gpu.cuda
        assert t(cuda.to_device(X)).__cuda_array_interface__["stream"] == 1
        results = [t(cuda.to_device(X, stream=cuda.stream())) for _ in range(15)]
        gc.collect()
        assert_transformed(results[0].copy_to_host(), t(X))

    def test_a_result_keeps_a_foreign_input_alive(self, gpu):
        class Foreign:
            memory = gpu.cuda.to_device(X)
            __cuda_array_interface__ = memory.__cuda_array_interface__

        result, alive = fn.fit.standard(X)(x := Foreign()), weakref.ref(x)
        del x
        gc.collect()
        assert alive()
        assert_transformed(result.copy_to_host(), reference.standardize(X))

    def test_the_callers_gpu_stays_current(self, gpu, python):
        pytest.importorskip("cupy")
        if len(gpu.cuda.gpus) < 2:
            pytest.skip("needs two GPUs")
        script = """
            import cupy
            from fastnorm.engines.cuda.runtime import driver
            cupy.cuda.Device(1).use()
            from fastnorm.engines.cuda.strided import OnDevice
            with OnDevice(0):
                assert driver.current_device() == 0
            print(driver.current_device())
        """
        assert python(script) == "1"

    def test_a_busy_side_stream_orders_the_work_and_the_host_runs_ahead(self):
        torch = pytest.importorskip("torch")
        t, stream = fn.fit.standard(X), torch.cuda.Stream()
        with torch.cuda.stream(stream):
            source = torch.from_numpy(X).cuda()
            x = t(source)
            torch.cuda._sleep(10**9)
            x.copy_(source)
            result = t(x, out=x)
            assert not stream.query()
            assert_transformed(result.cpu().numpy(), reference.standardize(X))

    @pytest.mark.parametrize("name", ["standard", "log", "unit_norm", "whiten"])
    def test_a_torch_graph_replays_a_transform(self, name):
        torch = pytest.importorskip("torch")
        t, x, graph = getattr(fn.fit, name)(X), torch.from_numpy(X).cuda(), torch.cuda.CUDAGraph()
        t(x)
        with torch.cuda.graph(graph):
            result = t(x)
        x += 1
        graph.replay()
        assert_transformed(result.cpu().numpy(), t(X + 1, dtype="f8"))

    def test_scratch_comes_from_the_pool_of_torch(self):
        torch = pytest.importorskip("torch")
        x = torch.from_numpy(wide := awkward.values((9000, 200))).cuda()
        torch.cuda.reset_peak_memory_stats()
        np.testing.assert_allclose(
            fn.stats(x, cov=True).cov(), reference.covariance(wide), atol=1e-9
        )
        assert torch.cuda.max_memory_allocated() > 8 * wide.size

    def test_streaming_at_full_size(self):
        x = awkward.values((3_000_001, 12))
        s = fn.stats(x, device="cuda")
        np.testing.assert_allclose(s.var(), fn.stats(x).var(), rtol=1e-12)
        t = fn.fit.standard(s)
        assert_array_equal(t(x, device="cuda"), t(x))
