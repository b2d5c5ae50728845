"""What a key adds to the shared model's log-odds, in a few numbers for each head.

One offset follows what passes within hours, such as the weather at an airport. Beside it, several
accounts of the key compete by how well they foretold its labels, as the states of a hidden Markov
model: it is like the rest, it has a slow or a fast offset, the scores mean something else there,
or some or most of its events are of this class whatever they look like.
"""

import math
from typing import NamedTuple

import numpy as np

from learners.adaptive.odds import BASE, WIDTH, label_of, log_odds, sigmoid
from learners.adaptive.updates import ExpertBatch
from learners.arrays import Array, Floats, Floats32
from learners.batch import MAX_WEIGHT, NO_LABEL
from learners.compiled import inlined, stage, step

EXPERTS = ("key-passing", "key-lasting", "key-sudden")
_ALIKE, _SLOW, _SLOPED, _FAST, _SOME, _MOST, _STATES = range(7)
"""The first columns of a head are the states' chances. Those before _FAST are the lasting ones."""
_ENTRY = (0.0, 1e-3, 1e-4, 3e-4, 3e-4, 3e-4)
_EXIT = (1.0, 2e-3, 2e-3, 0.02, 0.04, 0.04)
"""The chance, at each label, that a key enters or leaves a state."""
_SOME_SHARE, _MOST_SHARE = 0.3, 0.85
_LEAST_LIKELIHOOD = 1e-3

_PASSING_AT, _SLOW_AT, _FAST_AT, _LINE_AT, _UNLIKE_FOR, _COLUMNS = 6, 8, 10, 12, 17, 18
"""Each offset has a mean and a variance. The line has two means and three covariances. Last
comes the number of labels for which the key has been unlike the rest."""
_PASSING_VARIANCE, _SLOW_VARIANCE, _FAST_VARIANCE = 0.4, 0.3, 9.0
_PASSING_LABELS = 500.0
"""Of all keys together, so it fades even where the key has none."""
_SLOW_KEPT, _FAST_KEPT = 0.997, 0.97
_LINE_VARIANCES, _LINE_DRIFT = (2.0, 1.0), (1e-3, 1e-4)
_LASTING_LABELS, _SPELL_ODDS, _FREE_SHIFT = 48.0, math.log(4.0), 1.0
_HAS_LASTED = WIDTH - 1
"""The lane of the shifts that tells `restrain` so. No expert has it."""
LIMITS = {"corrections": (-1e6, 1e6)}


class Corrections(NamedTuple):
    """The keys' state, and what its updates need."""

    keys: Floats32
    """[slot, head, column]."""
    stamps: Floats
    """By slot, the clock up to which the passing offsets have faded."""
    common: Floats
    """[update, head]: how far all keys' recent labels lie from their forecasts."""
    fades_by_event: bool
    """A blocked key gets no labels that could clear it."""
    chances: Floats
    """Scratch, by state."""


def initial_state(heads: int) -> Floats32:
    head = np.zeros(_COLUMNS, np.float32)
    head[:_STATES] = [1.0, *np.divide(_ENTRY, _EXIT)[1:]]
    head[:_STATES] /= head[:_STATES].sum()
    variances = _PASSING_AT + 1, _SLOW_AT + 1, _FAST_AT + 1, _LINE_AT + 2, _LINE_AT + 4
    head[list(variances)] = _PASSING_VARIANCE, _SLOW_VARIANCE, _FAST_VARIANCE, *_LINE_VARIANCES
    return np.tile(head, (heads, 1))


def blank_scratch() -> Floats:
    return np.empty(_STATES)


@stage
def process(batch: ExpertBatch, state: Corrections, first_expert: int) -> None:
    heads, chances = batch.inputs.shape[1], state.chances
    for at, update in enumerate(batch.updates):
        row, slot = update["row"], update["slot"]
        if slot < 0:
            continue
        kept = math.exp(min(state.stamps[slot] - update["clock"], 0.0) / _PASSING_LABELS)
        for head in range(heads):
            key, base = state.keys[slot, head], batch.inputs[row, head, BASE]
            if update["label"] == NO_LABEL:
                _forecast(key, base, chances)
                shifts = batch.shifts[row, head]
                shifts[first_expert] = kept * key[_PASSING_AT]
                shifts[first_expert + 1] = log_odds(_mixed(key, chances, _FAST)) - base
                shifts[first_expert + 2] = log_odds(_mixed(key, chances, _STATES)) - base
                shifts[_HAS_LASTED] = key[_UNLIKE_FOR] >= _LASTING_LABELS
                if state.fades_by_event:
                    _move_on(key)
                continue
            _fade(key, _PASSING_AT, kept, _PASSING_VARIANCE)
            is_class = update["label"] == label_of(head, heads)
            # A label is taken back by one that is just as the shared model expected.
            wanted = sigmoid(base) if update["weight"] < 0.0 else 1.0 * is_class
            weight = min(abs(update["weight"]), MAX_WEIGHT)
            _learn(key, base + state.common[at, head], wanted, weight, chances)
        if update["label"] != NO_LABEL:
            state.stamps[slot] = update["clock"]


