"""One XGBoost model, from the document that its file holds. XGBoost itself is not needed."""

import json
from collections import defaultdict
from itertools import pairwise
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from learners.arrays import Floats, Ints
from learners.classifiers.model_file import Listings, ModelFile
from learners.classifiers.nodes import (
    MOST_CLASSES,
    MOST_FEATURES,
    MOST_NODES,
    LimitError,
    Nodes,
    assembled,
    check_size,
    require,
    rounding_to_at_most,
)

_BINARY, _MULTICLASS = ("binary:logistic", "reg:logistic"), ("multi:softprob", "multi:softmax")
_NEWEST = 3
_LEAST_SHARE = 1e-6
"""XGBoost keeps a base score this far from 0 and 1."""

_Index = Annotated[int, Meta(ge=-(2**31), lt=2**32)]
_Count = Annotated[int, Meta(ge=0, lt=2**31)]


class _TreeShape(Struct):
    size_leaf_vector: _Count = 1


class _Tree(Struct):
    left_children: list[_Index]
    right_children: list[_Index]
    split_indices: list[_Index]
    split_conditions: list[float]
    """At a leaf, its value."""
    default_left: list[bool | _Index]
    sum_hessian: list[float] = []
    tree_param: _TreeShape = msgspec.field(default_factory=_TreeShape)
    categories: list[_Index] = []
    categories_nodes: list[_Count] = []
    categories_segments: list[_Count] = []
    categories_sizes: list[_Count] = []
    base_weights: list[float] = []
    leaf_weights: list[float] | None = None
    """Where leaves are vectors, their values. A leaf's right child is then its row."""


class _Values(Struct):
    """One feature's categories: numbers, or the bytes of texts that begin at `offsets`."""

    values: list[int] = []
    offsets: list[_Count] = []


class _Categories(Struct):
    enc: list[_Values] = []


class _Forest(Struct):
    num_parallel_tree: _Count = 1


class _Model(Struct):
    trees: list[_Tree]
    tree_info: list[_Count]
    """By tree, its class."""
    gbtree_model_param: _Forest
    cats: _Categories = msgspec.field(default_factory=_Categories)


class _Booster(Struct):
    name: str
    model: Any = None
    gbtree: "_Booster | None" = None
    weight_drop: list[float] | None = None


class _Shape(Struct):
    base_score: str
    num_class: _Count
    num_feature: _Count
    num_target: _Count = 1


class _Objective(Struct):
    name: str


class _Attributes(Struct):
    best_iteration: _Count | None = None
    best_ntree_limit: _Count = 0


class _Learner(Struct):
    attributes: _Attributes
    gradient_booster: _Booster
    learner_model_param: _Shape
    objective: _Objective
    feature_names: list[str] = []


class _Document(Struct):
    learner: _Learner
    version: Annotated[list[int], Meta(min_length=1)]


def parse_xgboost(name: str, document: Any, listings: Listings) -> ModelFile:
    # Not strict, since XGBoost writes its parameters' numbers as text.
    whole = msgspec.convert(document, _Document, strict=False)
    learner, booster = whole.learner, whole.learner.gradient_booster
    outputs, width = _outputs(learner), learner.learner_model_param.num_feature
    require(width and len(learner.feature_names) in (0, width), "its features' names do not fit")
    check_size(width, MOST_FEATURES, "features")
    names = tuple(learner.feature_names) or None
    model = msgspec.convert((booster.gbtree or booster).model, _Model, strict=False)
    sets: list[Ints] = []
    parts = _rounds(model, booster.weight_drop, outputs, sets)[: _best(learner.attributes, model)]
    intercepts = _intercepts(learner.learner_model_param.base_score, outputs)
    trees, weights = assembled([one for each in parts for one in each], sets, width, intercepts)
    require(len(model.cats.enc) in (0, width), "its categories do not fit its features")
    categories = {n: own for n, each in enumerate(model.cats.enc) if (own := _as_text(each))}
    features = names or [f"features[{column}]" for column in range(width)]
    for column, feature in enumerate(features):
        if column not in categories and feature in listings.categories:
            categories[column] = tuple(listings.categories[feature])
    warnings = []
    # A model without names was trained on an array, which had codes.
    if names and (unlisted := sorted({*trees.columns[trees.categorical].tolist()} - {*categories})):
        warnings.append(
            f"does not hold the categories of {', '.join(features[n] for n in unlisted)}: give "
            "those features as their codes, or list their values in categories.json"
        )
    if whole.version[0] > _NEWEST:
        warnings.append(f"is from XGBoost {whole.version[0]}, and is read as one from {_NEWEST}")
    return ModelFile(
        name=name,
        trees=trees,
        outputs=outputs,
        sigmoid=float(outputs == 1),
        width=width,
        feature_names=names,
        categories=categories,
        leaf_weights=weights,
        warnings=warnings,
    )


