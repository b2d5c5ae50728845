"""The names of models and labels, which the job's messages do not carry."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flows.settings.tree import Settings
from flows.settings.vocabulary import load_vocabulary
from learners.classifiers.folder import CLASSES_FILE, models_version, parse_class_names, read_folder
from learners.classifiers.lightgbm_file import parse_model


@dataclass(frozen=True)
class Naming:
    """The names of the labels, and of the models of one version."""

    labels: Sequence[str]
    models: Sequence[str] = ()
    version: str | None = None

    def of_scores(self, version: str | None, columns: int) -> list[str]:
        """A name for each column of scores. Models of another version are only numbered."""
        classes = [f", {label}" for label in self.labels] if len(self.labels) > 2 else [""]
        count = math.ceil(columns / len(classes))
        known = version == self.version and len(self.models) == count
        models = self.models if known else [f"model {n + 1}" for n in range(count)]
        return [f"{model}{suffix}" for model in models for suffix in classes][:columns]


def load_naming(settings: Settings) -> Naming:
    """Reads the model files directly, since a scorer takes seconds to build and compile."""
    if settings.models.path is None:
        return Naming(load_vocabulary(settings, None).labels)
    folder = Path(settings.models.path)
    texts = read_folder(folder)
    listed = texts.pop(CLASSES_FILE, None)
    smallest = min(texts, key=lambda name: len(texts[name]))
    count = parse_model(folder / smallest, texts[smallest]).classes
    classes = parse_class_names(folder / CLASSES_FILE, listed, count) if listed else range(count)
    return Naming(
        load_vocabulary(settings, list(map(str, classes))).labels,
        [Path(name).stem for name in texts],
        models_version(texts),
    )
