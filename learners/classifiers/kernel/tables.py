"""Models as the flat tables that the kernels read.

A *channel* is a column together with one rule for its missing values. A row's value in a channel
becomes an integer *key* that sorts as the float does, with missing values at the end to which they
are sent. Every numerical split is then the same test: left if key <= bound.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Floats, Floats32, Ints
from learners.classifiers.kernel.ranks import Edges, rank_thresholds
from learners.classifiers.kernel.shape import Shape, tree_shape
from learners.classifiers.model_file import ModelFile
from learners.classifiers.trees import (
    NEVER_MISSING,
    PLAIN,
    ZERO,
    ZERO_IS_MISSING,
    Trees,
    floor32,
    starts,
)

LOWEST_KEY, HIGHEST_KEY = -(2**31), 2**31 - 1
NODE = np.dtype([("key", np.uint16), ("left", np.uint16), ("bound", np.int32)], align=True)
"""A split: its channel plus 1, the distance to its left child, which the right one follows, and its
bound or set. A leaf has key 0, which exceeds no bound, distance 0, and its number as the bound."""
MOST_CHANNELS, MOST_LEAVES = 2**16 - 1, 2**15
"""What fits the fields of a node."""
MOST_CATEGORIES = 2**24
"""Float32 holds every code below it."""
_RULES = 8
LOOK_AHEAD = 64
"""`Splits.tests` and `targets` run on this far, so that reading ahead needs no check."""


class TooWideError(Exception):
    """The models have more channels than a node can name."""


class Channels(NamedTuple):
    """By channel, its column and the keys of its missing values."""

    columns: Array
    nan_keys: Array
    zero_keys: Array
    zeros: Floats32
    """Anything up to this size is read as zero."""
    numerical: int
    """This many come first. In the others, the key is the category."""


class Branches(NamedTuple):
    """The trees as `walk` follows them."""

    roots: Array
    nodes: Array
    set_starts: Array
    set_words: Array


class Splits(NamedTuple):
    """The trees as `blocks` follows them. Tests that several splits share are listed once."""

    bound_starts: Array
    bounds: Array
    """By channel: a test of key <= bound or, for categories, of key == bound."""
    member_starts: Array
    members: Array
    """By set: the tests of which any must hold. Sets are tests too, numbered after the bounds."""
    tests: Array
    """By split, the test that sends a row left."""
    targets: Array
    """By split, the leftmost leaf of its left side, and 16 bits up, that of its right side."""
    most_leaves: int


class Leaves(NamedTuple):
    """The values of all leaves, and where each tree's begin."""

    starts: Array
    values: Floats
    outputs: Array
    """By tree, the sum that it adds to."""


class Tables(NamedTuple):
    """All that the two kernels read of the models."""

    channels: Channels
    branches: Branches
    splits: Splits
    leaves: Leaves
    steps: int
    """The sum of the trees' depths."""


class Sums(NamedTuple):
    """What a kernel writes: raw scores, and the leaves of the trees from `first_tree` on."""

    raw: Floats
    """[row, output], zero at the start."""
    leaves: Array
    first_tree: int


def build_tables(
    models: Sequence[ModelFile], columns: Sequence[Ints]
) -> tuple[Tables, Tables, Edges]:
    """The tables for float32 rows, and those for the ranks of float64 rows among the edges."""
    trees = _joined(models, columns)
    channels, channel = _channels(trees)
    if len(channels.columns) > MOST_CHANNELS:
        raise TooWideError
    numerical = ~trees.categorical
    thresholds = trees.thresholds[numerical]
    edges, ranks = rank_thresholds(channel[numerical], thresholds, channels.numerical)
    bound = np.where(numerical, 0, trees.thresholds).astype(np.int32)
    bound[numerical] = _keys(ranks.astype(np.float32))
    first_outputs = starts(np.array([model.outputs for model in models]))
    outputs = [
        first + np.arange(len(model.trees.leaf_counts)) % model.outputs
        for first, model in zip(first_outputs, models, strict=False)
    ]
    shape = tree_shape(trees)
    ranked = Tables(
        channels._replace(columns=np.arange(len(channels.columns), dtype=np.uint32)),
        _branches(trees, shape, channel, bound),
        _splits(trees, shape, channel, bound, channels),
        Leaves(starts(trees.leaf_counts), trees.leaf_values, np.concatenate(outputs)),
        int(shape.depths.sum()),
    )
    bound[numerical], bounds = _keys(floor32(thresholds)), ranked.splits.bounds.copy()
    bounds[: len(edges.values)] = _keys(floor32(edges.values))
    direct = ranked._replace(
        channels=channels,
        branches=_branches(trees, shape, channel, bound),
        splits=ranked.splits._replace(bounds=bounds),
    )
    return direct, ranked, edges


def _keys(values: Floats32) -> Array:
    bits = (values + np.float32(0)).view(np.int32)  # The sum turns -0 into 0.
    return np.where(bits < 0, bits ^ HIGHEST_KEY, bits)


