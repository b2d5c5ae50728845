"""The kernel for a few rows: 16 go down the trees together, and part only where their paths do.

A *bundle* is a node with the rows that have reached it. One comparison of vectors splits it in two,
and halves without rows are dropped. Rows share most of their paths, so there are several times
fewer bundles than steps in `walk`. It knows no sets of categories.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from learners.arrays import Array, Floats, Floats32
from learners.classifiers.kernel.keys import keys_of
from learners.classifiers.kernel.lanes import (
    LANES,
    above,
    count,
    filled,
    gather,
    load,
    prefetch,
    store,
    where,
)
from learners.classifiers.kernel.memory import aligned_zeros
from learners.classifiers.kernel.tables import LOWEST_KEY, Branches, Channels, Leaves, Tables
from learners.compiled import scalar_stage

_GROUP = 128
"""Trees whose bundles advance together, a level in each round."""
_NODES_AHEAD, _KEYS_AHEAD = np.uint64(64), np.uint64(12)
"""How many bundles early their nodes, and then their keys, are fetched."""
_TREE, _NODE, _ONE = np.uint64(16), np.uint64(32), np.uint64(1)
"""A bundle has its rows in the low bits, and from these on its tree in the group and its node."""


class BundleScratch(NamedTuple):
    """What `bundles` works in."""

    offsets: Array
    """By lane, where its row begins."""
    keys: Array
    """By channel, a vector."""
    level: Array
    next_level: Array
    """Bundles in the order of their trees. What follows them is stale, but names real nodes."""
    totals: Floats


def bundle_scratch(tables: Tables) -> BundleScratch:
    keys = aligned_zeros(len(tables.channels.columns) * LANES, np.uint32)
    levels = np.zeros((2, _GROUP * LANES + int(_NODES_AHEAD)), np.uint64)
    return BundleScratch(np.zeros(LANES, np.intp), keys, levels[0], levels[1], np.zeros(LANES))


@scalar_stage
def bundles(
    channels: Channels,
    branches: Branches,
    leaves: Leaves,
    scratch: BundleScratch,
    features: Floats32,
    sums: Floats,
    reported: Array,
) -> None:
    columns, nan_keys, zero_keys, zeros, _ = channels
    trees, tree_starts, values, numbers = leaves
    nodes, _, _ = branches
    offsets, keys, level, next_level, totals = scratch
    for top in range(0, len(features), LANES):
        rows = LANES if top + LANES < len(features) else len(features) - top
        for lane in range(LANES):
            offsets[lane] = (top + lane * (lane < rows)) * features.shape[1]
        for at in range(len(columns)):
            bits = gather(features, columns[at], offsets, 0)
            nan_key, zero_key, zero = filled(nan_keys[at]), filled(zero_keys[at]), filled(zeros[at])
            store(keys, at, keys_of(bits, nan_key, zero_key, zero) ^ LOWEST_KEY)
        for output in range(sums.shape[1]):
            total, end = filled(0.0), tree_starts[output + 1]
            for first in range(tree_starts[output], end, _GROUP):
                size, levels = uint64(_GROUP if first + _GROUP < end else end - first), 0
                for each in range(size):
                    tree = trees[uint64(first) + each]
                    level[each] = tree.root << _NODE | each << _TREE | uint64((1 << rows) - 1)
                    levels = tree.depth if tree.depth > levels else levels
                while levels:
                    kept = moved = uint64(0)
                    for each in range(size):
                        prefetch(nodes, level[each + _NODES_AHEAD] >> _NODE)
                        prefetch(keys, nodes[level[each + _KEYS_AHEAD] >> _NODE].channel * LANES)
                        bundle = level[each]
                        node = nodes[bundle >> _NODE]
                        right = bundle & above(load(keys, node.channel), node.bound)
                        moved |= node.left
                        bundle += node.left << _NODE
                        # Each half is written, and kept if it has rows: that needs no branch.
                        next_level[kept] = left = bundle ^ right
                        kept += uint64(np.uint16(left) != 0)
                        next_level[kept] = (bundle >> _TREE << _TREE | right) + (_ONE << _NODE)
                        kept += uint64(right != uint64(0))
                    level, next_level, size = next_level, level, kept
                    levels = levels - 1 if moved else 0
                for each in range(size):
                    prefetch(nodes, level[each + _NODES_AHEAD] >> _NODE)
                    prefetch(values, nodes[level[each + _KEYS_AHEAD] >> _NODE].bound)
                    bundle = level[each]
                    slot = nodes[bundle >> _NODE].bound
                    total = where(bundle, total + values[slot], total)
                    column = trees[first + np.uint16(bundle >> _TREE)].column
                    if column >= 0:
                        lanes = np.int64(np.uint16(bundle))
                        while lanes:
                            reported[top + count((lanes - 1) & ~lanes), column] = numbers[slot]
                            lanes &= lanes - 1
            store(totals, 0, total)
            for lane in range(rows):
                sums[top + lane, output] = totals[lane]
