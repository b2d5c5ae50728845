"""The kernel for a few rows: one row at a time, a group of trees together, a level in each round.

One tree's path is a chain of loads that wait for each other and of branches that cannot be
predicted. Stepping through several trees in turn, with no branch, lets the processor overlap them.
"""

import numpy as np
from numba import uint64

from learners.arrays import Array, Floats, Floats32
from learners.classifiers.kernel.keys import category_key, numerical_key
from learners.classifiers.kernel.tables import LOWEST_KEY, NODE, Branches, Channels, Leaves
from learners.classifiers.kernel.vectors import prefetch
from learners.compiled import compiled

_GROUP = 64
"""Enough trees to hide a fetch from memory, and few enough for their nodes to stay in the cache."""
_NODE_BYTES = NODE.itemsize


@compiled
def walk(
    channels: Channels,
    branches: Branches,
    leaves: Leaves,
    features: Floats32,
    sums: Floats,
    reported: Array,
    first_reported: int,
) -> None:
    """Add to sums[row, output], and fill reported[row] from the tree `first_reported` on."""
    roots, nodes, set_starts, set_words = branches
    columns, nan_keys, zero_keys, numerical = channels
    leaf_starts, values, outputs = leaves
    keys = np.empty(len(columns) + 1, np.int32)
    keys[0] = LOWEST_KEY
    places = np.empty(len(roots), np.uint32)
    for row in range(len(features)):
        for channel in range(len(columns)):
            value = features[row, columns[channel]]
            if channel < numerical:
                keys[channel + 1] = numerical_key(value, nan_keys[channel], zero_keys[channel])
            else:
                keys[channel + 1] = category_key(value)
        for tree in range(len(roots)):
            places[tree] = roots[tree]
        for first in range(0, len(roots), _GROUP):
            moved = np.int64(1)
            while moved:
                moved = np.int64(0)
                for tree in range(first, min(first + _GROUP, len(roots))):
                    place = np.int64(places[uint64(tree)])
                    node = nodes[uint64(place)]
                    key = keys[node.key]
                    right = np.int64(key > node.bound)
                    if numerical < len(columns):
                        # Both answers are worked out: a branch on the kind would be a coin toss.
                        is_set = np.int64(node.key > numerical)
                        number = np.uint32(node.bound * is_set)
                        word = set_starts[number] + np.int64(np.uint32(key) >> 5)
                        within = np.int64(word < set_starts[number + 1])
                        expert = np.int64(set_words[uint64(word * within)]) >> (key & 31) & within
                        right = (right & ~is_set) | (is_set & ~expert)
                    moved |= np.int64(node.left)
                    place += np.int64(node.left) + right
                    places[uint64(tree)] = place
                    prefetch(nodes, place * _NODE_BYTES)
            for tree in range(first, min(first + _GROUP, len(roots))):
                places[uint64(tree)] = leaf = nodes[places[uint64(tree)]].bound
                prefetch(values, leaf * values.itemsize)
        output, total = outputs[0], 0.0
        for tree in range(len(roots)):
            if outputs[tree] != output:
                sums[row, output] = total
                output = outputs[tree]
                total = sums[row, output]
            total += values[places[tree]]
        sums[row, output] = total
        for column in range(reported.shape[1]):
            tree = first_reported + column
            reported[row, column] = places[tree] - leaf_starts[tree]
