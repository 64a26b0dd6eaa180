"""Files as sources and destinations."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from fastnorm.sources.formats import arrays
from fastnorm.statistics import selection
from tests import awkward, reference

h5py, zarr = map(pytest.importorskip, ["h5py", "zarr"])
X = awkward.values((200, 3, 4), missing=0.05)
CSV = 'id,a,note,b\nx01,1,"=1+1, ""said"" she",10\nx02,3,,NA\nx03,8,plain,40\n'
posix = pytest.mark.skipif(sys.platform != "linux", reason="uses signals, limits and /proc")


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, tmp_path):
    monkeypatch.setattr(arrays.stored, "SLAB_BYTES", 1500)
    monkeypatch.setattr(arrays.hdf5, "_SMALLEST_CHUNK", 0)
    monkeypatch.setattr(arrays.npy, "_SHORTEST_RUN", 64)
    monkeypatch.chdir(tmp_path)


def write(name, x):
    if isinstance(x, str):
        with open(name, "w", encoding="utf-8", newline="") as file:
            file.write(x)
    elif name.endswith(".npy"):
        np.save(name, np.asfortranarray(x) if name.startswith("f") else x)
    elif name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file.create_dataset("g/x", data=x, chunks=(7, *x.shape[1:]), compression="gzip")
    else:
        zarr.create_array(name, data=x, chunks=(16, *[2] * (x.ndim - 1)))
    return name


def read(name):
    with arrays.reading(fn.source(name).items[0], None) as grid:
        return np.array(grid[(slice(0, None),) * len(grid.shape)])


ARRAYS = ["c.npy", "f.npy", "x.h5", "x.zarr"]


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("axis", [0, (0, 2), 1, None])
def test_arrays(name, axis):
    reference.assert_summary(fn.stats(write(name, X), axis), reference.summary(X, axis))
    assert_array_equal(fn.quantiles(name, [0.3], axis), fn.quantiles(X, [0.3], axis))
    t = fn.fit.standard(name, axis)
    t.apply(name, f"out{name}")
    assert_array_equal(read(f"out{name}"), t(X))


def test_globs_lists_open_arrays_and_weights():
    write("a.npy", X[:70]), write("b.npy", X[70:]), write("x.h5", X)
    weights = np.arange(200) % 3
    with h5py.File("x.h5") as file:
        for data in "?.npy", ["a.npy", "b.npy"], file["g/x"], zarr.open(write("x.zarr", X)):
            s = fn.stats(data, weights=weights)
            reference.assert_summary(s, reference.summary(X, 0, weights[:, None, None]))
    reference.assert_summary(fn.stats("a.npy").update("b.npy"), reference.summary(X))


def test_whitening_several_files_into_one_and_back():
    x = awkward.values((200, 3, 4), "f8")
    paths = write("a.npy", x[:70]), write("b.h5", x[70:])
    t = fn.fit.whiten(paths, method="pca")
    t.apply(paths, "z.zarr")
    assert_allclose(read("z.zarr"), fn.whiten(x, method="pca"), atol=1e-10)
    t.apply("z.zarr", "back.npy", inverse=True)
    assert_allclose(read("back.npy"), x)


@pytest.mark.parametrize(
    "where",
    [pytest.param("sim", marks=pytest.mark.simulated), pytest.param("gpu", marks=pytest.mark.gpu)],
)
def test_through_a_gpu(where):
    t = fn.fit.standard(fn.stats(write("x.npy", X[:40]), device="cuda"))
    t.apply("x.npy", "y.npy", device="cuda")
    reference.assert_transformed(read("y.npy"), reference.standardize(X[:40]))


def test_errors_name_the_file_or_the_feature():
    t = fn.fit.log(write("x.csv", CSV))
    with h5py.File(write("x.h5", X), "a") as file:
        file["other"] = [1.0, 3.0]
    assert fn.stats(fn.source("x.h5", dataset="other")).mean() == 2
    for call, message in [
        (lambda: fn.stats("x.h5"), r"2 datasets; pass dataset= as one of \['g/x', 'other'\]"),
        (lambda: fn.stats("none*.npy"), "no file is named or matches"),
        (lambda: fn.stats(write("x.xls", CSV)), "must end in one of"),
        (lambda: fn.stats(write("y.csv", "k,a\np,1\nq,2\nTotal,3\n")), "'Total', is the total"),
        (lambda: fn.stats(X, columns=["a"]), "columns and exclude are for tables"),
        (lambda: fn.stats(fn.source(write("y.csv", "a;b\n1.234;1\n"), decimal=",")), "'1.234'"),
        (lambda: t.apply(write("y.csv", "a\n1\n"), "z.csv"), "y.csv: it has no columns named 'b'"),
        (
            lambda: t.apply(write("y.csv", "a,b\n1,-2\n"), "z.csv"),
            "in feature 'b', must be positive",
        ),
        (lambda: fn.fit.log("y.csv"), "feature 'b' has the value -2"),
        (lambda: t.apply("x.csv", "z.npy"), "destination must end in one of .csv"),
        (lambda: t.apply("x.csv", "x.csv", overwrite=True), "is also the source"),
        (lambda: t.apply("x.csv", "y.csv"), "exists; pass overwrite=True"),
    ]:
        with pytest.raises((ValueError, OSError), match=message):
            call()
    assert not [name for name in os.listdir() if name.startswith((".", "z"))]


@pytest.mark.parametrize("name", ARRAYS)
def test_damage_is_named_and_the_earlier_output_survives(name):
    t = fn.fit.standard(write(name, X))
    t.apply(name, f"out{name}")
    t.apply(name, f"out{name}", overwrite=True)
    victim = f"{name}/c/9/0/0" if name.endswith("zarr") else name
    os.truncate(victim, os.path.getsize(victim) // 2)
    with pytest.raises(ValueError, match=f"cannot read {name}"):
        t.apply(name, f"out{name}", overwrite=True)
    assert_array_equal(read(f"out{name}"), t(X))
    assert sorted(os.listdir()) == sorted([name, f"out{name}"])


@pytest.fixture
def long_job():
    """The command for a slow `apply` over an earlier output. The input is a sparse file."""
    np.lib.format.open_memmap("big.npy", "w+", np.float32, (2**26, 8))
    fn.fit.standard(np.eye(8, dtype="f4")).save("t.npz")
    np.save("out.npy", [1.0])
    yield [sys.executable, "-m", "fastnorm", "apply", "t.npz", "big.npy", "out.npy", "--overwrite"]
    assert np.load("out.npy") == 1


@posix
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_loses_nothing(long_job, tmp_path, how):
    default = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(long_job, preexec_fn=default) as process:
        while process.poll() is None and not list(tmp_path.glob(".*.partial/*")):
            time.sleep(0.002)
        process.send_signal(how)
    assert process.returncode == (-how if how == signal.SIGKILL else 128 + how)
    assert how == signal.SIGKILL or not list(tmp_path.glob(".*"))


@posix
def test_running_out_of_room_loses_nothing(long_job, tmp_path):
    import resource

    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, 2**24))  # noqa: E731
    done = subprocess.run(long_job, preexec_fn=limit, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, "fastnorm: [Errno 27] File too large\n")
    assert not list(tmp_path.glob(".*"))


@pytest.mark.slow
@posix
@pytest.mark.parametrize("fortran", [False, True])
def test_memory_stays_bounded(python, tmp_path, fortran):
    np.lib.format.open_memmap("big.npy", "w+", np.float32, (2**23, 32), fortran)
    script = f"""
        import re, fastnorm as fn
        assert fn.stats({str(tmp_path / "big.npy")!r}).count()[0] == 2**23
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    assert int(python(script)) < 512 * 1024


