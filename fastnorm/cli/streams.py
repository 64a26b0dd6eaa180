"""`-` for standard input and output. Temporary files stand in, since data can be read twice."""

import contextlib
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def as_files(options: Namespace) -> Iterator[None]:
    """Replace each `-` in the options. Standard output gets the whole result, or nothing."""
    given = vars(options)
    inputs = [*given.get("paths", ()), given.get("file")]
    if inputs.count("-") > 1:
        raise ValueError("standard input can be read only once")
    if "-" not in inputs and given.get("output") != "-":
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        suffix = given.get("format", "npz")
        source, result = str(Path(folder, f"stdin.{suffix}")), Path(folder, f"stdout.{suffix}")
        if "-" in inputs:
            with open(source, "wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file, 2**20)
            options.paths = [source if path == "-" else path for path in given.get("paths", ())]
            options.file = source if given.get("file") == "-" else given.get("file")
        if piped := given.get("output") == "-":
            options.output = result.with_suffix(".png") if options.command == "spectrum" else result
        try:
            with contextlib.redirect_stdout(sys.stderr if piped else sys.stdout):
                yield
        except ValueError as error:
            raise ValueError(str(error).replace(source, "standard input")) from None
        if piped:
            with open(options.output, "rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer, 2**20)
            sys.stdout.flush()
