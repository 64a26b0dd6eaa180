"""The charts and the summary. They are drawn from the page's tables, which several runs write."""

import re
from pathlib import Path

from benchmarks.report import rewrite

type Ratios = dict[str, list[float]]  # for each job, each input's over the fastest right peer

HEADLINES = {
    "Mean, variance, min and max": "oneDAL, Polars, NumPy",
    "StandardScaler.fit_transform": "scikit-learn",
    "Scale into a new array": "NumPy, PyTorch",
    "Three quantiles": "NumPy",
    "Quantile transform, to normal": "scikit-learn",
    "Z-score by 100 groups": "numbagg, pandas, Polars",
    "Rolling z-score": "numbagg, Bottleneck, Polars",
    "Fit a whitening, 128 features": "NumPy",
    "Antialiased evaluation": "torchvision",
    "Statistics of a cached .npy": "scikit-learn",
    "Statistics of gzip HDF5": "h5py",
    "Statistics of an image folder": "OpenCV",
    "Statistics of Parquet": "Polars, DuckDB",
    "Statistics of CSV": "Polars, DuckDB",
    "Scale CSV to CSV": "Polars, DuckDB",
}


def ratios_in(page: str) -> Ratios:
    found: Ratios = {}
    sections = re.findall(r"(?s)<!-- (?:cpu|files) -->(.*?)<!-- /", page)
    for name, table in re.findall(r"(?m)^### (.*)\n([^#]*)", "".join(sections)):
        for row in table.splitlines():
            if right := re.findall(r"\| ([\d.]+)x(?= \|)", row):
                found.setdefault(name, []).append(min(map(float, right)))
    return found


def table(ratios: Ratios) -> str:
    lines = ["| Job | Peers | Speed over the fastest right one |", "|---|---|--:|"]
    for name, each in ratios.items():
        span = " to ".join(f"{ratio:.1f}x" for ratio in sorted({min(each), max(each)}))
        lines.append(f"| {name} | {HEADLINES[name]} | {span} |")
    return "\n".join(lines)


def chart(ratios: Ratios, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.8 + 0.24 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for y, each in enumerate(ratios.values()):
        colours = ["#c0392b" if ratio < 1 else "#1f6fb2" for ratio in each]
        axes.scatter(each, [y] * len(each), c=colours, alpha=0.7, zorder=2)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks([0.2, 0.5, 1, 2, 5, 10, 20, 50], minor=False)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.set_ylim(len(ratios) - 0.5, -0.5)
    axes.set_xlabel("Speed over the fastest right peer; one dot for each input")
    axes.grid(color="#e3e3e3")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def redraw(page: Path) -> None:
    ratios = ratios_in(page.read_text(encoding="utf-8"))
    headlines = {name: ratios[name] for name in HEADLINES if name in ratios}
    rewrite(page, "summary", table(headlines))
    chart(headlines, page.with_name("speed.png"))
    chart(ratios, page.with_name("speed-all.png"))
