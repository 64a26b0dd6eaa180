"""Kernels kept on disk."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import fastnorm
from fastnorm.engines.cpu import summaries
from fastnorm.formulas.ops import formula

# The smallest kernel there is.
SCRIPT = """
    import numpy as np
    from fastnorm.engines.cpu.summaries import evaluate
    from fastnorm.formulas.rules import maxabs
    from numba.core import event
    with event.install_recorder("numba:compile") as compilations:
        peak = evaluate(maxabs, np.array([[1.0], [3], [0], [0], [3], [3]]))[0][1, 0]
    print(peak, "compiled" if compilations.buffer else "cached")
"""


@pytest.fixture
def install(tmp_path):
    source, target = Path(fastnorm.__file__).parent, tmp_path / "site" / "fastnorm"
    return shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def run(python, install, home):
    environment = {"NUMBA_CACHE_DIR": "", "HOME": home, "XDG_CACHE_HOME": home}
    return lambda path=install.parent: python(SCRIPT, home.parent, PYTHONPATH=path, **environment)


def change_a_formula(install):
    rules = install / "formulas" / "rules.py"
    rules.write_text(rules.read_text().replace("(-m.low, m.high)", "(-m.low, 2 * m.high)"))


def test_is_reused_until_damaged_or_a_formula_changes(install, home, run):
    assert [run(), run()] == ["3.0 compiled", "3.0 cached"]
    assert {path.suffix for path in install.rglob("*.*")} <= {".py", ".pyc", ".typed"}
    (entry,) = home.rglob("*.nbc")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert run() == "3.0 compiled"
    change_a_formula(install)
    assert run() == "6.0 compiled"
    assert not entry.parent.exists()


def test_what_other_installs_use_is_kept_until_they_stop(home, run):
    run()
    (entry,) = home.rglob("*.nbc")
    used, unused = (entry.parent.with_name(digit * 32) for digit in "01")
    for folder in used, unused:
        folder.mkdir()
        (folder / ("a" * 32)).touch()
    os.utime(unused / ("a" * 32), (0, 0))
    (foreign := used.with_name("notes")).mkdir()
    assert run() == "3.0 cached"
    assert set(used.parent.iterdir()) == {entry.parent, used, foreign}


def test_with_nowhere_to_write(home, run):
    home.touch()  # a file in the folder's place blocks writing even for root
    assert run() == "3.0 compiled"


@pytest.mark.slow
def test_a_zipped_install(install, run, tmp_path):
    def zipped():
        return shutil.make_archive(tmp_path / "package", "zip", install.parent)

    assert [run(zipped()), run(zipped())] == ["3.0 compiled", "3.0 cached"]
    change_a_formula(install)
    assert run(zipped()) == "6.0 compiled"


def test_closures_with_one_name_are_different_kernels():
    def times(factor):
        return formula(lambda m, options: (m.high * factor, m.high))

    moments = np.ones((6, 1))
    assert [summaries.evaluate(times(k), moments)[0][0, 0] for k in (2.0, 3.0)] == [2, 3]
