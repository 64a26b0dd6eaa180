"""The `fastnorm` command. It imports Numba only once a subcommand needs it."""

import argparse
import platform
from collections.abc import Sequence
from importlib import metadata

import fastnorm


def _demo(_: argparse.Namespace) -> None:
    from fastnorm.demo import run_demo

    run_demo()


def _info(_: argparse.Namespace) -> None:
    import numba

    from fastnorm import backend

    rows = {"fastnorm": fastnorm.__version__, "Python": platform.python_version()}
    for package in "numba", "numpy", "numba-cuda":
        found = next(iter(metadata.distributions(name=package)), None)
        rows[package] = found.version if found else "not installed"
    rows["threads"] = f"{numba.get_num_threads()} ({numba.threading_layer()})"
    rows["GPU"] = backend.describe_gpu()
    for name, value in rows.items():
        print(f"{name:<12}{value}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("fastnorm", description="Normalise data at memory speed.")
    parser.add_argument("--version", action="version", version=f"fastnorm {fastnorm.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    demo = commands.add_parser("demo", help="scale a made-up table, and time it beside NumPy")
    demo.set_defaults(run=_demo)
    commands.add_parser("info", help="show versions, threads and the GPU").set_defaults(run=_info)
    options = parser.parse_args(arguments)
    options.run(options)
