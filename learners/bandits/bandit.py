"""What the bandits share: their options, and how feedback becomes a loss."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from learners.arrays import Floats, Ints
from learners.bandits.policies import PolicyKind, policy_class
from learners.batch import NO_LABEL, Batch
from learners.compiled import inlined
from learners.errors import LearnerError
from learners.learner import Learner, LearnerOptions
from learners.problem import Problem

Interval = Annotated[int, Meta(ge=4, le=10_000_000)]
"""The longest stretch, in costs received, over which the world is taken to hold still."""
_Cost = Annotated[float, Meta(ge=-1e100, le=1e100)]

FAILURE_CHANCE = 0.05
"""The paper's δ."""
_LEAST_PROBABILITY = 1e-9
_CENTRE_RATE = 0.02


class BanditOptions(LearnerOptions, frozen=True):
    """The options that every bandit takes."""

    policies: PolicyKind = "thresholds"
    bins: Annotated[int, Meta(ge=1, le=1024)] | None = None
    constants: Literal["scaled", "paper"] = "scaled"
    cost_min: _Cost | None = None
    cost_max: _Cost | None = None


class BanditBatch(NamedTuple):
    """The part of a batch that a bandit may see."""

    steps: Ints
    slot: Ints
    cell: Ints
    draw: Floats
    probabilities: Floats
    action: Ints
    feedback_row: Ints
    losses: Floats
    """[feedback, action], in [0, 1]. Only the entry of the row's action may be read."""


class Bandit(Learner):
    """A learner that competes with a class of policies, and sees only its own action's cost."""

    Options = BanditOptions
    feedback = ("bandit",)

    def __init__(self, problem: Problem, options: BanditOptions) -> None:
        self.problem = problem
        self.policies = policy_class(problem, options.policies, options.bins)
        self.paper = options.constants == "paper"
        if problem.costs.fields and options.cost_max is None:
            raise LearnerError(
                f"[learner] the costs depend on {', '.join(problem.costs.fields)}, and a bandit "
                "needs their range: set cost_max, above which all costs count alike"
            )
        self._low = problem.costs.fixed.min() if options.cost_min is None else options.cost_min
        self._high = problem.costs.matrix.max() if options.cost_max is None else options.cost_max
        if self._low >= self._high:
            raise LearnerError(
                f"[learner] costs run from {self._low:g} to {self._high:g}, which leaves nothing "
                "to learn; set cost_min below cost_max"
            )

    def scaled(self, costs: Floats) -> Floats:
        return (np.clip(costs, self._low, self._high) - self._low) / (self._high - self._low)

    def visible(self, batch: Batch) -> BanditBatch:
        """Leaves out corrections and retractions: an importance-weighted step cannot be undone."""
        rows, feedback, steps = batch.rows, batch.feedback, batch.steps
        rows.expert[: batch.events] = 0
        revisions = np.flatnonzero(feedback.previous != NO_LABEL)
        if len(revisions):
            steps = steps[~np.isin(steps, ~revisions)]
        return BanditBatch(
            steps,
            rows.slot,
            self.policies.cells_of(rows),
            rows.draw,
            rows.probabilities,
            rows.action,
            feedback.row,
            self.scaled(feedback.costs),
        )


@inlined
def observed(rounds: BanditBatch, index: int) -> tuple[int, float, float]:
    """The action taken, its loss, and the probability saved with the decision."""
    row = rounds.feedback_row[index]
    action = rounds.action[row]
    chance = max(rounds.probabilities[row, action], _LEAST_PROBABILITY)
    return action, rounds.losses[index, action], chance


@inlined
def centred(centres: Floats, slot: int, cell: int, loss: float) -> float:
    """The loss less the cell's recent mean, which it then joins.

    That shifts every action's estimate alike, so comparisons stay unbiased and vary far less.
    """
    surprise: float = loss - centres[slot, cell]
    centres[slot, cell] += _CENTRE_RATE * surprise
    return surprise
