"""Recipes in PyTorch's input pipelines."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastnorm.core.optional import import_optional
from fastnorm.core.types import Data

_FIRST_PROCESS = os.getpid()


def generator(rng: Any) -> np.random.Generator:
    """Without `rng`, it follows PyTorch's seed where PyTorch is in use.

    A DataLoader seeds its workers apart. Any other child has a copy of its parent's state, so it
    takes fresh entropy.
    """
    if rng is None and (torch := sys.modules.get("torch")):
        is_main = os.getpid() == _FIRST_PROCESS and not multiprocessing.parent_process()
        if is_main or torch.utils.data.get_worker_info():
            rng = int(torch.randint(2**63 - 1, (), device="cpu"))
    return np.random.default_rng(rng)


@dataclass(frozen=True)
class TensorRecipe:
    """A step of a `torchvision.transforms.Compose`."""

    recipe: Callable[..., Data]

    def __call__(self, image: Data) -> Data:
        torch = import_optional("torch", "to_torch")
        layout = "chw" if isinstance(image, torch.Tensor) else "hwc"
        return torch.as_tensor(self.recipe(image, layout=layout))
