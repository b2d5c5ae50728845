"""What a learner is told once, when it is built."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from learners.arrays import Floats
from learners.costs import CostModel
from learners.features import FeatureSet

OUTSIDE_SCORES = "outside_scores"
"""A learner's input: [row, classifier, label], and zero where an event lacks a score."""
FeedbackKind = Literal["full", "selective", "chargeback", "bandit"]
MOST_DEPLOYED = 3
"""How many of the user's sets of models can decide together. A challenger comes on top."""


@dataclass(frozen=True)
class LeafLayout:
    """The trees whose leaves the scorer reports, all of one model."""

    model: int
    """The model's place among the scores."""
    counts: tuple[int, ...]
    """Leaves in each tree. In a model of K > 2 classes, tree t adds to class t mod K."""

    @property
    def stored_type(self) -> str:
        return "u1" if max(self.counts, default=0) <= 256 else "<u2"


@dataclass(frozen=True)
class ModelSet:
    """One folder of models, as a learner sees it."""

    version: str
    models: int
    leaves: LeafLayout

    def fields(self, labels: int) -> dict[str, np.dtype[Any]]:
        """What a decision keeps of them, unless they are the deployed ones."""
        return {
            "scores": np.dtype((np.float64, (self.models, labels))),
            "leaves": np.dtype((self.leaves.stored_type, (len(self.leaves.counts),))),
            "has_leaves": np.dtype(bool),
            "threshold_action": np.dtype(np.uint16),
        }


@dataclass(frozen=True)
class Lineup:
    """The models that decide beside the deployed ones."""

    earlier: tuple[ModelSet, ...] = ()
    """Those that were deployed before and are not retired yet, the oldest first."""
    challenger: ModelSet | None = None
    """The latest from retraining."""
    former: tuple[FeatureSet, ...] = ()
    """Of models that are retired. Events may still come with these, until the next swap."""

    @property
    def others(self) -> tuple[ModelSet, ...]:
        return (*self.earlier, self.challenger) if self.challenger else self.earlier

    def versions(self, deployed: str) -> list[str]:
        """Of all that decide, in the order in which they joined. A challenger comes last."""
        versions = [one.version for one in self.others]
        versions.insert(len(self.earlier), deployed)
        return versions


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
    lineup: Lineup = Lineup()
    outside: int = 0
    """How many other classifiers' scores an event can carry beside its features."""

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
