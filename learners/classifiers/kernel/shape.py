"""How trees branch, worked out a level at a time for all of them together."""

from typing import NamedTuple

import numpy as np

from learners.arrays import Ints
from learners.classifiers.trees import Trees, starts


class Shape(NamedTuple):
    """The order and depth of the trees' splits."""

    children: Ints
    """As `Trees.children`, but with splits numbered through all trees."""
    slots: Ints
    """[split, side], within the tree. The root has slot 0. A split hands its own on to the left,
    and split n opens slot n + 1 on its right, so each leaf ends up with a slot of its own."""
    ranks: Ints
    """By split, its place in a depth-first order of its tree's splits. The side with more splits
    comes first, since most rows go there."""
    depths: Ints
    """By tree."""


def tree_shape(trees: Trees) -> Shape:
    tree, first = trees.tree_of_split, starts(trees.leaf_counts - 1)
    children = np.where(trees.children < 0, trees.children, trees.children + first[tree, None])
    depths = np.zeros(len(trees.leaf_counts), np.int64)
    # For each level: the sides that have a split as a child, as 2 * parent + side, and that child.
    links, level = [], first[:-1][trees.leaf_counts > 1]
    while len(level):
        depths[tree[level]] += 1
        found = np.flatnonzero(children.take(level, axis=0) >= 0)
        sides = 2 * level[found >> 1] + (found & 1)
        level = children.take(sides)
        links.append((sides, level))
    below = np.zeros(children.size, np.int64)
    for sides, level in reversed(links):
        below[sides] = 1 + below[2 * level] + below[2 * level + 1]
    ranks, slots = np.zeros(len(tree), np.int64), np.zeros(children.size, np.int64)
    slots[1::2] = np.arange(len(tree)) - first[tree] + 1
    for sides, level in links:
        other = below[sides ^ 1]
        ranks[level] = ranks[sides >> 1] + 1 + other * (other + (sides & 1) > below[sides])
        slots[2 * level] = slots[sides]
    return Shape(children, slots.reshape(-1, 2), ranks, depths)
