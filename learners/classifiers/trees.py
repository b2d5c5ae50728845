"""A model's trees as checked flat arrays, in LightGBM's terms, and how its text gives them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from learners.arrays import Array, Bools, Floats, Floats32, Ints

Fields = dict[bytes, bytes]
"""The `name=value` lines of one tree."""

SCORING_FIELDS = frozenset(
    b"""num_leaves num_cat split_feature threshold decision_type left_child right_child leaf_value
    cat_boundaries cat_threshold is_linear leaf_const num_features leaf_features leaf_coeff
    """.split()
)
COUNT_FIELDS = frozenset((b"leaf_count", b"internal_count"))
CATEGORICAL, DEFAULT_LEFT = 1, 2
"""The low bits of a decision type. The next two say what is missing, and takes the default side."""
NEVER_MISSING, ZERO_IS_MISSING, NAN_IS_MISSING, PLAIN = range(4)
"""The first three are LightGBM's, which reads anything up to `ZERO` as zero, and sends a missing
category right. In the last, NaN is missing, as a number or a category, and nothing else is odd."""
ZERO = float(np.float32(1e-35))


class DamageError(Exception):
    """What is wrong with a model's file."""


@dataclass(frozen=True)
class Trees:
    """A model's trees. Splits and leaves are numbered through all trees, in the file's order."""

    leaf_counts: Ints
    leaf_values: Floats
    columns: Ints
    thresholds: Floats
    """For a categorical split, the number of its set in `set_starts`."""
    decision_types: Ints
    children: Ints
    """[split, side], within the tree: a split's number, or the complement of a leaf's."""
    set_starts: Ints
    set_words: Array
    """The categories that go left, as bits of 32-bit words."""
    linear: bool

    @cached_property
    def tree_of_split(self) -> Ints:
        return np.repeat(np.arange(len(self.leaf_counts)), self.leaf_counts - 1)

    @cached_property
    def categorical(self) -> Bools:
        return np.asarray(self.decision_types & CATEGORICAL > 0)


