"""Machine code kept on disk between processes.

Numba's own cache does not see edits to a formula in another file, raises when nothing is
writable, and lets two processes swap their numbered entries. Here a file's name is a digest of
everything its code depends on, so an entry is right or absent.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.misc.appdirs import AppDirs

from fastnorm.core.files import replacing

_PACKAGE = Path(__file__).parents[3]


def _source_digest() -> str:
    sources = (path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


# Taken at import, so that an upgrade under a running process cannot mislabel its old code.
_SOURCE_DIGEST = _source_digest()


def _folders() -> Iterator[Path]:
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, "fastnorm")
    else:
        yield _PACKAGE / "__pycache__"
        yield Path(AppDirs(appname="numba", appauthor=False).user_cache_dir, "fastnorm")


def _read(path: Path) -> tuple[str, Any] | None:
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        checksum, payload = content[:32], content[32:]
        if hashlib.sha256(payload).digest() == checksum:
            symbol, code = pickle.loads(payload)
            return symbol, cpu_target.target_context.codegen().unserialize_library(code)
    return None


def _write(filename: str, symbol: str, library: Any) -> None:
    payload = pickle.dumps((symbol, library.serialize_using_object_code()))
    for folder in _folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(folder / filename) as file:
                file.write(hashlib.sha256(payload).digest() + payload)
            return


@functools.cache
def _environment() -> str:
    target = cpu_target.target_context.codegen().magic_tuple()
    versions = sys.version, numba.__version__, llvmlite.__version__
    return repr((_SOURCE_DIGEST, target, versions, int(numba.config.OPT), numba.config.BOUNDSCHECK))


_loaded: dict[str, tuple[str, Any]] = {}  # also keeps each library's code alive


def machine_code(description: str, build: Callable[[str], Any]) -> int:
    """The address of the C function that `description` identifies.

    If no cache has it, `build(name)` must return it as a Numba `cfunc` of that name.
    """
    name = "kernel_" + hashlib.sha256((_environment() + description).encode()).hexdigest()[:32]
    with global_compiler_lock:
        if name not in _loaded:
            filename = f"{name}.nbc"
            entry = next(filter(None, (_read(folder / filename) for folder in _folders())), None)
            if entry is None:
                function = build(name)
                entry = function.native_name, function._library
                _write(filename, *entry)
            _loaded[name] = entry
        symbol, library = _loaded[name]
        return int(library.get_pointer_to_function(symbol))
