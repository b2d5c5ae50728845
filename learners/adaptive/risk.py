"""The published risk: the mean score, or the forecasts that have had a better Brier score.

The mixture cannot serve. It is judged only at the cut, and its gate stays shut where better
chances would change no action. These losses wait in the same cohorts, and share its bias check.
"""

import math

import numpy as np

from learners.adaptive.losses import (
    COHORTS,
    HORIZONS,
    LONGEST,
    RECENT,
    SQUARES,
    SUM,
    buckets_for,
    weight_in,
)
from learners.adaptive.odds import BASE, label_of, sigmoid
from learners.adaptive.updates import ExpertBatch
from learners.arrays import Array, Floats, Ints
from learners.compiled import inlined, step

_SCORE, _BELIEF, _RECALIBRATED, _STACK, _HALFWAY, FORECASTS = range(6)
"""Halfway between the score and the stack suits labels that are too late to trust in full."""
_LEAST_VARIANCE = 0.25
_SHARPNESS = 4.0
_ADMITS, _ADMITS_LATELY, _DROPS_LATELY = 3.0, 4.0, -2.0
"""The gains over the mean score, in standard errors, that give a forecast weight and end it."""
_ADMITS_BELIEF = 1.0
"""Less, since the belief leaves the score only once the gate has seen a saving."""
_SWING = 0.25
"""A gain is taken to vary by this share of the score's error, from one label delay to the next."""
_WEIGHED_AT = LONGEST - 1
_UNSEEN, _INHERITED, OWN = range(3)
"""A key's stage. Earlier versions published the belief, so their keys go on with it at first."""
_TAKES_OVER = 4096
"""The judged labels after which such a key gets weights of its own."""

STATE_NAMES = "risk_losses", "risk_weights", "risk_stage"
CONTEXT_NAME, CONTEXT_TYPE = "risks", np.dtype((np.float32, (FORECASTS,)))
LIMITS = {"risk_weights": (0, 1), "risk_stage": (_UNSEEN, OWN)}


def initial_state(labels: int) -> tuple[Floats, Floats, Ints]:
    """losses[bucket, label, moment, forecast], weights[forecast] and the stage.

    The score's loss is its squared error, and any other's is what it has beyond that. The score
    needs no SQUARES, which count the labels instead.
    """
    losses = np.zeros((HORIZONS + COHORTS, labels, 2, FORECASTS))
    return losses, np.eye(FORECASTS)[_SCORE], np.array(_UNSEEN)


@inlined
def begin(stages: Ints, slot: int, decided: float, weights: Floats) -> None:
    """A key that has decided events without ever coming here is from an earlier version."""
    if stages[slot] == _UNSEEN:
        stages[slot] = _INHERITED if decided > 0.0 else OWN
        if decided > 0.0:
            for each in range(FORECASTS):
                weights[slot, each] = each == _BELIEF


@inlined
def has_taken_over(stages: Ints, slot: int, losses: Floats) -> bool:
    judged = 0.0
    for label in range(losses.shape[1]):
        judged += losses[LONGEST, label, SQUARES, _SCORE]
    if judged >= _TAKES_OVER:
        stages[slot] = OWN
    return bool(stages[slot] == OWN)


@inlined
def chance_by(batch: ExpertBatch, row: int, expert: int, harmless: int) -> float:
    """From the head of the negative class against the rest, unless the only head is the other's."""
    heads = batch.inputs.shape[1]
    head = min(harmless, heads - 1)
    odds = batch.inputs[row, head, BASE] + batch.shifts[row, head, expert]
    return sigmoid(-odds if label_of(head, heads) == harmless else odds)


@inlined
def mix(chances: tuple[float, float, float, float], weights: Floats, saved: Array) -> float:
    """From the first four forecasts' chances of a positive. Saves all of them."""
    score, belief, recalibrated, stack = chances
    mixed = 0.0
    for each, chance in enumerate((score, belief, recalibrated, stack, (score + stack) / 2)):
        saved[each] = chance
        if weights[each] > 0.0:
            mixed += weights[each] * chance
    return min(mixed, 1.0)


@inlined
def add_label(update: Array, cohort: int, chances: Array, losses: Floats, harmless: int) -> None:
    label = update["label"]
    outcome = 0.0 if label == harmless else 1.0
    usual = (outcome - chances[_SCORE]) ** 2
    has_forecasts = chances[_HALFWAY] > 0.0 or chances[_RECALIBRATED] > 0.0
    for bucket in buckets_for(update, cohort):
        weight = weight_in(bucket, update) if has_forecasts else 0.0
        losses[bucket, label, SQUARES, _SCORE] += has_forecasts and not update["revision"]
        losses[bucket, label, SUM, _SCORE] += weight * usual
        for each in range(_SCORE + 1, FORECASTS):
            extra = (outcome - chances[each]) ** 2 - usual
            losses[bucket, label, SUM, each] += weight * extra
            losses[bucket, label, SQUARES, each] += weight * abs(weight) * extra * extra


@step
def reweigh(losses: Floats, fair: Floats, periods: float, weights: Floats) -> None:
    """A Boltzmann distribution over the score and the forecasts that have clearly beaten it.

    `periods` is how many label delays the losses span.
    """
    least, noise = 0.0, 0.0
    for each in range(_SCORE + 1, FORECASTS):
        gain, lately = _gain(losses[LONGEST], fair, each), _gain(losses[RECENT], fair, each)
        admits = _ADMITS_BELIEF if each == _BELIEF else _ADMITS
        weights[each] = np.inf
        if (gain > admits and lately > _DROPS_LATELY) or lately > _ADMITS_LATELY:
            weights[each], own_noise = _extra_error(losses[_WEIGHED_AT], fair, each)
            least, noise = min(least, weights[each]), max(noise, own_noise)
    weights[_SCORE] = total = 0.0
    for each in range(FORECASTS if least < 0.0 else 0):
        weights[each] = math.exp(_SHARPNESS * (least - weights[each]) / noise)
        total += weights[each]
    trust, left = _trust(losses[_WEIGHED_AT], least, periods), 1.0
    for each in range(_SCORE + 1, FORECASTS):
        # Written so that a sum that is no number leaves the score alone.
        weights[each] = trust * weights[each] / total if total >= 1.0 and trust > 0.0 else 0.0
        left -= weights[each]
    weights[_SCORE] = max(left, 0.0)


@step
def _trust(sums: Floats, gain: float, periods: float) -> float:
    """The share of the weight that may leave the score.

    A forecast that fails is dropped a whole label delay later. So each delay counts as one trial,
    and a small gain over few of them earns only a part.
    """
    error = 0.0
    for label in range(len(sums)):
        error += sums[label, SUM, _SCORE]
    evidence = periods * gain * gain
    return evidence / (evidence + (_SWING * error) ** 2) if evidence > 0.0 else 0.0


@step
def _gain(sums: Floats, fair: Floats, each: int) -> float:
    """In standard errors."""
    extra, noise = _extra_error(sums, fair, each)
    return -extra / noise


@step
def _extra_error(sums: Floats, fair: Floats, each: int) -> tuple[float, float]:
    """Summed over the classes, with its standard error. Bias discounts a gain, never a loss."""
    energy, variance = 0.0, _LEAST_VARIANCE
    for label in range(len(sums)):
        energy += max(sums[label, SUM, each], fair[label] * sums[label, SUM, each])
        variance += max(sums[label, SQUARES, each], 0.0)
    return energy, math.sqrt(variance)
