"""Models as the flat tables that the kernels read.

A *channel* is a column together with one rule for its missing values. A row's value in a channel
becomes an integer *key* that sorts as the float does, with missing values at the end to which they
are sent. Every numerical split is then the same test: left if key <= bound.

Leaves are listed by their *slots*, as `Shape` numbers them. Each tree's slots, and the trees of
each output, are filled up to whole *quads* with ones that no row reaches or that add nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Floats, Floats32, Ints
from learners.classifiers.kernel.lanes import LANES
from learners.classifiers.kernel.memory import aligned_zeros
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
NODE = np.dtype([("channel", np.uint16), ("left", np.uint16), ("bound", np.uint32)], align=True)
"""A split: its channel, the distance to its left child, which the right one follows, and its bound
or set. A leaf has channel 0, whose key exceeds no bound, distance 0, and its slot as the bound.

Bounds and keys count from the lowest key here, since unsigned numbers compare in fewer steps."""
TREE = np.dtype(
    [(name, np.uint32) for name in ("root", "start")]
    + [(name, np.uint16) for name in ("quads", "depth")]
    + [("column", np.int32)],
    align=True,
)
"""Its first node and slot, its quads of slots, and its column among the reported leaves, or -1."""
MOST_CHANNELS, MOST_LEAVES = 2**16 - 1, 2**15
"""What fits the fields of a node."""
MOST_CATEGORIES = 2**24
"""Float32 holds every code below it."""
_RULES = 8
QUAD = 4
LOOK_AHEAD = 128
"""`Splits.tests` runs on this far, so that reading ahead needs no check."""
_NO_SPLITS = np.zeros(0, np.int64)
_IDLE_TREE = Trees(
    leaf_counts=np.ones(1, np.int64),
    leaf_values=np.zeros(1),
    columns=_NO_SPLITS,
    thresholds=np.zeros(0),
    decision_types=_NO_SPLITS,
    children=_NO_SPLITS.reshape(0, 2),
    set_starts=np.zeros(1, np.int64),
    set_words=np.zeros(0, np.uint32),
    linear=False,
)


class TooWideError(Exception):
    """The models have more channels than a node can name."""


class Channels(NamedTuple):
    """By channel, its column and the keys of its missing values.

    The first, and those that fill up the last vector, give every value the lowest key.
    """

    columns: Ints
    nan_keys: Array
    zero_keys: Array
    zeros: Array
    """The bits of the float32 size up to which a value is read as zero. Negative for categories."""
    numerical: int
    """This many come first. In the others, the key is the category."""


class Branches(NamedTuple):
    """The trees as `walk` and `bundles` follow them."""

    nodes: Array
    set_starts: Array
    set_words: Array


class Tests(NamedTuple):
    """What the splits ask of a row. A test that several share is listed once."""

    bound_starts: Array
    bounds: Array
    """By channel: a test of key <= bound or, for categories, of key == bound."""
    member_starts: Array
    members: Array
    """By set: the tests of which any must hold. Sets are tests too, numbered after the bounds.
    After them comes one that every row passes."""


class Splits(NamedTuple):
    """The trees as `blocks` follows them: by slot, the split that opens it."""

    tests: Array
    """The rows that fail it move to this slot."""
    sources: Array
    """The slot that they come from, in 16 bits. An item is a quad."""


class Leaves(NamedTuple):
    """What the trees add to each output."""

    trees: Array
    tree_starts: Ints
    """By output. Its trees are in the order of their file."""
    values: Floats
    numbers: Array
    """By slot, the leaf's value and its number in the file."""


class Tables(NamedTuple):
    """All that the kernels read of the models."""

    channels: Channels
    branches: Branches
    tests: Tests
    splits: Splits
    leaves: Leaves


