"""Results as Markdown tables, losses included."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.job import OURS
from benchmarks.timing import Result


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms" if seconds > 5e-4 else f"{seconds * 1e6:.1f} µs"


def _misses(result: Result) -> list[str]:
    job = result.job
    behind = job.speedup and result.speedup and result.speedup < job.speedup
    loose = job.slack and result.slack and result.slack > job.slack
    return [name for name, missed in (("peer", behind), ("limit", loose)) if missed]


def heading(result: Result) -> str:
    job = result.job
    targets = [f"{job.speedup:g}x the fastest right peer"] if job.speedup else []
    targets += [f"within {job.slack:g}x of the limit"] if job.slack else []
    columns = ["Input", OURS, *(f"vs {name}" for name in job.peers), "Time / limit"]
    columns += ["Tasks; serial", "Missed"]
    rule = "|---|" + "--:|" * (len(columns) - 2) + "---|"
    return f"### {job.name}\n\nTarget: {'; '.join(targets)}.\n\n| {' | '.join(columns)} |\n{rule}"


def row(result: Result) -> str:
    cells = [result.label, duration(result.seconds[OURS])]
    for name in result.job.peers:
        if name in result.missing:
            cells.append(result.missing[name])
        else:
            cells.append(f"{result.peers[name]:.1f}x" + " (wrong)" * (name in result.wrong))
    cells.append(f"{result.slack:.2f}" if result.slack else "")
    cells.append("{:,}; {:.1%}".format(*result.scheduling) if result.scheduling else "")
    cells.append(", ".join(_misses(result)))
    return f"| {' | '.join(cells)} |"


def _by_job(results: list[Result]) -> Iterator[list[Result]]:
    return (list(group) for _, group in itertools.groupby(results, lambda r: r.job.name))


def tables(results: list[Result]) -> str:
    return "\n\n".join("\n".join([heading(rows[0]), *map(row, rows)]) for rows in _by_job(results))


def rewrite(page: Path, section: str, text: str) -> None:
    """Replace what stands between a section's two marker comments."""
    opening, closing = f"<!-- {section} -->", f"<!-- /{section} -->"
    old = page.read_text(encoding="utf-8")
    new, found = re.subn(
        f"(?s){opening}.*{closing}", lambda _: f"{opening}\n{text}\n{closing}", old
    )
    if not found:
        raise ValueError(f"{page} has no {opening} section")
    page.write_text(new, encoding="utf-8")
