"""A lineage: the learners and guards of all keys, for one set of models and one learner.

What a learner knows is about its models' scores and leaves, so other models start a new lineage.
The previous one is parked and goes on learning from its own decisions, ready for a rollback.
"""

from typing import Any

import msgspec
import numpy as np

from flows.engine.archive import Table
from flows.engine.record_limits import RecordLimits
from flows.errors import JobError
from flows.settings.setup import Setup, digest, needs_labels, plain_options
from flows.state.damage import DamageError
from flows.state.keyed import SavedKeys, StoredState
from flows.state.log import Log
from flows.state.records import Fields, describe
from learners.arrays import Ints
from learners.batch import Batch, Feedback, Rows
from learners.errors import LearnerError
from learners.guards.stack import Guards
from learners.problem import FeedbackKind, LeafLayout, Problem
from learners.registry import build_learner, learner_class

PARKED_LINEAGES = 2
"""How many model swaps can be rolled back with what was learned."""

_MEMO = "memo_"


class Origin(msgspec.Struct, omit_defaults=True):
    """All that is needed to build a lineage again without its models.

    Its id is stored, so a field that is added needs a default. The options are those that were
    given, so a learner can gain one.
    """

    models_version: str
    models: int
    leaves: LeafLayout | None
    contexts: list[str]
    learner: str
    options: dict[str, Any]

    @property
    def id(self) -> str:
        leaves = self.leaves and {"model": self.leaves.model, "counts": self.leaves.counts}
        return digest(msgspec.to_builtins(self) | {"leaves": leaves})

    def __str__(self) -> str:
        options = "".join(f", {name}={value}" for name, value in self.options.items())
        return f"{self.learner} (models {self.models_version}{options})"


class SavedLineage(msgspec.Struct):
    """What a checkpoint holds of a lineage."""

    origin: Origin
    feedback: FeedbackKind
    learner: SavedKeys
    guards: SavedKeys


def origin_of(setup: Setup) -> Origin:
    return Origin(
        setup.models_version,
        setup.problem.models,
        setup.problem.leaves,
        [str(value) for value in setup.settings.decisions.contexts],
        setup.learner,
        plain_options(setup.learner_options),
    )


def record_types(problem: Problem, trees: int) -> dict[str, tuple[np.dtype[Any], Any]]:
    """Each column of a decision: its type in memory, and the smaller one in its record."""
    whole, real = np.dtype("<i8"), np.dtype("<f8")
    leaf = "u1" if not problem.leaves or max(problem.leaves.counts, default=0) <= 256 else "<u2"
    reals = {
        "scores": (problem.models, problem.labels),
        "belief": (problem.labels,),
        "probabilities": (problem.actions,),
        "draw": (),
        "weight": (),
    }
    wholes = dict.fromkeys(("time", "event_time", "name_position"), "<i8")
    wholes |= dict.fromkeys(("slot", "context"), "<i4")
    wholes |= dict.fromkeys(("baseline", "action", "proposed", "member", "name_length"), "<i2")
    return (
        {name: (np.dtype((real, shape)),) * 2 for name, shape in reals.items()}
        | {name: (whole, stored) for name, stored in wholes.items()}
        | {"leaves": (np.dtype(("<u2", (trees,))), (leaf, (trees,)))}
        | dict.fromkeys(("has_leaves", "shadow"), (np.dtype(bool), bool))
    )