def build_tables(
    models: Sequence[ModelFile], columns: Sequence[Ints], reported: range
) -> tuple[Tables, Tables, Edges]:
    """The tables for float32 rows, and those for the ranks of float64 rows among the edges.

    `reported` are the trees whose leaves are wanted, numbered through all models.
    """
    trees = _joined([*(model.trees for model in models), _IDLE_TREE], [*columns, _NO_SPLITS])
    channels, channel = _channels(trees)
    numerical, zeros = ~trees.categorical, channels.zeros.view(np.float32)
    edges, thresholds, ranks, edge = rank_thresholds(
        channel[numerical], trees.thresholds[numerical], channels.columns, zeros
    )
    tests, test = _tests(trees, channels, channel, edge)
    ranked_tests = tests._replace(bounds=tests.bounds.copy())
    tests.bounds[: len(ranks)] = _keys(floor32(thresholds))
    ranked_tests.bounds[: len(ranks)] = _keys(ranks.astype(np.float32))
    shape = tree_shape(trees)
    roots = starts(2 * trees.leaf_counts)[:-1] + 1  # Odd, so that no pair spans two cache lines.
    first_slots = starts(-(-trees.leaf_counts // QUAD) * QUAD)
    branches, places = _branches(trees, shape, channel, roots, first_slots)
    ranked_branches = branches._replace(nodes=aligned_zeros(len(branches.nodes), NODE))
    branches.nodes["bound"][places[numerical]] = (tests.bounds ^ LOWEST_KEY)[edge]
    ranked_branches.nodes.view(np.int64)[:] = branches.nodes.view(np.int64)
    ranked_branches.nodes["bound"][places[numerical]] = (ranked_tests.bounds ^ LOWEST_KEY)[edge]
    listed = np.zeros(len(roots), TREE)
    listed["root"], listed["depth"], listed["column"] = roots, shape.depths, -1
    listed["start"], listed["quads"] = first_slots[:-1], np.diff(first_slots) // QUAD
    listed["column"][reported] = range(len(reported))
    order, tree_starts = _by_output(models)
    leaves = Leaves(listed[order], tree_starts, *_by_slot(trees, shape, first_slots))
    always = len(tests.bounds) + len(tests.member_starts) - 1
    splits = _splits(trees, shape, test, always, first_slots)
    ranked_channels = channels._replace(columns=np.arange(len(channels.columns)))
    return (
        Tables(channels, branches, tests, splits, leaves),
        Tables(ranked_channels, ranked_branches, ranked_tests, splits, leaves),
        edges,
    )


def _keys(values: Floats32) -> Array:
    bits = (values + np.float32(0)).view(np.int32)  # The sum turns -0 into 0.
    return np.where(bits < 0, bits ^ HIGHEST_KEY, bits)


def _joined(parts: Sequence[Trees], columns: Sequence[Ints]) -> Trees:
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
    if len(found) > MOST_CHANNELS:
        raise TooWideError
    missing, goes_left = np.divmod(found % _RULES, 2)
    end = np.where(goes_left, LOWEST_KEY, HIGHEST_KEY)
    zeros = np.where(found < span, np.where(missing == PLAIN, 0, ZERO), -1)

    def padded(own: Array, filler: float, kind: type = np.int32) -> Array:
        return np.pad(own.astype(kind), (1, ~len(found) % LANES), constant_values=filler)

    channels = Channels(
        columns=padded(found % span // _RULES, 0, np.intp),
        nan_keys=padded(np.where((missing == NEVER_MISSING) & (found < span), 0, end), LOWEST_KEY),
        zero_keys=padded(np.where(missing == ZERO_IS_MISSING, end, 0), LOWEST_KEY),
        zeros=padded(zeros, np.inf, np.float32).view(np.int32),
        numerical=1 + int((found < span).sum()),
    )
    return channels, used.cumsum()[codes]


def _tests(trees: Trees, channels: Channels, channel: Ints, edge: Ints) -> tuple[Tests, Ints]:
    """Also returns each split's test. The first are the edges, whose bounds are left at zero."""
    categorical = trees.categorical
    sets, categories = set_members(trees, trees.thresholds[categorical].astype(np.int64))
    # Where missing values go left, their key is a member too.
    places = np.flatnonzero(channels.nan_keys[channel[categorical]] == LOWEST_KEY)
    before = sets.searchsorted(places)
    sets, categories = np.insert(sets, before, places), np.insert(categories, before, LOWEST_KEY)
    codes = (channel[categorical][sets] << 32) + (categories - LOWEST_KEY)
    distinct, member = np.unique(codes, return_inverse=True)
    edges, set_count = edge.max(initial=-1) + 1, int(categorical.sum())
    owners = np.concatenate([np.zeros(edges, np.int64), distinct >> 32])
    owners[edge] = channel[~categorical]
    test = np.empty(len(channel), np.int64)
    test[~categorical], test[categorical] = edge, len(owners) + np.arange(set_count)
    tests = Tests(
        bound_starts=starts(np.bincount(owners, minlength=len(channels.columns))),
        bounds=np.pad((distinct % 2**32 + LOWEST_KEY).astype(np.int32), (edges, 0)),
        member_starts=starts(np.bincount(sets, minlength=set_count)),
        members=(edges + member).astype(np.uint32),
    )
    return tests, test


def _branches(
    trees: Trees, shape: Shape, channel: Ints, roots: Ints, first_slots: Ints
) -> tuple[Branches, Ints]:
    """Also returns each split's node. Numerical ones still lack their bounds.

    Pairs of children lie in the order of `Shape.ranks`, which keeps a path within few cache lines.
    """
    tree, categorical = trees.tree_of_split, trees.categorical
    # One to spare, since `bundles` may look at the node after a leaf.
    nodes = aligned_zeros(2 * len(trees.leaf_values) + 1, NODE)
    lefts, places = roots[tree] + 1 + 2 * shape.ranks, roots[tree]
    nodes["bound"][roots] = first_slots[:-1]
    for side, children in enumerate(shape.children.T):
        is_split = children >= 0
        places[children[is_split]] = lefts[is_split] + side
        nodes["bound"][lefts + side] = first_slots[tree] + shape.slots[:, side]
    nodes["channel"][places] = channel
    nodes["left"][places] = lefts - places
    nodes["bound"][places[categorical]] = trees.thresholds[categorical]
    # One more set, of one word, which numerical splits may read in vain.
    set_starts = np.append(trees.set_starts, trees.set_starts[-1] + 1)
    return Branches(nodes, set_starts, np.append(trees.set_words, np.uint32(0))), places


def _splits(trees: Trees, shape: Shape, test: Ints, always: int, first_slots: Ints) -> Splits:
    """Where no split opens a slot, the rows of slot 0 take the test that all pass."""
    opened = first_slots[trees.tree_of_split] + shape.slots[:, 1]
    tests = aligned_zeros(first_slots[-1] + LOOK_AHEAD, np.uint32)
    sources = aligned_zeros(first_slots[-1], np.uint16)
    tests[:] = always
    tests[opened], sources[opened] = test, shape.slots[:, 0]
    return Splits(tests, sources.view(np.int64))


def _by_slot(trees: Trees, shape: Shape, first_slots: Ints) -> tuple[Floats, Array]:
    """The leaves' values and numbers."""
    first_leaves, sides = starts(trees.leaf_counts), np.flatnonzero(shape.children < 0)
    tree, number = trees.tree_of_split[sides >> 1], ~shape.children.take(sides)
    slots = first_slots[tree] + shape.slots.take(sides)
    values, numbers = aligned_zeros(first_slots[-1], float), np.zeros(first_slots[-1], np.uint16)
    values[first_slots[:-1]] = trees.leaf_values[first_leaves[:-1]]  # For trees of one leaf.
    values[slots], numbers[slots] = trees.leaf_values[first_leaves[tree] + number], number
    return values, numbers


def _by_output(models: Sequence[ModelFile]) -> tuple[Ints, Ints]:
    """The trees' order, and where each output's begin. The idle tree follows the models'."""
    first = starts(np.array([len(model.trees.leaf_counts) for model in models]))
    parts = [
        np.arange(first[place] + output, first[place + 1], model.outputs)
        for place, model in enumerate(models)
        for output in range(model.outputs)
    ]
    parts = [np.pad(part, (0, -len(part) % QUAD), constant_values=first[-1]) for part in parts]
    return np.concatenate(parts), starts(np.array([len(part) for part in parts]))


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
