"""One order of features, and one code for each category, for models that each have their own."""

from collections.abc import Sequence

import numpy as np

from learners.arrays import Array, Floats32, Ints
from learners.classifiers.lightgbm_file import LightGbmFile
from learners.errors import LearnerError


class FeatureLayout:
    """The columns of a row of features, and where each model finds its own among them."""

    def __init__(self, models: Sequence[LightGbmFile]) -> None:
        widest = max(models, key=lambda model: (model.width, model.feature_names is not None))
        named = (name for model in (widest, *models) for name in model.feature_names or ())
        place = {name: column for column, name in enumerate(dict.fromkeys(named))}
        _check_unnamed(models, widest)
        self.names = tuple(place) or None
        self.width = len(place) or widest.width
        self.columns: list[Ints] = [
            np.array([place[name] for name in model.feature_names or ()] or range(self.width))
            for model in models
        ]
        """For each model, where its features are in the rows that `extend` returns."""
        self.categories: dict[int, tuple[str, ...]] = {}
        for model, columns in zip(models, self.columns, strict=True):
            for own, values in model.categories.items():
                known = self.categories.get(int(columns[own]), ())
                self.categories[int(columns[own])] = tuple(dict.fromkeys(known + values))
        self._recodings: list[tuple[int, Floats32]] = []
        for model, columns in zip(models, self.columns, strict=True):
            self._recode(model, columns)

    @property
    def extended_width(self) -> int:
        return self.width + len(self._recodings)

    def sources(self, model: int) -> Ints:
        """For each feature of the model at this place, its column in a row that is not extended."""
        shared = [*range(self.width), *(column for column, _ in self._recodings)]
        return np.array(shared, np.int64)[self.columns[model]]

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"features[{column}]"

    def extend(self, features: Array) -> Array:
        """Append a column wherever a model numbers some categories differently from the layout."""
        if not self._recodings:
            return features
        extended = np.empty((len(features), self.extended_width), features.dtype)
        extended[:, : self.width] = features
        for place, (column, codes) in enumerate(self._recodings, self.width):
            shared = features[:, column]
            known = (shared > -1) & (shared < len(codes) - 1)
            extended[:, place] = codes[np.where(known, shared, -1).astype(np.int64)]
        return extended

    def _recode(self, model: LightGbmFile, columns: Ints) -> None:
        for own, column in enumerate(columns.tolist()):
            values, shared = model.categories.get(own, ()), self.categories.get(column, ())
            if values and values != shared:
                code = {value: number for number, value in enumerate(values)}
                codes = [code.get(value, np.nan) for value in shared]
                columns[own] = self.extended_width
                self._recodings.append((column, np.array([*codes, np.nan], np.float32)))


def _check_unnamed(models: Sequence[LightGbmFile], widest: LightGbmFile) -> None:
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
