"""The `fastnorm` command. It imports Numba only once a subcommand needs it."""

import argparse
from collections.abc import Sequence

import fastnorm


def _demo(_: argparse.Namespace) -> None:
    from fastnorm.demo import run_demo

    run_demo()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("fastnorm", description="Normalise data at memory speed.")
    parser.add_argument("--version", action="version", version=f"fastnorm {fastnorm.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    demo = commands.add_parser("demo", help="scale a made-up table, and time it beside NumPy")
    demo.set_defaults(run=_demo)
    options = parser.parse_args(arguments)
    options.run(options)
