"""`adaptive` for keys that learn together."""

from collections.abc import Callable
from typing import Any

import numpy as np

from learners.adaptive import chargebacks, odds
from learners.adaptive.learner import Adaptive
from learners.adaptive.mixer import prefixed
from learners.adaptive.updates import ExpertBatch
from learners.arrays import Array, Floats, Ints
from learners.batch import WRITTEN, Batch
from learners.keyed_state import COUNT, KeyedState
from learners.learner import Learner, LearnerOptions
from learners.problem import Problem
from learners.sharing import corrections, influence, model, own, routing
from learners.sharing.influence import LABELS
from learners.sharing.lessons import Lessons
from learners.sharing.model import ONLY_SLOT, OWN_LABELS, SharedModel
from learners.sharing.routing import ALONE, NO_PLACE, OWN

PARTS = "shared", "own", "places"
SHARED_CONTEXT = "shared_"
"""Begins the names of the shared model's decision context. That of a key's own learner has the
names of `Adaptive`, so decisions stay learnable when sharing is turned on or off."""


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
        self._chances = corrections.blank_scratch()

    def process(self, batch: Batch) -> None:
        self.model.state.will_change(ONLY_SLOT)
        names, steps = self.model.context_fields, batch.steps
        context = {name: batch.decision_context[SHARED_CONTEXT + name] for name in names}
        context |= {name: batch.decision_context[name] for name in self.input_fields}
        shared, counts = batch._replace(decision_context=context), self.model.state["local_counts"]
        rows, is_shared = batch.rows, context[model.NUMBER] > 0
        is_shared[: batch.events] = True
        scores = self.model.first.first_seen(rows, context)[0]
        decided = routing.Decided(rows.slot, rows.time, scores, rows.learned_at, is_shared)
        while len(steps):
            if self.before_next_event and steps[0] >= 0:
                self.before_next_event()
                self.before_next_event = None
            arrays = self.state["standing"], self.state["place"], self.model.state["totals"][0]
            keys = routing.Keys(*arrays, float(self.model.labels), *self.own.room())
            part = steps[: self._undisturbed(steps)]
            updates, notes, taken, due = routing.plan(part, batch.feedback, decided, keys)
            self._take(batch, shared, updates, notes)
            labels = np.count_nonzero(steps[:taken] < 0)
            counts[0, OWN_LABELS] += labels
            if labels and counts[0, OWN_LABELS] % own.REVIEW_EVERY == 0:
                self.own.review()
            if due >= 0:
                self.own.grant(due)
            steps = steps[taken:]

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

    def _take(self, batch: Batch, shared: Batch, updates: Array, notes: Array) -> None:
        def correct(work: ExpertBatch, common: Floats) -> None:
            self._correct(batch, work, common)

        rows, roles = batch.rows, notes["roles"]
        if has_own := bool((roles & OWN).any()):
            rows = rows._replace(**{name: getattr(rows, name).copy() for name in WRITTEN})
        weighted = self.model.decide(shared, updates, notes, correct)
        # Should another key come, this one's learner will be a copy of the shared model.
        if len(alone := updates["row"][roles & (ALONE | OWN) == ALONE]):
            for name in self.own.adaptive.context_fields:
                batch.decision_context[name][alone] = shared.decision_context[name][alone]
        if has_own:
            self.own.decide(batch, rows, updates, notes)
        if self.on_lessons:
            self.on_lessons(self.lessons.write(shared, weighted, notes))

    def _correct(self, batch: Batch, work: ExpertBatch, common: Floats) -> None:
        if censored := self.problem.feedback == "chargeback":
            keyed, flow = work.updates["slot"] >= 0, self.state[chargebacks.STATE_NAME]
            updates, costs, common = work.updates[keyed], self.problem.costs, common[keyed]
            updates["weight"] = chargebacks.balanced_weights(updates, batch.rows, costs, flow)
            work = work._replace(updates=updates)
        arrays = self.state["corrections"], self.state["faded_at"]
        corrections.process(
            work, corrections.Corrections(*arrays, common, censored, self._chances), 1
        )
