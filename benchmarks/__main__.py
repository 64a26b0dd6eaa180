"""Time fastnorm beside its peers and the hardware's limit."""

import argparse
import datetime
import os
import platform
import sys
import traceback
import warnings
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numba

from benchmarks import accuracy, operations, report, startup, summary, sweep
from benchmarks.job import FULL_SIZE, Job
from benchmarks.jobs import JOBS, cuda, files, tables
from benchmarks.timing import Clock, Result, event_clock, measure, wall_clock
from fastnorm.engines import describe_gpu

ROOT = Path(__file__).parent.parent
_PACKAGES = (
    "numba",
    "numpy",
    "scikit-learn",
    "scikit-learn-intelex",
    "torch",
    "torchvision",
    "polars",
    "duckdb",
    "pyarrow",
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("-k", metavar="TEXT", default="", help="only jobs whose name has this")
    parser.add_argument("--mib", type=float, help="size of each input, or the sweep's largest")
    parser.add_argument("--rounds", type=int, help="default: 7, or 3 in a sweep")
    parser.add_argument("--alone", action="store_true", help="with no peers")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    instead.add_argument("--files", action="store_true", help="and peak memory; needs 20 GB")
    instead.add_argument("--startup", action="store_true", help="a new process's first result")
    instead.add_argument("--sweep", action="store_true", help="everything, on random inputs")
    instead.add_argument("--accuracy", action="store_true", help="hard cases, not times")
    instead.add_argument("--operations", action="store_true", help="of the CUDA kernels; no GPU")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="of the sweep")
    parser.add_argument("--draws", type=int, default=3, help="of each operation, for each seed")
    return parser


def table_for(options: argparse.Namespace) -> tuple[list[Job], int, Clock]:
    """The jobs, the size of their inputs, and the clock to time them with."""
    if options.device == "cuda":
        return cuda.JOBS, cuda.FULL_SIZE, event_clock
    if options.files:
        return [*tables.JOBS, *files.JOBS], files.FULL_SIZE, wall_clock
    return startup.JOBS if options.startup else list(JOBS.values()), FULL_SIZE, wall_clock


def memory_table(gigabytes: list[float]) -> str:
    heading = "### Time and peak memory\n\n| Input | `stats` | `apply` |\n|---|--:|--:|"
    return "\n".join([heading, *tables.memory_rows(gigabytes), *files.memory_rows(gigabytes)])


def _run_table(options: argparse.Namespace) -> list[Result]:
    (jobs, size, clock), results, failures = table_for(options), [], 0
    size = int(options.mib * 2**20) if options.mib else size
    for job in (job for job in jobs if options.k.lower() in job.name.lower()):
        job, earlier = replace(job, peers={}) if options.alone else job, len(results)
        for source in job.inputs:
            try:
                results.append(measure(job, source, size, options.rounds or 7, clock))
            except Exception:
                print(f"\n{job.name} failed for {source}:\n{traceback.format_exc()}", flush=True)
                failures += 1
                continue
            if len(results) == earlier + 1:
                print("\n" + report.heading(results[-1]))
            print(report.row(results[-1]), flush=True)
    if failures:
        sys.exit(f"{failures} inputs failed")
    return results


def _run_sweep(options: argparse.Namespace) -> list[Result]:
    warnings.simplefilter("ignore")  # the peers', about float16 and empty slices
    count, results = options.draws * len(sweep.OPERATIONS), []
    for seed in options.seeds:
        for job in sweep.jobs(seed, count, int((options.mib or 1024) * 2**20), options.k):
            results.append(measure(job, job.inputs[0], 0, options.rounds or 3))
            print(sweep.row(results[-1]), file=sys.stderr, flush=True)
    print(f"\n{sweep.table(results)}\n\n{sweep.summary(results)}")
    return results


def main(arguments: list[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    on_gpu = options.device == "cuda"
    if on_gpu and describe_gpu().startswith("none"):
        sys.exit(f"GPU: {describe_gpu()}")
    if options.operations:
        print(counts := operations.table())
        return report.rewrite(ROOT / "docs/cuda.md", "operations", counts)
    print(setting := _setting(describe_gpu() if on_gpu else _processor()))
    if options.accuracy:
        print(answers := accuracy.table())
        return report.rewrite(ROOT / "docs/accuracy.md", "accuracy", f"{setting}\n\n{answers}")
    results = _run_sweep(options) if options.sweep else _run_table(options)
    if options.k or options.mib or options.alone or any(result.missing for result in results):
        print("\nThe docs are rewritten only by a full run with every peer installed.")
        return
    section = next(
        (s for s in ("files", "startup", "sweep") if getattr(options, s)), options.device
    )
    if options.sweep:
        seeds = ", ".join(map(str, options.seeds))
        draws = f"Seeds {seeds}, each with {options.draws} draws of each operation. The worst ten:"
        figures = f"{sweep.summary(results)}\n\n{draws}\n\n{sweep.table(results, 10)}"
    else:
        figures = report.tables(results)
    if options.files:
        print("\n" + (memory := memory_table([1, 4])))
        figures += f"\n\n{memory}"
    report.rewrite(ROOT / "docs/performance.md", section, f"{setting}\n\n{figures}")
    if section in ("cpu", "files"):
        summary.redraw(ROOT / "docs/performance.md")
    print("\nRewrote the figures in the docs.")


if __name__ == "__main__":
    main()
