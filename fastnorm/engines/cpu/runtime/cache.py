"""Machine code kept on disk between processes.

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
from collections.abc import Callable, Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, TypeAlias

import llvmlite
import numba

from fastnorm.core import files, numba_internals

Entry: TypeAlias = tuple[str, Any]  # a symbol, and Numba's library that holds it

KERNEL_PACKAGES = "fastnorm.core", "fastnorm.formulas", "fastnorm.engines"
_UNUSED_SECONDS = 30 * 24 * 3600
_DIGITS = 32


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:_DIGITS]


def _sources(folder: Traversable) -> Iterator[bytes]:
    """Also from a zipped install, or one that has only bytecode."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield hashlib.sha256(entry.read_bytes()).digest()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry)


# Read at import, so that an upgrade under a running process cannot mislabel its old code.
_SOURCES = [each for package in KERNEL_PACKAGES for each in _sources(resources.files(package))]
_OPTIONS = numba_internals.TARGET, int(numba.config.OPT), numba.config.BOUNDSCHECK
_VERSION = _digest(_SOURCES, sys.version, numba.__version__, llvmlite.__version__, _OPTIONS)
_INSTALL = _digest(__file__, sys.prefix, _OPTIONS)  # outlasts an upgrade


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


def _read(path: Path) -> Entry | None:
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        checksum, payload = content[:32], content[32:]
        if hashlib.sha256(payload).digest() == checksum:
            symbol, code = pickle.loads(payload)
            return symbol, numba_internals.load_library(code)
    return None


def _write(path: Path, symbol: str, library: Any) -> None:
    payload = pickle.dumps((symbol, numba_internals.dump_library(library)))
    with contextlib.suppress(OSError), files.replacing(path) as file:
        file.write(hashlib.sha256(payload).digest() + payload)


_loaded: dict[str, Entry] = {}  # also keeps each library's code alive


def machine_code(description: str, build: Callable[[str], Entry], on_disk: bool = True) -> int:
    """The address of the C function that `description` identifies.

    If no cache has it, `build(name)` must compile it under that name.
    """
    name = f"kernel_{_digest(description)}"
    with numba_internals.compiler_lock:
        if name not in _loaded:
            path = _folder() / f"{name}.nbc" if on_disk and _SOURCES else None
            if not (entry := _read(path) if path else None):
                entry = build(name)
                if path:
                    _write(path, *entry)
            _loaded[name] = entry
        symbol, library = _loaded[name]
        return numba_internals.address_in(library, symbol)
