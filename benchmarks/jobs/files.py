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
from benchmarks.jobs.images import Images

FULL_SIZE = 2**30
_BLOCK = 32 * 2**20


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
        for i, image in enumerate(Images(128, 375, 500).make(size)):
            noise = np.random.default_rng(i).integers(0, 20, image.shape, np.uint8)
            Image.fromarray(image + noise).save(folder / f"{i}.jpg", quality=90)
        return folder

    def __str__(self):
        return "512 JPEGs of 375 x 500"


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


def just_decode(folder):
    from PIL import Image

    def decode(path):
        with Image.open(path) as image:
            image.load()

    pool = ThreadPoolExecutor(numba.get_num_threads())
    return lambda: list(pool.map(decode, sorted(folder.iterdir())))


def check_folder(folder, s):
    from PIL import Image

    means = [np.mean(Image.open(path), axis=(0, 1)) for path in folder.iterdir()]
    np.testing.assert_allclose(s.mean(), np.mean(means, axis=0))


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
        lambda f: partial(fn.image.stats, f),
        {},
        just_decode,
        slack=1.2,
        check=check_folder,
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
