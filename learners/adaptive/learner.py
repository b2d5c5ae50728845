"""The default learner: its experts, its stored state, and the order in which they run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from learners.adaptive import (
    baselines,
    bins,
    chargebacks,
    leaves,
    odds,
    regression,
    regrets,
    risk,
    tiles,
)
from learners.adaptive.aggregation import THRESHOLD
from learners.adaptive.mixer import Mixer
from learners.adaptive.updates import ExpertBatch, Weighted, plan_updates
from learners.arrays import Array, Floats
from learners.batch import Batch, Rows
from learners.keyed_state import COUNT, KeyedState
from learners.learner import Learner, LearnerOptions
from learners.problem import Problem

STATE_BYTES = 300_000
"""For a key. Leaves get what the rest leaves over, and share cells if that is too few."""
_FEWEST_CELLS = 2048
_BESIDE_LEAVES = {*risk.STATE_NAMES, baselines.STATE_NAME}
"""These take no room from the leaves, whose number of cells must stay that of stored states."""


class Adaptive(Learner):
    """Experts shift the models' log-odds, and a mixture acts on those that have saved cost.

    Experts learn the probability of each class, so only the mixture's losses depend on the costs.
    """

    feedback = ("full", "selective", "chargeback", "bandit")

    def __init__(self, problem: Problem, options: LearnerOptions) -> None:
        self.problem, self.uses_leaves = problem, problem.leaves is not None
        self.experts = (
            "threshold",
            *(f"boltzmann-{half_life}" for half_life in bins.HALF_LIVES),
            *(f"scores-{pace}" for pace in regression.PACES),
            *(f"tiles-{pace}" for pace in leaves.PACES),
            *(f"leaves-{pace}" for pace in leaves.PACES if self.uses_leaves),
            "stack",
        )
        labels, experts = problem.labels, len(self.experts)
        self.mixer = Mixer(problem, experts, self.experts.index("scores-slow"))
        heads, inputs = odds.head_count(labels), odds.input_count(problem.models)
        stacked = experts - 2  # All but the threshold and the stack itself.
        self._scores, self._stack = regression.on_scores(inputs), regression.stack(inputs, stacked)
        self._scratch = leaves.blank_scratch()
        counts = np.array(problem.leaves.counts if problem.leaves else (), np.int64)
        self._leaf_count = int(counts.sum())
        self._first_leaves = (counts.cumsum() - counts).astype(np.uint16)
        self.state = self._keyed_state(heads)
        logits = np.dtype((regression.LOGIT, (heads, stacked)))
        self.context_fields = self.mixer.context_fields | {"said": logits}
        if problem.costs.fields:
            self.context_fields |= {regrets.CONTEXT_NAME: np.dtype(np.float64)}

    def process(self, batch: Batch) -> None:
        self.take(batch, plan_updates(batch, self.state["learned"]))

    def take(self, batch: Batch, updates: Array) -> Weighted:
        """Decide and learn by these updates, in place of the batch's steps."""
        rows, saved, weights = batch.rows, batch.decision_context, None
        marks = saved[baselines.CONTEXT_NAME]
        baselines.mark_rows(updates, rows.belief, rows.costs, rows.baseline, marks)
        if self.problem.feedback == "chargeback":
            flow = self.state[chargebacks.STATE_NAME]
            weights = chargebacks.balanced_weights(updates, rows, self.problem.costs, flow)
        weighted = Weighted(updates, weights, None)
        if self.problem.costs.fields:
            typical, units = self.state[regrets.STATE_NAME], saved[regrets.CONTEXT_NAME]
            scaled = regrets.scaled_regrets(updates, rows.costs, typical, units)
            weighted = weighted._replace(regrets=scaled)
        self.run(rows, saved, batch.events, weighted)
        return weighted

    def run(self, rows: Rows, saved: Mapping[str, Array], events: int, weighted: Weighted) -> None:
        work = self._run_experts(rows, saved, events, weighted.for_experts)
        self.mixer.run(work._replace(updates=weighted.updates), self.state, rows, saved, weighted)

    def expert_weights(self, slot: int) -> Floats:
        return self.mixer.weights(self.state, slot)

    def describe(self, slot: int) -> dict[str, Any]:
        learned = {"labels_learned": int(self.state["learned"][slot])}
        return learned | self.mixer.describe(self.state, slot)

    def _keyed_state(self, heads: int) -> KeyedState:
        initial = {
            "learned": np.array(0.0),
            "bins": bins.initial_counts(heads),
            "scores": self._scores.initial(heads),
            "tiles": leaves.initial_cells(tiles.CELLS),
            "stack": self._stack.initial(heads),
        } | self.mixer.initial_state
        taken = sum(part.nbytes for name, part in initial.items() if name not in _BESIDE_LEAVES)
        room = (STATE_BYTES - taken) // leaves.CELL_BYTES
        initial["leaves"] = leaves.initial_cells(min(self._leaf_count, max(room, _FEWEST_CELLS)))
        limits = {**self.mixer.limits, "learned": COUNT}
        if self.problem.feedback == "chargeback":
            initial[chargebacks.STATE_NAME] = chargebacks.initial_state()
            limits |= chargebacks.LIMITS
        if self.problem.costs.fields:
            initial[regrets.STATE_NAME] = regrets.initial_state()
            limits |= regrets.LIMITS
        return KeyedState(initial, limits)

    def _run_experts(
        self, rows: Rows, saved: Mapping[str, Array], events: int, updates: Array
    ) -> ExpertBatch:
        """Each expert learns from the batch and writes its shifts. The threshold's stay zero."""
        state, index = self.state, self.experts.index
        inputs = odds.score_inputs(rows.scores)
        shifts = np.zeros((events, inputs.shape[1], odds.WIDTH))
        work = ExpertBatch(updates, inputs, shifts)
        bins.process(work, state["bins"], THRESHOLD + 1)
        no_logits, logits = regression.NO_LOGITS, saved["said"]
        regression.process(work, self._scores, state["scores"], no_logits, index("scores-slow"))
        found = tiles.find_tiles(inputs, rows.context, saved[baselines.CONTEXT_NAME])
        cells = {"tiles": (found, np.ones(len(inputs), bool))}
        if self.uses_leaves:
            cells["leaves"] = self._leaf_cells(rows), rows.has_leaves
        for name, (active, has_cells) in cells.items():
            table = leaves.Table(state[name], active, has_cells, self._scratch)
            leaves.process(work, table, index(f"{name}-slow"))
        regression.process(work, self._stack, state["stack"], logits, index("stack"))
        return work

    def _leaf_cells(self, rows: Rows) -> Array:
        found: Array = rows.leaves + self._first_leaves
        cells = self.state["leaves"].shape[1]
        # A leaf that its tree does not have must not lead out of the cells.
        if cells < self._leaf_count or found.max(initial=0) >= cells:
            found %= cells
        return found
