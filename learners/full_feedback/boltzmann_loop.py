"""The compiled loop of Boltzmann learning.

Energies are kept as discounted counts of each label, E[c, a] = Σ_l counts[c, l]·costs[l, a],
which outlast a change of costs. A key's `age` is the sum of λ·Δ so far. Each row of counts is
stamped with the age at which it was last discounted, so a label touches only its own classes.
"""

import math
from typing import NamedTuple

import numpy as np

from learners.arrays import Floats, Floats32, Ints
from learners.batch import Feedback, Rows, drawn_action
from learners.compiled import compiled, inlined
from learners.full_feedback.contexts import write_joint
from learners.full_feedback.regret import best_sharpness

MAX_WEIGHT = 5.0
"""Unclipped, a few audited labels would drown the rest."""
FOLLOWS_LABELS = -1.0
"""A sharpness that is chosen at each decision, for the labels that the key then remembers."""


class Tuning(NamedTuple):
    costs: Floats
    """[label, action], scaled into [0, 1]."""
    sharpness: float
    complexity: float
    decay_per_label: float
    half_life_ms: float
    warm_up: int


class State(NamedTuple):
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


@compiled
def play_steps(
    steps: Ints,
    rows: Rows,
    lessons: Feedback,
    classes: Ints,
    said: Floats32,
    state: State,
    tuning: Tuning,
) -> None:
    """`classes` is empty for the joint context. `said` keeps the probabilities before any guard."""
    counts, stamps, played, played_stamps, age, remembered, labels, last_label_time = state
    costs, scores, probabilities = tuning.costs, rows.scores, rows.probabilities
    finite, actions = len(classes) > 0, costs.shape[1]
    shares = np.ones(1 if finite else counts.shape[1])
    energies, mixed = np.empty(actions), np.empty(actions)
    for step in steps:
        row = step if step >= 0 else lessons.row[~step]
        slot = rows.slot[row]
        first = classes[row] if finite else 0
        if not finite:
            write_joint(scores, row, shares)

        if step >= 0:
            mixed[:] = 0.0
            warming_up = labels[slot] < tuning.warm_up
            if warming_up:
                mixed[rows.baseline[row]] = 1.0
            else:
                sharpness = tuning.sharpness
                if sharpness == FOLLOWS_LABELS:
                    sharpness = best_sharpness(tuning.complexity / max(remembered[slot], 1.0))
                # The joint context stamps all its classes together.
                sharpness *= math.exp(stamps[slot, first] - age[slot])
                if actions == 2:
                    _mix_two_actions(counts, slot, first, shares, costs, sharpness, mixed)
                else:
                    for offset in range(len(shares)):
                        _write_energies(counts, slot, first + offset, costs, energies)
                        _add_boltzmann(energies, sharpness, shares[offset], mixed)
            total = mixed.sum()
            for action in range(actions):
                mixed[action] /= total
                probabilities[row, action] = said[row, action] = mixed[action]
            rows.action[row] = drawn_action(mixed, rows.draw[row])
            rows.expert[row] = warming_up
            continue

        label, previous = lessons.label[~step], lessons.previous[~step]
        weight = min(lessons.weight[~step], MAX_WEIGHT)
        # A label that came while frozen, or before this state began, left nothing to undo.
        if previous >= 0 and 0.0 < rows.learned_at[row] <= age[slot]:
            weight *= math.exp(rows.learned_at[row] - age[slot])
            if label < 0:
                rows.learned_at[row] = 0.0
                remembered[slot] = _plus(remembered[slot], -weight)
                labels[slot] -= 1
        elif label >= 0:
            previous = -1
            silence = max(lessons.time[~step] - last_label_time[slot], 0)
            by_time = math.log(2) * min(silence / tuning.half_life_ms, 1.0) if labels[slot] else 0.0
            rows.learned_at[row] = age[slot] + by_time
            now = rows.learned_at[row] + tuning.decay_per_label
            weight *= math.exp(rows.learned_at[row] - now)
            remembered[slot] = remembered[slot] * math.exp(age[slot] - now) + weight
            age[slot], last_label_time[slot] = now, lessons.time[~step]
            labels[slot] += 1
        else:
            continue

        fading = math.exp(stamps[slot, first] - age[slot])
        for offset in range(len(shares)):
            stamps[slot, first + offset] = age[slot]
            for each in range(counts.shape[2]):
                counts[slot, first + offset, each] *= fading
        for each, change in ((previous, -weight), (label, weight)):
            if each < 0:
                continue
            for offset in range(len(shares)):
                count = counts[slot, first + offset, each]
                counts[slot, first + offset, each] = _plus(count, change * shares[offset])
            fading = math.exp(played_stamps[slot, each] - age[slot])
            played_stamps[slot, each] = age[slot]
            for action in range(actions):
                faded = played[slot, each, action] * fading
                played[slot, each, action] = _plus(faded, change * said[row, action])


@inlined
def _plus(count: float, change: float) -> float:
    """A sum without the rounding left by undoing a label, which a large β would act on."""
    total = count + change
    return total if total > 1e-12 * count else 0.0


@inlined
def _write_energies(counts: Floats, slot: int, kind: int, costs: Floats, energies: Floats) -> None:
    for action in range(len(energies)):
        energy = 0.0
        for label in range(len(costs)):
            energy += counts[slot, kind, label] * costs[label, action]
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
    counts: Floats,
    slot: int,
    first: int,
    shares: Floats,
    costs: Floats,
    sharpness: float,
    mixed: Floats,
) -> None:
    """Equation 6 for the usual case, without the short loops that take most of its time."""
    to_first = to_second = 0.0
    for offset in range(len(shares)):
        gap = 0.0
        for label in range(len(costs)):
            gap += counts[slot, first + offset, label] * (costs[label, 1] - costs[label, 0])
        odds = _odds(sharpness * abs(gap))
        cheaper = shares[offset] / (1.0 + odds)
        to_first += cheaper if gap > 0.0 else cheaper * odds
        to_second += cheaper * odds if gap > 0.0 else cheaper
    mixed[0], mixed[1] = to_first, to_second


@inlined
def _odds(exponent: float) -> float:
    """Zero where no draw could tell, since arithmetic close to underflow is slow."""
    return math.exp(-exponent) if exponent < 40.0 else 0.0
