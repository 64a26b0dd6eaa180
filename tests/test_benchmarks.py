"""The benchmark table, on small inputs. `--benchmark-enable` times it at full size."""

import pytest

from benchmarks import report
from benchmarks.job import FULL_SIZE, Job, Table
from benchmarks.jobs import JOBS
from benchmarks.timing import measure

ROWS = [(job, source) for job in JOBS.values() for source in job.inputs]


@pytest.mark.parametrize(("job", "source"), ROWS, ids=[f"{j.name}: {s}" for j, s in ROWS])
def test_job_agrees_with_a_peer(benchmark, job, source):
    data = source.make(2**16 if benchmark.disabled else FULL_SIZE)
    benchmark.group = job.name
    call = job.ours(data)
    call()
    ours = benchmark(call)
    peers = [peer for name, peer in job.peers.items() if name in ("NumPy", "scikit-learn")]
    assert job.agree(ours, peers[0](data)()) if peers else ours is not None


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
    assert "| 4.0 ms | 0.5x | 0.2x (wrong) | needs `no_such_peer` |  | peer |" in page.read_text()
    assert "stale" not in page.read_text()
    report.chart([result], tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
