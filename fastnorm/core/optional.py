"""Importing what only some features need."""

import importlib
from typing import Any


def import_optional(module: str, purpose: str, package: str | None = None) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        missing = package or module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs the package {missing}, which is not installed"
        ) from error
