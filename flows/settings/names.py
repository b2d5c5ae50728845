"""The names of models and labels, which the job's messages do not carry."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from flows.settings.roles import Roles, read_roles
from flows.settings.tree import Settings
from flows.settings.vocabulary import Vocabulary, load_vocabulary
from learners.classifiers.folder import (
    class_names,
    model_names,
    models_among,
    models_version,
    parse_file,
    read_folder,
)
from learners.classifiers.formats import LIGHTGBM, format_of


@dataclass(frozen=True)
class Naming:
    """The names of the labels and actions, and of the models of one version."""

    labels: Sequence[str]
    models: Sequence[str] = ()
    version: str | None = None
    actions: Sequence[str] = ()
    harmless: str | None = None
    flagging: Sequence[str] | None = None
    """What the user named, if anything."""

    @classmethod
    def of(
        cls, vocabulary: Vocabulary, models: Sequence[str] = (), version: str | None = None
    ) -> "Naming":
        named = vocabulary.harmless, vocabulary.flagging
        return cls(vocabulary.labels, models, version, vocabulary.actions, *named)

    @cached_property
    def roles(self) -> Roles:
        return read_roles(self.labels, self.actions, self.harmless, self.flagging)

    @property
    def negative(self) -> int:
        """The label that the job's `risk` leaves out: the first, unless a role is named."""
        return (self.roles.harmless or 0) if self.harmless or self.flagging else 0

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
        return Naming.of(load_vocabulary(settings, None))
    folder = Path(settings.models.path)
    files = read_folder(folder, settings.models.categories)
    models = models_among(files)
    # Of LightGBM's files, which can be large and name no classes, one is enough.
    texts = [name for name in models if format_of(models[name]) is LIGHTGBM]
    skipped = sorted(texts, key=lambda name: len(models[name]))[1:]
    parsed = [parse_file(folder, files, name) for name in models if name not in skipped]
    classes = class_names(folder, files, parsed) or [*map(str, range(parsed[0].classes))]
    vocabulary = load_vocabulary(settings, classes)
    return Naming.of(vocabulary, list(model_names(files)), models_version(files))
