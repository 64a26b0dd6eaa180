"""Writing a file so that it appears complete or not at all, and naming one that cannot be read."""

import contextlib
import os
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from fastnorm.core.arguments import check_flags
from fastnorm.core.types import PathLike

_FLUSH_SECONDS = 0.05


@contextlib.contextmanager
def naming_errors(path: object) -> Iterator[None]:
    """Each format's library has its own errors, and few of them say which file."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def _flush(path: Path) -> None:
    for each in path.rglob("*") if path.is_dir() else [path]:
        if each.is_file():
            with open(each, "r+b") as file:
                os.fsync(file.fileno())


@contextlib.contextmanager
def _flushing(path: Path) -> Iterator[None]:
    """Let the disk keep up while a file is written, so that little is left to wait for."""
    done = threading.Event()

    def keep_up() -> None:
        while not done.wait(_FLUSH_SECONDS):
            if path.is_file():
                _flush(path)

    with ThreadPoolExecutor(1) as pool:
        flusher = pool.submit(keep_up)
        try:
            yield
        finally:
            done.set()
    flusher.result()  # a disk reports an error only once
    _flush(path)


@contextlib.contextmanager
def staging(path: PathLike, overwrite: bool = True) -> Iterator[Path]:
    """A temporary path for a file or folder, which replaces `path` if the block succeeds."""
    check_flags(overwrite=overwrite)
    target = Path(path).resolve()  # write through a link, as `open` does
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")

    def refuse_existing() -> None:
        if not overwrite and target.exists():
            raise FileExistsError(f"{path} exists; pass overwrite=True to replace it")

    refuse_existing()
    folder = target.with_name(f".{os.urandom(8).hex()}.partial")
    folder.mkdir(0o700)
    new, old = folder / f"new{''.join(Path(path).suffixes[-2:])}", folder / "old"
    try:
        with _flushing(new):
            yield new
        refuse_existing()
        if target.exists():
            shutil.copymode(target, new)
        if new.is_dir() and target.is_dir():  # a folder cannot be replaced in one step
            target.rename(old)
        os.replace(new, target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(folder)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    with staging(path) as temporary, open(temporary, "xb") as file:
        yield file
