"""The paper's three classifiers: a deep and a shallow boosted model, and a random forest."""

import json
import logging
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np

from learners.arrays import Array, Floats, Floats32
from learners.classifiers.folder import CLASSES_FILE
from learners.errors import LearnerError

_RECIPES: dict[str, tuple[int, dict[str, Any]]] = {
    "deep": (1000, {"num_leaves": 2048, "max_depth": 15, "min_data_in_leaf": 50}),
    "forest": (1000, {"boosting": "rf", "num_leaves": 10, "max_depth": 5, "min_data_in_leaf": 10}),
    "shallow": (500, {"num_leaves": 50, "max_depth": 10, "min_data_in_leaf": 20}),
}
_SHARED = {
    "learning_rate": 0.05,
    "feature_fraction": 0.5,
    "verbose": -1,
    # Left alone, LightGBM times two ways of summing and takes the faster, which changes the bits.
    "deterministic": True,
    "force_col_wise": True,
    # In MB. A histogram for each of 2,048 leaves would take many GB on a wide table.
    "histogram_pool_size": 1024,
}

log = logging.getLogger(__name__)


class Examples(NamedTuple):
    """Labelled rows to train on. A label is a place in `class_names`."""

    features: Floats32
    labels: Array
    class_names: Sequence[str]
    feature_names: Sequence[str] | None = None
    categories: Mapping[int, Sequence[str]] = {}
    """For each column that holds codes, its values in code order."""
    weights: Floats | None = None


def training_rounds(tree_share: float = 1.0) -> int:
    """How far `train_classifiers` advances in all."""
    return sum(_rounds(trees, tree_share) for trees, _ in _RECIPES.values())


def train_classifiers(
    examples: Examples,
    out: Path,
    *,
    tree_share: float = 1.0,
    threads: int = 0,
    advance: Callable[[int], None] | None = None,
) -> list[Path]:
    """Write the three models and `classes.json` into `out`, and return the models' paths.

    No `threads` means OpenMP's default.
    """
    class_names = examples.class_names
    _check_classes(examples.labels, class_names)
    _model_names(examples.feature_names or ())
    out.mkdir(parents=True, exist_ok=True)
    # Nothing in `out` is replaced until all three are trained.
    with tempfile.TemporaryDirectory(prefix=".training-", dir=out) as staging:
        for name, (trees, recipe) in _RECIPES.items():
            parameters = recipe | {"num_threads": threads}
            text = train_model(examples, parameters, _rounds(trees, tree_share), advance)
            if not has_splits(text):
                log.warning(
                    "%s.txt gives every row the same score: no feature splits the rows into "
                    "groups of %s or more",
                    name,
                    recipe["min_data_in_leaf"],
                )
            _write(Path(staging, f"{name}.txt"), text.encode())
        _write(Path(staging, CLASSES_FILE), class_file(class_names))
        for path in list(Path(staging).iterdir()):
            path.replace(out / path.name)
    return [out / f"{name}.txt" for name in _RECIPES]


def _rounds(trees: int, share: float) -> int:
    return max(1, round(trees * share))


def _check_classes(labels: Array, class_names: Sequence[str]) -> None:
    present = np.unique(labels)
    if not len(present):
        raise LearnerError("no row has a label, so there is nothing to train on")
    if len(present) == 1:
        raise LearnerError(
            f"all {len(labels):,} labelled rows are {class_names[present[0]]!r}; "
            "a classifier needs examples of at least two classes"
        )


def has_splits(text: str) -> bool:
    return bool(re.search(r"\nsplit_feature=\d", text))


def class_file(class_names: Sequence[str]) -> bytes:
    return json.dumps(list(class_names)).encode() + b"\n"


def train_model(
    examples: Examples,
    recipe: Mapping[str, Any],
    rounds: int,
    advance: Callable[[int], None] | None = None,
) -> str:
    """One model's text."""
    features, labels, class_names, names, categories, weights = examples
    several = {"objective": "multiclass", "num_class": len(class_names)}
    recipe = {**_SHARED, **(several if len(class_names) > 2 else {"objective": "binary"}), **recipe}
    # A data set of its own for each model: which columns it keeps depends on min_data_in_leaf.
    data = lightgbm.Dataset(
        features, labels, weight=weights, categorical_feature=sorted(categories)
    )
    after: list[Callable[..., None]] = [lambda _: advance(1)] if advance else []
    try:
        booster = lightgbm.train(recipe, data, rounds, callbacks=after, keep_training_booster=True)
    except lightgbm.basic.LightGBMError as error:
        raise LearnerError(f"LightGBM cannot train on this table: {str(error).strip()}") from None
    booster.pandas_categorical = [list(categories[n]) for n in sorted(categories)] or None
    text = booster.model_to_string()
    return _with_names(text, _model_names(names)) if names else text


def _model_names(feature_names: Sequence[str]) -> list[str]:
    """Spaces separate the names in a model file, so LightGBM writes them as underscores."""
    names = [re.sub(r"[\s\0]", "_", name) or "_" for name in feature_names]
    for name, count in Counter(names).items():
        if count > 1:
            raise LearnerError(f"{count} feature columns would be {name!r} in a model; rename one")
    return names


def _with_names(text: str, names: Sequence[str]) -> str:
    """Put in afterwards, since LightGBM reads names with a comma or a colon but trains on none."""
    body, mark, tail = text.partition("\nend of trees\n")
    line = "feature_names=" + " ".join(names)
    body = re.sub(r"(?m)^feature_names=.*", lambda _: line, body, count=1)
    return body + mark + re.sub(r"(?m)^Column_(\d+)", lambda match: names[int(match[1])], tail)


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
