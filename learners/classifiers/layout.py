"""One order of features, and one code for each category, for models that each have their own."""

from collections.abc import Sequence

import numpy as np

from learners.arrays import Array, Floats, Ints
from learners.categories import Recoding
from learners.classifiers.model_file import Derived, ModelFile
from learners.errors import LearnerError


class FeatureLayout:
    """The columns of a row of features, and where each model finds its own among them."""

    def __init__(self, models: Sequence[ModelFile]) -> None:
        widest = max(models, key=lambda model: (model.width, model.feature_names is not None))
        spellings: dict[str, str] = {}
        for model in (widest, *models):
            for name in model.feature_names or ():
                spellings.setdefault(_as_in_lightgbm(name), name)
        place = {name: column for column, name in enumerate(spellings)}
        _check_unnamed(models, widest)
        for model in models:
            if len({*map(_as_in_lightgbm, model.feature_names or ())}) not in (0, model.width):
                raise LearnerError(f"{model.name} has two features of one name")
        self.names = tuple(spellings.values()) or None
        self.width = len(place) or widest.width
        self.columns: list[Ints] = [
            np.array(
                [place[_as_in_lightgbm(name)] for name in model.feature_names or ()]
                or range(self.width)
            )
            for model in models
        ]
        """For each model, where its features are in the rows that `extend` returns."""
        self.categories: dict[int, tuple[str, ...]] = {}
        for model, columns in zip(models, self.columns, strict=True):
            for own in model.categories:
                known = self.categories.get(column := int(columns[own]), ())
                self.categories[column] = tuple(dict.fromkeys([*known, *model.codes(own)]))
        self._sources = [(column,) for column in range(self.width)]
        """By column of an extended row, the features that it comes from."""
        self._recodings: list[tuple[int, int, Recoding]] = []
        self._derivations: list[tuple[slice, Ints, Derived]] = []
        for number, model in enumerate(models):
            self._recode(model, self.columns[number])
            if model.derived:
                self.columns[number] = self._derive(model.derived, self.columns[number])

    @property
    def extended_width(self) -> int:
        return len(self._sources)

    def name(self, column: int) -> str:
        """Of a feature, or of what an extended row has computed from some."""
        own = [self.names[n] if self.names else f"features[{n}]" for n in self._sources[column]]
        for place, _, _ in self._derivations:
            if place.start <= column < place.stop:
                return f"statistic {column - place.start + 1} of {' with '.join(own)}"
        return own[0]

    def by_feature(self, model: int, by_column: Floats) -> Floats:
        """Amounts for the columns of the model at this place, shared out among their sources."""
        amounts = np.zeros(self.width)
        for at in np.flatnonzero(by_column).tolist():
            sources = self._sources[self.columns[model][at]]
            amounts[[*sources]] += by_column[at] / len(sources)
        return amounts

    def extend(self, features: Array) -> Array:
        """Append the models' own codes of categories, where they differ, and derived columns."""
        if self.extended_width == self.width:
            return features
        extended = np.empty((len(features), self.extended_width), features.dtype)
        extended[:, : self.width] = features
        for place, column, recode in self._recodings:
            extended[:, place] = recode(features[:, column])
        for places, columns, derive in self._derivations:
            extended[:, places] = derive(extended, columns)
        return extended

    def _recode(self, model: ModelFile, columns: Ints) -> None:
        for own, values in model.categories.items():
            if values and values != (shared := self.categories[column := int(columns[own])]):
                columns[own] = self.extended_width
                self._recodings.append(
                    (self.extended_width, column, Recoding(shared, model.codes(own)))
                )
                self._sources.append((column,))

    def _derive(self, derived: Derived, columns: Ints) -> Ints:
        first = self.extended_width
        self._sources += [
            tuple(self._sources[columns[own]][0] for own in each) for each in derived.sources
        ]
        self._derivations.append((slice(first, self.extended_width), columns, derived))
        return np.append(columns, range(first, self.extended_width))


def _as_in_lightgbm(name: str) -> str:
    return name.replace(" ", "_")


def _check_unnamed(models: Sequence[ModelFile], widest: ModelFile) -> None:
    """A model without names reads by position, which needs all models to agree on positions."""
    unnamed = next((model for model in models if model.feature_names is None), None)
    if unnamed is None:
        return
    for model in models:
        if model.width != unnamed.width:
            raise LearnerError(
                f"{model.name} needs {model.width:,} features, but {unnamed.name} needs "
                f"{unnamed.width:,} and has no feature names to match them by"
            )
        if model.feature_names not in (None, widest.feature_names):
            raise LearnerError(
                f"{unnamed.name} has no feature names, and {widest.name} and {model.name} "
                "disagree on the features' order"
            )
