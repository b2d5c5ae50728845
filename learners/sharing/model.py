"""The shared model: one `adaptive` for all keys, and a second mixture for their corrections.

The second mixture takes the first one's decision as its baseline, so a correction acts only once
the corrections of all keys together have saved cost.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from learners.adaptive import baselines, chargebacks, odds, regression, regrets, risk
from learners.adaptive.learner import Adaptive
from learners.adaptive.losses import DECIDED
from learners.adaptive.mixer import Mixer, prefixed
from learners.adaptive.odds import BASE, BIAS, WIDTH, label_of, log_odds, sigmoid
from learners.adaptive.updates import ExpertBatch, Weighted
from learners.arrays import Array, Floats, Ints
from learners.batch import MAX_WEIGHT, NO_LABEL, Batch, Rows
from learners.compiled import stage
from learners.keyed_state import COUNT, KeyedState
from learners.learner import LearnerOptions
from learners.problem import Problem
from learners.recordings import ONCE, Calls
from learners.sharing import corrections, influence, routing
from learners.sharing.routing import JUDGED, SHARED

EXPERTS = (*corrections.EXPERTS, "key-stack")
ONLY_SLOT = np.zeros(1, np.int64)
_SECOND = "keys_"
"""Begins the names of the second mixture's arrays."""
_LOCAL = "crowd", baselines.STATE_NAME, chargebacks.STATE_NAME, regrets.STATE_NAME, "local_counts"
"""Arrays whose names end so follow a partition's events, so each partition has its own."""
NUMBER = _SECOND + "number"
"""In the decision context: zero unless the shared model made a forecast."""
OWN_LABELS, UNREPORTED = range(2)
"""The `local_counts`: the partition's labels, and its events since the last of them."""
_SCORE, _COMMON, _FIRST_SHIFT = range(BASE + 1, BASE + 4)
"""The further columns of the second stack's inputs."""
_COMMON_STEP = 0.1

Correct = Callable[[ExpertBatch, Floats, Calls], None]
"""Writes the keys' shifts, given the common offset by update and head."""


class SharedModel:
    """All that the keys learn together, in one slot of `state`."""

    def __init__(self, problem: Problem) -> None:
        self.first = first = Adaptive(problem, LearnerOptions())
        self._heads = heads = odds.head_count(problem.labels)
        self.mixer = Mixer(problem, len(EXPERTS) + 1, len(corrections.EXPERTS), _SECOND)
        self._mixers = *first.mixers, self.mixer
        room = WIDTH - _FIRST_SHIFT - len(corrections.EXPERTS)
        self.stacked = min(len(first.deployed.experts) - 2, room)
        """How many of the first mixture's experts, the last ones, the second stack weighs anew."""
        self._stack = _stack(self.stacked)
        own = {"learned": np.array(0.0), "stack": self._stack.initial(heads)}
        initial = prefixed(_SECOND, own) | self.mixer.initial_state
        initial |= {"totals": influence.initial_totals(), "common": np.zeros(heads)}
        limits = {**first.state.limits, **self.mixer.limits, _SECOND + "learned": COUNT}
        # Others may decide its first events, which would make it pass for an earlier version's.
        initial |= {one.prefix + "risk_stage": np.array(risk.OWN) for one in self._mixers}
        initial["local_counts"] = np.zeros(2, np.int64)
        limits |= dict.fromkeys(("totals", "local_counts"), COUNT)
        self.state = first.state = KeyedState(first.state.initial | initial, limits)
        self.state.grow(1)
        forecast = np.dtype((np.float32, (2, heads)))
        said = np.dtype((regression.LOGIT, (heads, len(corrections.EXPERTS))))
        self.context_fields: dict[str, np.dtype[Any]] = {
            **first.context_fields,
            **self.mixer.context_fields,
            **prefixed(_SECOND, {"forecast": forecast, "said": said}),
        }
        self._exchanged = [name for name in self.state.initial if not name.endswith(_LOCAL)]
        self.size = sum(self.state.initial[name].nbytes for name in self._exchanged)

    @property
    def labels(self) -> int:
        return int(self.state["learned"][0])

    def decide(
        self, batch: Batch, updates: Array, notes: Array, correct: Correct, call: Calls
    ) -> Weighted:
        """Take a partition's own updates. Returns them as `learn` needs them."""
        chosen, places = routing.select(updates, notes, SHARED, self.state["learned"], call)
        taken = self.first.take(batch, chosen, call)
        weighted = Weighted(updates, None, taken.regrets)
        if taken.expert_weights is not None:
            weighted = weighted._replace(expert_weights=(weights := call.copy(updates["weight"])))
            call.assign(weights, taken.expert_weights, places)
            call.assign(updates["early"], chosen["early"], places)
        self._correct(
            batch.rows, batch.decision_context, batch.events, weighted, notes, correct, call
        )
        return weighted

    def learn(
        self, rows: Rows, saved: Mapping[str, Array], weighted: Weighted, notes: Array
    ) -> None:
        """From labels whose events were decided elsewhere."""
        routing.count_labels(notes, self.state["totals"][0])
        self.first.run(rows, saved, 0, self._for_role(weighted, notes, SHARED, "learned", ONCE))
        self._correct(rows, saved, 0, weighted, notes, None, ONCE)

    @property
    def decided(self) -> float:
        return float(self.state["numbers"][0, DECIDED])

    @decided.setter
    def decided(self, events: float) -> None:
        for mixer in self._mixers:
            mixer.arrays(self.state).counters[0, DECIDED] = events

    def export(self) -> bytes:
        """What all partitions have in common."""
        return b"".join([self.state[name][:1].data for name in self._exchanged])

    def restore(self, exported: bytes) -> None:
        self.state.will_change(ONLY_SLOT)
        start = 0
        for name in self._exchanged:
            cells = self.state[name][:1].reshape(-1)
            cells[:] = np.frombuffer(exported, cells.dtype, len(cells), start)
            start += cells.nbytes

    def expert_weights(self) -> Floats:
        second = self.mixer.weights(self.state, 0)
        return np.concatenate([second[0] * self.first.expert_weights(0), second[1:]])

    def describe(self) -> dict[str, Any]:
        described = self.first.describe(0)
        described["acts_as_threshold"] &= bool(self.mixer.weights(self.state, 0)[0] == 1)
        return described

    def stack_coefficients(self) -> Floats:
        """[head, input]: on the first mixture's log-odds, and on its `stacked` experts."""
        means = self.state[_SECOND + "stack"][0, 0, :, -1]
        own = means[:, BASE] - means[:, _SCORE]
        return np.column_stack([own, means[:, _FIRST_SHIFT : _FIRST_SHIFT + self.stacked]])

    def _for_role(
        self, weighted: Weighted, notes: Array, role: int, clock: str, call: Calls
    ) -> Weighted:
        chosen, places = routing.select(weighted.updates, notes, role, self.state[clock], call)
        if (weights := weighted.expert_weights) is not None:
            weights = call.array(weights.take, places)
        return Weighted(chosen, weights, weighted.regrets)

    def _correct(
        self,
        rows: Rows,
        saved: Mapping[str, Array],
        events: int,
        weighted: Weighted,
        notes: Array,
        correct: Correct | None,
        call: Calls,
    ) -> None:
        heads, updates = self._heads, weighted.for_experts(call)
        inputs = np.empty((len(rows.scores), heads, _FIRST_SHIFT + self.stacked))
        work = ExpertBatch(updates, inputs, call.zeros((events, heads, WIDTH)))
        common, forecast = np.empty((len(updates), heads)), saved[_SECOND + "forecast"]
        state = self.state["common"][0]
        scores, said = self.first.first_seen(rows, saved, call)
        call(_write_inputs, work, notes, scores, rows.belief, said, forecast, state, common)
        if correct:
            correct(work._replace(updates=weighted.updates), common, call)
        judged = self._for_role(weighted, notes, JUDGED, _SECOND + "learned", call)
        if not len(judged.updates):
            return
        work = work._replace(updates=judged.for_experts(call))
        stack, said = self.state[_SECOND + "stack"], saved[_SECOND + "said"]
        call(regression.process, work, self._stack, stack, said, len(EXPERTS))
        call(corrections.restrain, work, len(EXPERTS) + 1)
        second = rows._replace(
            scores=scores,
            baseline=call.copy(rows.action),
            expert=call.zeros(len(rows.expert), np.int64),
        )
        marks = saved[_SECOND + baselines.CONTEXT_NAME]
        call(baselines.mark_rows, judged.updates, rows.belief, rows.costs, second.baseline, marks)
        self.mixer.run(
            work._replace(updates=judged.updates), self.state, second, saved, judged, call
        )
        if events:
            call(_credit_corrections, rows.expert, second.expert, len(self.first.experts) - 1)


