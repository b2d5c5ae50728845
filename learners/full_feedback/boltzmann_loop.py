"""The compiled loop of Boltzmann learning.

Energies are kept as discounted counts of each label, E[c, a] = Σ_l counts[c, l]·costs[l, a],
which outlast a change of costs. A key's `age` is the sum of λ·Δ so far. Each row of counts is
stamped with the age at which it was last discounted, so a label touches only its own classes.
"""

import math
from typing import NamedTuple

from learners.arrays import Floats, Floats32, Ints
from learners.batch import MAX_WEIGHT, NO_LABEL, Feedback, Rows, costs_of, drawn_action
from learners.compiled import inlined, stage, step
from learners.full_feedback.contexts import write_joint
from learners.full_feedback.regret import best_sharpness

FOLLOWS_LABELS = -1.0
"""A sharpness that is chosen at each decision, for the labels that the key then remembers."""
_Changes = tuple[tuple[int, float], ...]
"""Pairs of a label, or NO_LABEL, and the weight to add to it."""


class Tuning(NamedTuple):
    """The learner's constants. `regret` explains sharpness and complexity."""

    costs: Floats
    """[row, label, action], or one matrix for all rows, scaled into [0, 1]."""
    sharpness: float
    complexity: float
    decay_per_label: float
    half_life_ms: float
    warm_up: int


class State(NamedTuple):
    """What the learner has learned, by slot. The fields' names are stored."""

    counts: Floats
    """[slot, class, label]."""
    count_stamps: Floats
    played: Floats
    """[slot, label, action]: the discounted probability that the learner gave each pair."""
    played_stamps: Floats
    age: Floats
    remembered: Floats
    """The discounted number of labels, W."""
    labels: Ints
    last_label_time: Ints


class Workspace(NamedTuple):
    """A batch's arrays beside its rows, and scratch."""

    classes: Ints
    """By row, its one class. Empty for the joint context."""
    unguarded: Floats32
    """By row, the learner's probabilities before any guard, which are saved with the decision."""
    shares: Floats
    """The present row's context y, over consecutive classes."""
    energies: Floats


@stage
def process_steps(
    steps: Ints, rows: Rows, feedback: Feedback, state: State, tuning: Tuning, work: Workspace
) -> None:
    for at in steps:
        row = at if at >= 0 else feedback.row[~at]
        slot, first = rows.slot[row], work.classes[row] if len(work.classes) else 0
        if not len(work.classes):
            write_joint(rows.scores, row, work.shares)
        if at >= 0:
            _decide(rows, row, first, state, tuning, work)
            continue
        label, previous = feedback.label[~at], feedback.previous[~at]
        weight, learned_at = min(feedback.weight[~at], MAX_WEIGHT), rows.learned_at[row]
        # A label that came while frozen, or before this state began, left nothing to undo.
        if previous >= 0 and 0.0 < learned_at <= state.age[slot]:
            weight *= math.exp(learned_at - state.age[slot])
            if label < 0:
                rows.learned_at[row] = 0.0
                state.remembered[slot] = _plus(state.remembered[slot], -weight)
                state.labels[slot] -= 1
        elif label >= 0:
            previous = NO_LABEL
            rows.learned_at[row], weight = _advance(state, slot, tuning, feedback.time[~at], weight)
        else:
            continue
        _count(state, slot, first, work, row, ((previous, -weight), (label, weight)))


@inlined
def _decide(
    rows: Rows, row: int, first: int, state: State, tuning: Tuning, work: Workspace
) -> None:
    """P(a) = Σ_c y[c]·softmax_a(-β·E[c, ·]), over the classes from `first` on."""
    slot, mixed = rows.slot[row], rows.probabilities[row]
    mixed[:] = 0.0
    rows.expert[row] = warming_up = state.labels[slot] < tuning.warm_up
    if warming_up:
        mixed[rows.baseline[row]] = 1.0
    else:
        sharpness, counts = sharpness_at(tuning, state.remembered[slot]), state.counts[slot, first:]
        costs = costs_of(tuning.costs, row)
        # The joint context stamps all its classes together.
        sharpness *= math.exp(state.count_stamps[slot, first] - state.age[slot])
        if len(mixed) == 2:
            mixed[0], mixed[1] = _mix_two_actions(counts, work.shares, costs, sharpness)
        else:
            for each in range(len(work.shares)):
                _write_energies(counts[each], costs, work.energies)
                _add_boltzmann(work.energies, sharpness, work.shares[each], mixed)
    total = mixed.sum()
    for action in range(len(mixed)):
        mixed[action] = work.unguarded[row, action] = mixed[action] / total
    rows.action[row] = drawn_action(mixed, rows.draw[row])


