"""One CatBoost model, from its JSON."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from learners.arrays import Floats, Ints
from learners.categories import has_stand_ins
from learners.classifiers.catboost_export import TEXT_FEATURES
from learners.classifiers.catboost_features import Count, Counts, Features, FeaturesInfo
from learners.classifiers.model_file import Listings, ModelFile
from learners.classifiers.nodes import (
    MOST_CLASSES,
    MOST_NODES,
    LimitError,
    Nodes,
    assembled,
    check_size,
    require,
)

_BINARY, _MULTICLASS = ("Logloss", "CrossEntropy", "Focal"), ("MultiClass", "MultiClassOneVsAll")


class _Split(Struct):
    split_index: Count


class _SymmetricTree(Struct):
    """All nodes of a level make the same test. Test n gives bit n of the leaf's number."""

    leaf_values: list[float]
    splits: list[_Split] | None = None
    leaf_weights: list[float] = []


class _Node(Struct):
    split: _Split | None = None
    left: "_Node | None" = None
    right: "_Node | None" = None
    value: float | list[float] = []
    weight: float = 1.0


class _Loss(Struct):
    type: str = "unknown"


class _Parameters(Struct):
    loss_function: _Loss = msgspec.field(default_factory=_Loss)


class _Classes(Struct):
    class_names: list[str | bool | int | float] = []
    class_to_label: list[float] = []
    classes_count: Count = 0


class _Info(Struct):
    params: _Parameters = msgspec.field(default_factory=_Parameters)
    class_params: _Classes = msgspec.field(default_factory=_Classes)


class _Document(Struct):
    features_info: FeaturesInfo
    model_info: _Info
    scale_and_bias: tuple[float, float | list[float]] = (1.0, 0.0)
    oblivious_trees: list[_SymmetricTree] = []
    trees: list[_Node] = []
    ctr_data: dict[str, Counts] | None = None


_Shape = tuple[Ints, Ints, Floats, Floats]
"""By node: its children, its test or -1, its value for each output, and its weight."""


def parse_catboost(name: str, document: Any, listings: Listings) -> ModelFile:
    whole = msgspec.convert(document, _Document)
    loss = whole.model_info.params.loss_function.type
    if loss not in (*_BINARY, *_MULTICLASS):
        raise LimitError(
            f"its loss is {loss[:60]!r}, where a classifier has "
            f"{', '.join(_BINARY)}, {' or '.join(_MULTICLASS)}"
        )
    if whole.features_info.text_features or whole.features_info.embedding_features:
        raise LimitError(TEXT_FEATURES)
    features = Features(whole.features_info, whole.ctr_data or {}, listings)
    classes = whole.model_info.class_params
    outputs = len(classes.class_to_label) if loss in _MULTICLASS else 1
    require(outputs > 1 or loss in _BINARY, "it lists no classes")
    check_size(outputs, MOST_CLASSES, "classes")
    if loss in _MULTICLASS and max(classes.classes_count, len(classes.class_names)) > outputs:
        raise LimitError("some of its classes were not among its training rows")
    class_names, order, sign = _in_order(classes, outputs, listings)
    scale, bias = whole.scale_and_bias
    require(np.size(bias) in (0, 1, outputs), "its bias does not fit its classes")
    with np.errstate(over="ignore", invalid="ignore"):
        parts = [
            nodes._replace(values=nodes.values[:, output] * scale * sign)
            for nodes in (_nodes(shape, features) for shape in _shapes(whole, outputs))
            for output in order
        ]
    derived = features.statistics
    width = features.width + (len(derived.sources) if derived else 0)
    intercepts = np.resize(np.array(bias, float), outputs)[order] * sign
    trees, weights = assembled(parts, features.sets, width, intercepts)
    warnings = []
    if class_names and len(class_names) == 2 and not listings.classes:
        warnings.append(
            f"has the classes {class_names[0]!r} and {class_names[1]!r}, and the second counts as "
            "positive; list them in classes.json to confirm that order, or to change it"
        )
    if not features.names and any(map(has_stand_ins, features.categories.values())):
        warnings.append("knows some categories only by their hashes: give them as text")
    return ModelFile(
        name=name,
        trees=trees,
        outputs=outputs,
        sigmoid=float(loss != "MultiClass"),
        width=features.width,
        feature_names=features.names,
        categories=features.categories,
        derived=derived,
        class_names=class_names,
        leaf_weights=weights,
        warnings=warnings,
    )


def _in_order(
    classes: _Classes, outputs: int, listings: Listings
) -> tuple[tuple[str, ...] | None, list[int], int]:
    """The classes' names, and the order and sign of outputs that put them as they are listed."""
    names = tuple(n if isinstance(n, str) else f"{n:.17g}" for n in classes.class_names)
    require(len({*names}) == len(names) in (0, max(outputs, 2)), "its classes' names do not fit")
    if not names or names == tuple(map(str, range(len(names)))):
        return None, [*range(outputs)], 1
    wanted = listings.classes if sorted(listings.classes) == sorted(names) else names
    order = [*map(names.index, wanted)]
    return (wanted, order, 1) if outputs > 1 else (wanted, [0], -1 if order[0] else 1)


def _shapes(whole: _Document, outputs: int) -> Iterator[_Shape]:
    check_size(sum(2 * len(one.leaf_values) for one in whole.oblivious_trees), MOST_NODES, "nodes")
    for tree in whole.oblivious_trees:
        tests = np.array([split.split_index for split in tree.splits or ()][::-1], np.int64)
        leaves = 1 << len(tests)
        require(len(tree.leaf_values) == leaves * outputs, "a tree's leaves do not fit its depth")
        weights = tree.leaf_weights if len(tree.leaf_weights) == leaves else np.ones(leaves)
        yield (
            np.arange(1, 4 * leaves - 1).reshape(-1, 2),
            np.append(np.repeat(tests, 1 << np.arange(len(tests))), np.full(leaves, -1)),
            np.vstack(
                [np.zeros((leaves - 1, outputs)), np.reshape(tree.leaf_values, (leaves, -1))]
            ),
            np.append(np.zeros(leaves - 1), weights),
        )
    for root in whole.trees:
        nodes, children, values = [root], [], []
        for node in nodes:
            children.append((len(nodes), len(nodes) + 1))
            below = [child for child in (node.left, node.right) if child]
            values.append(np.zeros(outputs) if node.split else np.ravel(node.value))
            fits = len(below) == 2 * bool(node.split) and len(values[-1]) == outputs
            require(fits, "a node is neither a split nor a leaf")
            nodes += below
        tests = np.array([node.split.split_index if node.split else -1 for node in nodes])
        yield np.array(children), tests, np.array(values), np.array([n.weight for n in nodes])


def _nodes(shape: _Shape, features: Features) -> Nodes:
    """With a column of values for each output."""
    children, numbers, values, weights = shape
    require(numbers.max() < len(features.tests), "a split has no such test")
    tests = np.zeros(len(numbers), features.tests.dtype)
    tests[numbers >= 0] = features.tests[numbers[numbers >= 0]]
    # CatBoost goes right where a test holds, but the member of a set must go left.
    children = np.where(tests["is_set"][:, None], children[:, ::-1], children)
    children[numbers < 0] = -1
    column, threshold, is_set, missing_left = (tests[name] for name in tests.dtype.names or ())
    return Nodes(children, column, threshold, is_set, missing_left, values, weights)
