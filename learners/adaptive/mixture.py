"""Boltzmann distributions over the members, whose energies are their discounted costs.

The voters are the members, the threshold first, and then one mixer for each half-life. A mixer
averages the members' shifts under its distribution, and one more distribution averages the
mixers. Temperatures follow the noise in the energies, so no scale of costs is assumed.
"""

import math

import numpy as np

from learners.adaptive import evidence
from learners.adaptive.odds import BASE, sigmoid
from learners.arrays import Array, Floats, Ints
from learners.batch import NO_LABEL
from learners.compiled import compiled, inlined

MIXERS = len(evidence.HALF_LIVES) - 1
THRESHOLD = 0
REVIEW_EVERY = 8
"""Labels between updates of the distributions."""
_CROWD_EVENTS = 16


def initial_state(labels: int, members: int) -> dict[str, Array]:
    shares = np.zeros((MIXERS + 1, members))
    shares[:, THRESHOLD] = 1.0
    return evidence.initial_state(labels, members + MIXERS) | {
        "crowd": np.full((2, labels), 1 / labels),
        "shares": shares,
    }


@inlined
def _cheapest(chances: Floats, costs: Floats) -> int:
    cheapest, least = 0, np.inf
    for action in range(costs.shape[1]):
        expected = 0.0
        for label in range(len(chances)):
            expected += chances[label] * costs[label, action]
        if expected < least:
            cheapest, least = action, expected
    return cheapest


@compiled
def _boltzmann(energy: Floats, variance: Floats, prior: Floats, shares: Floats, tune) -> None:
    least, noise = np.inf, 0.0
    for voter in range(len(energy)):
        least = min(least, energy[voter])
        noise += variance[voter] / len(energy)
    beta, total = tune[0] / math.sqrt(noise + tune[2]), 0.0
    for voter in range(len(energy)):
        shares[voter] = prior[voter] * math.exp(beta * (least - energy[voter]))
        total += shares[voter]
    for voter in range(len(energy)):
        shares[voter] /= total


@compiled
def _review(accounts: Floats, prior: Floats, shares: Floats, work: Floats, tune) -> None:
    """shares[mixer, member], and in the last row the whole mixture's."""
    members = shares.shape[1]
    energy, variance, top = work[0], work[1], work[2]
    for mixer in range(MIXERS):
        evidence.read_account(accounts[mixer], energy, variance)
        _boltzmann(energy[:members], variance[:members], prior[:members], shares[mixer], tune)
    evidence.read_account(accounts[MIXERS], energy, variance)
    _boltzmann(energy[members:], variance[members:], prior[members:], top, tune)
    saving = noise = 0.0
    for mixer in range(MIXERS):
        saving -= top[mixer] * energy[members + mixer]
        noise += top[mixer] * variance[members + mixer]
    proven = saving > tune[1] * math.sqrt(noise + tune[2])
    for member in range(members):
        share = 0.0
        for mixer in range(MIXERS):
            share += top[mixer] * shares[mixer, member]
        shares[MIXERS, member] = share if proven else member == THRESHOLD


@compiled
def play_mixture(
    moves: Array,
    inputs: Floats,
    shifts: Floats,
    means: Floats,
    costs: Floats,
    prior: Floats,
    state: tuple[Floats, ...],
    memo: tuple[Array, ...],
    rows: tuple[Array, ...],
    tune,
) -> None:
    tally, delays, cohorts, ends, accounts, crowd, shares = state
    numbers, surprise, votes = memo
    baseline, belief, action, leader = rows
    heads, labels, members = inputs.shape[1], len(costs), shares.shape[2]
    chances, work = np.empty(labels), np.empty((3, members + MIXERS))
    for move in moves:
        row, slot = move["row"], move["slot"]
        if move["label"] != NO_LABEL:
            if numbers[row] == 0.0:
                continue
            evidence.add_label(move, numbers[row], surprise, votes, costs, ends, cohorts, accounts)
            if not move["revision"]:
                evidence.note_delay(move, numbers[row], means[row, move["label"]], tally, delays)
            if move["revision"] or int(move["clock"]) % REVIEW_EVERY == 0:
                wait = evidence.waiting_time(tally[slot], delays[slot]) * tune[3]
                events = tally[slot, evidence.EVENTS]
                evidence.release(events, wait, ends[slot], cohorts[slot], accounts[slot])
                _review(accounts[slot], prior, shares[slot], work, tune)
            continue

        chosen = votes[row, THRESHOLD] = baseline[row]
        for voter in range(1, members + MIXERS + 1):
            for head in range(heads):
                if voter < members:
                    shift = shifts[row, head, voter - 1]
                else:
                    shift = 0.0
                    for member in range(1, members):
                        shift += shares[slot, voter - members, member] * shifts[row, head, member - 1]
                chances[labels - heads + head] = sigmoid(inputs[row, head, BASE] + shift)
            if heads == 1:
                chances[0] = 1.0 - chances[1]
            chosen = _cheapest(chances, costs)
            if voter < members + MIXERS:
                votes[row, voter] = chosen

        first = THRESHOLD
        for member in range(members):
            if shares[slot, MIXERS, member] > shares[slot, MIXERS, first]:
                first = member
        if shares[slot, MIXERS, THRESHOLD] == 1.0:
            chosen = baseline[row]
        else:
            total = 0.0
            for label in range(labels):
                total += chances[label]
            for label in range(labels):
                belief[row, label] = chances[label] / total
        action[row], leader[row] = chosen, first

        tally[slot, evidence.EVENTS] += 1.0
        numbers[row] = tally[slot, evidence.EVENTS]
        # Apart by action, since selective labels follow the action by design.
        side = min(chosen, 1)
        for label in range(labels):
            surprise[row, label] = means[row, label] - crowd[slot, side, label]
            crowd[slot, side, label] += surprise[row, label] / _CROWD_EVENTS
