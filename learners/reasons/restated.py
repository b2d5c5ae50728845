"""Another library's model as a LightGBM text, so that LightGBM's TreeSHAP can split its score.

TreeSHAP asks only which way the event goes at each split, and how much data went each way. So the
text is made for one event: its thresholds send a row of zeros where the real ones send the event.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from learners.arrays import Array
from learners.classifiers.model_file import ModelFile
from learners.classifiers.plain import goes_left
from learners.classifiers.trees import starts

_ROWS = 2**30
"""LightGBM counts rows in 32 bits, so each tree's weights are scaled to about this sum."""


class RestatedModel:
    """All lines of that text but the thresholds."""

    def __init__(self, file: ModelFile) -> None:
        self._trees, self._outputs = file.trees, file.outputs
        self._first_splits, first_leaves = (starts(file.trees.leaf_counts - n) for n in (1, 0))
        assert file.leaf_weights is not None
        self._blocks = []
        for tree, count in enumerate(file.trees.leaf_counts.tolist()):
            splits, leaves = (
                slice(*first[tree : tree + 2]) for first in (self._first_splits, first_leaves)
            )
            weights, children = file.leaf_weights[leaves], file.trees.children[splits]
            counts = (1 + weights / (weights.sum() or 1) * _ROWS).astype(int).tolist()
            # Leaves are at the end and backwards, where a child's number finds them.
            below = [0] * (count - 1) + counts[::-1]
            for split, (left, right) in reversed([*enumerate(children.tolist())]):
                below[split] = below[left] + below[right]
            lines: dict[str, Iterable[object]] = {
                "num_leaves": [count],
                "num_cat": [0],
                "split_feature": file.trees.columns[splits].tolist(),
                "decision_type": [0] * (count - 1),
                "left_child": children[:, 0].tolist(),
                "right_child": children[:, 1].tolist(),
                "leaf_value": file.trees.leaf_values[leaves].tolist(),
                "leaf_count": counts,
                "internal_count": below[: count - 1],
            }
            self._blocks.append(f"\nTree={tree}\n" + _text(lines))

    def text_for(self, row: Array) -> str:
        trees, first = self._trees, self._first_splits.tolist()
        left = goes_left(trees, np.arange(len(trees.columns)), row[trees.columns])
        thresholds = np.where(left, 1, -1).tolist()
        header: dict[str, Iterable[object]] = {
            "num_class": [self._outputs],
            "num_tree_per_iteration": [self._outputs],
            "label_index": [0],
            "max_feature_idx": [len(row) - 1],
            "feature_names": [f"Column_{column}" for column in range(len(row))],
            "feature_infos": ["none"] * len(row),
        }
        blocks = (
            block + _text({"threshold": thresholds[first[tree] : first[tree + 1]]})
            for tree, block in enumerate(self._blocks)
        )
        lines = ["tree\n", _text(header), *blocks]
        return "".join([*lines, "\nend of trees\n\npandas_categorical:null\n"])


def _text(lines: Mapping[str, Iterable[object]]) -> str:
    return "".join(f"{name}={' '.join(map(str, values))}\n" for name, values in lines.items())