@stage
def restrain(batch: ExpertBatch, experts: int) -> None:
    """A spell may be over by the time its labels come. So until a key's difference has lasted, a
    large shift ends at odds of four to one. The gate would see its harm only afterwards."""
    for update in batch.updates:
        row = update["row"]
        for head in range(batch.inputs.shape[1] if update["label"] == NO_LABEL else 0):
            shifts, base = batch.shifts[row, head], batch.inputs[row, head, BASE]
            least, most = (
                min(-_SPELL_ODDS - base, -_FREE_SHIFT),
                max(_SPELL_ODDS - base, _FREE_SHIFT),
            )
            for expert in range(0 if shifts[_HAS_LASTED] else experts):
                shifts[expert] = min(max(shifts[expert], least), most)


@step
def _forecast(key: Array, base: float, chances: Floats) -> None:
    chances[_ALIKE] = usual = sigmoid(base)
    chances[_SLOW], chances[_FAST] = sigmoid(base + key[_SLOW_AT]), sigmoid(base + key[_FAST_AT])
    chances[_SLOPED] = sigmoid(base + key[_LINE_AT] + key[_LINE_AT + 1] * base)
    chances[_SOME] = usual + (1.0 - usual) * _SOME_SHARE
    chances[_MOST] = usual + (1.0 - usual) * _MOST_SHARE


@step
def _mixed(key: Array, chances: Floats, states: int) -> float:
    mixed = total = 0.0
    for state in range(states):
        mixed, total = mixed + key[state] * chances[state], total + key[state]
    return mixed / total if total > 0.0 else float(chances[_ALIKE])


@inlined
def _learn(key: Array, base: float, wanted: float, weight: float, chances: Floats) -> None:
    _forecast(key, base, chances)
    for state in range(_STATES):
        likelihood = wanted * chances[state] + (1.0 - wanted) * (1.0 - chances[state])
        key[state] *= max(1.0 + min(weight, 1.0) * (likelihood - 1.0), _LEAST_LIKELIHOOD)
    _move_on(key)
    key[_UNLIKE_FOR] = min(key[_UNLIKE_FOR] + 1.0, _LASTING_LABELS) * (key[_ALIKE] < 0.5)
    _offset_step(key, _PASSING_AT, base, wanted, weight)
    _offset_step(key, _SLOW_AT, base, wanted, weight)
    _offset_step(key, _FAST_AT, base, wanted, weight)
    _fade(key, _SLOW_AT, _SLOW_KEPT, _SLOW_VARIANCE)
    _fade(key, _FAST_AT, _FAST_KEPT, _FAST_VARIANCE)
    _line_step(key, base, wanted, weight)


@step
def _move_on(key: Array) -> None:
    """One transition, which also makes the states' chances sum to one."""
    total = 1e-30
    for state in range(_STATES):
        total += key[state]
    alike, rest = key[_ALIKE] / total, 1.0
    for state in range(_ALIKE + 1, _STATES):
        key[state] = key[state] / total * (1.0 - _EXIT[state]) + alike * _ENTRY[state]
        rest -= key[state]
    key[_ALIKE] = rest


@step
def _fade(key: Array, at: int, kept: float, variance: float) -> None:
    key[at] = kept * key[at] if abs(key[at]) > 1e-12 and kept > 1e-12 else 0.0
    key[at + 1] = variance + kept * kept * (key[at + 1] - variance)


@step
def _gains(odds: float, wanted: float, weight: float, variance: float) -> tuple[float, float]:
    """A Kalman step's factors for the mean and the covariance, damped as in `regression`."""
    belief = sigmoid(odds)
    error, curvature = weight * (wanted - belief), weight * belief * (1.0 - belief)
    damping = max(curvature, abs(error) / (2.0 + abs(odds)))
    return error / (1.0 + damping * variance), curvature / (1.0 + curvature * variance)


@step
def _offset_step(key: Array, at: int, base: float, wanted: float, weight: float) -> None:
    variance = key[at + 1]
    towards, narrowing = _gains(base + key[at], wanted, weight, variance)
    key[at] += variance * towards
    key[at + 1] -= variance * variance * narrowing


@step
def _line_step(key: Array, base: float, wanted: float, weight: float) -> None:
    line = key[_LINE_AT:]
    first, second = line[2] + line[3] * base, line[3] + line[4] * base
    odds, variance = base + line[0] + line[1] * base, max(first + second * base, 0.0)
    towards, narrowing = _gains(odds, wanted, weight, variance)
    line[0] += first * towards
    line[1] += second * towards
    line[2] -= first * first * narrowing - _LINE_DRIFT[0] * (line[2] < _LINE_VARIANCES[0])
    line[3] -= first * second * narrowing
    line[4] -= second * second * narrowing - _LINE_DRIFT[1] * (line[4] < _LINE_VARIANCES[1])
