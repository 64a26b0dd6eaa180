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
from benchmarks.jobs import JOBS, cuda, files
from benchmarks.timing import event_clock, measure, wall_clock
from fastnorm.backend import describe_gpu

ROOT = Path(__file__).parent.parent
_PACKAGES = (
    "numba",
    "numpy",
    "scikit-learn",
    "scikit-learn-intelex",
    "torch",
    "torchvision",
    "polars",
    "opencv-python-headless",
    "albumentations",
    "tensorflow",
    "tensorflow-cpu",
)


def _processor() -> str:
    processor = platform.machine()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        names = (line for line in cpuinfo.read_text().splitlines() if line.startswith("model name"))
        processor = next(names, processor).split(": ")[-1]
    return f"{processor}, {numba.get_num_threads()} threads of {os.cpu_count()}"


def _setting(hardware: str) -> str:
    installed = {package.name.replace("_", "-"): package for package in metadata.distributions()}
    versions = ", ".join(f"{n} {installed[n].version}" for n in _PACKAGES if n in installed)
    return f"Measured {datetime.date.today():%B %Y} on {hardware}, with {versions}."


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("-k", metavar="TEXT", default="", help="only jobs whose name has this")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--files", action="store_true", help="files, Dask and peak memory; needs 40 GB"
    )
    parser.add_argument("--mib", type=float, help="size of each input (256, or 4096 on a GPU)")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args(arguments)
    on_gpu = options.device == "cuda"
    if on_gpu and describe_gpu().startswith("none"):
        parser.error(f"GPU: {describe_gpu()}")
    jobs, size, clock = (
        (cuda.JOBS, cuda.FULL_SIZE, event_clock)
        if on_gpu
        else (JOBS.values(), FULL_SIZE, wall_clock)
    )
    if options.files:
        jobs, size = files.JOBS, files.FULL_SIZE
    size = int(options.mib * 2**20) if options.mib else size
    setting = _setting(describe_gpu() if on_gpu else _processor())

    print(setting)
    results = []
    for job in (job for job in jobs if options.k.lower() in job.name.lower()):
        for source in job.inputs:
            results.append(measure(job, source, size, options.rounds, clock))
            if source is job.inputs[0]:
                print("\n" + report.heading(results[-1]))
            print(report.row(results[-1]), flush=True)

    if options.k or options.mib or any(result.missing for result in results):
        print("\nThe docs are rewritten only by a full run with every peer installed.")
        return
    figures = f"{setting}\n\n{report.tables(results)}"
    if options.files:
        print("\n" + (memory := files.memory_table([2, 20])))
        figures += f"\n\n{memory}"
    section = "files" if options.files else options.device
    report.rewrite(ROOT / "docs/performance.md", section, figures)
    if section == "cpu":
        report.rewrite(ROOT / "README.md", "cpu", report.headlines(results))
        report.chart(results, ROOT / "docs/speed.png")
    print("\nRewrote the figures in the docs.")


if __name__ == "__main__":
    main()
