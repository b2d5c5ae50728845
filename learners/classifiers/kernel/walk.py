"""The kernel for single rows: a group of trees together, a level in each round.

One tree's path is a chain of loads that wait for each other and of branches that cannot be
predicted. Stepping through several trees in turn, with no branch, lets the processor overlap them.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from learners.arrays import Array, Floats, Floats32
from learners.classifiers.kernel.keys import keys_of
from learners.classifiers.kernel.lanes import LANES, gather, load, prefetch, store
from learners.classifiers.kernel.memory import aligned_zeros
from learners.classifiers.kernel.tables import LOWEST_KEY, QUAD, Branches, Channels, Leaves, Tables
from learners.compiled import stage, step

GROUP = 64
"""Enough trees to hide a fetch from memory, and few enough for their nodes to stay in the cache."""


class WalkScratch(NamedTuple):
    """What `walk` works in."""

    keys: Array
    """By channel."""
    places: Array
    """By tree of a group, the node that the row has reached."""


def walk_scratch(tables: Tables) -> WalkScratch:
    keys = aligned_zeros(len(tables.channels.columns), np.uint32)
    return WalkScratch(keys, aligned_zeros(GROUP, np.uint32))


@stage
def walk(
    channels: Channels,
    branches: Branches,
    leaves: Leaves,
    scratch: WalkScratch,
    features: Floats32,
    sums: Floats,
    reported: Array,
) -> None:
    columns, nan_keys, zero_keys, zeros, numerical = channels
    nodes, set_starts, set_words = branches
    trees, tree_starts, values, numbers = leaves
    keys, places = scratch
    has_sets = len(set_starts) > 2
    for row in range(len(features)):
        for at in range(len(columns) // LANES):
            bits = gather(features, row * features.shape[1], columns, at)
            own = keys_of(bits, load(nan_keys, at), load(zero_keys, at), load(zeros, at))
            store(keys, at, own ^ LOWEST_KEY)
        for output in range(sums.shape[1]):
            total, end = 0.0, tree_starts[output + 1]
            for first in range(tree_starts[output], end, GROUP):
                size, levels = uint64(GROUP if first + GROUP < end else end - first), 0
                for each in range(size):
                    tree = trees[uint64(first) + each]
                    places[each] = tree.root
                    prefetch(nodes, tree.root)
                    levels = tree.depth if tree.depth > levels else levels
                while levels:
                    moved = uint64(0)
                    for quad in range(np.int64(size) // QUAD):
                        for part in range(QUAD):
                            each = uint64(quad * QUAD + part)
                            place = places[each]
                            node = nodes[place]
                            key = keys[node.channel]
                            right = uint64(key > node.bound)
                            if has_sets:
                                is_set = uint64(node.channel >= numerical)
                                member = _is_member(key, node.bound * is_set, set_starts, set_words)
                                right = right & ~is_set | is_set & ~member
                            moved |= node.left
                            places[each] = child = place + node.left + right
                            prefetch(nodes, child)
                    levels = levels - 1 if moved else 0
                for each in range(size):
                    slot = nodes[places[each]].bound
                    total += values[slot]
                    column = trees[uint64(first) + each].column
                    if column >= 0:
                        reported[row, column] = numbers[slot]
            sums[row, output] = total


@step
def _is_member(key: int, number: int, set_starts: Array, set_words: Array) -> Any:
    """In the lowest bit. Numerical splits ask too, since a branch could not be predicted."""
    word = set_starts[number] + np.int64(np.uint32(key ^ LOWEST_KEY) >> 5)
    within = np.int64(word < set_starts[number + 1])
    return uint64(np.int64(set_words[uint64(word * within)]) >> (key & 31) & within | (key == 0))
