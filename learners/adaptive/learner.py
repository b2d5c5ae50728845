"""The default learner: its experts, its stored state, and the order in which its stages play."""

from typing import Any

import numpy as np

from learners.adaptive import bins, evidence, leaves, mixture, odds, regression, review, tiles
from learners.adaptive.lanes import WIDTH
from learners.adaptive.moves import plan_moves
from learners.arrays import Array, Floats
from learners.batch import Batch
from learners.keyed_state import COUNT, KeyedState
from learners.learner import Learner, LearnerOptions
from learners.problem import Problem, mean_scores

STATE_BYTES = 300_000
"""For a key. Leaves get what the rest leaves over, and share cells if that is too few."""
_FEWEST_CELLS = 2048


class Adaptive(Learner):
    """Experts shift the models' log-odds, and a mixture acts on those that have saved cost.

    Experts learn the chance of each class, so only the mixture's accounts depend on the costs.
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
        self._stakes = mixture.stakes_of(problem)
        self._margin = review.TRUSTING if problem.feedback == "selective" else review.SUSPICIOUS
        heads, inputs = odds.head_count(problem.labels), odds.input_count(problem.models)
        stacked = len(self.experts) - 2
        self._scores, self._stack = regression.on_scores(inputs), regression.stack(inputs, stacked)
        initial = {
            "learned": np.array(0.0),
            "bins": bins.initial_counts(heads),
            "scores": self._scores.initial(heads),
            "tiles": leaves.initial_cells(tiles.CELLS),
            "stack": self._stack.initial(heads),
        } | mixture.initial_state(problem.labels, len(self.experts))

        counts = np.array(problem.leaves.counts if problem.leaves else (), np.int64)
        room = (STATE_BYTES - sum(part.nbytes for part in initial.values())) // leaves.CELL_BYTES
        self._cells = min(int(counts.sum()), max(room, _FEWEST_CELLS))
        self._shares_cells = self._cells < counts.sum()
        self._starts = (counts.cumsum() - counts).astype(np.uint16)
        initial["leaves"] = leaves.initial_cells(self._cells)
        self.state = KeyedState(initial, {**evidence.LIMITS, "learned": COUNT})
        said = {"said": np.dtype((regression.SAID, (heads, stacked)))}
        self.context_fields = mixture.context_fields(problem.labels, len(self.experts)) | said

    def process(self, batch: Batch) -> None:
        rows, state = batch.rows, self.state
        inputs, moves = odds.score_inputs(rows.scores), plan_moves(batch, state["learned"])
        mixture.play_mixture(
            moves,
            inputs,
            self._play_experts(batch, moves, inputs),
            mean_scores(rows.scores[: batch.events]),
            self._stakes,
            self._margin,
            mixture.State._make(state[name] for name in mixture.State._fields),
            mixture.Memo._make(batch.decision_context[name] for name in mixture.Memo._fields),
            mixture.Choices._make(getattr(rows, name) for name in mixture.Choices._fields),
            np.empty(self.problem.labels),
            review.working_space(len(self.experts)),
        )

    def expert_weights(self, slot: int) -> Floats:
        return np.array(self.state["shares"][slot, -1, : len(self.experts)])

    def describe(self, slot: int) -> dict[str, Any]:
        books, labels = self.state["books"][slot], range(self.problem.labels)
        return {
            "labels_learned": int(self.state["learned"][slot]),
            "acts_as_threshold": bool(self.expert_weights(slot)[review.THRESHOLD] == 1),
            "evidence_waits_events": round(evidence.waiting_time(self.state["delays"][slot])),
            "savings_doubted": [float(review.doubt(books, one, self._margin)) for one in labels],
        }

    def _play_experts(self, batch: Batch, moves: Array, inputs: Floats) -> Floats:
        """shifts[event, head, expert]. The threshold's stay zero."""
        rows, state, place = batch.rows, self.state, self.experts.index
        shifts = np.zeros((batch.events, inputs.shape[1], WIDTH))
        bins.play_bins(moves, inputs, state["bins"], shifts, review.THRESHOLD + 1)
        self._scores.process(
            moves, inputs, regression.UNSAID, state["scores"], shifts, place("scores-slow")
        )
        tables = {"tiles": (tiles.find_tiles(inputs, rows.context), np.ones(len(inputs), bool))}
        if self.uses_leaves:
            found = rows.leaves + self._starts
            # A leaf that its tree does not have must not lead out of the cells.
            if self._shares_cells or found.max(initial=0) >= self._cells:
                found %= self._cells
            tables["leaves"] = found, rows.has_leaves
        for name, (places, placed) in tables.items():
            first, spare = place(f"{name}-slow"), leaves.working_space()
            leaves.play_leaves(moves, inputs, places, placed, state[name], shifts, first, spare)
        self._stack.process(
            moves, inputs, batch.decision_context["said"], state["stack"], shifts, place("stack")
        )
        return shifts