class Lineage:
    """The learners and guards of all keys under one `Origin`, and the layout of their records."""

    def __init__(self, setup: Setup, log: Log, origin: Origin, saved: SavedLineage | None) -> None:
        self.origin, self.id = origin, origin.id
        feedback = setup.problem.feedback
        self.teachable = feedback in learner_class(origin.learner).feedback
        self.needs_labels = needs_labels(origin.learner)
        problem = Problem(
            setup.problem.costs,
            origin.models,
            origin.leaves,
            len(origin.contexts) + 1,
            saved.feedback if saved and not self.teachable else feedback,
        )
        self.learner = build_learner(origin.learner, problem, origin.options)
        self.guards = Guards(problem, setup.guards)
        self.stored = StoredState(self.learner.state, log), StoredState(self.guards.state, log)
        if saved:
            if self.stored[0].reshaped(saved.learner):
                raise JobError(
                    f"the stored state of {origin.learner} does not fit these settings; "
                    "go back to the earlier ones, or use a new state folder"
                )
            self.stored[0].load(saved.learner)
            self.stored[1].load(saved.guards)
        trees = len(origin.leaves.counts) if origin.leaves and self.learner.uses_leaves else 0
        memos = {**self.learner.context_fields, **self.guards.context_fields}
        types = record_types(problem, trees)
        types |= {_MEMO + name: (kind, kind) for name, kind in memos.items()}
        self._memos = {name: _MEMO + name for name in memos}
        self._columns = {name: kind for name, (kind, _) in types.items()}
        self.fields: Fields = describe({name: np.dtype(kind) for name, (_, kind) in types.items()})
        sizes = problem.actions, problem.contexts, len(self.learner.experts)
        self.limits = RecordLimits(self.blank_table(0), *sizes, origin.leaves)

    def changes_from(self, saved: SavedLineage) -> list[str]:
        """In words, what opening this saved lineage starts afresh or drops."""
        parts = zip(
            (self.origin.learner, "the guards"),
            self.stored,
            (saved.learner, saved.guards),
            strict=True,
        )
        return [
            f"{verb} {', '.join(names)} of {owner}{rest}"
            for owner, stored, keys in parts
            for verb, names, rest in (
                ("starts", stored.fresh(keys), " afresh"),
                ("drops", stored.dropped(keys), ""),
            )
            if names
        ]

    def blank_table(self, rows: int) -> Table:
        return {
            name: np.zeros((rows, *kind.shape), kind.base) for name, kind in self._columns.items()
        }

    def batch(self, table: Table, marks: Any, steps: Ints, lessons: Feedback, events: int) -> Batch:
        rows = Rows._make(
            (table | {"learned_at": marks, "expert": table["member"]})[name]
            for name in Rows._fields
        )
        memo = {name: table[column] for name, column in self._memos.items()}
        return Batch(steps, rows, lessons, memo, events)

    def touch(self, slots: set[int]) -> None:
        """Make room for these keys, and note that they are about to change."""
        for stored in self.stored:
            stored.state.grow(max(slots, default=-1) + 1)
            stored.touch(slots)

    def save(self, live_bytes: int) -> SavedLineage:
        learner, guards = (stored.save(live_bytes) for stored in self.stored)
        return SavedLineage(self.origin, self.learner.problem.feedback, learner, guards)


def open_lineages(
    setup: Setup, log: Log, saved: list[SavedLineage]
) -> tuple[dict[str, Lineage], list[str]]:
    """By id, the one for this set-up first; and in words, what is not as it was saved."""
    origin, others = origin_of(setup), {one.origin.id: one for one in saved}
    resumed = others.pop(origin.id, None)
    current = Lineage(setup, log, origin, resumed)
    lineages, changes = {current.id: current}, []
    if saved and resumed is not saved[0]:
        changes.append(f"resumes the parked {origin}" if resumed else f"starts {origin} afresh")
    if resumed:
        changes += current.changes_from(resumed)
    for place, (name, parked) in enumerate(others.items()):
        if place >= PARKED_LINEAGES:
            changes.append(f"drops the parked {parked.origin}")
            continue
        try:
            lineages[name] = Lineage(setup, log, parked.origin, parked)
        except DamageError:
            raise
        except (LearnerError, JobError):
            changes.append(f"drops {parked.origin}, which does not fit these settings")
            continue
        if parked is saved[0]:
            changes.append(f"parks {parked.origin}")
        changes += lineages[name].changes_from(parked)
    previous = lineages.get(saved[0].origin.id) if saved else None
    if previous and previous is not current:
        current.touch(set(range(previous.guards.state.slots)))
        current.guards.take_over(previous.guards)
    return lineages, list(dict.fromkeys(changes))
