"""Features to class probabilities and leaves, for a folder of models."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Floats
from learners.classifiers.build import compiled_models, reference_models
from learners.classifiers.folder import (
    class_names,
    model_names,
    models_among,
    models_version,
    parse_file,
    read_folder,
)
from learners.classifiers.layout import FeatureLayout
from learners.classifiers.model import blank_outputs
from learners.classifiers.model_file import ModelFile
from learners.errors import LearnerError
from learners.features import FeatureSet
from learners.problem import LeafLayout

LEAF_TREES = 200
_MOST_REPORTED = 2**16
"""Learners get leaf numbers in 16 bits."""

log = logging.getLogger(__name__)


class Scorer:
    """Runs a folder's models. A row gets the same bits in any batch, and from any thread."""

    def __init__(
        self,
        folder: Path,
        files: dict[str, bytes],
        leaf_model: str | int | None = None,
        threads: int = 1,
        compiled: bool = True,
    ) -> None:
        """`files` are as `read_folder` gives them. `leaf_model` is a name or a place."""
        self.folder, self.files, self.leaf_model = folder, files, leaf_model
        self._file_names = [*models_among(files)]
        self._parsed: list[ModelFile] = []
        models = [self.parse(place) for place in range(len(self._file_names))]
        for model in models:
            for warning in model.warnings:
                log.warning("%s %s", model.name, warning)
        self.version, self.names = models_version(files), model_names(files)
        self.classes = _shared_classes(models)
        self.class_names = class_names(folder, files, models)
        self.layout = FeatureLayout(models)
        self.width = self.layout.width
        self.feature_names = self.layout.names
        self.categories = self.layout.categories
        self.features = FeatureSet(self.width, self.feature_names, self.categories)
        self.split_shares = _split_shares(models, self.layout)
        self.leaves = _leaf_layout(models, leaf_model)
        self._parsed = [] if compiled else models
        build = compiled_models if compiled else reference_models
        self._models = build(models, self.layout, self.leaves, threads)

    def parse(self, place: int) -> ModelFile:
        """One model's trees, parsed anew if compiled: a running job need not keep them."""
        name = self._file_names[place]
        return self._parsed[place] if self._parsed else parse_file(self.folder, self.files, name)

    def score(self, features: Array) -> tuple[Floats, Array]:
        """probabilities[row, model, class], and leaves[row, tree] as `self.leaves` lays out.

        Float32 rows are fastest. Any others are read as float64.
        """
        if features.ndim != 2 or features.shape[1] != self.width:
            raise LearnerError(f"features of shape {features.shape}, but rows need {self.width:,}")
        rows = np.ascontiguousarray(features, np.float32 if features.dtype == np.float32 else float)
        rows = self.layout.extend(rows if rows.flags.aligned else rows.copy())
        out = blank_outputs(len(rows), len(self.names), self.classes, self.leaves)
        for model in self._models if len(rows) else ():
            model.score(rows, out)
        return out


def load_scorer(
    folder: Path,
    *,
    leaf_model: str | None = None,
    threads: int = 1,
    compiled: bool = True,
    categories: Sequence[str] = (),
) -> Scorer:
    """Load a folder's models in file-name order, or one file. `leaf_model` names one of them.

    Unless `compiled`, slower code scores them, which is ready sooner and suits a few rows.
    """
    return Scorer(folder, read_folder(folder, categories), leaf_model, threads, compiled)


class Outline(NamedTuple):
    """What a folder's models take and give, as their `Scorer` has it."""

    features: FeatureSet
    classes: int
    class_names: tuple[str, ...] | None


def read_features(folder: Path, categories: Sequence[str] = ()) -> Outline:
    """With the classes. It checks the files as loading would, in less time."""
    files = read_folder(folder, categories)
    models = [parse_file(folder, files, name) for name in models_among(files)]
    layout = FeatureLayout(models)
    features = FeatureSet(layout.width, layout.names, layout.categories)
    return Outline(features, _shared_classes(models), class_names(folder, files, models))


def _shared_classes(models: Sequence[ModelFile]) -> int:
    first = models[0]
    for model in models:
        if model.classes != first.classes:
            raise LearnerError(
                f"{first.name} has {first.classes} classes, but {model.name} has {model.classes}"
            )
    return first.classes


def _split_shares(models: Sequence[ModelFile], layout: FeatureLayout) -> Floats:
    """By feature, its share of a model's splits, averaged over the models."""
    shares = np.zeros(layout.width)
    for place, model in enumerate(models):
        columns = model.trees.columns
        shares += layout.by_feature(place, np.bincount(columns) / max(len(columns), 1))
    return shares / len(models)


def _leaf_layout(models: Sequence[ModelFile], name: str | int | None) -> LeafLayout | None:
    """By default the boosted model with the smallest trees: its leaves see the most labels each."""
    places = [
        n for n, model in enumerate(models) if model.trees.leaf_counts.max() <= _MOST_REPORTED
    ]
    if name is not None:
        files = [models[place].name for place in places]
        places = [n for n in places if name in (n, models[n].name, Path(models[n].name).stem)]
        if not places:
            raise LearnerError(f"setting models.leaf_model: {name} is none of {', '.join(files)}")
    if not places:
        return None
    place = min(places, key=lambda n: (models[n].averaged, models[n].trees.leaf_counts.mean()))
    model = models[place]
    trees = max(1, round(LEAF_TREES / model.outputs)) * model.outputs
    return LeafLayout(place, tuple(model.trees.leaf_counts[:trees].tolist()))
