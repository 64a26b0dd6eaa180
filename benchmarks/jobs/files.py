"""Files in the page cache, Dask, and peak memory."""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

import fastnorm as fn
from benchmarks.job import Job, Table
from benchmarks.jobs.images import Images, opencv_vgg_step

FULL_SIZE = 2**30
_BLOCK = 32 * 2**20
_OVER = "time", "lat", "lon"


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


def fresh(name):
    shutil.rmtree(_scratch().name)
    Path(_scratch().name).mkdir()
    return Path(_scratch().name, name)


class Npy(NamedTuple):
    table: Table

    def make(self, size):
        np.save(path := fresh("x.npy"), self.table.make(size))
        return path

    def __str__(self):
        return str(self.table)


class Folder:
    def make(self, size):
        from PIL import Image

        (folder := fresh("images")).mkdir()
        for i, image in enumerate(Images(150, 375, 500).make(size)):
            noise = np.random.default_rng(i).integers(0, 20, image.shape, np.uint8)
            Image.fromarray(image + noise).save(folder / f"{i:03}.jpg", quality=90)
        return folder

    def __str__(self):
        return "600 JPEGs of 375 x 500"


class Hdf5:
    def make(self, size):
        import h5py

        x = Table(64).make(size // 4).round(2)
        with h5py.File(path := fresh("x.h5"), "w") as file:
            file.create_dataset("x", data=x, chunks=(min(4096, len(x)), 64), compression="gzip")
        return path

    def __str__(self):
        return "256 MiB, 64 columns, float32"


class Weather(NamedTuple):
    """Four NetCDF files of packed temperatures."""

    compressed: bool

    def make(self, size):
        import xarray as xr

        (folder := fresh("weather")).mkdir()
        shape, rng = (max(size // 2**25, 1), 8, 181, 360), np.random.default_rng(0)
        encoding = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 250.0, "_FillValue": -32768}
        encoding |= {"zlib": True, "chunksizes": (1, 1, *shape[2:])} if self.compressed else {}
        grid = {"level": range(8), "lat": np.linspace(-90, 90, 181), "lon": range(360)}
        for i in range(4):
            coords = {"time": np.arange(shape[0]) + i * shape[0], **grid}
            air = xr.DataArray(rng.normal(250, 9, shape), coords, name="air")
            air.to_netcdf(folder / f"{i}.nc", encoding={"air": encoding})
        return str(folder / "*.nc")

    def __str__(self):
        return "128 x 8 x 181 x 360, int16" + ", zlib" * self.compressed


def _area():
    import xarray as xr

    latitudes = np.linspace(-90, 90, 181)
    return xr.DataArray(np.cos(np.deg2rad(latitudes)), {"lat": latitudes})


def our_levels(pattern):
    area = _area()
    return lambda: _mean_and_std(fn.stats(pattern, _OVER, weights=area))


def xarray_levels(pattern):
    import dask
    import xarray as xr

    area = _area()

    def run():
        with xr.open_mfdataset(pattern, chunks={"time": 4, "level": -1}) as files:
            weighted = files["air"].weighted(area)
            return np.array(dask.compute(weighted.mean(_OVER), weighted.std(_OVER)))

    return run


def _mean_and_std(s):
    return np.array([s.mean(), s.std()])


def _read_hdf5(path):
    import h5py

    with h5py.File(path) as file:
        return file["x"][:]


def h5py_stats(path):
    """It times the reading alone, and gives an answer that was worked out before."""
    x = _read_hdf5(path)
    answer = np.array([x.mean(0, float), x.std(0, float)])
    return lambda: (_read_hdf5(path), answer)[1]


def _opencv_folder(folder, process):
    import cv2

    cv2.setNumThreads(1)
    pool = ThreadPoolExecutor(numba.get_num_threads())
    read = partial(cv2.imread, flags=cv2.IMREAD_COLOR_RGB)
    return lambda: list(pool.map(lambda path: process(read(str(path))), sorted(folder.iterdir())))


def opencv_folder_stats(folder):
    import cv2

    each = _opencv_folder(folder, cv2.meanStdDev)

    def run():
        means, stds = np.array(each())[..., 0].swapaxes(0, 1)
        return np.array([means.mean(0), np.sqrt((stds**2).mean(0) + means.var(0))])

    return run


def opencv_folder_vgg(folder):
    each = _opencv_folder(folder, opencv_vgg_step(375, 500))
    return lambda: np.stack(each())


def check_vgg(folder, batch):
    from PIL import Image

    first = np.asarray(Image.open(min(folder.iterdir())))
    np.testing.assert_array_equal(batch[0], fn.image.preset("vgg")(first))


def just_read(path):
    buffer = bytearray(_BLOCK)

    def run():
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    return run


def partial_fit(path):
    from sklearn.preprocessing import StandardScaler

    def run():
        x, scaler = np.load(path, mmap_mode="r"), StandardScaler()
        for chunk in np.array_split(x, x.nbytes // _BLOCK + 1):
            scaler.partial_fit(chunk)
        return scaler.var_

    return run


def _in_blocks(x):
    import dask.array as da

    return da.from_array(x, (_BLOCK // x[0].nbytes, -1), name=False)


def our_dask(x):
    blocks = _in_blocks(x)
    return lambda: fn.stats(blocks).var()


def dask_ml(x):
    from dask_ml.preprocessing import StandardScaler

    blocks = _in_blocks(x)
    return lambda: StandardScaler().fit(blocks).var_


def check_folder(folder, found):
    from PIL import Image

    means = [np.mean(Image.open(path), axis=(0, 1)) for path in folder.iterdir()]
    np.testing.assert_allclose(found[0], np.mean(means, axis=0))


JOBS = [
    Job(
        "Statistics of a cached .npy",
        (Npy(Table(64)), Npy(Table(64, order="F"))),
        lambda path: lambda: fn.stats(path).var(),
        {"scikit-learn": partial_fit},
        just_read,
        speedup=5,
        slack=1.5,
    ),
    Job("Statistics on Dask", (Table(64),), our_dask, {"dask-ml": dask_ml}, speedup=3),
    Job(
        "Statistics of an image folder",
        (Folder(),),
        lambda folder: lambda: _mean_and_std(fn.image.stats(folder)),
        {"OpenCV": opencv_folder_stats},
        speedup=1,
        check=check_folder,
    ),
    Job(
        "VGG recipe on an image folder",
        (Folder(),),
        lambda folder: partial(fn.image.preset("vgg"), folder),
        {"OpenCV": opencv_folder_vgg},
        speedup=1.2,
        tolerance=1,  # OpenCV samples half a pixel away
        answer=lambda batch: batch.mean((1, 2)),
        check=check_vgg,
    ),
    Job(
        "Statistics of gzip HDF5",
        (Hdf5(),),
        lambda path: lambda: _mean_and_std(fn.stats(path)),
        {"h5py, reading alone": h5py_stats},
        speedup=1.6,
        check=lambda path, found: np.testing.assert_allclose(found, h5py_stats(path)()),
    ),
    Job(
        "Weighted statistics of each level, in NetCDF files",
        (Weather(False), Weather(True)),
        our_levels,
        {"xarray on Dask": xarray_levels},
        speedup=3,
        check=lambda files, found: np.testing.assert_allclose(found, xarray_levels(files)()),
    ),
]


def _measured(statement):
    """Seconds and peak resident MiB, mapped pages included, in a new process. Linux only."""
    script = f"import fastnorm as fn; {statement}; print(open('/proc/self/status').read())"
    start = time.perf_counter()
    status = subprocess.check_output([sys.executable, "-c", script], text=True)
    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
    return f"{time.perf_counter() - start:.1f} s, {peak:.0f} MiB"


def measured(label, path):
    """A row of the table of time and peak memory."""
    scale, result = str(path.with_name("t.npz")), str(path.with_stem("y"))
    t = fn.fit.standard(path)
    t.save(scale)
    t(np.zeros((99, len(t.center)), "f4"))  # so that both kernels are in the cache
    apply = f"fn.load({scale!r}).apply({str(path)!r}, {result!r})"
    return f"| {label} | {_measured(f'fn.stats({str(path)!r})')} | {_measured(apply)} |"


def memory_rows(gigabytes):
    block = Table(64).make(25_600_000)
    for size in gigabytes:
        path, count = fresh("x.npy"), max(round(size * 1e9 / block.nbytes), 1)
        offset = np.lib.format.open_memmap(path, "w+", block.dtype, (count * len(block), 64)).offset
        with open(path, "r+b") as file:
            file.seek(offset)
            file.writelines([block] * count)
        yield measured(f"`.npy` of 64 float32, {size:g} GB", path)
