"""Machine code for the CPU or a GPU, kept on disk between processes.

Numba's own cache does not see edits to a formula in another file, raises when nothing is
writable, and lets two processes swap their numbered entries. Here a file's path is a digest of
everything its code depends on, so an entry is right or absent.
"""

import contextlib
import functools
import hashlib
import pickle
import shutil
import sys
import time
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from fastnorm.core import files, numba_internals

_KERNEL_PACKAGES = "fastnorm.core", "fastnorm.formulas", "fastnorm.engines"
_UNUSED_SECONDS = 30 * 24 * 3600
_DIGITS = 32


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:_DIGITS]


def _sources(folder: Traversable) -> Iterator[bytes]:
    """Also from a zipped install, or one that has only bytecode."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield hashlib.sha256(entry.read_bytes()).digest()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry)


# Read at import, so that an upgrade under a running process cannot mislabel its old code.
_SOURCES = [each for package in _KERNEL_PACKAGES for each in _sources(resources.files(package))]
_OPTIONS = numba_internals.TARGET, int(numba.config.OPT), numba.config.BOUNDSCHECK
_VERSION = digest(_SOURCES, sys.version, numba.__version__, llvmlite.__version__, _OPTIONS)
_INSTALL = digest(__file__, sys.prefix, _OPTIONS)  # outlasts an upgrade


@functools.cache
def _folder() -> Path:
    """This version's entries: never inside the package, where they would outlive an uninstall."""
    chosen = numba.config.CACHE_DIR and Path(numba.config.CACHE_DIR, "fastnorm")
    folder = Path(chosen or numba_internals.user_cache_folder("fastnorm"), _VERSION)
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _INSTALL).touch()
        for other in folder.parent.glob("[0-9a-f]" * _DIGITS):
            if other != folder:
                _prune(other)
    return folder


def _prune(folder: Path) -> None:
    """Each install that uses a folder touches a mark in it. Remove one that has no recent user."""
    with contextlib.suppress(OSError):
        (folder / _INSTALL).unlink(missing_ok=True)
        marks = folder.glob("[0-9a-f]" * _DIGITS)
        if all(time.time() - mark.stat().st_mtime > _UNUSED_SECONDS for mark in marks):
            shutil.rmtree(folder)


def lasting_name(part: Any) -> str | None:
    """A name that means the same code in any process that has the same kernel sources."""
    if isinstance(part := getattr(part, "made_of", part), tuple):
        names = list(map(lasting_name, part))
        return f"{type(part).__name__}{names}" if all(names) else None
    if part is None or isinstance(part, numba.types.Type | np.dtype | type | int | float):
        return str(part)
    module, name = part.__module__, part.__qualname__
    is_global = getattr(sys.modules.get(module), name, None) is part
    return f"{module}.{name}" if is_global and module.startswith(_KERNEL_PACKAGES) else None


def read(name: str) -> Any:
    """What was written under `name`, or None."""
    with contextlib.suppress(OSError):
        content = (_folder() / f"{name}.nbc").read_bytes()
        checksum, payload = content[:32], content[32:]
        if hashlib.sha256(payload).digest() == checksum:
            return pickle.loads(payload)
    return None


def write(name: str, code: Any) -> None:
    if _SOURCES:
        payload = pickle.dumps(code)
        with contextlib.suppress(OSError), files.replacing(_folder() / f"{name}.nbc") as file:
            file.write(hashlib.sha256(payload).digest() + payload)
