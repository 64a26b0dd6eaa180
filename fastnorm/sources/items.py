"""Iterables of chunks, and the data within the items of a PyTorch loader or dataset."""

import itertools
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastnorm.arrays.containers import is_instance
from fastnorm.arrays.output import is_array
from fastnorm.core.types import Data, Names

_BATCH_CELLS = 2**16


class Input(NamedTuple):
    data: Data
    single: bool  # whether it is one sample, and not a batch
    keyed: bool  # whether `columns` picked it from a dict


class Keyed(NamedTuple):
    """A chunk that `columns` has picked already."""

    data: Data


def is_pillow(data: Data) -> bool:
    return is_instance(data, "PIL.Image", "Image")


def is_dataset(data: Data) -> bool:
    return is_instance(data, "torch.utils.data", "Dataset")


def is_loader(data: Data) -> bool:
    return is_instance(data, "torch.utils.data", "DataLoader")


def _is_input(data: Data) -> bool:
    return is_array(data) or is_pillow(data)


def _is_pair(item: Data) -> bool:
    """Whether it is an input with its targets, and not a list of samples."""
    if not (isinstance(item, list | tuple) and item and _is_input(item[0])):
        return False
    if isinstance(item, tuple) or is_instance(item[0], "torch", "Tensor"):
        return True
    return len({getattr(each, "shape", None) for each in item}) > 1


def is_chunked(data: Data) -> bool:
    """Whether `data` yields arrays. A list of numbers, or of lists of them, is one array."""
    if isinstance(data, list | tuple):
        return any(_is_input(x) or _is_pair(x) or isinstance(x, Mapping) for x in data[:1])
    if hasattr(data, "__array__") or is_array(data):
        return False
    whole = str, bytes, os.PathLike, Mapping, memoryview, range
    return is_dataset(data) or (isinstance(data, Iterable) and not isinstance(data, whole))


def items_of(data: Data) -> Iterable[Any]:
    if is_dataset(data) and not is_instance(data, "torch.utils.data", "IterableDataset"):
        return (data[i] for i in range(len(data)))
    return data


def _keyed(item: Mapping[Any, Any], key: Names, loaded: bool) -> Data | None:
    """None if the mapping is a table's row."""
    arrays = {str(name): value for name, value in item.items() if _is_input(value)}
    large = [x for x in arrays.values() if not isinstance(x, np.ndarray) or x.ndim > 1]
    if not (large or (arrays and (loaded or not key))):
        return None
    if not key or key[1:] or key[0] not in arrays:
        raise ValueError(f"the items are dicts; pass columns= with one of the keys {list(arrays)}")
    return arrays[key[0]]


def _length(element: Any) -> int | None:
    sized = is_array(element) or isinstance(element, list | tuple)
    return (element.shape[0] if hasattr(element, "shape") else len(element)) if sized else None


def input_of(item: Any, data: Data, key: Names) -> Input:
    """For an item of `data`."""
    loaded = is_loader(data) or is_dataset(data)
    single, keyed = is_dataset(data), False
    while True:
        if isinstance(item, Mapping) and (found := _keyed(item, key, loaded)) is not None:
            others, keyed = list(item.values()), True
        elif _is_pair(item) or (loaded and isinstance(item, list | tuple) and item):
            found, others = item[0], list(item)
        else:
            break
        # The parts of a batch are equally long, which an input and its label are not.
        parts = (each for each in others if not isinstance(each, Mapping | str | None))
        single = single or (not loaded and len(set(map(_length, parts))) > 1)
        item = found
    if isinstance(item, list) and len(item) == 2 and getattr(item[0], "ndim", 0) > 1:
        raise ValueError(
            "an item is a list of two like arrays, which could be samples or an input and its "
            "target; yield np.stack of the samples, or a tuple"
        )
    return Input(item, single and not isinstance(item, Mapping), keyed)


def batches(data: Data, key: Names) -> Iterator[Data]:
    """The data of each item, with single samples gathered into batches."""
    if type(data) is getattr(sys.modules.get("torch.utils.data"), "TensorDataset", None):
        yield data.tensors[0]
        return
    inputs = (input_of(item, data, key) for item in items_of(data))
    for (single, keyed, shape), alike in itertools.groupby(inputs, _kind):
        values = (found.data for found in alike)
        batched = _stacked(values, _BATCH_CELLS // (math.prod(shape) + 1) + 1) if single else values
        yield from map(Keyed, batched) if keyed else batched


def _stacked(samples: Iterator[Data], count: int) -> Iterator[Data]:
    while some := [_own(x) for x in itertools.islice(samples, count)]:
        if is_instance(some[0], "torch", "Tensor"):
            yield sys.modules["torch"].stack(some)
        else:
            yield (np.ma.stack if any(map(np.ma.isMA, some)) else np.stack)(some)


def _kind(found: Input) -> tuple[bool, bool, Any]:
    x = found.data
    shape = (x.size if is_pillow(x) else getattr(x, "shape", ())) if found.single else ()
    return found.single, found.keyed, shape


def _own(sample: Data) -> Data:
    """A copy, since a dataset may fill the same buffer again."""
    return sample.clone() if hasattr(sample, "clone") else np.array(sample, subok=True)
