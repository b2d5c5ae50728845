"""What `adaptive` adds to the models' log-odds for one key, read from its state."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from learners.adaptive.aggregation import THRESHOLD
from learners.adaptive.leaves import PACES
from learners.adaptive.odds import WIDTH, input_count
from learners.arrays import Array, Floats
from learners.classifiers.trees import starts
from learners.engine.config import EngineConfig, Secrets
from learners.engine.engine import Engine
from learners.engine.inputs import ScoredBatch
from learners.learner import Learner
from learners.retraining.store import Retention
from learners.sharing.learner import SharedAdaptive
from learners.sharing.routing import NO_PLACE
from learners.state.store import MemoryStore

LEARNER = "adaptive"


def key_state(learner: Learner, slot: int) -> dict[str, Array]:
    """All that decides for the key. The arrays of a learner's parts are named `part:array`."""
    rows = {"": (learner.state, slot)}
    if isinstance(learner, SharedAdaptive):
        rows["shared:"] = learner.model.state, 0
        if (place := learner.state["place"][slot]) != NO_PLACE:
            rows |= {"own:": (learner.own.state, place), "places:": (learner.own.places, place)}
    return {
        part + name: state[name][row].copy()
        for part, (state, row) in rows.items()
        for name in state.initial
    }


def new_key_state(learner: SharedAdaptive) -> dict[str, Array]:
    shared = learner.model.state
    own = {name: value.copy() for name, value in learner.state.initial.items()}
    return own | {f"shared:{name}": shared[name][0].copy() for name in shared.initial}


def learns_from_all(learner: Learner, slot: int) -> bool:
    """Whether other keys' labels are behind what decides for this one."""
    if not isinstance(learner, SharedAdaptive):
        return False
    return not learner.own.leads(slot) and not learner.is_alone(slot)


class KeyCopy:
    """One key's learner, in an engine of its own, so that asking it changes nothing elsewhere."""

    def __init__(self, config: EngineConfig, state: Mapping[str, Array]) -> None:
        self._engine = Engine(
            replace(config, retention=Retention()), MemoryStore(), Secrets("", "")
        )
        self._learner, self._problem = self._engine.policy.learner, config.problem
        for path, value in state.items():
            part, _, name = path.rpartition(":")
            (arrays := self._learner.parts.get(part, self._learner.state)).grow(1)
            arrays[name][0] = value
        self._deciding, self._shared = self._learner, None
        if isinstance(shared := self._learner, SharedAdaptive):
            shared.state["place"][0] = min(shared.state["place"][0], 0)
            self._shared = None if shared.own.leads(0) else shared.model
            self._deciding = self._shared.first if self._shared else shared.own.adaptive
        self.harmless = config.problem.costs.harmless
        self._weights = self._learner.expert_weights(0)
        self.is_shared = learns_from_all(self._learner, 0)

    @property
    def gate_is_shut(self) -> bool:
        return bool(self._weights[THRESHOLD] == 1)

    def belief(self, event: ScoredBatch) -> Floats:
        """By label, the chance that the learner would now give to this one event."""
        return np.asarray(self._engine.process(event)[0].table["belief"][0])

    def leaf_shifts(self, leaves: Array) -> Floats:
        """[decision, head]: the log-odds that the weights of these leaves add, as now mixed."""
        assert self._problem.leaves
        counts, cells = np.array(self._problem.leaves.counts), self._deciding.state["leaves"][0]
        first, shares = starts(counts), self._pace_shares()
        heads = len(shares)
        head_of_leaf = np.repeat(np.arange(len(counts)) % heads, counts)
        own_cells = cells[np.arange(first[-1]) % len(cells), : len(PACES)]
        weights = (own_cells * shares[head_of_leaf]).sum(axis=1)
        shifts = np.empty((len(leaves), heads))
        for start in range(0, len(leaves), 1024):
            added = weights[leaves[start : start + 1024] + first[:-1]]
            shifts[start : start + 1024] = added.reshape(len(added), -1, heads).sum(axis=1)
        return shifts

    def _pace_shares(self) -> Floats:
        """[head, pace]: a leaf expert counts by its own weight, and again through the stack."""
        experts = self._deciding.experts[: self._deciding.experts.index("stack") + 1]
        weights = self._deciding.expert_weights(0)
        own = np.array([experts.index(f"leaves-{pace}") for pace in PACES])
        # The stack regresses on some scores, then on every expert between the threshold and itself.
        stacked = len(experts) - 2
        scored = min(input_count(self._problem.models), WIDTH - stacked)
        coefficients = self._deciding.state["stack"][0, 0, :, -1][:, scored + own - 1]
        shares: Floats = weights[own] + weights[experts.index("stack")] * coefficients
        if self._shared:
            # The second stack scales all of that, and has the oldest models' leaf experts among
            # its last inputs.
            second = self._weights[-1] * self._shared.stack_coefficients()
            shares = shares * (1 + second[:, :1])
            shares += second[:, -len(PACES) :] * (not self._problem.lineup.earlier)
        return shares
