"""The CUDA back end in Numba's simulator, which must be switched on before Numba is imported."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

FILES = sorted(
    path
    for path in Path(__file__).parents[2].rglob("test_*.py")
    if path != Path(__file__)
    and re.search(r"def test\w+\(\s*backend|mark.simulated", path.read_text("utf-8"))
)


@pytest.mark.slow
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_passes_in_the_simulator(path):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "simulated", path],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-8000:]
