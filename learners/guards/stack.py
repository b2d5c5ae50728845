"""The guards in their order: hard bounds, shadow, capacity, ceiling, and only then the learner.

The baseline passes through the same guards, with counts of its own, so that a saving is never
just the guards' doing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from learners.arrays import Array, Bools, Ints
from learners.batch import Batch, Rows
from learners.costs import CostModel, RoleIndices
from learners.errors import LearnerError
from learners.guards import capacity, ceiling, loop
from learners.guards.capacity import Capacity
from learners.guards.ceiling import Ceiling
from learners.guards.loop import NONE
from learners.keyed_state import KeyedState
from learners.problem import Problem, mean_scores

_SIDES = _LEARNER, _BASELINE = "", "baseline_"
"""What the names of each side's stored arrays begin with."""


@dataclass(frozen=True)
class GuardOptions:
    """Which guards are on, and their limits."""

    shadow: bool = False
    allow_below: float | None = None
    block_above: float | None = None
    max_fpr: float | None = None
    capacity_per_hour: Mapping[int, int] = field(default_factory=dict)
    """For each key, by the action's index."""
    shared_capacity_per_hour: Mapping[int, int] = field(default_factory=dict)
    """For all keys together."""
    first_come: bool = False
    """Places go to the earliest events. Only recovery asks for it; see `engine.config.RULES`."""
    bare_baseline: bool = False
    """The guards leave the baseline as it is. That too is only for recovery."""


class Guarded(NamedTuple):
    """What the guards made of a batch, by event."""

    guard: Ints
    """The one that changed the learner's action, as an index into `Guards.names`, or -1."""
    proposed: Ints
    """The action that would have been taken outside shadow mode."""
    proposed_baseline: Ints
    """The baseline's action under the same guards as that one."""
    forced: Bools
    """A hard bound decided."""


