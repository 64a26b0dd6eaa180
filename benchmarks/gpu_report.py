"""Test and time everything on a machine with a GPU, within 8 minutes."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent


class Stage(NamedTuple):
    name: str
    seconds: float  # its own share; it may also use what earlier stages left
    command: list[str]
    threads: int | None = None


def _python(arguments: str, *more: str) -> list[str]:
    return [sys.executable, "-u", "-m", *arguments.split(), *more]


_PYTEST = "pytest -q --tb=short -p no:cacheprovider --continue-on-collection-errors"
_ENGINES = "tests/engines/cuda/test_engines.py"
_SANITIZER = ["compute-sanitizer", "--error-exitcode", "1"]
_CPU = _python("benchmarks --alone --mib 64 --rounds 3")
STAGES = [
    Stage("streams", 60, _python(f"{_PYTEST} -n 8 -m gpu {_ENGINES}")),
    Stage("values", 140, _python(f"{_PYTEST} -n 14 -m gpu --ignore {_ENGINES}")),
    Stage("gpu-times", 110, _python("benchmarks --device cuda --mib 1024 --rounds 3")),
    Stage("sanitizer", 40, _SANITIZER + _python(f"{_PYTEST} -m gpu {_ENGINES} -k Resident")),
    Stage("cpu-times-16", 60, _CPU, 16),  # which also compiles the kernels
    Stage("cpu-times-4", 25, _CPU, 4),
    Stage("cpu-times-1", 30, _CPU, 1),
]


def _stop(process: subprocess.Popen) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _run(stage: Stage, deadline: float, log: Path) -> str:
    threads = {"NUMBA_NUM_THREADS": str(stage.threads)} if stage.threads else {}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        process = subprocess.Popen(
            stage.command, cwd=ROOT, env=os.environ | threads, start_new_session=True, **streams
        )
    except OSError as error:
        return f"not started ({error})"
    (timer := threading.Timer(deadline - time.monotonic(), _stop, [process])).start()
    with process, open(log, "wb", buffering=0) as file:
        try:
            for text in iter(process.stdout.read1, b""):
                file.write(text)
                print(text.decode(errors="replace"), end="", flush=True)
            process.wait()
        finally:
            timer.cancel()
            _stop(process)
    return (
        "passed"
        if not process.returncode
        else "out of time"
        if time.monotonic() >= deadline
        else "failed"
    )


def run(stages: list[Stage], folder: Path) -> dict[str, str]:
    """Write each stage's output to a file of its name, and the outcomes to `summary.txt`."""
    folder.mkdir(parents=True, exist_ok=True)
    outcomes, deadline = {}, time.monotonic()
    for stage in stages:
        print(f"\n== {stage.name}", flush=True)
        deadline += stage.seconds
        outcomes[stage.name] = _run(stage, deadline, folder / f"{stage.name}.txt")
        summary = "".join(f"{name}: {outcome}\n" for name, outcome in outcomes.items())
        (folder / "summary.txt").write_text(summary)
    print(f"\n{summary}")
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument("folder", type=Path)
    sys.exit(set(run(STAGES, parser.parse_args().folder).values()) != {"passed"})
