"""The binary format that XGBoost wrote by default before 2.1, as the document of the later ones."""

from typing import Any

import numpy as np

from learners.classifiers.nodes import LimitError
from learners.classifiers.ubjson import ByteReader

# Each header is a C struct of this many 32-bit words, most of them reserved.
_LEARNER_WORDS, _BOOSTER_WORDS, _TREE_WORDS = 34, 40, 37
_LINKS = [(name, "<i4") for name in ("parent", "left", "right", "feature")]
_NODE = np.dtype([*_LINKS, ("value", "<f4")])
"""The top bit of `feature` says that missing values go left."""


def parse_binary(content: bytes) -> dict[str, Any]:
    reader = ByteReader(content.removeprefix(b"binf"))
    header = reader.array("<i4", _LEARNER_WORDS)
    _, features, classes, has_attributes, _, major, _, targets = header[:8].tolist()
    if not major:
        raise LimitError("it is from before XGBoost 1.0; load it with 1.7, and save it as JSON")
    objective, name = _text(reader), _text(reader)
    booster: dict[str, Any] = {"name": name}
    if name != "gblinear":
        count, parallel = reader.array("<i4", _BOOSTER_WORDS)[:2].tolist()
        booster["model"] = {
            "gbtree_model_param": {"num_parallel_tree": parallel},
            "trees": [_tree(reader) for _ in range(count)],
            "tree_info": reader.array("<i4", count).tolist(),
        }
    if name == "dart":
        booster["weight_drop"] = reader.array("<f4", _size(reader)).tolist()
    pairs = _size(reader) if has_attributes and "model" in booster else 0
    learner = {
        "attributes": {_text(reader): _text(reader) for _ in range(pairs)},
        "gradient_booster": booster,
        "learner_model_param": {
            "base_score": str(header.view("<f4")[0]),
            "num_class": classes,
            "num_feature": features,
            "num_target": targets,
        },
        "objective": {"name": objective},
    }
    return {"learner": learner, "version": [major]}


def _tree(reader: ByteReader) -> dict[str, Any]:
    count = int(reader.array("<i4", _TREE_WORDS)[1])
    nodes, statistics = reader.array(_NODE, count), reader.array("<f4", 4 * count)
    return {
        "left_children": nodes["left"].tolist(),
        "right_children": nodes["right"].tolist(),
        "split_indices": (nodes["feature"] & 2**31 - 1).tolist(),
        "default_left": (nodes["feature"] < 0).tolist(),
        "split_conditions": nodes["value"].tolist(),
        "sum_hessian": statistics[1::4].tolist(),
    }


def _size(reader: ByteReader) -> int:
    return int.from_bytes(reader.take(8), "little")


def _text(reader: ByteReader) -> str:
    return reader.take(_size(reader)).decode()
