"""From a new process to its first result."""

import os
import subprocess
import sys
import tempfile

import numpy as np

from benchmarks.job import Job

_DATA = "import numpy as np; x = np.random.default_rng(0).random((1000, 10))"
FIRST_RESULT = f"{_DATA}; import fastnorm as fn; y = fn.fit.standard(x)(x)"
_SKLEARN = (
    f"{_DATA}; from sklearn.preprocessing import StandardScaler as S; y = S().fit_transform(x)"
)


class SmallTable:
    def make(self, size):
        return None

    def __str__(self):
        return "1,000 x 10, float64"


def _run(script, **environment):
    command = [sys.executable, "-c", f"{script}; print(*y[0])"]
    return np.array(subprocess.check_output(command, env=os.environ | environment).split(), float)


def _with_an_empty_cache():
    with tempfile.TemporaryDirectory() as folder:
        return _run(FIRST_RESULT, NUMBA_CACHE_DIR=folder)


_PEERS = {"scikit-learn": lambda _: lambda: _run(_SKLEARN)}
JOBS = [
    Job(
        "First result, cached",
        (SmallTable(),),
        lambda _: lambda: _run(FIRST_RESULT),
        _PEERS,
        speedup=1.5,
    ),
    Job("First result ever", (SmallTable(),), lambda _: _with_an_empty_cache, _PEERS, speedup=0.33),
]