@pytest.mark.parametrize("name", ARRAYS)
def test_gap_marks_in_every_format(name):
    source = fn.source(write(name, np.nan_to_num(X, nan=-999)), missing=-999)
    reference.assert_summary(fn.stats(source), reference.summary(X))
    assert_array_equal(fn.quantiles(source, 0.5), fn.quantiles(X, 0.5))


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", "f8"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_compressed_hdf5_with_partial_and_unwritten_chunks(dtype, shuffle):
    with h5py.File("x.h5", "w") as file:
        options = {"chunks": (7, 2, 3), "compression": 4, "shuffle": shuffle, "fillvalue": 3}
        dataset = file.create_dataset("x", X.shape, dtype, **options)
        dataset[:150], dataset.attrs["site"] = awkward.values((150, 3, 4), dtype), "north"
        expected = dataset[:]
    reference.assert_summary(fn.stats("x.h5"), reference.summary(expected))
    fn.fit.maxabs("x.h5").apply("x.h5", "y.h5")
    with h5py.File("y.h5") as file:
        assert (file["data"].compression, dict(file["data"].attrs)) == ("gzip", {"site": "north"})


def test_nothing_but_an_earlier_result_is_replaced():
    t, group = fn.fit.standard(X), zarr.open_group("g.zarr")
    inner = group.create_array("x.zarr", data=X)
    through = zarr.open(f"local://{os.path.abspath(write('x.zarr', X))}")
    with h5py.File("link.h5", "w") as file:
        file["x"] = h5py.ExternalLink(write("x.h5", X), "g/x")
    for source, destination, message in [
        (inner, "g.zarr", "is also the source"),
        (inner, "g.zarr/x.zarr", "is also the source"),
        (through, "x.zarr", "is also the source"),
        ("link.h5", "x.h5", "is also the source"),
        ("x.zarr", "x.h5", "holds the dataset 'g/x', which would be lost"),
        ("x.zarr", "g.zarr", "holds the dataset 'x.zarr'"),
    ]:
        with pytest.raises(ValueError, match=message):
            t.apply(source, destination, overwrite=True)
    for name in "g.zarr", "x.zarr", "link.h5":
        assert_array_equal(read(name), X)


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_datasets_are_found_as_they_now_are():
    zarr.open_group("g.zarr").create_array("x", data=X[:100])
    zarr.consolidate_metadata("g.zarr")
    zarr.open_array("g.zarr/x").append(X[100:])
    with h5py.File(write("x.h5", X), "a") as file:
        file["soft"], file["g/loop"] = h5py.SoftLink("/g/x"), h5py.SoftLink("/g")
    for source in "g.zarr", "x.h5", fn.source("x.h5", dataset="soft"):
        reference.assert_summary(fn.stats(source), reference.summary(X))
    with pytest.raises(ValueError, match="has no dataset 'nope'"):
        fn.stats(fn.source(write("x.zarr", X), dataset="nope"))


@pytest.mark.parametrize("rows", [3, 200])
def test_a_file_that_is_rewritten_between_passes(monkeypatch, rows):
    def rewrite(*arguments, original=selection.order_statistics, **options):
        time.sleep(0.02)
        write("c.npy", X[:rows] * 1.0001)
        return original(*arguments, **options)

    monkeypatch.setattr(selection, "order_statistics", rewrite)
    with pytest.raises(ValueError, match="changed while it was being read"):
        fn.quantiles(write("c.npy", X), 0.5)
