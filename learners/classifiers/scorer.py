"""Features to class probabilities and leaves, for a folder of models."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from learners.arrays import Array, Floats, Floats32
from learners.classifiers.folder import CLASSES_FILE, parse_class_names, read_folder
from learners.classifiers.layout import FeatureLayout
from learners.classifiers.library import LibraryModel
from learners.classifiers.model import Model, parse_model
from learners.errors import LearnerError
from learners.problem import LeafLayout

LEAF_TREES = 200
_MOST_LEAVES = 2**16


class Scorer:
    """Scores a row to the same bits in any batch. Several threads may call it at once."""

    def __init__(self, folder: Path, leaf_model: str | None, threads: int) -> None:
        self.files = read_folder(folder)
        texts = {name: text for name, text in self.files.items() if name != CLASSES_FILE}
        models = [parse_model(folder / name, text) for name, text in texts.items()]
        digests = b"".join(hashlib.sha256(text).digest() for text in texts.values())
        self.version = hashlib.sha256(digests).hexdigest()[:12]
        self.names = tuple(Path(name).stem for name in texts)
        self.classes = _shared_classes(models)
        self.class_names: tuple[str, ...] | None = None
        if listed := self.files.get(CLASSES_FILE):
            self.class_names = parse_class_names(folder / CLASSES_FILE, listed, self.classes)
        self._layout = FeatureLayout(models)
        self.width = self._layout.width
        self.feature_names = self._layout.names
        self.categories = self._layout.categories
        self.leaves = _leaf_layout(models, leaf_model)
        self._library = {
            place: LibraryModel(model, self._layout.columns[place], threads)
            for place, model in enumerate(models)
        }

    def score(self, features: Floats32) -> tuple[Floats, Array]:
        """probabilities[row, model, class], and leaves[row, tree] as `self.leaves` lays out."""
        if features.ndim != 2 or features.shape[1] != self.width:
            raise LearnerError(f"features of shape {features.shape}, but rows need {self.width:,}")
        rows = self._layout.extend(np.ascontiguousarray(features, np.float32))
        scores = np.empty((len(rows), len(self.names), self.classes))
        leaves = np.empty((len(rows), len(self.leaves.counts) if self.leaves else 0), np.uint16)
        if len(rows):
            for place, model in self._library.items():
                scores[:, place] = model.probabilities(rows)
                if self.leaves and self.leaves.model == place:
                    leaves[:] = model.leaves(rows, leaves.shape[1])
        return scores, leaves


def load_scorer(folder: Path, *, leaf_model: str | None = None, threads: int = 1) -> Scorer:
    """Load the folder's `*.txt` models in file-name order. `leaf_model` names one of them."""
    return Scorer(folder, leaf_model, threads)


def _shared_classes(models: Sequence[Model]) -> int:
    first = models[0]
    for model in models:
        if model.classes != first.classes:
            raise LearnerError(
                f"{first.file} has {first.classes} classes, but {model.file} has {model.classes}"
            )
    return first.classes


def _leaf_layout(models: Sequence[Model], name: str | None) -> LeafLayout | None:
    """By default the boosted model with the smallest trees: its leaves see the most labels each."""
    places = [n for n, model in enumerate(models) if model.trees.leaf_counts.max() <= _MOST_LEAVES]
    if name is not None:
        files = [models[place].file for place in places]
        places = [n for n in places if name in (models[n].file, Path(models[n].file).stem)]
        if not places:
            raise LearnerError(f"setting models.leaf_model: {name} is none of {', '.join(files)}")
    if not places:
        return None
    place = min(places, key=lambda n: (models[n].averaged, models[n].trees.leaf_counts.mean()))
    model = models[place]
    trees = max(1, round(LEAF_TREES / model.outputs)) * model.outputs
    return LeafLayout(place, tuple(model.trees.leaf_counts[:trees].tolist()))
