"""`adaptive` for keys that learn together."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from learners.adaptive import chargebacks, odds
from learners.adaptive.learner import Adaptive
from learners.adaptive.mixer import prefixed
from learners.adaptive.updates import ExpertBatch, Weighted, blank_updates
from learners.arrays import Array, Floats, Ints
from learners.batch import WRITTEN, Batch
from learners.keyed_state import COUNT, KeyedState
from learners.learner import Learner, LearnerOptions
from learners.problem import Problem
from learners.recordings import Calls
from learners.sharing import corrections, influence, model, own, routing
from learners.sharing.influence import LABELS
from learners.sharing.lessons import Lessons
from learners.sharing.model import ONLY_SLOT, OWN_LABELS, SharedModel
from learners.sharing.routing import ALONE, NO_PLACE, OWN

PARTS = "shared", "own", "places"
SHARED_CONTEXT = "shared_"
"""Begins the names of the shared model's decision context. That of a key's own learner has the
names of `Adaptive`, so decisions stay learnable when sharing is turned on or off."""


class _Prepared(NamedTuple):
    """A batch as the shared model and the planning take it, with room for the plan."""

    shared: Batch
    decided: routing.Decided
    updates: Array
    notes: Array
    roles: Ints
    """The notes'."""

    def after(self, count: int) -> "_Prepared":
        return _Prepared(self.shared, self.decided, *(rest[count:] for rest in self[2:]))


