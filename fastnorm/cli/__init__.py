"""The `fastnorm` command's arguments. Numba is imported only once a command runs."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any

import fastnorm

_METHODS = (
    *("standard", "minmax", "maxabs", "max_ratio", "mean_range", "robust"),
    *("log", "atan", "fuzzy", "half_normal", "piecewise"),
    *("quantile", "power", "unit_norm", "whiten"),
)
_EXAMPLES = {
    "stats": "fastnorm stats 'logs/*.parquet' --columns latency size --json",
    "fit": "fastnorm fit minmax train.csv -o scale.npz --set to=-1,1 --set clip=True",
    "apply": "fastnorm apply scale.npz test.csv scaled.csv",
    "export": "fastnorm export scale.npz scale.onnx",
    "show": "fastnorm show scale.npz",
    "spectrum": "fastnorm spectrum patches.npy -o spectrum.png",
}
_FLAGS = "columns|exclude|dataset|delimiter|decimal|skip|missing|encoding|quote|by"
_FORMATS = "csv", "tsv", "txt", "jsonl", "parquet", "arrow", "arrows", "npy"


def _method(text: str) -> str:
    if text not in _METHODS and not text.endswith(".toml"):
        raise argparse.ArgumentTypeError(
            f"{text!r} is no .toml plan, nor one of {', '.join(_METHODS)}"
        )
    return text


def _axis(text: str) -> int | str:
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def _add_reading(parser: argparse.ArgumentParser, fits: bool) -> None:
    group = parser.add_argument_group("reading")
    group.add_argument("--columns", nargs="+", metavar="NAME", help="default: all numeric ones")
    group.add_argument("--exclude", nargs="+", metavar="NAME", help="columns to leave out")
    group.add_argument("--dataset", metavar="NAME", help="the array in HDF5, NetCDF or Zarr")
    group.add_argument("--delimiter", metavar="CHARACTER", help="of a CSV file; default: detected")
    group.add_argument("--decimal", choices=[".", ","], default=".", metavar="MARK", help=". or ,")
    group.add_argument("--skip", type=int, metavar="LINES", help="lines above a CSV file's header")
    group.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether it has one")
    group.add_argument("--missing", action="append", default=[], metavar="MARK", help="of a gap")
    group.add_argument("--encoding", default="utf-8", metavar="NAME", help="default: utf-8")
    group.add_argument("--quote", default='"', metavar="CHARACTER", help="or '' for none")
    group.add_argument("--format", choices=_FORMATS, default="csv", help="of -; default: csv")
    group.add_argument(
        "--no-exif", dest="exif", action="store_false", help="do not turn photographs"
    )
    if fits:
        group.add_argument(
            "--by", nargs="+", metavar="NAME", help="columns or coordinates that label groups"
        )
        group.add_argument("--axis", type=_axis, nargs="+", default=[0], help="numbers or names")


def _parser() -> argparse.ArgumentParser:
    examples = "examples:\n" + "\n".join(f"  {line}" for line in _EXAMPLES.values())
    style: Any = {"formatter_class": argparse.RawDescriptionHelpFormatter}
    about = "Normalise data at memory speed."
    parser = argparse.ArgumentParser("fastnorm", description=about, epilog=examples, **style)
    parser.add_argument("--version", action="version", version=f"fastnorm {fastnorm.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        example = f"example:\n  {_EXAMPLES[name]}" if name in _EXAMPLES else None
        return commands.add_parser(name, help=purpose, description=purpose, epilog=example, **style)

    command("demo", "scale a made-up table, and time it beside NumPy")
    stats = command("stats", "count, mean, std, min and max of files, or of a folder of images")
    fit = command("fit", "fit a scaler or a whitening, and save it")
    apply = command("apply", "apply a saved transform, from files to a file")
    spectrum = command("spectrum", "draw the covariance's eigenvalues, with a suggested eps")
    export = command("export", "convert a saved transform to ONNX or JSON")
    show = command("show", "print a saved transform or saved statistics")
    command("info", "show versions, threads and the GPU")

    fit.add_argument(
        "method", type=_method, metavar="METHOD", help=f"{', '.join(_METHODS)}, or PLAN.toml"
    )
    for each in apply, export, show:
        each.add_argument("file", metavar="FILE", help="what `fit` saved")
    for each in stats, fit, apply, spectrum:
        kinds = "files of arrays, tables or images, a folder, a glob, or - for standard input"
        each.add_argument("paths", nargs="+", metavar="PATH", help=kinds)
        _add_reading(each, fits=each is not apply)
    apply.add_argument("output", metavar="DESTINATION", help="a file, a folder, or -")
    fit.add_argument("-o", "--output", required=True, metavar="FILE")
    spectrum.add_argument("-o", "--output", required=True, metavar="PICTURE")
    stats.add_argument("--quantiles", type=float, nargs="+", default=[], metavar="Q", help="0 to 1")
    for each in stats, show:
        each.add_argument("--json", action="store_true", help="print JSON, with null for NaN")
    fit.add_argument("--set", action="append", default=[], metavar="OPTION=VALUE", help="of METHOD")
    export.add_argument("output", metavar="DESTINATION", help="an .onnx, .json or .npz file")
    export.add_argument(
        "--dtype", choices=["float16", "float32", "float64"], help="default: float32"
    )
    for each in apply, export:
        each.add_argument("--inverse", action="store_true", help="undo the transform")
    for each in stats, apply:
        each.add_argument("--device", choices=["cpu", "cuda"])
    for each in fit, apply, export, spectrum:
        each.add_argument("--overwrite", action="store_true", help="replace an existing output")
    return parser


def _one_line(error: Exception) -> str:
    """The library's message, with its keywords spelt as flags."""
    message = " ".join(str(error).splitlines())
    message = message.replace("header=False", "--no-header").replace("quote=None", "--quote ''")
    message = re.sub(r"(header|overwrite)=True", r"--\1", message)
    return re.sub(rf"\b({_FLAGS})=(?=(['\d])?)", lambda m: f"--{m[1]}" + " " * bool(m[2]), message)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    # As an exception, it removes a partial result on its way out.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        from fastnorm.cli import commands, streams

        with streams.as_files(options):
            getattr(commands, options.command)(options)
    except BrokenPipeError:  # as when piped to `head`; Python would complain again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (ValueError, TypeError, OSError, ImportError) as error:
        sys.exit(f"fastnorm: {_one_line(error)}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, before)
