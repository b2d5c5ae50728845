"""The kernel for a few rows: one row at a time, a group of trees together, a level in each round.

One tree's path is a chain of loads that wait for each other and of branches that cannot be
predicted. Stepping through several trees in turn, with no branch, lets the processor overlap them.
"""

import numpy as np
from numba import uint64

from learners.arrays import Array, Floats, Floats32
from learners.classifiers.kernel.keys import category_key, numerical_key
from learners.classifiers.kernel.rowsets import prefetch
from learners.classifiers.kernel.tables import LOWEST_KEY, NODE, Branches, Channels, Leaves, Sums
from learners.compiled import compiled, step

_GROUP = 64
"""Enough trees to hide a fetch from memory, and few enough for their nodes to stay in the cache."""
_NODE_BYTES = NODE.itemsize


@compiled
def walk(
    channels: Channels, trees: Branches, leaves: Leaves, features: Floats32, start: int, out: Sums
) -> None:
    """Score the rows from `start` on."""
    keys = np.empty(len(channels.columns) + 1, np.int32)
    keys[0] = LOWEST_KEY
    places = np.empty(len(trees.roots), np.uint32)
    for row in range(start, len(features)):
        _write_keys(channels, features, row, keys)
        for tree in range(len(places)):
            places[tree] = trees.roots[tree]
        for first in range(0, len(places), _GROUP):
            last = min(first + _GROUP, len(places))
            _descend(trees, keys, channels.numerical, places, first, last)
            for tree in range(first, last):
                places[uint64(tree)] = leaf = trees.nodes[places[uint64(tree)]].bound
                prefetch(leaves.values, leaf * leaves.values.itemsize)
        _add_leaves(leaves, places, out.raw, row)
        for column in range(out.leaves.shape[1]):
            tree = uint64(out.first_tree + column)
            out.leaves[row, column] = places[tree] - leaves.starts[tree]


@step
def _write_keys(channels: Channels, features: Floats32, row: int, keys: Array) -> None:
    columns, nan_keys, zero_keys, zeros, numerical = channels
    for channel in range(len(columns)):
        value, nan_key = features[row, columns[channel]], nan_keys[channel]
        if channel < numerical:
            keys[channel + 1] = numerical_key(value, nan_key, zero_keys[channel], zeros[channel])
        else:
            keys[channel + 1] = category_key(value, nan_key)


@step
def _descend(
    trees: Branches, keys: Array, numerical: int, places: Array, first: int, last: int
) -> None:
    """Move these trees' places down, a level in each round, until all are at leaves."""
    _, nodes, set_starts, set_words = trees
    moved = np.int64(1)
    while moved:
        moved = np.int64(0)
        for tree in range(first, last):
            place = np.int64(places[uint64(tree)])
            node = nodes[uint64(place)]
            key = keys[node.key]
            right = np.int64(key > node.bound)
            if numerical < len(keys) - 1:
                # Both answers are worked out, since a branch on the kind could not be predicted.
                is_set = np.int64(node.key > numerical)
                number = np.uint32(node.bound * is_set)
                word = set_starts[number] + np.int64(np.uint32(key) >> 5)
                within = np.int64(word < set_starts[number + 1])
                member = np.int64(set_words[uint64(word * within)]) >> (key & 31) & within
                member |= np.int64(key == LOWEST_KEY)
                right = (right & ~is_set) | (is_set & ~member)
            moved |= np.int64(node.left)
            place += np.int64(node.left) + right
            places[uint64(tree)] = place
            prefetch(nodes, place * _NODE_BYTES)


@step
def _add_leaves(leaves: Leaves, reached: Array, raw: Floats, row: int) -> None:
    """The running sum stays in a register for as long as trees add to the same output."""
    _, values, outputs = leaves
    output, total = uint64(outputs[0]), 0.0
    for tree in range(len(reached)):
        if uint64(outputs[tree]) != output:
            raw[row, output] = total
            output = uint64(outputs[tree])
            total = raw[row, output]
        total += values[reached[tree]]
    raw[row, output] = total
