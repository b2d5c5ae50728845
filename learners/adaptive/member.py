"""The experts on one set of models, their stored state, and the order in which they run."""

from collections.abc import Mapping
from operator import iadd, imod
from typing import Any

import numpy as np

from learners.adaptive import (
    baselines,
    bins,
    leaves,
    mixture,
    odds,
    outside,
    regression,
    risk,
    tiles,
)
from learners.adaptive.aggregation import THRESHOLD
from learners.adaptive.mixer import Mixer, prefixed
from learners.adaptive.updates import ExpertBatch, Weighted
from learners.arrays import Array
from learners.batch import Rows
from learners.keyed_state import KeyedState
from learners.problem import LeafLayout, Problem
from learners.recordings import ONCE, Calls

STATE_BYTES = 300_000
"""For a key. Leaves get what the rest leaves over, and share cells if that is too few."""
NAMES = {
    *("bins", "scores", "tiles", "stack", "leaves", "has_leaves", "threshold_action", "said"),
    *mixture.NAMES,
    *outside.NAMES,
}
"""Of all that a member has in the state and in a decision's record."""
_FEWEST_CELLS, _CLOCK_BYTES = 2048, 8
_BESIDE_LEAVES = {*risk.STATE_NAMES, baselines.STATE_NAME}
"""These take no room from the leaves, whose number of cells must stay that of stored states."""


class Member:
    """Corrects one set of models. `prefix` begins the names of its state and decision context."""

    def __init__(
        self, problem: Problem, models: int, layout: LeafLayout | None, prefix: str = ""
    ) -> None:
        self.prefix, self._has_leaves = prefix, layout is not None
        self.experts = (
            "threshold",
            *(f"boltzmann-{half_life}" for half_life in bins.HALF_LIVES),
            *(f"scores-{pace}" for pace in regression.PACES),
            *(f"tiles-{pace}" for pace in leaves.PACES),
            *(f"leaves-{pace}" for pace in leaves.PACES if layout),
            "stack",
        )
        experts = len(self.experts)
        self.mixer = Mixer(problem, experts, self.experts.index("scores-slow"), prefix)
        heads, inputs = odds.head_count(problem.labels), odds.input_count(models)
        stacked = experts - 2  # All but the threshold and the stack itself.
        self._scores, self._stack = regression.on_scores(inputs), regression.stack(inputs, stacked)
        self._scratch = leaves.blank_scratch()
        counts = np.array(layout.counts if layout else (), np.int64)
        self._leaf_count = int(counts.sum())
        self._first_leaves = (counts.cumsum() - counts).astype(np.uint16)
        self.initial_state = self._initial_state(heads)
        self.context_fields: dict[str, np.dtype[Any]] = self.mixer.context_fields | {
            prefix + "said": np.dtype((regression.LOGIT, (heads, stacked)))
        }
        self._outside = outside.OutsideShift(problem, prefix) if problem.outside else None
        if self._outside:
            self.initial_state |= self._outside.initial_state
            self.context_fields |= self._outside.context_fields

    def run(
        self,
        state: KeyedState,
        rows: Rows,
        saved: Mapping[str, Array],
        events: int,
        weighted: Weighted,
        call: Calls = ONCE,
    ) -> ExpertBatch:
        """Returns what the experts said of the events."""
        updates, marks = weighted.updates, saved[self.prefix + baselines.CONTEXT_NAME]
        call(baselines.mark_rows, updates, rows.belief, rows.costs, rows.baseline, marks)
        work = self._run_experts(state, rows, saved, events, weighted.for_experts(call), call)
        self.mixer.run(work._replace(updates=updates), state, rows, saved, weighted, call)
        return work

    def _initial_state(self, heads: int) -> dict[str, Array]:
        own = {
            "bins": bins.initial_counts(heads),
            "scores": self._scores.initial(heads),
            "tiles": leaves.initial_cells(tiles.CELLS),
            "stack": self._stack.initial(heads),
        }
        initial = prefixed(self.prefix, own) | self.mixer.initial_state
        beside = {self.prefix + name for name in _BESIDE_LEAVES}
        taken = _CLOCK_BYTES + sum(initial[name].nbytes for name in initial.keys() - beside)
        cells = min(
            self._leaf_count, max((STATE_BYTES - taken) // leaves.CELL_BYTES, _FEWEST_CELLS)
        )
        return initial | {self.prefix + "leaves": leaves.initial_cells(cells)}

    def _run_experts(
        self,
        state: KeyedState,
        rows: Rows,
        saved: Mapping[str, Array],
        events: int,
        updates: Array,
        call: Calls,
    ) -> ExpertBatch:
        """Each expert learns from the batch and writes its shifts. The threshold's stay zero."""
        own, index = self.prefix, self.experts.index
        inputs = odds.score_inputs(rows.scores, call)
        shifts = call.zeros((events, inputs.shape[1], odds.WIDTH))
        work = plain = ExpertBatch(updates, inputs, shifts)
        if self._outside:
            moved = call.array(self._outside.run, state, saved, plain)
            work = plain._replace(inputs=call.copy(inputs))
            call(iadd, work.inputs[:, :, odds.BASE], moved)
        call(bins.process, work, state[own + "bins"], THRESHOLD + 1)
        filters, no_logits = state[own + "scores"], regression.NO_LOGITS
        call(regression.process, work, self._scores, filters, no_logits, index("scores-slow"))
        found = tiles.find_tiles(inputs, rows.context, saved[own + baselines.CONTEXT_NAME], call)
        cells = {"tiles": (found, np.ones(len(inputs), bool))}
        if self._has_leaves:
            cells["leaves"] = self._leaf_cells(rows, state[own + "leaves"], call), rows.has_leaves
        for name, (active, has_cells) in cells.items():
            table = leaves.Table(state[own + name], active, has_cells, self._scratch)
            call(leaves.process, work, table, index(f"{name}-slow"))
        filters, logits = state[own + "stack"], saved[own + "said"]
        call(regression.process, work, self._stack, filters, logits, index("stack"))
        if self._outside:
            call(iadd, shifts[:, :, THRESHOLD + 1 : len(self.experts)], moved[:events, :, None])
        return plain

    def _leaf_cells(self, rows: Rows, weights: Array, call: Calls) -> Array:
        found, cells = np.empty_like(rows.leaves), weights.shape[1]
        call(np.add, rows.leaves, self._first_leaves, found)
        # A leaf that its tree does not have must not lead out of the cells.
        if call.records or cells < self._leaf_count or found.max(initial=0) >= cells:
            call(imod, found, cells)
        return found
