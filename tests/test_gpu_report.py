import sys

from benchmarks import gpu_report, report
from benchmarks.gpu_report import Stage
from benchmarks.job import Job, Table
from benchmarks.timing import measure


def test_the_report_survives_any_stage(tmp_path):
    def script(text):
        return [sys.executable, "-uc", text]

    stages = [
        Stage("hangs", 1, script("import time; time.sleep(99)")),
        Stage("crashes", 60, script("print('so far'); import os; os.abort()")),
        Stage("absent", 1, [str(tmp_path / "no such program")]),
        Stage("works", 1, script("import os; print(os.environ['NUMBA_NUM_THREADS'])"), 4),
    ]
    outcomes = [each.split(" (")[0] for each in gpu_report.run(stages, tmp_path).values()]
    assert outcomes == ["out of time", "failed", "not started", "passed"]
    assert [(tmp_path / f"{name}.txt").read_text() for name in ("crashes", "works")] == [
        "so far\n",
        "4\n",
    ]
    assert "works: passed" in (tmp_path / "summary.txt").read_text()


def test_a_peer_that_fails_says_so_in_its_cell():
    peers = {
        "early": lambda x: x[0, 0, 0],
        "late": lambda x: lambda: 1 // 0,
        "right": lambda x: x.sum,
    }
    row = report.row(measure(Job("sum", (), lambda x: x.sum, peers), Table(2), 800, 1))
    assert "| failed: IndexError | failed: ZeroDivisionError |" in row
