"""The default learner: its experts, its stored state, and the order in which they run."""

from operator import attrgetter
from typing import Any

import numpy as np

from learners.adaptive import bias, bins, leaves, losses, mixture, odds, regression, tiles
from learners.adaptive.aggregation import FINAL, THRESHOLD, blank_table
from learners.adaptive.boundaries import decision_boundaries
from learners.adaptive.updates import ExpertBatch, plan_updates
from learners.arrays import Array, Floats
from learners.batch import Batch, Rows
from learners.keyed_state import COUNT, KeyedState
from learners.learner import Learner, LearnerOptions
from learners.problem import Problem

STATE_BYTES = 300_000
"""For a key. Leaves get what the rest leaves over, and share cells if that is too few."""
_FEWEST_CELLS = 2048
_DECISION_COLUMNS = attrgetter(*mixture.Decisions._fields)


class Adaptive(Learner):
    """Experts shift the models' log-odds, and a mixture acts on those that have saved cost.

    Experts learn the probability of each class, so only the mixture's losses depend on the costs.
    """

    feedback = ("full", "selective", "bandit")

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
        margin = bias.ASSUME_FAIR if problem.feedback == "selective" else bias.ASSUME_BIASED
        boundaries = decision_boundaries(problem.costs)
        self._mixture = mixture.Mixture(boundaries, margin, np.empty(labels), blank_table(experts))
        heads, inputs = odds.head_count(labels), odds.input_count(problem.models)
        stacked = experts - 2  # All but the threshold and the stack itself.
        self._scores, self._stack = regression.on_scores(inputs), regression.stack(inputs, stacked)
        self._scratch = leaves.blank_scratch()
        counts = np.array(problem.leaves.counts if problem.leaves else (), np.int64)
        self._leaf_count = int(counts.sum())
        self._first_leaves = (counts.cumsum() - counts).astype(np.uint16)
        self.state = self._keyed_state(heads)
        logits = np.dtype((regression.LOGIT, (heads, stacked)))
        self.context_fields = mixture.context_fields(labels, experts) | {"said": logits}

    def process(self, batch: Batch) -> None:
        rows, saved = batch.rows, batch.decision_context
        mixture.process(
            self._run_experts(batch),
            self._mixture,
            self._mixture_state(),
            losses.DecisionContext._make(saved[name] for name in mixture.CONTEXT_NAMES),
            mixture.Decisions._make(_DECISION_COLUMNS(rows)),
        )

    def expert_weights(self, slot: int) -> Floats:
        return np.array(self._mixture_state().weights[slot, FINAL, : len(self.experts)])

    def describe(self, slot: int) -> dict[str, Any]:
        state, margin = self._mixture_state(), self._mixture.bias_margin
        return {
            "labels_learned": int(self.state["learned"][slot]),
            "acts_as_threshold": bool(state.weights[slot, FINAL, THRESHOLD] == 1),
            "evidence_waits_events": round(losses.waiting_time(state.delays[slot])),
            "savings_doubted": [
                float(bias.selection_bias(state.losses[slot], label, margin))
                for label in range(self.problem.labels)
            ],
        }

    def _keyed_state(self, heads: int) -> KeyedState:
        initial = {
            "learned": np.array(0.0),
            "bins": bins.initial_counts(heads),
            "scores": self._scores.initial(heads),
            "tiles": leaves.initial_cells(tiles.CELLS),
            "stack": self._stack.initial(heads),
        } | mixture.initial_state(self.problem.labels, len(self.experts))
        room = (STATE_BYTES - sum(part.nbytes for part in initial.values())) // leaves.CELL_BYTES
        initial["leaves"] = leaves.initial_cells(min(self._leaf_count, max(room, _FEWEST_CELLS)))
        return KeyedState(initial, {**losses.LIMITS, "learned": COUNT})

    def _mixture_state(self) -> mixture.State:
        return mixture.State._make(self.state[name] for name in mixture.STATE_NAMES)

    def _run_experts(self, batch: Batch) -> ExpertBatch:
        """Each expert learns from the batch and writes its shifts. The threshold's stay zero."""
        rows, state, index = batch.rows, self.state, self.experts.index
        inputs = odds.score_inputs(rows.scores)
        shifts = np.zeros((batch.events, inputs.shape[1], odds.WIDTH))
        work = ExpertBatch(plan_updates(batch, state["learned"]), inputs, shifts)
        bins.process(work, state["bins"], THRESHOLD + 1)
        no_logits, logits = regression.NO_LOGITS, batch.decision_context["said"]
        regression.process(work, self._scores, state["scores"], no_logits, index("scores-slow"))
        cells = {"tiles": (tiles.find_tiles(inputs, rows.context), np.ones(len(inputs), bool))}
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