def _outputs(learner: _Learner) -> int:
    objective, shape = learner.objective.name, learner.learner_model_param
    if objective not in (*_BINARY, *_MULTICLASS):
        raise LimitError(
            f"its objective is {objective[:60]!r}, where a classifier has "
            f"{', '.join(_BINARY)}, {' or '.join(_MULTICLASS)}"
        )
    if (booster := learner.gradient_booster.name) not in ("gbtree", "dart"):
        raise LimitError(f"its booster is {booster[:60]!r}, where gbtree or dart is needed")
    if shape.num_target > 1:
        raise LimitError(f"it predicts {shape.num_target:,} labels for an event, not one")
    check_size(shape.num_class, MOST_CLASSES, "classes")
    require((shape.num_class > 1) == (objective in _MULTICLASS), "num_class does not fit")
    return max(shape.num_class, 1)


def _best(attributes: _Attributes, model: _Model) -> int | None:
    """How many trees of each class count after early stopping."""
    if attributes.best_iteration is None:
        return None
    if (parallel := model.gbtree_model_param.num_parallel_tree) > 1:
        return (attributes.best_iteration + 1) * parallel
    # Before 1.6, only this limit tells of parallel trees.
    return max(attributes.best_iteration + 1, attributes.best_ntree_limit)


def _intercepts(base_score: str, outputs: int) -> Floats:
    """Since 3.1 it is a list. A binary model's is a probability."""
    scores = np.ravel(msgspec.convert(json.loads(base_score), float | list[float]))
    require(len(scores) in (1, outputs), "its base_score does not fit its classes")
    if outputs > 1:
        return np.resize(scores, outputs)
    require(0 <= scores[0] <= 1, "its base_score is no probability")
    share = scores.astype(np.float32).clip(_LEAST_SHARE, 1 - _LEAST_SHARE).astype(float)
    return np.asarray(np.log(share / (1 - share)))


def _rounds(
    model: _Model, dart_weights: list[float] | None, outputs: int, sets: list[Ints]
) -> list[tuple[Nodes, ...]]:
    """Each has a tree for every output. A forest's file has all trees of one class together."""
    scales, by_output, size = dart_weights or [1.0] * len(model.trees), defaultdict(list), 0
    require(len(model.trees) == len(model.tree_info) == len(scales), "its lists of trees differ")
    for tree, first, scale in zip(model.trees, model.tree_info, scales, strict=True):
        nodes = _nodes(tree, sets)
        for output, values in enumerate(_leaf_values(tree, outputs), first):
            check_size(size := size + len(values), MOST_NODES, "nodes")
            with np.errstate(over="ignore", invalid="ignore"):
                by_output[output].append(nodes._replace(values=values * scale))
    columns = [by_output.pop(output, []) for output in range(outputs)]
    require(not by_output and len({*map(len, columns)}) == 1, "its trees do not fit its classes")
    return list(zip(*columns, strict=True))


def _nodes(tree: _Tree, sets: list[Ints]) -> Nodes:
    """Adds its sets of categories to `sets`."""
    size = len(tree.left_children)
    lists = tree.right_children, tree.split_indices, tree.split_conditions, tree.default_left
    require(all(len(each) == size for each in lists), "a tree's lists differ in length")
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        below = np.nextafter(np.array(tree.split_conditions).astype(np.float32), -np.inf)
    nodes = Nodes(
        children=np.array([tree.left_children, tree.right_children], np.int64).T,
        columns=np.array(tree.split_indices, np.int64),
        thresholds=rounding_to_at_most(below),
        categorical=np.zeros(size, bool),
        missing_left=np.array(tree.default_left, bool),
        values=np.zeros(size),
        weights=np.array(tree.sum_hessian) if len(tree.sum_hessian) == size else np.ones(size),
    )
    spans = tree.categories_nodes, tree.categories_segments, tree.categories_sizes
    require(len({*map(len, spans)}) == 1, "a tree's categories do not fit")
    for node, first, count in zip(*spans, strict=True):
        require(node < size and first + count <= len(tree.categories), "a split has no categories")
        if nodes.children[node, 0] >= 0:
            # XGBoost sends the members of a set right.
            nodes.children[node] = nodes.children[node, ::-1]
            nodes.missing_left[node] ^= True
            nodes.categorical[node], nodes.thresholds[node] = True, len(sets)
            sets.append(np.array(tree.categories[first : first + count], np.int64))
    return nodes


def _leaf_values(tree: _Tree, outputs: int) -> Floats:
    """[output, node], with a row for each output if the leaves are vectors."""
    if tree.tree_param.size_leaf_vector <= 1:
        return np.array([tree.split_conditions])
    values, rows = np.array(tree.base_weights), np.arange(len(tree.left_children))
    if tree.leaf_weights is not None:
        values = np.array(tree.leaf_weights)
        rows = np.where(np.array(tree.left_children) < 0, tree.right_children, 0).astype(np.int64)
    require(((rows >= 0) & ((rows + 1) * outputs <= len(values))).all(), "a leaf has no values")
    return np.asarray(values[rows * outputs + np.arange(outputs)[:, None]])


def _as_text(listed: _Values) -> tuple[str, ...]:
    """None of them unless all are ASCII: XGBoost 3.1 and 3.2 cut other texts at wrong places."""
    if not listed.offsets:
        return tuple(map(str, listed.values))
    if not all(0 <= byte < 128 for byte in listed.values):
        return ()
    text = bytes(listed.values).decode()
    return tuple(text[start:end] for start, end in pairwise(listed.offsets))
