"""Finding values by rank: a radix tree over their bits, which deepens with each pass.

Floats are mapped to integer keys in the same order. Each level of the tree takes the next digit
of a key, and has a node only for the digits under which some wanted rank lies. Node 0 of each
level takes all other values.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnorm.formulas.ops import formula

# From this depth on, leaves also track their extremes, which reveal a run of ties. Most searches
# end before it.
EXTREMES_DEPTH = 2
_MAGNITUDE = 2**63 - 1


class TreeSize(NamedTuple):
    bits: int  # in a digit
    depth: int
    leaves: int


class Tree(NamedTuple):
    # For each feature: its node, its least key, and how many leading bits all its keys share.
    roots: NDArray[np.int64]  # (3, features)
    children: NDArray[np.int32]  # for each level, node and digit, a node of the next level
    levels: NDArray[np.int64]  # where each level starts in `children`
    size: TreeSize

    def empty_histograms(self, copies: int) -> NDArray[np.int64]:
        """A histogram is a count for each slot, then each leaf's least key and ~greatest key."""
        histograms = np.zeros((copies, histogram_length(self.size)), np.int64)
        histograms[:, -2 * self.size.leaves :] = _MAGNITUDE
        return histograms


class Buckets(NamedTuple):
    """Room for each leaf's values. A cursor passes its end only if the data has changed."""

    cursors: NDArray[np.int64]
    ends: NDArray[np.int64]
    values: NDArray[np.float64]


def merge_histograms(leaves: int, *stacks: NDArray[np.int64]) -> NDArray[np.int64]:
    """Stacks of histograms as a stack of one: counts add, and extremes take the minimum."""
    if len(stack := np.concatenate(stacks) if stacks[1:] else stacks[0]) == 1:
        return stack
    counts, extremes = stack[:, : -2 * leaves], stack[:, -2 * leaves :]
    return np.append(counts.sum(axis=0), extremes.min(axis=0))[None]


@formula
def histogram_length(size: TreeSize) -> int:
    return size.leaves * (slots_per_node(size.bits) + 2)


@formula
def ordered(bits: Any) -> Any:
    """A float's bits as its key, or the reverse."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


@formula
def key_of(x: float) -> Any:
    return ordered(np.float64(x + np.float32(0)).view(np.int64))  # adding 0 makes -0 the same as 0


@formula
def digits_of(key: int, least: int, shared: int) -> Any:
    """The part of a key that tells a feature's values apart, in the top bits of a word."""
    return (np.uint64(key) - np.uint64(least)) << np.uint64(shared)


@formula
def slots_per_node(bits: int) -> int:
    """A little over one for each digit, or similar features would all fight for one cache set."""
    return (1 << bits) + (1 << bits >> 6)


@formula
def slot_of(node: int, digits: Any, level: int, bits: int) -> Any:
    """Where, among a level's counts or children, a value at `node` belongs."""
    digit = (np.uint64(digits) << np.uint64(level * bits)) >> np.uint64(64 - bits)
    # Factors known to fit 32 bits multiply in one vector instruction.
    return np.int64(np.uint32(node)) * np.int64(np.uint32(slots_per_node(bits))) + np.int64(digit)
