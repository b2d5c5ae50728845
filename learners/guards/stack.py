"""The guards in their order: hard bounds, shadow, capacity, ceiling, and only then the learner."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from learners.arrays import Array, Ints
from learners.batch import Batch, Rows
from learners.costs import CostModel
from learners.errors import LearnerError
from learners.guards import capacity, ceiling, loop
from learners.guards.capacity import Capacity
from learners.guards.ceiling import Ceiling
from learners.guards.loop import ALLOW, NONE
from learners.keyed_state import KeyedState
from learners.problem import Problem, mean_scores


@dataclass(frozen=True)
class GuardOptions:
    """Which guards are on, and their limits."""

    shadow: bool = False
    allow_below: float | None = None
    block_above: float | None = None
    max_fpr: float | None = None
    capacity_per_hour: Mapping[int, int] = field(default_factory=dict)
    """By the action's index."""


class Guards:
    """Rewrites a learner's decisions. The actions that block are `CostModel.flags`."""

    names: tuple[str, ...] = loop.NAMES

    def __init__(self, problem: Problem, options: GuardOptions) -> None:
        _check(problem, options)
        self._options = options
        self._costs = problem.costs.matrix
        self._certain = np.eye(problem.actions)
        self._blocks = problem.costs.flags
        self._blocking = CostModel(problem.costs.matrix[:, self._blocks])
        self._bounded = options.allow_below is not None or options.block_above is not None
        self.context_fields: Mapping[str, np.dtype[Any]] = {}
        initial: dict[str, Array] = {}
        if options.max_fpr:
            self.context_fields = ceiling.CONTEXT_FIELDS
            initial |= ceiling.initial_state()
        hourly = options.capacity_per_hour
        self._hourly = np.array([hourly.get(n, capacity.UNLIMITED) for n in range(problem.actions)])
        if hourly:
            initial |= capacity.initial_state(problem.actions)
        self.state = KeyedState(initial, capacity.LIMITS if hourly else {})

    def apply(self, batch: Batch) -> tuple[Ints, Ints]:
        """Rewrite the actions and probabilities of a batch that the learner has processed.

        Returns, by event, the guard that changed the learner's action (an index into `names`, or
        -1), and the action that would have been taken outside shadow mode.
        """
        rows, events = batch.rows, batch.events
        guard, action = np.full(events, NONE), rows.action[:events]
        if not (self._bounded or self._options.shadow or self.state.initial):
            return guard, action.copy()

        chosen = action.copy()
        forced = self._forced_actions(rows, events)
        self._impose(rows, forced != NONE, forced)
        guard[forced == ALLOW], guard[forced > ALLOW] = loop.ALLOW_BELOW, loop.BLOCK_ABOVE
        if self.state.initial:
            self.state.grow(int(rows.slot.max(initial=-1)) + 1)
            loop.enforce(batch.steps, rows, batch.feedback, self._limits(batch, forced), guard)
        proposed = action.copy()
        if self._options.shadow:
            self._impose(rows, forced == NONE, rows.baseline[:events])
            guard[forced == NONE] = loop.SHADOW
        guard[action == chosen] = NONE
        return guard, proposed

    def take_over(self, other: "Guards") -> None:
        """What was used of a capacity stays used under another learner."""
        if self._options.capacity_per_hour:
            slots = other.state.slots
            self.state.grow(slots)
            for name in capacity.initial_state(len(self._certain)):
                self.state[name][:slots] = other.state[name][:slots]

    def _forced_actions(self, rows: Rows, events: int) -> Ints:
        forced = np.full(events, NONE)
        if self._bounded:
            # The models' own scores: labels move the learner's belief, and may be poisoned.
            mean = mean_scores(rows.scores[:events])
            positive = mean[:, 1:].sum(axis=1)
            if self._options.allow_below is not None:
                forced[positive < self._options.allow_below] = ALLOW
            if self._options.block_above is not None:
                above = positive > self._options.block_above
                forced[above] = 1 + self._blocking.cheapest_actions(mean[above])
        return forced

    def _impose(self, rows: Rows, where: Array, actions: Ints) -> None:
        events = np.flatnonzero(where)
        rows.action[events] = actions[events]
        rows.probabilities[events] = self._certain[actions[events]]

    def _limits(self, batch: Batch, forced: Ints) -> loop.Limits:
        state, rate, hourly = self.state, ceiling.OFF, capacity.OFF
        if max_fpr := self._options.max_fpr:
            saved = (batch.decision_context[name] for name in ceiling.CONTEXT_FIELDS)
            rate = Ceiling(float(max_fpr), state["ceiling_tail"], state["ceiling_account"], *saved)
        if self._options.capacity_per_hour:
            hourly = Capacity(self._hourly, state["capacity_used"], state["capacity_minute"])
        closed = np.empty_like(self._blocks)
        return loop.Limits(rate, hourly, self._costs, self._blocks, forced, closed)


def _check(problem: Problem, options: GuardOptions) -> None:
    low, high = options.allow_below, options.block_above
    if low is not None and high is not None and low > high:
        raise LearnerError(f"[guards] allow_below ({low}) must not exceed block_above ({high})")
    if len(options.capacity_per_hour) >= problem.actions:
        raise LearnerError(
            "[guards] capacity_per_hour limits every action; leave one free to take the overflow"
        )
