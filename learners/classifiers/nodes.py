"""Trees as XGBoost and CatBoost describe them, checked and renumbered into `Trees`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Bools, Floats, Ints
from learners.classifiers.trees import CATEGORICAL, DEFAULT_LEFT, PLAIN, DamageError, Trees, starts

MOST_FEATURES, MOST_CLASSES, MOST_NODES = 100_000, 1000, 20_000_000
_MOST_CODES, _MOST_WORDS = 2**24, 2**26


class LimitError(Exception):
    """A model is sound, but of a kind or size that cannot be used."""


class Nodes(NamedTuple):
    """One tree's splits and leaves, with its root first. Nodes that nothing leads to are unused."""

    children: Ints
    """[node, side]. A leaf's left one is negative."""
    columns: Ints
    thresholds: Floats
    """The greatest value that goes left, or the number of the set of categories that do."""
    categorical: Bools
    missing_left: Bools
    values: Floats
    weights: Floats


def require(sound: object, problem: str) -> None:
    if not sound:
        raise DamageError(problem)


def check_size(count: int, most: int, what: str) -> None:
    if count > most:
        raise LimitError(f"it has over {most:,} {what}")


def rounding_to_at_most(bounds: Array) -> Floats:
    """The greatest float64 that rounds to each float32. Both libraries round their input."""
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        bounds = bounds.astype(np.float32)
        halfway = (bounds.astype(float) + np.nextafter(bounds, np.inf)) / 2
        rounds_down = halfway.astype(np.float32) == bounds
        return np.asarray(np.where(rounds_down, halfway, np.nextafter(halfway, -np.inf)))


def assembled(
    parts: Sequence[Nodes], sets: Sequence[Ints], width: int, intercepts: Floats
) -> tuple[Trees, Floats]:
    """With the leaves' weights. Leaves keep their order, and the first trees add the intercepts."""
    require(parts, "it has no trees")
    sizes = np.array([len(part.values) for part in parts])
    check_size(sizes.sum(), MOST_NODES, "nodes")
    nodes, first = Nodes(*map(np.concatenate, zip(*parts, strict=True))), starts(sizes)[:-1]
    require(sizes.all(), "a tree has no nodes")
    tree = np.repeat(np.arange(len(parts)), sizes)
    is_split, children = nodes.children[:, 0] >= 0, nodes.children + first[tree, None]
    inside = (nodes.children > 0) & (nodes.children < sizes[tree, None])
    reached = _from_the_roots(first, children, is_split, inside)
    splits, leaves = reached[is_split[reached]], np.sort(reached[~is_split[reached]])
    splits = splits[np.argsort(tree[splits], kind="stable")]
    counts, numbers = np.bincount(tree[leaves]), np.zeros(len(tree), np.int64)
    numbers[splits] = np.arange(len(splits)) - starts(counts - 1)[tree[splits]]
    numbers[leaves] = ~(np.arange(len(leaves)) - starts(counts)[tree[leaves]])
    set_starts, set_words = _bit_sets(sets)
    kinds = CATEGORICAL * nodes.categorical + DEFAULT_LEFT * nodes.missing_left + (PLAIN << 2)
    trees = Trees(
        leaf_counts=counts,
        leaf_values=nodes.values[leaves] + np.pad(intercepts, (0, len(parts)))[tree[leaves]],
        columns=nodes.columns[splits],
        thresholds=nodes.thresholds[splits],
        decision_types=kinds[splits],
        children=numbers[children[splits]],
        set_starts=set_starts,
        set_words=set_words,
        linear=False,
    )
    require((abs(trees.leaf_values) < 1e39).all(), "a leaf's value is not finite")
    require(((trees.columns >= 0) & (trees.columns < width)).all(), "a split has no such feature")
    require(not np.isnan(trees.thresholds).any(), "a split has no threshold")
    return trees, np.nan_to_num(nodes.weights[leaves]).clip(0, 1e39)


def _from_the_roots(roots: Ints, children: Ints, is_split: Bools, inside: Bools) -> Ints:
    """The nodes that are in use, a level after the other."""
    levels, seen = [roots], np.zeros(len(children), bool)
    while len(splits := levels[-1][is_split[levels[-1]]]):
        require(inside[splits].all(), "a split leads out of its tree")
        levels.append(level := children[splits].ravel())
        require(len(np.unique(level[~seen[level]])) == len(level), "a node has two parents")
        seen[level] = True
    return np.concatenate(levels)


def _bit_sets(sets: Sequence[Ints]) -> tuple[Ints, Array]:
    codes = np.concatenate([np.zeros(0, np.int64), *sets])
    require(((codes >= 0) & (codes < _MOST_CODES)).all(), "a category's code is out of range")
    first = starts(np.array([one.max(initial=0) // 32 + 1 for one in sets], np.int64))
    check_size(32 * first[-1], 32 * _MOST_WORDS, "bits in its sets of categories")
    words = np.zeros(first[-1], np.uint32)
    places = np.repeat(first[:-1], [len(one) for one in sets]) + codes // 32
    np.bitwise_or.at(words, places, (1 << codes % 32).astype(np.uint32))
    return first, words
