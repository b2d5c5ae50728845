"""The default learner: its experts, its stored state, and the order in which they run."""

from operator import attrgetter
from typing import Any

import numpy as np

from learners.adaptive import (
    baselines,
    bias,
    bins,
    chargebacks,
    leaves,
    losses,
    mixture,
    odds,
    regression,
    regrets,
    risk,
    tiles,
)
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
_BESIDE_LEAVES = {*risk.STATE_NAMES, baselines.STATE_NAME}
"""These take no room from the leaves, whose number of cells must stay that of stored states."""
_DECISION_COLUMNS = attrgetter(*mixture.Decisions._fields)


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
        margin = bias.ASSUME_FAIR if problem.is_sampled else bias.ASSUME_BIASED
        boundaries = decision_boundaries(problem.costs)
        self._mixture = mixture.Mixture(
            boundaries,
            boundaries.costs[None],
            False,
            margin,
            problem.feedback == "chargeback",
            self.experts.index("scores-slow"),
            np.empty(labels),
            np.empty(labels),
            blank_table(experts),
        )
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
        if problem.costs.fields:
            self.context_fields |= {regrets.CONTEXT_NAME: np.dtype(np.float64)}

    def process(self, batch: Batch) -> None:
        rows, saved = batch.rows, batch.decision_context
        marks = saved[baselines.CONTEXT_NAME]
        baselines.mark_rows(batch.events, rows.belief, rows.costs, rows.baseline, marks)
        updates, constants = plan_updates(batch, self.state["learned"]), self._mixture
        if self.problem.feedback == "chargeback":
            flow = self.state[chargebacks.STATE_NAME]
            balanced = chargebacks.balanced_updates(updates, rows, self.problem.costs, flow)
            work = self._run_experts(batch, balanced)._replace(updates=updates)
        else:
            work = self._run_experts(batch, updates)
        if self.problem.costs.fields:
            typical, units = self.state[regrets.STATE_NAME], saved[regrets.CONTEXT_NAME]
            scaled = regrets.scaled_regrets(work.updates, rows.costs, typical, units)
            constants = constants._replace(regrets=scaled, by_event=True)
        mixture.process(
            work,
            constants,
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
        taken = sum(part.nbytes for name, part in initial.items() if name not in _BESIDE_LEAVES)
        room = (STATE_BYTES - taken) // leaves.CELL_BYTES
        initial["leaves"] = leaves.initial_cells(min(self._leaf_count, max(room, _FEWEST_CELLS)))
        limits = {**losses.LIMITS, **risk.LIMITS, "learned": COUNT}
        if self.problem.feedback == "chargeback":
            initial[chargebacks.STATE_NAME] = chargebacks.initial_state()
            limits |= chargebacks.LIMITS
        if self.problem.costs.fields:
            initial[regrets.STATE_NAME] = regrets.initial_state()
            limits |= regrets.LIMITS
        return KeyedState(initial, limits)

    def _mixture_state(self) -> mixture.State:
        return mixture.State._make(self.state[name] for name in mixture.STATE_NAMES)

    def _run_experts(self, batch: Batch, updates: Array) -> ExpertBatch:
        """Each expert learns from the batch and writes its shifts. The threshold's stay zero."""
        rows, state, index = batch.rows, self.state, self.experts.index
        inputs = odds.score_inputs(rows.scores)
        shifts = np.zeros((batch.events, inputs.shape[1], odds.WIDTH))
        work = ExpertBatch(updates, inputs, shifts)
        bins.process(work, state["bins"], THRESHOLD + 1)
        no_logits, logits = regression.NO_LOGITS, batch.decision_context["said"]
        regression.process(work, self._scores, state["scores"], no_logits, index("scores-slow"))
        found = tiles.find_tiles(
            inputs, rows.context, batch.decision_context[baselines.CONTEXT_NAME]
        )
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
