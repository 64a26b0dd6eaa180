"""Knowing a forked process, in which the thread pools of other libraries are dead."""

import functools
import os
from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC
_IMPORTER = os.getpid()


@functools.cache
def _was_forked_before_import() -> bool:
    status = Path("/proc/self/stat")
    if not status.exists():
        return False
    return bool(int(status.read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)


def is_forked() -> bool:
    return os.getpid() != _IMPORTER or _was_forked_before_import()