@step
def sharpness_at(tuning: Tuning, remembered: float) -> float:
    if tuning.sharpness == FOLLOWS_LABELS:
        return best_sharpness(tuning.complexity / max(remembered, 1.0))
    return tuning.sharpness


@inlined
def _advance(
    state: State, slot: int, tuning: Tuning, time: int, weight: float
) -> tuple[float, float]:
    """Age a key by a new label. Returns the age at which it came, and its weight by now."""
    silence = max(time - state.last_label_time[slot], 0)
    halvings = min(silence / tuning.half_life_ms, 1.0) if state.labels[slot] else 0.0
    learned_at = state.age[slot] + math.log(2) * halvings
    now = learned_at + tuning.decay_per_label
    weight *= math.exp(learned_at - now)
    state.remembered[slot] = state.remembered[slot] * math.exp(state.age[slot] - now) + weight
    state.age[slot], state.last_label_time[slot] = now, time
    state.labels[slot] += 1
    return learned_at, weight


@inlined
def _count(
    state: State, slot: int, first: int, work: Workspace, row: int, changes: _Changes
) -> None:
    """counts[c, label] += weight·y[c], once the counts are discounted to the present."""
    counts, played, age = state.counts[slot], state.played[slot], state.age[slot]
    discount = math.exp(state.count_stamps[slot, first] - age)
    for each in range(first, first + len(work.shares)):
        state.count_stamps[slot, each] = age
        for label in range(counts.shape[1]):
            counts[each, label] *= discount
    for label, weight in changes:
        if label < 0:
            continue
        for each, share in enumerate(work.shares):
            counts[first + each, label] = _plus(counts[first + each, label], weight * share)
        discount = math.exp(state.played_stamps[slot, label] - age)
        state.played_stamps[slot, label] = age
        for action, probability in enumerate(work.unguarded[row]):
            played[label, action] = _plus(played[label, action] * discount, weight * probability)


@inlined
def _plus(count: float, change: float) -> float:
    """A sum without the rounding left by undoing a label, which a large β would act on."""
    total = count + change
    return total if total > 1e-12 * count else 0.0


@inlined
def _write_energies(counts: Floats, costs: Floats, energies: Floats) -> None:
    for action in range(len(energies)):
        energy = 0.0
        for label in range(len(costs)):
            energy += counts[label] * costs[label, action]
        energies[action] = energy


@inlined
def _add_boltzmann(energies: Floats, sharpness: float, share: float, mixed: Floats) -> None:
    """Equation 6. Measured from the lowest energy, no exponent overflows and one term is 1."""
    lowest, total = energies[0], 0.0
    for action in range(1, len(energies)):
        lowest = min(lowest, energies[action])
    for action in range(len(energies)):
        gap = energies[action] - lowest
        energies[action] = _odds(sharpness * gap) if gap > 0.0 else 1.0
        total += energies[action]
    share /= total
    for action in range(len(energies)):
        mixed[action] += share * energies[action]


@inlined
def _mix_two_actions(
    counts: Floats, shares: Floats, costs: Floats, sharpness: float
) -> tuple[float, float]:
    """Equation 6 for the usual case, without the short loops that take most of its time."""
    to_first = to_second = 0.0
    for each in range(len(shares)):
        gap = 0.0
        for label in range(len(costs)):
            gap += counts[each, label] * (costs[label, 1] - costs[label, 0])
        odds = _odds(sharpness * abs(gap))
        cheaper = shares[each] / (1.0 + odds)
        to_first += cheaper if gap > 0.0 else cheaper * odds
        to_second += cheaper * odds if gap > 0.0 else cheaper
    return to_first, to_second


@inlined
def _odds(exponent: float) -> float:
    """Zero where no draw could tell, since arithmetic close to underflow is slow."""
    return math.exp(-exponent) if exponent < 40.0 else 0.0
