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
WATCHFUL_DEPTH = 2
_MAGNITUDE = 2**63 - 1


class Tree(NamedTuple):
    # For each feature: its node, its least key, and how many leading bits all its keys share.
    roots: NDArray[np.int64]  # (3, features)
    children: NDArray[np.int32]  # for each level, node and digit, a node of the next level
    levels: NDArray[np.int64]  # the bits in a digit, the depth, then where each level starts
    leaves: int

    @property
    def tally_size(self) -> int:
        return self.leaves * (slots_per_node(int(self.levels[0])) + 2)

    def empty_tallies(self, copies: int) -> NDArray[np.int64]:
        """A tally is a count for each slot, then each leaf's least key and ~greatest key."""
        tallies = np.zeros((copies, self.tally_size), np.int64)
        tallies[:, -2 * self.leaves :] = _MAGNITUDE
        return tallies


def merged_tallies(leaves: int, *stacks: NDArray[np.int64]) -> NDArray[np.int64]:
    """Stacks of tallies as a stack of one: counts add, and extremes take the minimum."""
    counts, extremes = np.split(np.concatenate(stacks), [-2 * leaves], axis=1)
    return np.append(counts.sum(axis=0), extremes.min(axis=0))[None]


@formula
def ordered(bits: Any) -> Any:
    """A float's bits as its key, or the reverse."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


@formula
def key_of(x: float) -> Any:
    return ordered(np.float64(x + 0.0).view(np.int64))  # adding 0 makes -0 the same as 0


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
