"""What a learner is told once, when it is built."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from learners.arrays import Floats
from learners.costs import CostModel

FeedbackKind = Literal["full", "selective", "chargeback", "bandit"]


@dataclass(frozen=True)
class LeafLayout:
    """The trees whose leaves the scorer reports, all of one model."""

    model: int
    """The model's place among the scores."""
    counts: tuple[int, ...]
    """Leaves in each tree. In a model of K > 2 classes, tree t adds to class t mod K."""


@dataclass(frozen=True)
class Problem:
    """The costs, the classifiers and the kind of feedback that a learner works with."""

    costs: CostModel
    models: int = 1
    leaves: LeafLayout | None = None
    contexts: int = 1
    """How many values `Rows.context` can take."""
    feedback: FeedbackKind = "full"
    shared: bool = False
    """Whether keys learn together, where the learner can."""
    partitions: int = 1
    """Among how many engines the keys are divided."""

    @property
    def is_sampled(self) -> bool:
        """Whether some actions get labels only in a random sample."""
        return self.feedback in ("selective", "chargeback")

    @property
    def labels(self) -> int:
        return int(self.costs.matrix.shape[0])

    @property
    def actions(self) -> int:
        return int(self.costs.matrix.shape[1])


def mean_scores(scores: Floats) -> Floats:
    """The mean over models of scores[row, model, label], which the static threshold acts on."""
    total = scores[:, 0].astype(np.float64, order="C")
    for model in range(1, scores.shape[1]):
        total += scores[:, model]
    total /= scores.shape[1]
    return total