def starts(counts: Array) -> Ints:
    """Where each of consecutive runs of these lengths begins, and where the last one ends."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])


def floor32(thresholds: Floats) -> Floats32:
    """A float32 is at most a threshold exactly if it is at most the threshold rounded down."""
    with np.errstate(over="ignore", under="ignore"):
        nearest = thresholds.astype(np.float32)
        return np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)


def parse_trees(fields: list[Fields], width: int) -> Trees:
    """Checks every number that indexes memory, since neither LightGBM nor the kernels do."""
    once = np.ones(len(fields), np.int64)
    leaves = _integers(fields, b"num_leaves", once, 1, 2**20)
    sets = _integers(fields, b"num_cat", once, 0, 2**20)
    splits = leaves - 1
    sides = [
        _integers(fields, name, splits, -(2**20), 2**20) for name in (b"left_child", b"right_child")
    ]
    set_starts, set_words = _category_sets(fields, sets)
    trees = Trees(
        leaf_counts=leaves,
        leaf_values=_finite(fields, b"leaf_value", leaves),
        columns=_integers(fields, b"split_feature", splits, 0, width - 1),
        thresholds=_numbers(fields, b"threshold", splits, pa.float64()),
        decision_types=_integers(fields, b"decision_type", splits, 0, 11),
        children=np.column_stack(sides),
        set_starts=set_starts,
        set_words=set_words,
        linear=_check_linear_leaves(fields, leaves, width),
    )
    _require(not np.isnan(trees.thresholds).any(), b"threshold")
    _check_branches(trees)
    categorical = trees.categorical
    local, tree = trees.thresholds[categorical], trees.tree_of_split[categorical]
    _require(((local >= 0) & (local < sets[tree]) & (local == local.round())).all(), b"threshold")
    trees.thresholds[categorical] += starts(sets)[tree]
    return trees


def count_lines(fields: list[Fields], trees: Trees) -> list[str]:
    """By tree, its checked lines of `COUNT_FIELDS`. A tree that is one leaf needs none."""
    leaves = trees.leaf_counts[trees.leaf_counts > 1]
    fields = [own if n > 1 else {} for own, n in zip(fields, trees.leaf_counts, strict=True)]
    branching = [own for own, n in zip(fields, trees.leaf_counts, strict=True) if n > 1]
    _integers(branching, b"leaf_count", leaves, 0, 2**31 - 1)
    _integers(branching, b"internal_count", leaves - 1, 1, 2**31 - 1)
    return [b"\n".join(map(b"=".join, own.items())).decode() or "leaf_count=1" for own in fields]


def _check_branches(trees: Trees) -> None:
    """A child comes after its parent, and everything but the root has exactly one parent."""
    tree = trees.tree_of_split
    splits = (trees.leaf_counts - 1)[tree, None]
    first = starts(trees.leaf_counts - 1)[tree, None]
    own = np.arange(len(tree))[:, None] - first
    children = trees.children
    inside = (children < splits) & (~children <= splits) & ((children < 0) | (children > own))
    _require(inside.all(), b"left_child or right_child")
    places = 2 * first + splits + children + (children < 0)
    _require(np.bincount(places.ravel()).max(initial=0) <= 1, b"left_child or right_child")


def _category_sets(fields: list[Fields], sets: Ints) -> tuple[Ints, Array]:
    fields = [fields[tree] for tree in np.flatnonzero(sets)]
    counts = sets[sets > 0] + 1
    bounds = _integers(fields, b"cat_boundaries", counts, 0, 2**31 - 1)
    edges = starts(counts)
    sizes = np.delete(np.diff(bounds), edges[1:-1] - 1)
    _require((sizes >= 0).all() and not bounds[edges[:-1]].any(), b"cat_boundaries")
    return starts(sizes), _numbers(fields, b"cat_threshold", bounds[edges[1:] - 1], pa.uint32())


def _check_linear_leaves(fields: list[Fields], leaves: Ints, width: int) -> bool:
    linear = [tree for tree, lines in enumerate(fields) if lines.get(b"is_linear", b"0") != b"0"]
    if linear:
        fields, leaves = [fields[tree] for tree in linear], leaves[linear]
        _integers(fields, b"is_linear", np.ones_like(leaves), 1, 1)
        _finite(fields, b"leaf_const", leaves)
        terms = _integers(fields, b"num_features", leaves, 0, width)
        terms = np.add.reduceat(terms, starts(leaves)[:-1])
        _integers(fields, b"leaf_features", terms, 0, width - 1)
        _finite(fields, b"leaf_coeff", terms)
    return bool(linear)


def _integers(fields: list[Fields], name: bytes, counts: Ints, least: int, most: int) -> Ints:
    values = _numbers(fields, name, counts, pa.int64())
    _require(((values >= least) & (values <= most)).all(), name)
    return values


def _finite(fields: list[Fields], name: bytes, counts: Ints) -> Floats:
    values = _numbers(fields, name, counts, pa.float64())
    _require(np.isfinite(values).all(), name)
    return values


def _numbers(fields: list[Fields], name: bytes, counts: Ints, kind: pa.DataType) -> Array:
    """One line of every tree, joined. Arrow reads numbers several times faster than NumPy."""
    lines = pa.array([tree.get(name, b"").strip() or None for tree in fields], pa.large_binary())
    try:
        words = pc.ascii_split_whitespace(lines.cast(pa.large_string()))
        values = np.array(words.flatten().cast(kind))
    except pa.ArrowInvalid:
        raise DamageError(f"a {name.decode()} line holds something that is no number") from None
    _require(np.array_equal(np.diff(words.offsets), counts), name)
    return values


def _require(sound: bool | np.bool_, name: bytes) -> None:
    if not sound:
        raise DamageError(f"a {name.decode()} line does not fit its tree")