class Guards:
    """Rewrites a learner's decisions. The ceiling counts the actions of `CostModel.flags`."""

    names: tuple[str, ...] = loop.NAMES

    def __init__(
        self, problem: Problem, options: GuardOptions, shared: KeyedState | None = None
    ) -> None:
        """`shared` is from `shared_state`, and outlasts these guards."""
        _check(problem, options)
        self._options, self._costs = options, problem.costs
        self._ceiling = _ceiling_prefix(problem.costs)
        self._certain = np.eye(problem.actions)
        self._hourly, self._shared_hourly = (
            np.array([limits.get(n, capacity.UNLIMITED) for n in range(problem.actions)])
            for limits in (options.capacity_per_hour, options.shared_capacity_per_hour)
        )
        self._shared = shared or shared_state(problem, options)
        self.context_fields: Mapping[str, np.dtype[Any]] = {}
        initial: dict[str, Array] = {}
        if options.max_fpr:
            self.context_fields = _for_both_sides(ceiling.CONTEXT_FIELDS, self._ceiling)
            initial |= _for_both_sides(ceiling.initial_state(), self._ceiling)
        if options.capacity_per_hour:
            initial |= _for_both_sides(capacity.initial_state(problem.actions))
        limits = capacity.LIMITS if options.capacity_per_hour else {}
        self.state = KeyedState(initial, _for_both_sides(limits))
        self._counts = bool(initial or options.shared_capacity_per_hour)
        self._bounded = options.allow_below is not None or options.block_above is not None
        self.are_on = self._bounded or options.shadow or self._counts

    def apply(self, batch: Batch) -> Guarded:
        """Rewrite the actions, probabilities and baseline of a batch that the learner has had."""
        rows, events = batch.rows, batch.events
        guard, action, baseline = (
            np.full(events, NONE),
            rows.action[:events],
            rows.baseline[:events],
        )
        if not self.are_on:
            return Guarded(guard, action.copy(), baseline.copy(), np.zeros(events, bool))

        chosen, forced = action.copy(), self._forced_actions(rows, events)
        is_forced = forced != NONE
        self._impose(rows, is_forced, forced)
        bare = baseline.copy()
        baseline[is_forced] = forced[is_forced]
        guard[is_forced], guard[forced == self._costs.allow] = loop.BLOCK_ABOVE, loop.ALLOW_BELOW
        limited = baseline.copy()
        if self._counts:
            self.state.grow(int(rows.slot.max(initial=-1)) + 1)
            self._enforce(batch, _LEARNER, forced, guard)
            limited = self._limited_baseline(batch, forced)
        if self._options.bare_baseline:
            baseline[:] = limited = bare
        proposed = action.copy()
        if self._options.shadow:
            self._impose(rows, ~is_forced, baseline)
            guard[~is_forced] = loop.SHADOW
        else:
            baseline[:] = limited
        guard[action == chosen] = NONE
        return Guarded(guard, proposed, limited, is_forced)

    def take_over(self, other: "Guards") -> None:
        """What was used of a capacity stays used under another learner."""
        if self._options.capacity_per_hour:
            slots = other.state.slots
            self.state.grow(slots)
            for name in _for_both_sides(dict.fromkeys(capacity.NAMES)):
                self.state[name][:slots] = other.state[name][:slots]

    def _forced_actions(self, rows: Rows, events: int) -> Ints:
        forced, costs = np.full(events, NONE), self._costs
        if self._bounded and events:
            # The models' own scores: labels move the learner's belief, and may be poisoned.
            mean = mean_scores(rows.scores[:events])
            if (low := self._options.allow_below) is not None:
                forced[costs.risk(mean) < low] = costs.allow
            if (high := self._options.block_above) is not None:
                blocks = costs.threshold_actions(mean, rows.costs[:events], high)
                forced = np.where(blocks == costs.allow, forced, blocks)
        return forced

    def _impose(self, rows: Rows, where: Array, actions: Ints) -> None:
        events = np.flatnonzero(where)
        rows.action[events] = actions[events]
        rows.probabilities[events] = self._certain[actions[events]]

    def _limited_baseline(self, batch: Batch, forced: Ints) -> Ints:
        """As if a learner had taken the baseline's actions, and believed the models."""
        action, belief = batch.rows.baseline.copy(), mean_scores(batch.rows.scores)
        rows = batch.rows._replace(
            action=action, probabilities=self._certain[action], belief=belief
        )
        self._enforce(batch._replace(rows=rows), _BASELINE, forced, np.empty_like(forced))
        return action[: batch.events]

    def _enforce(self, batch: Batch, side: str, forced: Ints, guard: Ints) -> None:
        options, rate, own, shared = self._options, ceiling.OFF, capacity.OFF, capacity.OFF
        if options.max_fpr:
            prefix = side + self._ceiling
            arrays = [self.state[prefix + name] for name in ceiling.NAMES]
            arrays += [batch.decision_context[prefix + name] for name in ceiling.CONTEXT_FIELDS]
            rate = Ceiling(float(options.max_fpr), *arrays)
        if options.capacity_per_hour:
            own = Capacity(self._hourly, *(self.state[side + name] for name in capacity.NAMES))
        if options.shared_capacity_per_hour:
            arrays = [self._shared[side + name] for name in capacity.NAMES]
            shared = Capacity(self._shared_hourly, *arrays)
        roles, closed = (self._costs.harmless, self._costs.flags), np.empty_like(self._costs.flags)
        limits = loop.Limits(rate, own, shared, options.first_come, *roles, forced, closed)
        loop.enforce(batch.steps, batch.rows, batch.feedback, limits, guard)


def shared_state(problem: Problem, options: GuardOptions) -> KeyedState:
    """The counts of the capacity that all keys share, in one slot."""
    state = KeyedState({})
    if options.shared_capacity_per_hour:
        initial = _for_both_sides(capacity.initial_state(problem.actions))
        state = KeyedState(initial, _for_both_sides(capacity.LIMITS))
    state.grow(1)
    return state


def _check(problem: Problem, options: GuardOptions) -> None:
    low, high = options.allow_below, options.block_above
    if low is not None and high is not None and low > high:
        raise LearnerError(f"[guards] allow_below ({low}) must not exceed block_above ({high})")
    if len({*options.capacity_per_hour, *options.shared_capacity_per_hour}) >= problem.actions:
        raise LearnerError(
            "[guards] the capacities limit every action; leave one free to take the overflow"
        )


def _ceiling_prefix(costs: CostModel) -> str:
    """The ceiling's stored names say what it counts, so that under other roles it starts afresh."""
    harmless, _, flagging, _ = costs.roles
    if (harmless, flagging) == (0, RoleIndices.by_position(*costs.matrix.shape).flagging):
        return ""
    return f"{crc32(str((harmless, flagging)).encode()):08x}_"


def _for_both_sides(named: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    return {side + prefix + name: value for side in _SIDES for name, value in named.items()}
