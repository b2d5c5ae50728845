"""Logged decisions with the feedback that came, and what they show of another policy."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flows.errors import JobError
from flows.estimates.estimators import Estimates, Observations, estimate_cost
from flows.settings.vocabulary import Vocabulary
from learners.arrays import Bools, Floats, Ints
from learners.problem import FeedbackKind
from producers.messages.formats import comparable_name

_COST_BINS = 10


class Sides(NamedTuple):
    """What else a log says of each event, to compare its action with."""

    baseline: Ints
    proposed: Ints
    proposed_baseline: Ints
    """Outside shadow mode, both of these are the baseline."""
    shadowed: Bools
    held_back: Ints
    risk: Floats


@dataclass(frozen=True)
class Log:
    """Logged decisions and their feedback: a row per event, in time order."""

    vocabulary: Vocabulary
    """Its costs price the policies, and may differ from those that the job ran with."""
    feedback: FeedbackKind
    belief: Floats
    """[event, label]: the models' mean score."""
    action: Ints
    probabilities: Floats
    has_feedback: Bools
    """Whether feedback came."""
    label_chance: Floats
    label: Ints
    """Negative where unknown. A backtest also knows the labels that were not `has_feedback`."""
    paid: Floats
    """The logged cost of the action taken."""
    sides: Sides
    amounts: Floats | None = None
    """[event, field], for the fields of the vocabulary's costs."""
    real_costs: Floats | None = None
    """[event, action]: a real loss, which no cost setting changes. NaN where there is none."""
    score_range: tuple[float, float] = (0.0, 1.0)
    notes: tuple[str, ...] = ()
    """What was left out or assumed in reading it."""

    @property
    def priced_as_logged(self) -> bool:
        """Whether some costs came without labels, so that another matrix cannot reprice them."""
        return bool((self.label[self.has_feedback] < 0).any())

    @property
    def real_losses(self) -> int:
        """How many events have one."""
        if self.real_costs is None:
            return 0
        return int((~np.isnan(self.real_costs[self.label >= 0])).any(axis=1).sum())

    @cached_property
    def matrices(self) -> Floats:
        """[event, label, action]"""
        matrices = self.vocabulary.costs.matrices(self.amounts)
        return np.broadcast_to(matrices, (len(self.action), *matrices.shape[1:]))

    @cached_property
    def costs(self) -> Floats:
        """[event, action] under each event's label. Meaningless where there is none."""
        costs, real = self.matrices[np.arange(len(self.label)), self.label], self.real_costs
        return costs if real is None else np.where(np.isnan(real), costs, real)

    def static_policy(self) -> Ints:
        return self.vocabulary.costs.cheapest_actions(self.belief, self.amounts)

    def threshold_policy(self, threshold: float) -> Ints:
        """`threshold` is on the scale of `score_range`."""
        if (labels := len(self.vocabulary.labels)) != 2 and not self.vocabulary.has_named_roles:
            raise JobError(
                f"a threshold needs two labels; with {labels}, name the negative one with "
                "--harmless, or set costs.matrix instead"
            )
        low, high = self.score_range
        if low == high:
            raise JobError("setting models.score_range needs two different ends")
        if not min(low, high) <= threshold <= max(low, high):
            raise JobError(
                f"--threshold is a score, from {low:g} to {high:g}; if the scores have another "
                "range, name it as in --score-range 0..999"
            )
        risk = (threshold - low) / (high - low)
        return self.vocabulary.costs.threshold_actions(self.belief, self.matrices, risk)

    def true_cost(self, policy: Ints) -> float | None:
        if (self.label < 0).any() or not len(policy):
            return None
        return float(self.costs[np.arange(len(policy)), policy].mean())

    def estimate(self, policy: Ints | None = None) -> Estimates:
        """The mean cost of taking these actions; by default, of those that were taken."""
        rows, seen, propensity = np.arange(len(self.action)), self.has_feedback, self.label_chance
        if policy is None:
            policy = self.action
        elif self.feedback == "bandit":
            seen = seen & (policy == self.action)
            propensity = propensity * self.probabilities[rows, policy]
        cost = self.paid if self.priced_as_logged else self.costs[rows, policy]
        lowest, highest = self.matrices.min(axis=(1, 2)), self.matrices.max(axis=(1, 2))
        possible = np.append([lowest.min(), highest.max()], cost[self.has_feedback])
        least, most = float(possible.min()), float(possible.max())

        predicted = self._expected(policy, 1)
        place = (predicted - lowest) / np.where(highest > lowest, highest - lowest, 1)
        edges = np.linspace(0, 1, _COST_BINS + 1)[1:-1]
        stratum = policy * _COST_BINS + np.digitize(place, edges)
        if self.feedback == "selective":
            # Propensities are conditional on the logged action, which correlates with the label.
            stratum = stratum * len(self.vocabulary.actions) + self.action
        square = self._expected(policy, 2)
        if self.priced_as_logged:
            predicted, square = predicted * self._unit(1), square * self._unit(2)
        return estimate_cost(
            Observations(cost, seen, propensity, predicted, square, stratum), (least, most)
        )

    def _by_label(self, policy: Ints) -> Floats:
        return self.matrices[np.arange(len(policy)), :, policy]

    def _expected(self, policy: Ints, power: int) -> Floats:
        return np.asarray((self.belief * self._by_label(policy) ** power).sum(axis=1))

    def _unit(self, power: int) -> float:
        """Scales the matrix to the logged costs, which may be money where it has only 0 and 1."""
        expected = (self.belief * abs(self._by_label(self.action)) ** power).sum(axis=1).mean()
        return float((abs(self.paid) ** power).mean() / expected) if expected else 1.0


def immature_note(events: int) -> tuple[str, ...]:
    return (f"{events:,} events are not mature yet, and are left out.",) if events else ()


def logged_fields(vocabulary: Vocabulary, logged: Iterable[str]) -> list[str]:
    """The log's own spelling of each field that the costs depend on."""
    known = {comparable_name(name): name for name in logged}
    for field in vocabulary.costs.fields:
        if comparable_name(field) not in known:
            has = f"only {', '.join(known.values())}" if known else "no amounts"
            raise JobError(
                f"the costs need each event's {field}, but the decisions have {has}: they keep "
                "just the fields of the costs that they were made with. To try another field, "
                "run a backtest with these costs"
            )
    return [known[comparable_name(field)] for field in vocabulary.costs.fields]