def _joined(models: Sequence[ModelFile], columns: Sequence[Ints]) -> Trees:
    parts = [model.trees for model in models]
    first_sets = starts(np.array([len(part.set_starts) - 1 for part in parts]))
    thresholds = [
        part.thresholds + first * part.categorical
        for part, first in zip(parts, first_sets, strict=False)
    ]
    return Trees(
        leaf_counts=np.concatenate([part.leaf_counts for part in parts]),
        leaf_values=np.concatenate([part.leaf_values for part in parts]),
        columns=np.concatenate([to[part.columns] for part, to in zip(parts, columns, strict=True)]),
        thresholds=np.concatenate(thresholds),
        decision_types=np.concatenate([part.decision_types for part in parts]),
        children=np.concatenate([part.children for part in parts]),
        set_starts=starts(np.concatenate([np.diff(part.set_starts) for part in parts])),
        set_words=np.concatenate([part.set_words for part in parts]),
        linear=False,
    )


def _channels(trees: Trees) -> tuple[Channels, Ints]:
    """Also returns each split's channel."""
    missing = trees.decision_types >> 2
    has_default = np.where(trees.categorical, missing == PLAIN, missing != NEVER_MISSING)
    rule = np.where(has_default, trees.decision_types >> 1, 0)
    span = (trees.columns.max(initial=0) + 1) * _RULES
    codes = trees.columns * _RULES + rule + span * trees.categorical
    used = np.bincount(codes) > 0
    found = np.flatnonzero(used)
    missing, goes_left = np.divmod(found % _RULES, 2)
    end = np.where(goes_left, LOWEST_KEY, HIGHEST_KEY)
    channels = Channels(
        columns=(found % span // _RULES).astype(np.uint32),
        nan_keys=np.where((missing == NEVER_MISSING) & (found < span), 0, end).astype(np.int32),
        zero_keys=np.where(missing == ZERO_IS_MISSING, end, 0).astype(np.int32),
        zeros=np.where(missing == PLAIN, 0, ZERO).astype(np.float32),
        numerical=int((found < span).sum()),
    )
    return channels, (used.cumsum() - 1)[codes]


def _branches(trees: Trees, shape: Shape, channel: Ints, bound: Array) -> Branches:
    """Pairs of children lie in depth-first order, which keeps a path within few cache lines."""
    tree, first_leaf = trees.tree_of_split, starts(trees.leaf_counts)
    roots = starts(2 * trees.leaf_counts - 1)
    nodes = np.zeros(roots[-1], NODE)
    nodes["bound"][roots[:-1]] = first_leaf[:-1]
    lefts, places = roots[tree] + 1 + 2 * shape.ranks, roots[tree]
    for side, children in enumerate(shape.children.T):
        is_leaf = children < 0
        places[children[~is_leaf]] = lefts[~is_leaf] + side
        nodes["bound"][lefts[is_leaf] + side] = first_leaf[tree[is_leaf]] + ~children[is_leaf]
    nodes["key"][places] = channel + 1
    nodes["left"][places] = lefts - places
    nodes["bound"][places] = bound
    return Branches(
        roots=roots[:-1].astype(np.uint32),
        nodes=nodes,
        # One more set, of one word, which numerical splits may read in vain.
        set_starts=np.append(trees.set_starts, trees.set_starts[-1] + 1),
        set_words=np.append(trees.set_words, np.uint32(0)),
    )


def _splits(trees: Trees, shape: Shape, channel: Ints, bound: Array, channels: Channels) -> Splits:
    categorical = trees.categorical
    sets, categories = set_members(trees, bound[categorical])
    # Where missing values go left, their key is a member too.
    places = np.flatnonzero(channels.nan_keys[channel[categorical]] == LOWEST_KEY)
    before = sets.searchsorted(places)
    sets, categories = np.insert(sets, before, places), np.insert(categories, before, LOWEST_KEY)
    owners = np.concatenate([channel[~categorical], channel[categorical][sets]])
    keys = np.concatenate([bound[~categorical], categories])
    distinct, test = np.unique((owners << 32) + (keys - LOWEST_KEY), return_inverse=True)
    numerical, set_count = int((~categorical).sum()), int(categorical.sum())
    tests = np.empty(len(channel), np.uint32)
    tests[~categorical] = test[:numerical]
    tests[categorical] = len(distinct) + np.arange(set_count)
    targets = shape.leftmost[:, 0] | shape.leftmost[:, 1] << 16
    return Splits(
        bound_starts=starts(np.bincount(distinct >> 32, minlength=len(channels.columns))),
        bounds=(distinct % 2**32 + LOWEST_KEY).astype(np.int32),
        member_starts=starts(np.bincount(sets, minlength=set_count)),
        members=test[numerical:].astype(np.uint32),
        tests=np.pad(tests, (0, LOOK_AHEAD)),
        targets=np.pad(targets.astype(np.uint32), (0, LOOK_AHEAD)),
        most_leaves=int(trees.leaf_counts.max()),
    )


def set_members(trees: Trees, sets: Array) -> tuple[Ints, Ints]:
    """Pairs of a place in `sets` and a category in that set, in order."""
    sizes = np.diff(trees.set_starts)[sets]
    owner = np.repeat(np.arange(len(sets)), sizes)
    within = np.arange(len(owner)) - starts(sizes)[owner]
    words = trees.set_words[trees.set_starts[sets][owner] + within]
    filled = np.flatnonzero(words)
    bits = np.flatnonzero(np.unpackbits(words[filled].view(np.uint8), bitorder="little"))
    word = filled[bits // 32]
    return owner[word], within[word] * 32 + bits % 32
