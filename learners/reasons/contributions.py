"""Each feature's share of the models' mean score for one event.

LightGBM's TreeSHAP splits each model's raw outputs among its features, but the job acts on the mean
of probabilities. So each model's shares are carried to its probability along the straight line from
its expected outputs to the event's (integrated gradients), and then averaged. They add up to the
event's mean score less the typical one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from learners.arrays import Array, Floats
from learners.classifiers.lightgbm_file import LightGbmFile, text_with_counts
from learners.classifiers.model_file import ModelFile
from learners.classifiers.plain import probabilities
from learners.classifiers.scorer import Scorer
from learners.errors import LearnerError
from learners.reasons.restated import RestatedModel

_POINTS = 2048
_STEP = 1e-5


class Contributions(NamedTuple):
    """The mean score of one label, split up."""

    typical: float
    """The mean score at the models' expected outputs over their training rows."""
    by_feature: Floats
    unsplit: float
    """From the models that cannot be split by feature. Their typical score counts as zero."""
    problems: list[str]
    """For each of those models, why."""


class Attribution:
    """Splits the scores of a folder's models by feature."""

    def __init__(self, scorer: Scorer) -> None:
        self._layout, self._models = scorer.layout, {}
        self._problems = []
        for place in range(len(scorer.names)):
            file = scorer.parse(place)
            try:
                self._models[place] = _Model(file, scorer.files[file.name])
            except LearnerError as error:
                self._problems.append(str(error))

    def of(self, features: Array, scores: Floats, label: int) -> Contributions:
        """For one row of features, to which the models gave `scores[model, label]`."""
        layout, count = self._layout, len(scores)
        row, shares, typical = layout.extend(features[None]), np.zeros(layout.width), 0.0
        for place, model in self._models.items():
            expected, own = model.split(row[:, layout.columns[place]], label)
            shares += layout.by_feature(place, own) / count
            typical += expected / count
        unsplit = sum(scores[n, label] for n in range(count) if n not in self._models) / count
        return Contributions(typical, shares, float(unsplit), list(self._problems))


def _booster(text: str) -> Any:
    import lightgbm

    return lightgbm.Booster(model_str=text)


def _tree_shap(booster: Any, row: Array) -> Array:
    return np.asarray(booster.predict(row, pred_contrib=True, num_threads=1))


class _Model:
    def __init__(self, file: ModelFile, text: bytes) -> None:
        if file.trees.linear:
            raise LearnerError(f"{file.name} has linear trees")
        self._parts: Callable[[Array], Array]
        if isinstance(file, LightGbmFile):
            self._parts = partial(_tree_shap, _booster(text_with_counts(file, text)))
        else:
            restated = RestatedModel(file)
            self._parts = lambda row: _tree_shap(
                _booster(restated.text_for(row[0])), np.zeros(row.shape)
            )
        self._outputs, self._slope = file.outputs, file.sigmoid
        # LightGBM sums a forest's contributions over the trees that it averages for a score.
        self._rounds = len(file.trees.leaf_counts) // file.outputs if file.averaged else 1

    def split(self, row: Array, label: int) -> tuple[float, Floats]:
        """The label's probability at the expected outputs, and what each feature adds to it."""
        parts = self._parts(row).reshape(self._outputs, -1) / self._rounds
        shares, expected = parts[:, :-1], parts[:, -1]
        line = expected + ((np.arange(_POINTS) + 0.5) / _POINTS)[:, None] * shares.sum(axis=1)
        slopes = [
            np.mean(self._chance(line + step, label) - self._chance(line - step, label))
            for step in np.eye(self._outputs) * _STEP
        ]
        return float(self._chance(expected[None], label)[0]), slopes @ shares / (2 * _STEP)

    def _chance(self, outputs: Floats, label: int) -> Floats:
        return probabilities(outputs, self._slope)[:, label]
