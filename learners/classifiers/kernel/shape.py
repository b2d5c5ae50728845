"""How trees branch, worked out a level at a time for all of them together."""

from typing import NamedTuple

import numpy as np

from learners.arrays import Ints
from learners.classifiers.trees import Trees, starts


class Shape(NamedTuple):
    """The order and depth of the trees' splits."""

    children: Ints
    """As `Trees.children`, but with splits numbered through all trees."""
    leftmost: Ints
    """[split, side]: the leaf that is reached by going left from there on."""
    ranks: Ints
    """By split, its place in a depth-first order of its tree's splits."""
    depths: Ints
    """By tree."""


def tree_shape(trees: Trees) -> Shape:
    tree, first = trees.tree_of_split, starts(trees.leaf_counts - 1)
    children = np.where(trees.children < 0, trees.children, trees.children + first[tree, None])
    depths = np.zeros(len(trees.leaf_counts), np.int64)
    # For each level: the splits that have a split as a child, on which side, and that child.
    links, level = [], first[:-1][trees.leaf_counts > 1]
    while len(level):
        depths[tree[level]] += 1
        parents, sides = np.nonzero(children[level] >= 0)
        parents = level[parents]
        level = children[parents, sides]
        links.append((parents, sides, level))
    leftmost, splits_below = ~children, np.zeros_like(children)
    for parents, sides, level in reversed(links):
        leftmost[parents, sides] = leftmost[level, 0]
        splits_below[parents, sides] = 1 + splits_below[level, 0] + splits_below[level, 1]
    ranks = np.zeros(len(tree), np.int64)
    for parents, sides, level in links:
        ranks[level] = ranks[parents] + 1 + sides * splits_below[parents, 0]
    return Shape(children, leftmost, ranks, depths)
