"""Scoring by LightGBM itself: the kernels' reference, and the way for models they do not cover."""

from functools import partial

import numpy as np

from learners.arrays import Array, Ints
from learners.classifiers.lightgbm_file import LightGbmFile
from learners.classifiers.model import Outputs
from learners.errors import LearnerError
from learners.problem import LeafLayout


class LibraryModel:
    """A `Model` that LightGBM's own library runs. It fills in the scores at `place`."""

    def __init__(
        self, file: LightGbmFile, columns: Ints, place: int, leaves: LeafLayout | None, threads: int
    ) -> None:
        import lightgbm

        try:
            booster = lightgbm.Booster(model_str=file.checked_text)
        except lightgbm.basic.LightGBMError as error:
            raise LearnerError(f"{file.name} is damaged: {str(error).strip()}") from None
        self._predict = partial(booster.predict, num_threads=threads)
        self._outputs, self._columns, self.place = file.outputs, columns, place
        self.has_leaves = leaves is not None and leaves.model == place

    def score(self, features: Array, out: Outputs) -> None:
        (scores, leaves), rows = out, features.take(self._columns, axis=1)
        own = np.asarray(self._predict(rows))
        if self._outputs == 1:
            scores[:, self.place] = np.column_stack([1 - own, own])
        else:
            # One-against-all models do not sum to 1 by themselves.
            own = np.maximum(own, np.finfo(np.float64).tiny)
            scores[:, self.place] = own / own.cumsum(axis=1)[:, -1:]
        if self.has_leaves:
            rounds = leaves.shape[1] // self._outputs
            found = self._predict(rows, num_iteration=rounds, pred_leaf=True)
            leaves[:] = np.reshape(found, leaves.shape)
