"""An engine's running totals."""

import numpy as np

from learners.arrays import Floats, Ints
from learners.costs import CostModel
from learners.engine.counts import COUNTS
from learners.engine.pricing import Reported, earlier_costs, outcome_costs
from learners.engine.results import OutcomeCosts
from learners.engine.snapshot import EngineSnapshot
from learners.engine.updates import PolicyBatch


class Counters:
    """What became of the messages, which actions were taken, and what those have cost."""

    def __init__(self, costs: CostModel, saved: EngineSnapshot) -> None:
        self.counts = np.array([saved.counts.get(name, 0) for name in COUNTS], np.int64)
        self.actions = np.array(saved.actions or [0] * costs.matrix.shape[1], np.int64)
        self.outcomes, self.cost = saved.outcomes, saved.cost
        self.baseline_cost = saved.baseline_cost
        matrix = costs.matrix.tolist()
        if costs.fields and saved.cost_matrices:
            # Decisions that have no costs of their own keep the last that all events shared.
            matrix = saved.cost_matrices[-1 if saved.cost_matrix is None else saved.cost_matrix]
        self.matrix = np.array(matrix)
        self.cost_matrices = saved.cost_matrices + [matrix] * (matrix not in saved.cost_matrices)
        self.matrix_in_force = self.cost_matrices.index(matrix)

    def add(self, name: str, more: int) -> None:
        self.counts[COUNTS.index(name)] += more

    def by_name(self) -> dict[str, int]:
        return dict(zip(COUNTS, self.counts.tolist(), strict=True))

    def add_decisions(self, actions: Ints) -> None:
        self.add("events_decided", len(actions))
        self.actions += np.bincount(actions, minlength=len(self.actions))

    def add_outcomes(self, batch: PolicyBatch) -> tuple[OutcomeCosts, OutcomeCosts | None]:
        """Returns their costs and, if any is a revision, the costs that they take back."""
        table, rows, matches = batch.table, batch.rows, batch.matches
        costs = outcome_costs(self.matrix, table, rows, Reported.latest(matches))
        weight = table["weight"][rows]
        self.add("labels_unsolicited", len(weight) - int(np.count_nonzero(weight)))
        self._add_costs(costs, weight)
        if not matches["revision"].any():
            return costs, None
        superseded = earlier_costs(self.cost_matrices, table, rows, matches)
        self._add_costs(superseded, -weight)
        return costs, superseded

    def _add_costs(self, costs: OutcomeCosts, weight: Floats) -> None:
        # Only where both are known, so that the two totals can be compared.
        known = ~np.isnan(costs.baseline_cost)
        self.cost += float(costs.expected_cost[known] @ weight[known])
        self.baseline_cost += float(costs.baseline_cost[known] @ weight[known])
