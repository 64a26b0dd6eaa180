"""The benchmark table, on small inputs. `--benchmark-enable` times it at full size."""

import argparse

import numpy as np
import pytest

import fastnorm as fn
from benchmarks import __main__ as command
from benchmarks import report, summary, sweep
from benchmarks.job import FULL_SIZE, OURS, Job, Table, close_to
from benchmarks.jobs import JOBS, cuda, files, tables
from benchmarks.scheduling import scheduling_of
from benchmarks.timing import Result, measure

CHECKED = [*JOBS.values(), *(job for job in (*files.JOBS, *tables.JOBS) if job.check)]
ROWS = [(job, source) for job in CHECKED for source in job.inputs]


@pytest.mark.slow
@pytest.mark.parametrize(("job", "source"), ROWS, ids=[f"{j.name}: {s}" for j, s in ROWS])
def test_job_gives_the_right_answer(benchmark, job, source):
    data = source.make(2**16 if benchmark.disabled else FULL_SIZE)
    benchmark.group = job.name
    call = job.ours(data)
    call()
    ours = benchmark(call)
    if job.check:
        job.check(data, ours)
    else:
        peer = next(peer for name, peer in job.peers.items() if name in ("NumPy", "scikit-learn"))
        assert job.agree(ours, peer(data)())


def test_an_answer_is_checked_even_with_no_peer():
    assert all(job.peers or job.check for job in [*JOBS.values(), *files.JOBS, *cuda.JOBS])
    job = Job("Maximum", (Table(2),), lambda x: x.min, {}, check=close_to(np.max))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        measure(job, job.inputs[0], 1000, 1)


def test_report_names_wrong_and_missing_peers_and_shows_losses(tmp_path):
    def absent(x):
        import no_such_peer  # noqa: F401

    peers = {"Right": lambda x: x.max, "Wrong": lambda x: x.min, "Absent": absent}
    job = Job("Maximum", (Table(2),), lambda x: lambda: x.max(), peers, speedup=2)
    seconds = {"<lambda>": 4e-3, "max": 2e-3, "min": 1e-3}
    result = measure(job, job.inputs[0], 1000, 1, clock=lambda call, _: seconds[call.__name__])
    page = tmp_path / "page.md"
    page.write_text("Intro\n<!-- cpu -->\nstale\n<!-- /cpu -->\n")
    report.rewrite(page, "cpu", report.tables([result]))
    assert (
        "| 4.0 ms | 0.5x | 0.2x (wrong) | needs `no_such_peer` |  |  | peer |" in page.read_text()
    )
    assert "stale" not in page.read_text()
    ratios = summary.ratios_in(page.read_text())
    assert ratios == {"Maximum": [0.5]}
    summary.chart(ratios, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_the_summary_is_current():
    ratios = summary.ratios_in(page := (command.ROOT / "docs/performance.md").read_text("utf-8"))
    assert summary.table({name: ratios[name] for name in summary.HEADLINES}) in page


def test_tasks_are_counted():
    x = np.zeros((2**16, 64), "f4")
    assert scheduling_of(lambda: fn.stats(x)).tasks == 128
    assert scheduling_of(x.sum) is None


@pytest.mark.parametrize("choice", [{"device": "cuda"}, {"files": True}, {"startup": True}, {}])
def test_each_table_can_be_chosen(choice):
    options = {"device": "cpu", "files": False, "startup": False} | choice
    jobs, size, clock = command.table_for(argparse.Namespace(**options))
    assert all(isinstance(job, Job) for job in jobs)
    assert size >= FULL_SIZE
    assert callable(clock)


SWEPT = list(sweep.jobs(seed=0, count=len(sweep.OPERATIONS), largest=2**14))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("job", SWEPT, ids=lambda job: job.name)
def test_the_sweep_compares_like_with_like(job):
    if not job.peers.keys() & {"NumPy", "scikit-learn", "Dask"}:
        pytest.skip("its peers are not among the test dependencies")
    data = job.inputs[0].make(0)
    assert job.agree(job.ours(data)(), next(iter(job.peers.values()))(data)())


def test_the_sweep_puts_the_worst_first():
    def result(size, ratio):
        source = sweep.inputs.Drawn((size, 1), 0, "uint8", "C", False, False)
        job = Job(f"#{ratio} kind: name", (source,), None, {"Peer": None}, speedup=2)
        return Result(job, "input", {OURS: 1e-3, "Peer": ratio * 1e-3})

    results = [result(2**20, 3), result(2**10, 0.1), result(2**20, 1.5), result(2**20, 0.5)]
    rows = sweep.table(results).splitlines()[2:]
    assert [row.split()[1] for row in rows] == ["#0.5", "#1.5", "#3", "#0.1"]
    assert ["missed" in row for row in rows] == [True, True, False, False]
    assert "| kind | 3 | 1 | 0.5x | 1.5x | 3.0x |" in sweep.summary(results)
