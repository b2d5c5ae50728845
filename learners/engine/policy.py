"""A policy version: the learners and guards of all keys, for one learner and its models."""

from typing import Any

import msgspec
import numpy as np

from learners.adaptive.contest import PREFIX, Standing
from learners.adaptive.learner import CHALLENGERS, LINEUP_EXPERTS, Adaptive
from learners.arrays import Array, Bools, Floats, Ints
from learners.batch import Batch, Feedback, Rows
from learners.engine.config import EngineConfig, PolicySpec
from learners.engine.decision_log import Table
from learners.engine.record_limits import ACTION_COLUMNS, RecordLimits
from learners.engine.succession import Rename
from learners.errors import LearnerError
from learners.guards.stack import Guards
from learners.keyed_state import KeyedState
from learners.learner import Learner
from learners.problem import FeedbackKind, Problem
from learners.registry import SHARING, build_learner, learner_class
from learners.retraining import store as features
from learners.sharing import moving
from learners.sharing.learner import SHARED_CONTEXT, SharedAdaptive
from learners.sharing.model import EXPERTS as SHARED_EXPERTS
from learners.state.keyed import SavedKeys, StoredState
from learners.state.log import Log
from learners.state.records import Fields, describe

_CONTEXT_PREFIX = "memo_"
"""Of the stored columns that hold a learner's or a guard's decision context."""
_STORED_AS = {"expert": "member"}
_SPARE_SLOTS = 4096
"""A batch can add so many beyond the limit, before it frees those of dropped keys."""


class SavedPolicy(msgspec.Struct):
    """What a snapshot holds of a policy version."""

    spec: PolicySpec = msgspec.field(name="origin")
    feedback: FeedbackKind
    learner: SavedKeys
    guards: SavedKeys
    parts: dict[str, SavedKeys] = {}
    """Of `Learner.parts`. Only a learner whose keys share has any."""


def needs_labels(learner: str) -> bool:
    """Whether the cost of the action taken is not enough for it."""
    return "full" in learner_class(learner).feedback and learner != "threshold"


def record_types(problem: Problem, trees: int) -> dict[str, tuple[np.dtype[Any], Any]]:
    """Each column of a decision: its type in memory, and the smaller one in its record."""
    whole, real = np.dtype("<i8"), np.dtype("<f8")
    leaf = problem.leaves.stored_type if problem.leaves else "u1"
    reals: dict[str, tuple[int, ...]] = {
        "scores": (problem.models, problem.labels),
        "belief": (problem.labels,),
        "probabilities": (problem.actions,),
        "draw": (),
        "weight": (),
        "risk": (),
    }
    flags = ["has_leaves", "shadow"]
    if problem.costs.fields:
        reals["costs"] = problem.labels, problem.actions
        flags.append("has_costs")
    wholes = dict.fromkeys(("time", "event_time", "name_position"), "<i8")
    wholes |= dict.fromkeys(("slot", "context"), "<i4")
    wholes |= dict.fromkeys((*ACTION_COLUMNS, "member", "name_length"), "<i2")
    return (
        {name: (np.dtype((real, shape)),) * 2 for name, shape in reals.items()}
        | {name: (whole, stored) for name, stored in wholes.items()}
        | {"leaves": (np.dtype(("<u2", (trees,))), (leaf, (trees,)))}
        | dict.fromkeys(flags, (np.dtype(bool), bool))
    )


