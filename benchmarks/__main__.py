"""Time fastnorm beside its peers and the hardware's limit."""

import argparse
import datetime
import os
import platform
from importlib import metadata
from pathlib import Path

import numba

from benchmarks import report
from benchmarks.job import FULL_SIZE
from benchmarks.jobs import JOBS
from benchmarks.timing import measure

ROOT = Path(__file__).parent.parent
_PACKAGES = "numba", "numpy", "scikit-learn", "scikit-learn-intelex", "torch", "polars"


def _setting() -> str:
    processor = platform.machine()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        names = (line for line in cpuinfo.read_text().splitlines() if line.startswith("model name"))
        processor = next(names, processor).split(": ")[-1]
    installed = {package.name.replace("_", "-"): package for package in metadata.distributions()}
    versions = ", ".join(f"{n} {installed[n].version}" for n in _PACKAGES if n in installed)
    threads = f"{numba.get_num_threads()} threads of {os.cpu_count()}"
    return f"Measured {datetime.date.today():%B %Y} on {processor}, {threads}, with {versions}."


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("-k", metavar="TEXT", default="", help="only jobs whose name has this")
    parser.add_argument("--mib", type=float, default=FULL_SIZE / 2**20, help="size of each input")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args(arguments)
    size = int(options.mib * 2**20)

    print(_setting())
    results = []
    for job in (job for name, job in JOBS.items() if options.k.lower() in name.lower()):
        for source in job.inputs:
            results.append(measure(job, source, size, options.rounds))
            if source is job.inputs[0]:
                print("\n" + report.heading(results[-1]))
            print(report.row(results[-1]), flush=True)

    if options.k or size != FULL_SIZE or any(result.missing for result in results):
        print("\nThe docs are rewritten only by a full run with every peer installed.")
        return
    report.rewrite(ROOT / "docs/performance.md", "cpu", f"{_setting()}\n\n{report.tables(results)}")
    report.rewrite(ROOT / "README.md", "cpu", report.headlines(results))
    report.chart(results, ROOT / "docs/speed.png")
    print("\nRewrote the figures in README.md and docs/.")


if __name__ == "__main__":
    main()
