"""The experts' shifts, mixed into one belief and its cheapest action."""

from typing import Any, NamedTuple

import numpy as np

from learners.adaptive import baselines, losses, risk
from learners.adaptive.aggregation import (
    AGGREGATORS,
    FINAL,
    STACK_PRIOR,
    THRESHOLD,
    opening,
    reweigh,
)
from learners.adaptive.bias import selection_bias
from learners.adaptive.boundaries import DecisionBoundaries, action_at
from learners.adaptive.losses import COHORTS, DECIDED, FIRST_LOSS, HORIZONS, DecisionContext
from learners.adaptive.odds import BASE, WIDTH, sigmoid
from learners.adaptive.updates import ExpertBatch
from learners.arrays import Array, Floats, Ints
from learners.batch import NO_LABEL, cheapest_action, costs_of
from learners.compiled import inlined, scalar_stage, step
from learners.simd import load, store, total

_REWEIGH_EVERY = 16
"""In labels."""
_MEAN_SCORE_EVENTS = 16

STATE_NAMES = (
    *("numbers", "delays", "books", "cohort_ends", "crowd", "shares"),
    *(baselines.STATE_NAME, *risk.STATE_NAMES),
)
CONTEXT_NAMES = "number", "gaps", "votes", baselines.CONTEXT_NAME, risk.CONTEXT_NAME
"""The names under which the fields of `State` and of `DecisionContext` are stored."""
NAMES = *STATE_NAMES, *CONTEXT_NAMES


class State(NamedTuple):
    """What the mixture has learned, by slot. The module `losses` describes the first four."""

    counters: Floats
    delays: Floats
    losses: Floats
    cohort_ends: Floats
    running_scores: Floats
    """[slot, side]: each label's running mean score, then over how many events. One side is for
    events that are allowed, and one for the rest."""
    weights: Floats
    """[slot, aggregator or FINAL, expert]."""
    has_own_baseline: Ints
    risk_losses: Floats
    risk_weights: Floats
    risk_stage: Ints


class Mixture(NamedTuple):
    """The mixture's constants, and its scratch arrays."""

    boundaries: DecisionBoundaries
    regrets: Floats
    """[row, label, action], or one for all rows: the costs by which forecasters are judged."""
    by_event: bool
    """Each event has its own costs, so no `boundaries` hold for all."""
    bias_margin: float
    chargebacks: bool
    harmless: int
    allow: int
    recalibrator: int
    """The expert that only recalibrates the scores."""
    belief: Floats
    fair: Floats
    table: Floats
    used: Floats = np.zeros((0, WIDTH))
    """If it has rows: by event, the experts' weights that it was decided with."""
    stack_prior: float = STACK_PRIOR


class Decisions(NamedTuple):
    """The columns of `Rows` that the mixture writes, and those that it decides from."""

    belief: Floats
    risk: Floats
    probabilities: Floats
    action: Ints
    expert: Ints
    baseline: Ints
    costs: Floats
    scores: Floats


def initial_state(labels: int, experts: int) -> dict[str, Array]:
    risk_losses, risk_weights, risk_stage = risk.initial_state(labels)
    state = State(
        counters=np.zeros(3),
        delays=np.zeros((labels, 3)),
        losses=np.zeros((HORIZONS + COHORTS, labels, 2, FIRST_LOSS + experts + AGGREGATORS)),
        cohort_ends=np.array([0.0] + [np.inf] * (COHORTS - 1)),
        running_scores=np.zeros((2, labels + 1)),
        weights=np.tile(np.eye(WIDTH)[THRESHOLD], (FINAL + 1, 1)),
        has_own_baseline=np.array(0),
        risk_losses=risk_losses,
        risk_weights=risk_weights,
        risk_stage=risk_stage,
    )
    return dict(zip(STATE_NAMES, state, strict=True))


def context_fields(labels: int, experts: int) -> dict[str, np.dtype[np.generic]]:
    residuals = np.dtype((np.float32, (labels,)))
    actions = np.dtype((np.uint16, (experts + AGGREGATORS,)))
    kinds = np.dtype(np.float64), residuals, actions, np.dtype(np.uint16), risk.CONTEXT_TYPE
    return dict(zip(CONTEXT_NAMES, kinds, strict=True))


