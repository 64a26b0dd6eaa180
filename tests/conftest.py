import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import awkward
from tests.backends import BACKENDS, SIMULATED, has_gpu

ROOT = Path(__file__).parent.parent

if SIMULATED:
    sys.setswitchinterval(1e-5)  # the simulator polls its threads while holding the GIL

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """A simulated run takes the tests made for it, and any other run the rest."""

    def wanted(item):
        if item.get_closest_marker("simulated"):
            return SIMULATED and not item.get_closest_marker("large")
        if item.get_closest_marker("gpu"):
            return not SIMULATED and ("gpu" in config.option.markexpr or has_gpu())
        return not SIMULATED

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture(params=[pytest.param(name, marks=b.marks) for name, b in BACKENDS.items()])
def backend(request):
    chosen = BACKENDS[request.param]()
    with chosen.context():
        yield chosen


@pytest.fixture(
    params=[*awkward.SMALL, *(pytest.param(c, marks=pytest.mark.large) for c in awkward.LARGE)],
    ids=str,
)
def case(request):
    return request.param


@pytest.fixture
def python():
    """Run a script in a new interpreter, which must succeed, and return what it printed."""

    def run(script, cwd=ROOT, **environment):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script)],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run
