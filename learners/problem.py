"""What a learner is told once, when it is built."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from learners.arrays import Floats, Ints

Feedback = Literal["full", "selective", "bandit"]


@dataclass(frozen=True)
class LeafLayout:
    """The trees whose leaves the scorer reports, all of one model."""

    model: int
    """The model's place among the scores."""
    counts: tuple[int, ...]
    """Leaves in each tree. In a model of K > 2 classes, tree t adds to class t mod K."""


@dataclass(frozen=True)
class Problem:
    costs: Floats
    """costs[label, action]."""
    models: int = 1
    leaves: LeafLayout | None = None
    contexts: int = 1
    """How many values `Rows.context` can take."""
    feedback: Feedback = "full"

    @property
    def labels(self) -> int:
        return int(self.costs.shape[0])

    @property
    def actions(self) -> int:
        return int(self.costs.shape[1])

    def static_actions(self, scores: Floats) -> Ints:
        """The static threshold: the action of least expected cost under the mean score.

        The sums run element by element, since a matrix product may round a row differently in
        batches of different sizes. The first action wins a tie.
        """
        total = scores[:, 0].copy()
        for model in range(1, self.models):
            total += scores[:, model]
        expected = total[:, :1] * self.costs[0]
        for label in range(1, self.labels):
            expected += total[:, label : label + 1] * self.costs[label]
        return np.asarray(expected.argmin(axis=1), np.int64)