class PolicyVersion:
    """The learners and guards of all keys under one spec, and the layout of their records."""

    def __init__(
        self,
        config: EngineConfig,
        log: Log,
        spec: PolicySpec,
        saved: SavedPolicy | None,
        shared: KeyedState,
    ) -> None:
        self.spec, self.id = spec, spec.id
        feedback = config.problem.feedback
        self.can_learn = feedback in learner_class(spec.learner).feedback
        self.needs_labels = needs_labels(spec.learner)
        problem = Problem(
            config.problem.costs,
            spec.models,
            spec.leaves,
            len(spec.contexts) + 1,
            saved.feedback if saved and not self.can_learn else feedback,
            config.problem.shared,
            config.problem.partitions,
            spec.lineup,
            spec.outside,
        )
        earlier = learner_class(spec.learner).earlier_defaults.items()
        defaults = {k: v for rules, old in earlier if config.rules < rules for k, v in old.items()}
        self.learner = build_learner(spec.learner, problem, defaults | spec.options)
        self.guards = Guards(problem, config.guards, shared)
        self.stored = StoredState(self.learner.state, log), StoredState(self.guards.state, log)
        self.parts = {name: StoredState(part, log) for name, part in self.learner.parts.items()}
        if saved:
            self._load(config, log, saved)
        trees = len(spec.leaves.counts) if spec.leaves and self.learner.uses_leaves else 0
        self.uses_leaves = trees > 0
        contexts = {**self.learner.context_fields, **self.guards.context_fields}
        types = record_types(problem, trees)
        types |= {_CONTEXT_PREFIX + name: (kind, kind) for name, kind in contexts.items()}
        plain = dict(self.learner.input_fields)
        self._contexts = {name: _CONTEXT_PREFIX + name for name in contexts} | {n: n for n in plain}
        if config.retention.features:
            plain |= {name: np.dtype(kind) for name, kind in features.COLUMNS.items()}
        types |= {name: (kind, kind) for name, kind in plain.items()}
        self._columns = {name: kind for name, (kind, _) in types.items()}
        self.fields: Fields = describe({name: np.dtype(kind) for name, (_, kind) in types.items()})
        self._deciders = np.array([*self.learner.experts, *self.guards.names], object)
        # A decision may be from when the keys shared, or from a lineup.
        experts = len(self.learner.experts) + len(SHARED_EXPERTS) * (spec.learner in SHARING)
        experts += len(LINEUP_EXPERTS) * bool(spec.leaves and not spec.lineup.others)
        sizes = problem.actions, problem.contexts, experts
        self.limits = RecordLimits(self.blank_table(0), *sizes, spec.leaves)
        # For the decision's message only, so they are in no record.
        self._columns |= {"label_chance": np.dtype(np.float64), "audit": np.dtype(bool)}
        if spec.lineup.others:
            self._columns["model_weights"] = np.dtype((np.float64, (len(spec.versions),)))

    @property
    def all_stored(self) -> list[StoredState]:
        return [*self.stored, *self.parts.values()]

    def succeed(self, earlier: "PolicyVersion", rename: Rename) -> None:
        """Go on from a version that differs only in its models, and is not used again."""
        pairs = zip(self.all_stored, earlier.all_stored, strict=True)
        given = {own.state: own.take_over(old, rename) for own, old in pairs}
        for learner in _adaptives(self.learner):
            learner.join(given[learner.state])

    def standings(self) -> list[Standing]:
        return _adaptives(self.learner)[0].standings() if self.spec.lineup.others else []

    def model_weights(self, table: Table) -> Floats:
        """[decision, models], in the order of `spec.versions`."""
        return _adaptives(self.learner)[0].model_weights(self._leading_context(table))

    def unchallenged_actions(self, table: Table) -> Ints:
        """What was proposed, or would have been without the challenger. -1 if there was none."""
        context, contest = self._leading_context(table), CHALLENGERS + PREFIX
        without, chosen = context[contest + "actions"].T.astype(np.int64)
        actions = np.where(chosen == table["proposed"], without, table["proposed"])
        took_part = (context[contest + "number"] > 0) & (without < self.learner.problem.actions)
        return np.where(took_part, actions, -1)

    def has_scored(self, table: Table) -> Bools:
        """By row, whether any of these models has."""
        names = ["scores", *(f"{one.version}/scores" for one in self.spec.lineup.others)]
        return np.asarray(np.any([table[name].any(axis=(1, 2)) for name in names], axis=0))

    def changes_from(self, saved: SavedPolicy) -> list[str]:
        """In words, what opening this saved version starts afresh or drops."""
        if bool(saved.parts) != bool(self.parts):
            how = "together" if self.parts else "apart"
            return [f"lets its keys learn {how} from now on, with what they have learned"]
        parts = zip(
            (self.spec.learner, "the guards"),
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

    def batch(
        self,
        table: Table,
        learned_at: Floats,
        steps: Ints,
        feedback: Feedback,
        events: int,
        reuse: object | None = None,
    ) -> Batch:
        """The table as the learner and the guards take it. They write into its columns."""
        costs = self.learner.problem.costs
        own = {"learned_at": learned_at} | ({} if costs.fields else {"costs": costs.matrix[None]})
        rows = Rows._make(
            own[name] if name in own else table[_STORED_AS.get(name, name)] for name in Rows._fields
        )
        context = {name: table[column] for name, column in self._contexts.items()}
        return Batch(steps, rows, feedback, context, events, reuse)

    def decided_by(self, expert: Ints, guard: Ints) -> Array:
        """The name of each decision's guard or, where that is -1, of its leading expert."""
        return self._deciders[np.where(guard < 0, expert, len(self.learner.experts) + guard)]

    def decider(self, expert: int, guard: int) -> str:
        """`decided_by` for one decision."""
        return self.learner.experts[expert] if guard < 0 else self.guards.names[guard]

    def touch_one(self, slot: int) -> None:
        for stored in self.stored:
            stored.state.grow(slot + 1)
            stored.touch_one(slot)

    def touch(self, slots: set[int]) -> None:
        """Make room for these keys, and note that they are about to change."""
        for stored in self.stored:
            stored.state.grow(max(slots, default=-1) + 1)
            stored.touch(slots)

    def reset(self, slots: Ints) -> None:
        # A parked version has no state for the keys that came since.
        slots = slots[slots < max(self.learner.state.slots, self.guards.state.slots)]
        if len(slots):
            self.touch(set(slots.tolist()))
            self.learner.reset(slots)
            self.guards.state.reset(slots)

    def save(self, live_bytes: int) -> SavedPolicy:
        learner, guards = (stored.save(live_bytes) for stored in self.stored)
        parts = {name: stored.save(live_bytes) for name, stored in self.parts.items()}
        return SavedPolicy(self.spec, self.learner.problem.feedback, learner, guards, parts)

    def adopt(self, slots: Ints, log: Log, saved: SavedPolicy, saved_slots: Ints) -> None:
        """Read keys from another state, whether or not they shared there."""
        known = saved_slots < saved.learner.slots
        if known.any() or saved.parts:
            moving.adopt(
                self.learner, slots[known], log, saved.learner, saved.parts, saved_slots[known]
            )
        if (known := saved_slots < saved.guards.slots).any():
            self.stored[1].adopt(slots[known], log, saved.guards, saved_slots[known])

    def _leading_context(self, table: Table) -> Table:
        """That of the shared model, if there is one."""
        prefix = _CONTEXT_PREFIX + SHARED_CONTEXT * bool(self.parts)
        return {name[len(prefix) :]: table[name] for name in table if name.startswith(prefix)}

    def _load(self, config: EngineConfig, log: Log, saved: SavedPolicy) -> None:
        self.stored[1].load(saved.guards)
        if bool(saved.parts) != bool(self.parts):
            check_room_apart(config, saved)
            slots = np.arange(saved.learner.slots)
            moving.adopt(self.learner, slots, log, saved.learner, saved.parts, slots)
            return
        pairs = [(self.stored[0], saved.learner)]
        pairs += [(stored, saved.parts[name]) for name, stored in self.parts.items()]
        for stored, keys in pairs:
            if stored.reshaped(keys):
                raise LearnerError(
                    f"the stored state of {self.spec.learner} does not fit these settings; "
                    "go back to the earlier ones, or use a new state folder"
                )
            stored.load(keys)
        if isinstance(self.learner, SharedAdaptive) and not self.learner.own.fits():
            raise log.damage(log.start, "its keys and their own learners do not match")


def _adaptives(learner: Learner) -> list[Adaptive]:
    """The shared model's comes first."""
    if isinstance(learner, SharedAdaptive):
        return [learner.model.first, learner.own.adaptive]
    return [learner] if isinstance(learner, Adaptive) else []


def check_room_apart(config: EngineConfig, saved: SavedPolicy) -> None:
    """Refuses to part more keys than may have a learner each."""
    parts_keys = saved.parts and not config.problem.shared
    if parts_keys and saved.learner.slots > config.max_keys + _SPARE_SLOTS:
        raise LearnerError(
            f"{saved.learner.slots:,} keys are too many for a learner each; stay with "
            "--sharing shared, raise ledger.max_keys, or give this state to a new one as "
            "--warm-start, which keeps the most recent keys"
        )
