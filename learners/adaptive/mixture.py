"""The experts' shifts, mixed into one belief and its cheapest action."""

from typing import NamedTuple

import numpy as np

from learners.adaptive import losses
from learners.adaptive.aggregation import AGGREGATORS, FINAL, THRESHOLD, reweigh
from learners.adaptive.boundaries import DecisionBoundaries, action_at
from learners.adaptive.losses import COHORTS, DECIDED, FIRST_LOSS, HORIZONS, DecisionContext
from learners.adaptive.odds import BASE, WIDTH, sigmoid
from learners.adaptive.updates import ExpertBatch
from learners.arrays import Array, Floats, Ints
from learners.batch import NO_LABEL, cheapest_action
from learners.compiled import inlined, stage, step
from learners.simd import load, total

_REWEIGH_EVERY = 16
"""In labels."""
_MEAN_SCORE_EVENTS = 16

STATE_NAMES = "numbers", "delays", "books", "cohort_ends", "crowd", "shares"
CONTEXT_NAMES = "number", "gaps", "votes"
"""The names under which the fields of `State` and of `DecisionContext` are stored."""


class State(NamedTuple):
    """What the mixture has learned, by slot. The module `losses` describes the first four."""

    counters: Floats
    delays: Floats
    losses: Floats
    cohort_ends: Floats
    running_scores: Floats
    """[slot, side]: each label's running mean score, then over how many events. One side is for
    events given the first action, and one for the rest."""
    weights: Floats
    """[slot, aggregator or FINAL, expert]."""


class Mixture(NamedTuple):
    """The mixture's constants, and its scratch arrays."""

    boundaries: DecisionBoundaries
    bias_margin: float
    belief: Floats
    table: Floats


class Decisions(NamedTuple):
    """The columns of `Rows` that the mixture writes, and those that it decides from."""

    belief: Floats
    probabilities: Floats
    action: Ints
    expert: Ints
    baseline: Ints
    scores: Floats


def initial_state(labels: int, experts: int) -> dict[str, Array]:
    state = State(
        counters=np.zeros(3),
        delays=np.zeros((labels, 3)),
        losses=np.zeros((HORIZONS + COHORTS, labels, 2, FIRST_LOSS + experts + AGGREGATORS)),
        cohort_ends=np.array([0.0] + [np.inf] * (COHORTS - 1)),
        running_scores=np.zeros((2, labels + 1)),
        weights=np.tile(np.eye(WIDTH)[THRESHOLD], (FINAL + 1, 1)),
    )
    return dict(zip(STATE_NAMES, state, strict=True))


def context_fields(labels: int, experts: int) -> dict[str, np.dtype[np.generic]]:
    residuals = np.dtype((np.float32, (labels,)))
    actions = np.dtype((np.uint16, (experts + AGGREGATORS,)))
    return dict(zip(CONTEXT_NAMES, (np.dtype(np.float64), residuals, actions), strict=True))


@stage
def process(
    batch: ExpertBatch, mixture: Mixture, state: State, saved: DecisionContext, rows: Decisions
) -> None:
    for update in batch.updates:
        row, slot = update["row"], update["slot"]
        if update["label"] == NO_LABEL:
            saved.actions[row, THRESHOLD] = rows.baseline[row]
            action = _forecast(batch, row, mixture, state.weights[slot], saved.actions[row])
            weights = state.weights[slot, FINAL, : saved.actions.shape[1] - AGGREGATORS]
            _write_decision(rows, row, action, mixture.belief, weights)
            state.counters[slot, DECIDED] += 1.0
            saved.number[row] = state.counters[slot, DECIDED]
            # Apart by action, since selective labels follow the action by design.
            running = state.running_scores[slot, min(rows.action[row], 1)]
            _track_scores(rows.scores[row], running, saved.residuals[row])
        elif 0.0 < saved.number[row] <= losses.MAX_EVENTS:
            _learn(update, mixture, state, saved)


@inlined
def _forecast(
    batch: ExpertBatch, row: int, mixture: Mixture, weights: Floats, actions: Array
) -> int:
    """Write each forecaster's action. Returns the final one, and leaves its `mixture.belief`."""
    heads, belief, action, odds = batch.inputs.shape[1], mixture.belief, 0, 0.0
    for forecaster in range(THRESHOLD + 1, len(actions) + 1):
        aggregator = forecaster - (len(actions) - AGGREGATORS)
        for head in range(heads):
            if aggregator < 0:
                shift = batch.shifts[row, head, forecaster]
            else:
                shifts = load(batch.shifts, (row, head), WIDTH)
                shift = total(load(weights, (aggregator,), WIDTH) * shifts)
            odds = batch.inputs[row, head, BASE] + shift
            if heads > 1:
                belief[head] = sigmoid(odds)
        if heads > 1:
            action = cheapest_action(belief, mixture.boundaries.costs, None)
        else:
            action = action_at(mixture.boundaries, odds)
        if aggregator != FINAL:
            actions[forecaster] = action
    if heads == 1:
        belief[1] = sigmoid(odds)
        belief[0] = 1.0 - belief[1]
    return action


@inlined
def _write_decision(
    rows: Decisions, row: int, action: int, belief: Floats, weights: Floats
) -> None:
    """While the gate is shut, the threshold's action and the models' own belief stand."""
    if weights[THRESHOLD] == 1.0:
        action = rows.baseline[row]
    else:
        mass = 0.0
        for label in range(len(belief)):
            mass += belief[label]
        for label in range(len(belief)):
            rows.belief[row, label] = belief[label] / mass
    leader = THRESHOLD
    for expert in range(len(weights)):
        if weights[expert] > weights[leader]:
            leader = expert
    rows.action[row], rows.expert[row] = action, leader
    for other in range(rows.probabilities.shape[1]):
        rows.probabilities[row, other] = other == action


@step
def _track_scores(scores: Floats, running: Floats, residuals: Array) -> None:
    running[-1] = min(running[-1] + 1.0, _MEAN_SCORE_EVENTS)
    for label in range(len(residuals)):
        score = 0.0
        for model in range(len(scores)):
            score += scores[model, label]
        score /= len(scores)
        running[label] += (score - running[label]) / running[-1]
        residuals[label] = score - running[label]


@inlined
def _learn(update: Array, mixture: Mixture, state: State, saved: DecisionContext) -> None:
    slot = update["slot"]
    counters, delays = state.counters[slot], state.delays[slot]
    ends, sums = state.cohort_ends[slot], state.losses[slot]
    losses.add_label(update, saved, mixture.boundaries.costs, ends, sums)
    if not update["revision"]:
        losses.add_delay(saved.number[update["row"]], counters, delays[update["label"]])
    if update["revision"] or int(update["clock"]) % _REWEIGH_EVERY == 0:
        losses.advance_cohorts(losses.waiting_time(delays), counters, ends, sums)
        reweigh(sums, mixture.bias_margin, state.weights[slot], mixture.table)
