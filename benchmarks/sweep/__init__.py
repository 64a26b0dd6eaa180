"""Every operation through every interface, on inputs drawn at random, to find the slow corners."""

import random
import statistics
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.job import OURS, Job
from benchmarks.report import duration
from benchmarks.sweep import arrays, interfaces
from benchmarks.timing import Result

OPERATIONS = {**arrays.OPERATIONS, **interfaces.OPERATIONS}
SMALL = 100 * 2**10  # bytes; up to here there is no target
AT_THE_LIMIT = 1.25


def jobs(seed: int, count: int, largest: int, text: str = "") -> Iterator[Job]:
    """The operations in turn. A draw depends on the seed and its own number alone."""
    names = list(OPERATIONS)
    for number in range(count):
        name = names[number % len(names)]
        if text.lower() in (label := f"#{seed}.{number} {name}").lower():
            rng = random.Random(f"{seed} {number}")
            size = round(2**10 * (largest / 2**10) ** rng.random())
            # On smaller files, a command takes no longer than importing Numba does.
            job = OPERATIONS[name](rng, largest if name.startswith("command line") else size)
            threads = rng.choice([1, None])
            # oneDAL's threads cannot be limited once it has started.
            peers = {k: v for k, v in job.peers.items() if k != "oneDAL" or not threads}
            yield replace(job, name=label, peers=peers, threads=threads)


def _has_target(result: Result) -> bool:
    return result.job.inputs[0].bytes > SMALL


def _met(result: Result) -> bool:
    at_limit = result.slack is not None and result.slack <= AT_THE_LIMIT
    return at_limit or result.speedup is None or result.speedup >= result.job.speedup


def row(result: Result) -> str:
    right = {name: r for name, r in result.peers.items() if name not in result.wrong}
    peer = min(right, key=right.get, default=None)
    cells = [
        result.job.name,
        result.label + ", one thread" * (result.job.threads == 1),
        duration(result.seconds[OURS]),
        f"{right[peer]:.2f}x {peer}" if peer else "no peer is right",
        f"{result.job.speedup:g}x" if _has_target(result) else "",
        f"{result.slack:.2f}" if result.slack else "",
        "missed" * (_has_target(result) and not _met(result)),
    ]
    return f"| {' | '.join(cells)} |"


def table(results: list[Result], rows: int | None = None) -> str:
    """Misses first, and the furthest from its target at the top."""

    def order(result: Result) -> tuple[bool, bool, float]:
        ratio = (result.speedup or float("inf")) / result.job.speedup
        return not _has_target(result), _met(result), ratio

    head = (
        "| Operation | Input | fastnorm | Over the fastest right peer | Target | Time / limit | |"
    )
    return "\n".join(
        [head, "|---|---|--:|--:|--:|--:|---|", *map(row, sorted(results, key=order)[:rows])]
    )


def summary(results: list[Result]) -> str:
    """A line for each interface, over the inputs that have a target."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        if _has_target(result) and result.speedup:
            groups.setdefault(result.job.name.split(" ", 1)[1].split(":")[0], []).append(result)
    lines = ["| Interface | Inputs | Met | Worst | Median | Best |", "|---|--:|--:|--:|--:|--:|"]
    for name, group in sorted(groups.items()):
        ratios = [result.speedup for result in group]
        spread = " | ".join(f"{pick(ratios):.1f}x" for pick in (min, statistics.median, max))
        lines.append(f"| {name} | {len(group)} | {sum(map(_met, group))} | {spread} |")
    return "\n".join(lines)
