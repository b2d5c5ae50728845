"""When a challenger is due, and its training on the newest mature labels."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from learners.batch import MAX_WEIGHT
from learners.classifiers.folder import CLASSES_FILE
from learners.classifiers.scorers import Scorers
from learners.features import FeatureSet
from learners.retraining.examples import Block, ExampleReader

FILE = "challenger.txt"
MOST_ROWS, _MOST_BYTES = 100_000, 128 << 20
LABELS_READ = 4 * MOST_ROWS
"""By all partitions together. The newest of them may not be mature yet."""
_FEWEST_ROWS, _FEWEST_OF_A_CLASS = 500, 10
_SHORTEST, _LONGEST, _GROWTH = 1000, 8000, 1 / 4
"""Between two trainings, in labels: a share of all so far, within these bounds."""
_ROUNDS, _MOST_TREES = 120, 600
_RECIPE = {"num_leaves": 50, "learning_rate": 0.1, "lambda_l2": 1.0, "num_threads": 1}
_HALF_LIFE, _LEAST_WEIGHT = 0.4, 0.05
"""An event's weight halves with each such share of the rows that is newer, down to a floor."""


class Request(NamedTuple):
    """What a challenger must fit."""

    features: FeatureSet
    class_names: Sequence[str]
    fewest_rows: int

    @classmethod
    def beside(cls, scorers: Scorers, class_names: Sequence[str]) -> "Request":
        """It takes over its predecessor's weight, so it must not know far less, as it would soon
        after a warm start."""
        text = scorers.challenger.files[FILE] if scorers.challenger else b""
        rows = int(root[1]) if (root := re.search(rb"\ninternal_count=(\d+)", text)) else 0
        return cls(scorers.deployed.features, class_names, max(rows // 4, _FEWEST_ROWS))


def is_due(labels: int, trained_at: int) -> bool:
    """Both count the labelled events that have ever been kept."""
    return labels - trained_at >= min(max(_GROWTH * trained_at, _SHORTEST), _LONGEST)


def newest_blocks(readers: Sequence[ExampleReader]) -> list[Block]:
    """Of all partitions' mature examples, as many as a training takes. They are a copy."""
    parts = [one.final[one.is_mature] for one in readers]
    order = (examples := np.concatenate(parts))["decided"].argsort(kind="stable")[::-1][:MOST_ROWS]
    chosen = np.zeros(len(examples), bool)
    chosen[order[examples["features_size"][order].cumsum() <= _MOST_BYTES]] = True
    own = np.split(chosen, np.cumsum([*map(len, parts)])[:-1])
    return [
        block
        for reader, part, taken in zip(readers, parts, own, strict=True)
        for block in reader.blocks(part[taken])
    ]


def train_challenger(blocks: list[Block], request: Request) -> dict[str, bytes] | None:
    """The files of a models folder. None if the labels are too few, or tell nothing."""
    from scipy import sparse

    from learners.classifiers import training

    features, class_names, fewest_rows = request
    if sum(len(block.examples) for block in blocks) < fewest_rows:
        return None
    examples = np.concatenate([block.examples for block in blocks])
    if np.count_nonzero(np.bincount(examples["label"]) >= _FEWEST_OF_A_CLASS) < 2:
        return None
    newer = 1 - examples["decided"].argsort(kind="stable").argsort() / len(examples)
    recency = np.maximum(0.5 ** (newer / _HALF_LIFE), _LEAST_WEIGHT)
    rows = sparse.vstack([sparse.csr_matrix(block.features(features)) for block in blocks], "csr")
    weights = np.minimum(examples["weight"], MAX_WEIGHT) * recency
    table = training.Examples(
        rows, examples["label"], class_names, features.names, features.categories, weights
    )
    rounds = max(min(_ROUNDS, _MOST_TREES // len(class_names)), 1)
    text = training.train_model(table, _RECIPE, rounds)
    if not training.has_splits(text):
        return None
    return {FILE: text.strip().encode() + b"\n", CLASSES_FILE: training.class_file(class_names)}