class SharedAdaptive(Learner):
    """One model for all keys, a correction for each, and a learner of their own for a few."""

    feedback = Adaptive.feedback

    def __init__(self, problem: Problem, options: LearnerOptions) -> None:
        self.problem, self.model = problem, SharedModel(problem)
        self.uses_leaves = self.model.first.uses_leaves
        self.input_fields = self.model.first.input_fields
        self.experts = (*self.model.first.experts, *model.EXPERTS)
        initial: dict[str, Array] = {
            "standing": influence.initial_standing(),
            "corrections": corrections.initial_state(odds.head_count(problem.labels)),
            "faded_at": np.array(0.0),
            "place": np.array(NO_PLACE, np.int32),
        }
        limits = {
            **corrections.LIMITS,
            "standing": COUNT,
            "place": (NO_PLACE, 2**31),
            "faded_at": COUNT,
        }
        if problem.feedback == "chargeback":
            initial[chargebacks.STATE_NAME] = chargebacks.initial_state()
            limits |= chargebacks.LIMITS
        self.state = KeyedState(initial, limits)
        self.own = own.OwnLearners(problem, self.state, self.model)
        self.parts = dict(
            zip(PARTS, (self.model.state, self.own.state, self.own.places), strict=True)
        )
        self.context_fields = {
            **self.own.adaptive.context_fields,
            **prefixed(SHARED_CONTEXT, self.model.context_fields),
            own.CONTEXT_NAME: own.CONTEXT_TYPE,
        }
        self.lessons = Lessons(problem, self.model)
        self.on_lessons: Callable[[Array], None] | None = None
        """Where there are other partitions, it gets what they are to learn."""
        self.before_next_event: Callable[[], None] | None = None
        self._room = np.zeros(3, bool)
        self._chances = corrections.blank_scratch()

    def process(self, batch: Batch) -> None:
        self.model.state.will_change(ONLY_SLOT)
        recordings, reuse, steps = self.state.recordings, batch.reuse, batch.steps
        prepared = recordings.run(reuse, self._prepare, batch)
        while len(steps):
            if self.before_next_event and steps[0] >= 0:
                self.before_next_event()
                self.before_next_event = None
            if len(batch.feedback.row):
                self._room[:] = self.own.room()
            done = recordings.run(reuse and (reuse,), self._plan, batch, steps, prepared)
            count, taken, labels, due = done.tolist()
            roles = reuse and (reuse, prepared.roles.tobytes())
            weighted = recordings.run(roles, self._take, batch, prepared, count)
            if self.on_lessons:
                self.on_lessons(
                    self.lessons.write(prepared.shared, weighted, prepared.notes[:count])
                )
            if labels:
                self._count(labels)
            if due >= 0:
                self.own.grant(due)
            if taken == len(steps):
                break
            steps, prepared = steps[taken:], prepared.after(count)

    def reset(self, slots: Ints) -> None:
        self.own.forget(slots)
        self.state.reset(slots)

    def forget_shared(self) -> None:
        self.model.state.will_change(ONLY_SLOT)
        self.model.state.reset(ONLY_SLOT)
        self.own.free_keyless()

    def is_alone(self, slot: int) -> bool:
        """Whether all that the shared model knows is from this key."""
        standing, totals = self.state["standing"][slot], self.model.state["totals"][0]
        taught = standing[influence.TAUGHT] + standing[influence.INHERITED]
        return influence.is_alone(standing, totals) and bool(taught >= self.model.labels)

    def expert_weights(self, slot: int) -> Floats:
        if not self.own.leads(slot):
            return self.model.expert_weights()
        weights = self.own.adaptive.expert_weights(self.state["place"][slot])
        return np.pad(weights, (0, len(model.EXPERTS)))

    def describe(self, slot: int) -> dict[str, Any]:
        standing, place = self.state["standing"][slot], self.state["place"][slot]
        if leads := self.own.leads(slot):
            described = self.own.adaptive.describe(place)
        else:
            described = self.model.describe()
        return described | {
            "labels_learned": int(standing[LABELS] + standing[influence.INHERITED]),
            "labels_shared": int(standing[influence.TAUGHT]),
            "own_learner": None if place == NO_PLACE else "decides" if leads else "waits",
        }

    def _undisturbed(self, steps: Ints) -> int:
        """How many steps come before something else must happen."""
        if self.before_next_event:
            steps = steps[: int((steps >= 0).argmax()) or None]
        left = own.REVIEW_EVERY - self.model.state["local_counts"][0, OWN_LABELS] % own.REVIEW_EVERY
        if len(steps) > left and len(labels := np.flatnonzero(steps < 0)) >= left:
            return int(labels[left - 1]) + 1
        return len(steps)

    def _prepare(self, batch: Batch, call: Calls) -> _Prepared:
        rows, given = batch.rows, batch.decision_context
        context = {name: given[SHARED_CONTEXT + name] for name in self.model.context_fields}
        context |= {name: given[name] for name in self.input_fields}
        is_shared = np.ones(len(rows.slot), bool)
        if len(earlier := context[model.NUMBER][batch.events :]):
            call(np.greater, earlier, 0.0, is_shared[batch.events :])
        scores = self.model.first.first_seen(rows, context, call)[0]
        decided = routing.Decided(rows.slot, rows.time, scores, rows.learned_at, is_shared)
        updates = blank_updates(batch, call)
        notes = call.zeros(len(updates), routing.NOTE)
        return _Prepared(
            batch._replace(decision_context=context), decided, updates, notes, notes["roles"]
        )

    def _plan(self, batch: Batch, steps: Ints, prepared: _Prepared, call: Calls) -> Ints:
        own, shared, done = self.state, self.model.state, np.empty(4, np.int64)
        arrays = own["standing"], own["place"], shared["totals"][0], shared["learned"]
        given = steps[: self._undisturbed(steps)], batch.feedback, prepared.decided
        keys = routing.Keys(*arrays, self._room)
        call(routing.plan, *given, keys, prepared.updates, prepared.notes, done)
        return done

    def _count(self, labels: int) -> None:
        counts = self.model.state["local_counts"]
        counts[0, OWN_LABELS] = total = counts.item(0, OWN_LABELS) + labels
        if total % own.REVIEW_EVERY == 0:
            self.own.review()

    def _take(self, batch: Batch, prepared: _Prepared, count: int, call: Calls) -> Weighted:
        """The first so many updates. Their roles choose the calls."""
        shared, updates, notes = prepared.shared, prepared.updates[:count], prepared.notes[:count]
        rows, roles = batch.rows, notes["roles"]
        if has_own := bool((roles & OWN).any()):
            rows = rows._replace(**{name: call.copy(getattr(rows, name)) for name in WRITTEN})
        weighted = self.model.decide(shared, updates, notes, partial(self._correct, batch), call)
        # Should another key come, this one's learner will be a copy of the shared model.
        if len(alone := updates["row"][roles & (ALONE | OWN) == ALONE]):
            for name in self.own.adaptive.context_fields:
                own_context, source = batch.decision_context[name], shared.decision_context[name]
                if len(alone) == len(source):
                    call.assign(own_context, source)
                else:
                    call.assign(own_context, call.array(source.take, alone, 0), alone)
        if has_own:
            self.own.decide(batch, rows, updates, notes, call)
        return weighted

    def _correct(self, batch: Batch, work: ExpertBatch, common: Floats, call: Calls) -> None:
        if self.problem.feedback == "chargeback":
            call(self._correct_censored, batch, work, common)
        else:
            call(corrections.process, work, self._corrections(common, censored=False), 1)

    def _correct_censored(self, batch: Batch, work: ExpertBatch, common: Floats) -> None:
        keyed, flow = work.updates["slot"] >= 0, self.state[chargebacks.STATE_NAME]
        updates, costs = work.updates[keyed], self.problem.costs
        updates["weight"] = chargebacks.balanced_weights(updates, batch.rows, costs, flow)
        state = self._corrections(common[keyed], censored=True)
        corrections.process(work._replace(updates=updates), state, 1)

    def _corrections(self, common: Floats, *, censored: bool) -> corrections.Corrections:
        arrays = self.state["corrections"], self.state["faded_at"]
        return corrections.Corrections(*arrays, common, censored, self._chances)