@scalar_stage
def process(
    batch: ExpertBatch, mixture: Mixture, state: State, saved: DecisionContext, rows: Decisions
) -> None:
    for update in batch.updates:
        row, slot = update["row"], update["slot"]
        risk.begin(state.risk_stage, slot, state.counters[slot, DECIDED], state.risk_weights)
        state.counters[slot, DECIDED] = max(state.counters[slot, DECIDED], update["decided"])
        if update["label"] == NO_LABEL:
            saved.actions[row, THRESHOLD] = rows.baseline[row]
            costs = costs_of(rows.costs, row) if mixture.by_event else mixture.boundaries.costs
            action = _forecast(batch, row, mixture, costs, state.weights[slot], saved)
            weights = state.weights[slot, FINAL, : saved.actions.shape[1] - AGGREGATORS]
            score = rows.risk[row]
            if len(mixture.used):
                store(mixture.used, (row,), load(state.weights, (slot, FINAL), WIDTH))
            _write_decision(rows, row, action, mixture, weights)
            recalibrated = risk.chance_by(batch, row, mixture.recalibrator, mixture.harmless)
            stack = risk.chance_by(batch, row, len(weights) - 1, mixture.harmless)
            chances = score, rows.risk[row], recalibrated, stack
            rows.risk[row] = risk.mix(chances, state.risk_weights[slot], saved.risks[row])
            state.has_own_baseline[slot] |= saved.own_baseline[row] > 0
            state.counters[slot, DECIDED] += 1.0
            saved.number[row] = state.counters[slot, DECIDED]
            # Apart by action, since selective labels follow the action by design.
            running = state.running_scores[slot, int(rows.action[row] != mixture.allow)]
            _track_scores(rows.scores[row], running, saved.residuals[row])
        elif 0.0 < saved.number[row] <= losses.MAX_EVENTS:
            _learn(update, mixture, state, saved)


@inlined
def _forecast(
    batch: ExpertBatch,
    row: int,
    mixture: Mixture,
    costs: Floats,
    weights: Floats,
    saved: DecisionContext,
) -> int:
    """Write each forecaster's action. Returns the final one, and leaves its `mixture.belief`.

    Where the baseline is not the mean score's cheapest action, the threshold's zero shift would
    pull against it. An aggregator then follows the baseline if that leads, and else leaves it out.
    """
    actions = saved.actions[row]
    heads, belief, action, odds = batch.inputs.shape[1], mixture.belief, 0, 0.0
    for forecaster in range(THRESHOLD + 1, len(actions) + 1):
        aggregator = forecaster - (len(actions) - AGGREGATORS)
        follows, stretch = False, 1.0
        if aggregator >= 0 and saved.own_baseline[row]:
            follows = baselines.leader_of(weights[aggregator]) == THRESHOLD
            stretch = 1.0 if follows else 1.0 / (1.0 - weights[aggregator, THRESHOLD])
        for head in range(heads):
            if aggregator < 0:
                shift = batch.shifts[row, head, forecaster]
            else:
                shifts = load(batch.shifts, (row, head), WIDTH)
                shift = stretch * total(load(weights, (aggregator,), WIDTH) * shifts)
            odds = batch.inputs[row, head, BASE] + shift
            if heads > 1:
                belief[head] = sigmoid(odds)
        if heads == 1 and (mixture.by_event or aggregator == FINAL):
            belief[1] = sigmoid(odds)
            belief[0] = 1.0 - belief[1]
        if follows:
            action = actions[THRESHOLD]
        elif heads > 1 or mixture.by_event:
            action = cheapest_action(belief, costs, None)
        else:
            action = action_at(mixture.boundaries, odds)
        if aggregator != FINAL:
            actions[forecaster] = action
    return action


@inlined
def _write_decision(
    rows: Decisions, row: int, action: int, mixture: Mixture, weights: Floats
) -> None:
    """While the gate is shut, the threshold's action and the models' own belief stand."""
    if weights[THRESHOLD] == 1.0:
        action = rows.baseline[row]
    else:
        belief, mass, positive = mixture.belief, 0.0, 0.0
        for label in range(len(belief)):
            mass += belief[label]
        for label in range(len(belief)):
            rows.belief[row, label] = belief[label] / mass
            if label != mixture.harmless:
                positive += rows.belief[row, label]
        rows.risk[row] = positive
    rows.action[row], rows.expert[row] = action, baselines.leader_of(weights)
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
    row: Any = update["row"]
    slot: Any = update["slot"]
    counters, delays = state.counters[slot], state.delays[slot]
    ends, sums = state.cohort_ends[slot], state.losses[slot]
    cohort, errors = losses.cohort_of(saved.number[row], ends), state.risk_losses[slot]
    held_out = mixture.chargebacks and abs(float(update["weight"])) > 1.0
    losses.add_label(update, saved, costs_of(mixture.regrets, row), cohort, sums, held_out)
    risk.add_label(update, cohort, saved.risks[row], errors, mixture.harmless)
    if not update["revision"]:
        losses.add_delay(saved.number[row], counters, delays[update["label"]])
    if update["revision"] or int(update["clock"]) % _REWEIGH_EVERY == 0:
        wait = np.inf if update["early"] else losses.waiting_time(delays)
        losses.advance_cohorts(wait, counters, ends, (sums, errors))
        for label in range(len(mixture.fair)):
            mixture.fair[label] = 1.0 - selection_bias(sums, label, mixture.bias_margin)
        opens = opening(mixture.chargebacks, state.has_own_baseline[slot] != 0)
        reweigh(sums, mixture.fair, opens, mixture.stack_prior, state.weights[slot], mixture.table)
        if risk.has_taken_over(state.risk_stage, slot, errors):
            periods = losses.delays_spanned(delays, sums)
            risk.reweigh(errors, mixture.fair, periods, state.risk_weights[slot])
