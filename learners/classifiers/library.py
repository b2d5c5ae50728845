"""Scoring by LightGBM itself: the kernels' reference, and the way for models they do not cover."""

import numpy as np

from learners.arrays import Array, Floats, Floats32, Ints
from learners.classifiers.model import Model
from learners.errors import LearnerError


class LibraryModel:
    def __init__(self, model: Model, columns: Ints, threads: int) -> None:
        import lightgbm

        try:
            self._booster = lightgbm.Booster(model_str=model.checked_text)
        except lightgbm.basic.LightGBMError as error:
            raise LearnerError(f"{model.file} is damaged: {str(error).strip()}") from None
        self._outputs = model.outputs
        self._columns = columns
        self._threads = threads

    def probabilities(self, features: Floats32) -> Floats:
        rows = features.take(self._columns, axis=1)
        scores = np.asarray(self._booster.predict(rows, num_threads=self._threads))
        if self._outputs == 1:
            return np.column_stack([1 - scores, scores])
        # One-against-all models do not sum to 1 by themselves.
        scores = np.maximum(scores, np.finfo(np.float64).tiny)
        return np.asarray(scores / scores.cumsum(axis=1)[:, -1:])

    def leaves(self, features: Floats32, trees: int) -> Array:
        leaves = self._booster.predict(
            features.take(self._columns, axis=1),
            num_iteration=trees // self._outputs,
            pred_leaf=True,
            num_threads=self._threads,
        )
        return np.reshape(leaves, (len(features), trees))