@stage
def _credit_corrections(leaders: Ints, second: Ints, skipped: int) -> None:
    for row in range(len(leaders)):
        if second[row] > 0:
            leaders[row] = skipped + second[row]


def _stack(experts: int) -> regression.Regressions:
    """It drifts far more slowly than the first, which follows what changes for all keys."""
    prior = np.repeat([0.1, 0.01, 0.05], [1, experts + 3, len(corrections.EXPERTS)])
    drift = np.repeat([[1e-8, 3e-10]], [1, len(prior) - 1], axis=1)
    return regression.Regressions(prior, drift, np.zeros((2, WIDTH)))


@stage
def _write_inputs(
    batch: ExpertBatch,
    notes: Array,
    scores: Floats,
    beliefs: Floats,
    said: Array,
    forecast: Array,
    offset: Floats,
    common: Floats,
) -> None:
    """Also tracks the `offset` that all keys' latest labels have from their forecasts. It is old
    news to the shared model by now, and no key's doing."""
    _, heads, columns = batch.inputs.shape
    for at, update in enumerate(batch.updates):
        row, label = update["row"], update["label"]
        for head in range(heads):
            own, inputs, score = label_of(head, heads), batch.inputs[row, head], 0.0
            if label == NO_LABEL:
                forecast[row, 0, head] = log_odds(beliefs[row, own])
                forecast[row, 1, head] = offset[head]
            for model in range(scores.shape[1]):
                score += scores[row, model, own] / scores.shape[1]
            inputs[BIAS], inputs[BASE] = 1.0, forecast[row, 0, head]
            inputs[_SCORE], inputs[_COMMON] = log_odds(score) - inputs[BASE], forecast[row, 1, head]
            for column in range(_FIRST_SHIFT, columns):
                inputs[column] = regression.UNIT * said[row, head, said.shape[2] - columns + column]
            common[at, head] = offset[head]
            if notes[at]["roles"] & SHARED and update["weight"] > 0.0:
                error = (label == own) - sigmoid(inputs[BASE] + offset[head])
                offset[head] += _COMMON_STEP * min(update["weight"], MAX_WEIGHT) * error
