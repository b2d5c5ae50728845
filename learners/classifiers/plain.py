"""Scoring in plain NumPy, which does for other libraries' models what LightGBM does for its own."""

import numpy as np

from learners.arrays import Array, Bools, Floats, Ints
from learners.classifiers.model import Outputs
from learners.classifiers.model_file import ModelFile
from learners.classifiers.trees import DEFAULT_LEFT, Trees, starts
from learners.problem import LeafLayout

_MOST_PATHS = 1 << 20
"""Followed at once."""


class PlainModel:
    """A `Model` of boosted trees with `PLAIN` splits. It fills in the scores at `place`."""

    def __init__(
        self, file: ModelFile, columns: Ints, place: int, leaves: LeafLayout | None
    ) -> None:
        self._trees, self._outputs, self._slope = file.trees, file.outputs, file.sigmoid
        self._columns, self.place = columns, place
        self.has_leaves = leaves is not None and leaves.model == place

    def score(self, features: Array, out: Outputs) -> None:
        trees = self._trees
        step = max(1, _MOST_PATHS // len(trees.leaf_counts))
        for part in (slice(first, first + step) for first in range(0, len(features), step)):
            leaves = _leaves(trees, features[part].take(self._columns, axis=1))
            values = trees.leaf_values[leaves + starts(trees.leaf_counts)[:-1]]
            # Running sums, since the order of a plain sum depends on the shape.
            raw = values.reshape(len(values), -1, self._outputs).cumsum(axis=1)[:, -1]
            out.scores[part, self.place] = probabilities(raw, self._slope)
            if self.has_leaves:
                out.leaves[part] = leaves[:, : out.leaves.shape[1]]


def probabilities(outputs: Floats, slope: float) -> Floats:
    """[row, class], from [row, output] and a `ModelFile.sigmoid`."""
    if outputs.shape[1] == 1:
        outputs = np.column_stack([-outputs, outputs])
    logs = -np.logaddexp(0, -slope * outputs) if slope else outputs
    chances = np.exp(logs - logs.max(axis=1, keepdims=True))
    return np.asarray(chances / chances.cumsum(axis=1)[:, -1:])


def goes_left(trees: Trees, splits: Ints, values: Array) -> Bools:
    """For each of these splits, and a value of its feature."""
    kinds, thresholds = trees.decision_types[splits], trees.thresholds[splits]
    left, categorical = values <= thresholds, np.flatnonzero(trees.categorical[splits])
    sets, codes = thresholds[categorical].astype(np.int64), values[categorical]
    first, end = trees.set_starts[sets], trees.set_starts[sets + 1]
    known = (codes > -1) & (codes < 32 * (end - first))
    codes = np.where(known, codes, 0).astype(np.int64)
    left[categorical] = known & (trees.set_words[first + codes // 32] >> codes % 32 & 1 > 0)
    return np.where(np.isnan(values), kinds & DEFAULT_LEFT > 0, left)


def _leaves(trees: Trees, rows: Array) -> Ints:
    """[row, tree]."""
    nodes = np.tile(np.where(trees.leaf_counts > 1, 0, -1), (len(rows), 1))
    first, (row, tree) = starts(trees.leaf_counts - 1), np.nonzero(nodes >= 0)
    while len(row):
        splits = first[tree] + nodes[row, tree]
        left = goes_left(trees, splits, rows[row, trees.columns[splits]])
        nodes[row, tree] = children = trees.children[splits, 1 - left]
        row, tree = row[children >= 0], tree[children >= 0]
    return ~nodes
