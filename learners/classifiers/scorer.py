"""Features to class probabilities and leaves, for a folder of models."""

import logging
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from learners.arrays import Array, Floats, Floats32
from learners.classifiers.folder import CLASSES_FILE, models_version, parse_class_names, read_folder
from learners.classifiers.kernel.forest import Forest, unsupported
from learners.classifiers.kernel.probes import probe_rows
from learners.classifiers.kernel.tables import MOST_CHANNELS, TooWideError
from learners.classifiers.kernel.vectors import ROWS
from learners.classifiers.layout import FeatureLayout
from learners.classifiers.library import LibraryModel
from learners.classifiers.model import Model, parse_model
from learners.errors import LearnerError
from learners.problem import LeafLayout

LEAF_TREES = 200
_MOST_REPORTED = 2**16
"""Learners get leaf numbers in 16 bits."""
_PROBE_ROWS = 64
_TOLERANCE = 1e-9

log = logging.getLogger(__name__)


class Scorer:
    """Scores a row to the same bits in any batch. Several threads may call it at once."""

    def __init__(self, folder: Path, leaf_model: str | None, threads: int) -> None:
        self.files = read_folder(folder)
        texts = {name: text for name, text in self.files.items() if name != CLASSES_FILE}
        models = [parse_model(folder / name, text) for name, text in texts.items()]
        self.version = models_version(self.files)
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
        self._forest, self._library = _checked_forest(models, self._layout, self.leaves, threads)
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads, "scorer")

    def score(self, features: Floats32) -> tuple[Floats, Array]:
        """probabilities[row, model, class], and leaves[row, tree] as `self.leaves` lays out."""
        if features.ndim != 2 or features.shape[1] != self.width:
            raise LearnerError(f"features of shape {features.shape}, but rows need {self.width:,}")
        rows = self._layout.extend(np.require(features, np.float32, ("C", "A")))
        scores, leaves = _blank(len(rows), len(self.names), self.classes, self.leaves)
        if not len(rows):
            return scores, leaves
        if self._forest:
            self._share_out(self._forest, rows, scores, leaves)
        for place, model in self._library.items():
            scores[:, place] = model.probabilities(rows)
            if self.leaves and self.leaves.model == place:
                leaves[:] = model.leaves(rows, leaves.shape[1])
        return scores, leaves

    def _share_out(self, forest: Forest, rows: Floats32, scores: Floats, leaves: Array) -> None:
        """Threads take whole blocks, since half a block costs nearly as much as a whole one."""
        size = math.ceil(len(rows) / (ROWS * self._threads)) * ROWS
        if size >= len(rows):
            forest.score(rows, scores, leaves)
        else:
            parts = (slice(first, first + size) for first in range(0, len(rows), size))
            list(self._pool.map(lambda at: forest.score(rows[at], scores[at], leaves[at]), parts))


def load_scorer(folder: Path, *, leaf_model: str | None = None, threads: int = 1) -> Scorer:
    """Load the folder's `*.txt` models in file-name order. `leaf_model` names one of them."""
    return Scorer(folder, leaf_model, threads)


def _blank(rows: int, models: int, classes: int, leaves: LeafLayout | None) -> tuple[Floats, Array]:
    trees = len(leaves.counts) if leaves else 0
    return np.empty((rows, models, classes)), np.empty((rows, trees), np.uint16)


def _checked_forest(
    models: Sequence[Model], layout: FeatureLayout, leaves: LeafLayout | None, threads: int
) -> tuple[Forest | None, dict[int, LibraryModel]]:
    """The kernel for the models that it scores as LightGBM does, and LightGBM for the others."""
    library = [LibraryModel(*own, threads) for own in zip(models, layout.columns, strict=True)]
    reasons = {n: reason for n, model in enumerate(models) if (reason := unsupported(model))}

    def build() -> Forest | None:
        places = [place for place in range(len(models)) if place not in reasons]
        try:
            return Forest(models, layout.columns, places, leaves) if places else None
        except TooWideError:
            reasons.update(dict.fromkeys(places, f"the models use over {MOST_CHANNELS:,} features"))
            return None

    if forest := build():
        rows = probe_rows(models, layout.columns, layout.extended_width, _PROBE_ROWS)
        results = [_blank(len(rows), len(models), models[0].classes, leaves) for _ in range(2)]
        forest.score(rows, *results[0], walked=0)
        forest.score(rows, *results[1], walked=len(rows))
        differing = [
            place
            for place, model in enumerate(library)
            if place not in reasons and not _agrees(model, place, leaves, rows, results)
        ]
        if differing:
            reasons |= dict.fromkeys(differing, "the compiled scorer failed its check on it")
            forest = build()
    for place, reason in reasons.items():
        log.warning("%s is scored by LightGBM, which is slower: %s", models[place].file, reason)
    return forest, {place: library[place] for place in reasons}


def _agrees(
    model: LibraryModel,
    place: int,
    layout: LeafLayout | None,
    rows: Floats32,
    results: Sequence[tuple[Floats, Array]],
) -> bool:
    if layout and layout.model == place:
        expected = model.leaves(rows, len(layout.counts))
        if not all(np.array_equal(leaves, expected) for _, leaves in results):
            return False
    expected = model.probabilities(rows)
    return all(np.allclose(scores[:, place], expected, _TOLERANCE, 1e-15) for scores, _ in results)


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
    places = [
        n for n, model in enumerate(models) if model.trees.leaf_counts.max() <= _MOST_REPORTED
    ]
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
