"""An engine's running totals."""

from itertools import repeat

import numpy as np

from learners.arrays import Bools, Floats, Ints
from learners.costs import CostModel, RoleIndices
from learners.engine.counts import COUNTS
from learners.engine.inputs import NO_SUCH_ACTION
from learners.engine.pricing import Reported, earlier_costs, outcome_costs
from learners.engine.results import Labelled, OutcomeCosts
from learners.engine.snapshot import EngineSnapshot
from learners.engine.updates import PolicyBatch

TOTALS = (
    *("proposed_cost", "proposed_baseline_cost", "outcomes_uncompared"),
    *("negatives", "false_positives"),
)
"""Further sums over outcomes. These names are stored, and exported as metrics."""


_PLACES = {name: place for place, name in enumerate(COUNTS)}


class Counters:
    """What became of the messages, which actions were taken, and what those have cost."""

    def __init__(self, costs: CostModel, saved: EngineSnapshot) -> None:
        self.counts = np.array([saved.counts.get(name, 0) for name in COUNTS], np.int64)
        self.actions = np.array(saved.actions or [0] * costs.matrix.shape[1], np.int64)
        self.outcomes, self.cost = saved.outcomes, saved.cost
        self.baseline_cost = saved.baseline_cost
        self.totals = {name: saved.totals.get(name, 0.0) for name in TOTALS}
        roles = saved.cost_roles or repeat(RoleIndices.by_position(*costs.matrix.shape))
        earlier = list(zip(saved.cost_matrices, roles, strict=False))
        own = costs.matrix.tolist(), costs.roles
        last = earlier[-1 if saved.cost_matrix is None else saved.cost_matrix] if earlier else own
        if costs.fields:
            # Decisions that have no costs of their own keep the last that all events shared.
            own = last[0], costs.roles
        self.earlier_roles = last[1]
        self.pricings = earlier + [own] * (own not in earlier)
        """Each cost matrix that has been in force, with the roles of its time."""
        self.matrix_in_force = self.pricings.index(own)
        self._costs = self._numbered(self.matrix_in_force)
        self.matrix = self._costs.matrix

    def add(self, name: str, more: int) -> None:
        self.counts[_PLACES[name]] += more

    def __getitem__(self, name: str) -> int:
        return self.counts.item(_PLACES[name])

    def by_name(self) -> dict[str, int]:
        return dict(zip(COUNTS, self.counts.tolist(), strict=True))

    def add_baselines(self, named: Ints) -> None:
        self.add("events_with_baseline", int(np.count_nonzero(named >= 0)))
        self.add("events_unknown_baseline", int(np.count_nonzero(named == NO_SUCH_ACTION)))

    def add_decisions(self, actions: Ints) -> None:
        self.add("events_decided", len(actions))
        self.actions += np.bincount(actions, minlength=len(self.actions))

    def add_decision(self, action: int, held_out: bool) -> None:
        self.add("events_decided", 1)
        self.actions[action] += 1
        if held_out:
            self.add("events_held_out", 1)

    def add_outcome(self, one: Labelled) -> None:
        costs, weight, totals = one.matrix[one.label], one.weight, self.totals
        self.outcomes += 1
        self.cost += costs[one.action] * weight
        self.baseline_cost += costs[one.baseline] * weight
        if not weight:
            self.add("labels_unsolicited", 1)
        if one.label == self._costs.harmless:
            totals["negatives"] += weight
            totals["false_positives"] += weight * self._costs.flags.item(one.proposed)
        if one.shadow:
            totals["proposed_cost"] += costs[one.proposed] * weight
            totals["proposed_baseline_cost"] += costs[one.proposed_baseline] * weight

    def add_outcomes(self, batch: PolicyBatch) -> tuple[OutcomeCosts, OutcomeCosts | None]:
        """Returns their costs and, if any is a revision, the costs that they take back."""
        table, rows, matches = batch.table, batch.rows, batch.matches
        costs = outcome_costs(self._costs, table, rows, Reported.latest(matches))
        weight = table["weight"][rows]
        self.add("labels_unsolicited", len(weight) - int(np.count_nonzero(weight)))
        judged = table["shadow"][rows], self._costs.flags[table["proposed"][rows]]
        self._add_costs(costs, weight, *judged)
        if not matches["revision"].any():
            return costs, None
        superseded = earlier_costs(self._numbered, table, rows, matches)
        self._add_costs(superseded, -weight, *judged)
        return costs, superseded

    def _numbered(self, number: int) -> CostModel:
        matrix, roles = self.pricings[number]
        return CostModel(matrix, roles=roles)

    def _add_costs(
        self, costs: OutcomeCosts, weight: Floats, shadow: Bools, flagged: Bools
    ) -> None:
        # Only where both are known, so that the two totals can be compared.
        known = ~np.isnan(costs.baseline_cost)
        self.cost += float(costs.expected_cost[known] @ weight[known])
        self.baseline_cost += float(costs.baseline_cost[known] @ weight[known])
        totals, negatives = self.totals, weight * (costs.label == self._costs.harmless)
        totals["negatives"] += float(negatives.sum())
        totals["false_positives"] += float(negatives @ flagged)
        if shadow.any():
            both = shadow & ~np.isnan(costs.proposed_cost + costs.proposed_baseline_cost)
            for name in ("proposed_cost", "proposed_baseline_cost"):
                totals[name] += float(getattr(costs, name)[both] @ weight[both])
            known &= both | ~shadow
        if not known.all():
            totals["outcomes_uncompared"] += float(
                np.sign(weight) @ ~(known | np.isnan(costs.cost))
            )
