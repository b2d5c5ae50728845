"""The mixture over any list of experts, with the names under which it is stored."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from learners.adaptive import bias, losses, mixture, risk
from learners.adaptive.aggregation import FINAL, THRESHOLD, blank_table
from learners.adaptive.boundaries import decision_boundaries
from learners.adaptive.updates import ExpertBatch, Weighted
from learners.arrays import Array, Floats
from learners.batch import Rows
from learners.keyed_state import KeyedState
from learners.problem import Problem
from learners.recordings import ONCE, Calls

_DECISION_COLUMNS = attrgetter(*mixture.Decisions._fields)


class Mixer:
    """Weighs experts and decides. The first expert is the rows' baseline, and the last a stack."""

    def __init__(self, problem: Problem, experts: int, recalibrator: int, prefix: str = "") -> None:
        """`prefix` begins the names of its state and its decision context."""
        labels, boundaries = problem.labels, decision_boundaries(problem.costs)
        self.prefix, self._labels, self._experts = prefix, labels, experts
        self.constants = mixture.Mixture(
            boundaries,
            boundaries.costs[None],
            False,
            bias.ASSUME_FAIR if problem.is_sampled else bias.ASSUME_BIASED,
            problem.feedback == "chargeback",
            problem.costs.harmless,
            problem.costs.allow,
            recalibrator,
            np.empty(labels),
            np.empty(labels),
            blank_table(experts),
        )
        self.initial_state = prefixed(prefix, mixture.initial_state(labels, experts))
        self.context_fields = prefixed(prefix, mixture.context_fields(labels, experts))
        self.limits = prefixed(prefix, {**losses.LIMITS, **risk.LIMITS})

    def run(
        self,
        work: ExpertBatch,
        state: KeyedState,
        rows: Rows,
        saved: Mapping[str, Array],
        weighted: Weighted,
        call: Calls = ONCE,
        used: Floats | None = None,
    ) -> None:
        constants = self.constants if used is None else self.constants._replace(used=used)
        if weighted.regrets is not None:
            constants = constants._replace(regrets=weighted.regrets, by_event=True)
        context = losses.DecisionContext._make(map(saved.__getitem__, self.context_fields))
        call(mixture.process, work, constants, self.arrays(state), context, decisions_in(rows))

    def arrays(self, state: KeyedState) -> mixture.State:
        return mixture.State._make(map(state.__getitem__, self.initial_state))

    def join(self, state: KeyedState, veteran: mixture.State) -> None:
        """Begin in mid-stream: the events so far must not pass for ones whose labels are lost."""
        own = self.arrays(state)
        own.counters[:] = veteran.counters[:, [losses.DECIDED]]
        own.cohort_ends[:, 0] = veteran.counters[:, losses.DECIDED]
        own.delays[:], own.risk_stage[:] = veteran.delays, risk.OWN

    def weights(self, state: KeyedState, slot: int) -> Floats:
        return np.array(self.arrays(state).weights[slot, FINAL, : self._experts])

    def describe(self, state: KeyedState, slot: int) -> dict[str, Any]:
        arrays, margin = self.arrays(state), self.constants.bias_margin
        return {
            "acts_as_threshold": bool(arrays.weights[slot, FINAL, THRESHOLD] == 1),
            "evidence_waits_events": round(losses.waiting_time(arrays.delays[slot])),
            "savings_doubted": [
                float(bias.selection_bias(arrays.losses[slot], label, margin))
                for label in range(self._labels)
            ],
        }


def decisions_in(rows: Rows) -> mixture.Decisions:
    return mixture.Decisions._make(_DECISION_COLUMNS(rows))


def prefixed(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {prefix + name: value for name, value in named.items()}
