"""What `adaptive` adds to the models' log-odds for one key, read from its state."""

from collections.abc import Mapping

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
from learners.state.store import MemoryStore

LEARNER = "adaptive"


def key_state(learner: Learner, slot: int) -> dict[str, Array]:
    return {name: learner.state[name][slot].copy() for name in learner.state.initial}


class KeyCopy:
    """One key's learner, in an engine of its own, so that asking it changes nothing elsewhere."""

    def __init__(self, config: EngineConfig, state: Mapping[str, Array]) -> None:
        self._engine = Engine(config, MemoryStore(), Secrets("", ""))
        self._engine.policy.touch({0})
        self._learner, self._problem = self._engine.policy.learner, config.problem
        for name, value in state.items():
            self._learner.state[name][0] = value
        self._weights = self._learner.expert_weights(0)

    @property
    def gate_is_shut(self) -> bool:
        return bool(self._weights[THRESHOLD] == 1)

    def belief(self, event: ScoredBatch) -> Floats:
        """By label, the chance that the learner would now give to this one event."""
        return np.asarray(self._engine.process(event)[0].table["belief"][0])

    def leaf_shifts(self, leaves: Array) -> Floats:
        """[decision, head]: the log-odds that the weights of these leaves add, as now mixed."""
        assert self._problem.leaves
        counts, cells = np.array(self._problem.leaves.counts), self._learner.state["leaves"][0]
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
        experts = self._learner.experts
        own = np.array([experts.index(f"leaves-{pace}") for pace in PACES])
        # The stack regresses on some scores, then on every expert between the threshold and itself.
        stacked = len(experts) - 2
        scored = min(input_count(self._problem.models), WIDTH - stacked)
        coefficients = self._learner.state["stack"][0, 0, :, -1][:, scored + own - 1]
        return np.asarray(self._weights[own] + self._weights[experts.index("stack")] * coefficients)
