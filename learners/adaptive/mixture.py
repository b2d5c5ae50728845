"""Boltzmann distributions over the members, whose energies are their discounted costs."""

import math

import numpy as np

from learners.adaptive.odds import BASE, sigmoid
from learners.arrays import Array, Floats, Ints
from learners.batch import NO_LABEL
from learners.compiled import compiled


@compiled
def cast_votes(
    inputs: Floats, shifts: Floats, costs: Floats, baseline: Ints, votes: Array, belief: Floats
) -> None:
    events, heads, learners = shifts.shape
    labels, actions = costs.shape
    for row in range(events):
        votes[row, 0] = baseline[row]
        for member in range(learners):
            for head in range(heads):
                belief[row, labels - heads + head] = sigmoid(
                    inputs[row, head, BASE] + shifts[row, head, member]
                )
            if heads == 1:
                belief[row, 0] = 1.0 - belief[row, 1]
            least = np.inf
            for action in range(actions):
                expected = 0.0
                for label in range(labels):
                    expected += belief[row, label] * costs[label, action]
                if expected < least:
                    least = expected
                    votes[row, 1 + member] = action
        total = 0.0
        for label in range(labels):
            total += belief[row, label]
        for label in range(labels):
            belief[row, label] /= total


@compiled
def play_mixture(
    moves: Array, votes: Array, costs: Floats, energies: Floats, rates: Floats, tune: Floats,
    action: Ints, member: Ints, probabilities: Floats,
) -> None:  # fmt: skip
    mixers = len(rates) - 1
    voters = votes.shape[1]
    members = voters - mixers
    keep = np.exp(-rates)
    support = np.empty(costs.shape[1])
    leaders = np.zeros(mixers, np.int64)
    for move in moves:
        row, slot, label = move["row"], move["slot"], move["label"]
        split = False
        for voter in range(1, members):
            split |= votes[row, voter] != votes[row, 0]
        if label != NO_LABEL:
            if move["weight"] > 0 and move["age"] == 0:
                for mixer in range(mixers + 1):
                    for voter in range(voters):
                        energies[slot, mixer, 0, voter] *= keep[mixer]
                        energies[slot, mixer, 1, voter] *= keep[mixer] ** 2
            if split:
                for mixer in range(mixers + 1):
                    weight = min(move["weight"], tune[4]) * math.exp(-rates[mixer] * move["age"])
                    for voter in range(voters):
                        extra = costs[label, votes[row, voter]] - costs[label, votes[row, 0]]
                        energies[slot, mixer, 0, voter] += weight * extra
                        energies[slot, mixer, 1, voter] += weight * abs(weight) * extra * extra
            continue
        chosen, leader = votes[row, 0], 0
        for mixer in range(mixers):
            votes[row, members + mixer] = chosen
        if split:
            for mixer in range(mixers + 1):
                low, high = (0, members) if mixer < mixers else (members, voters)
                best, variance = low, 0.0
                for voter in range(low, high):
                    variance += energies[slot, mixer, 1, voter] / (high - low)
                    if energies[slot, mixer, 0, voter] < energies[slot, mixer, 0, best]:
                        best = voter
                noise = math.sqrt(variance + tune[2])
                beta = tune[0] / noise
                support[:] = 0.0
                for voter in range(low, high):
                    above = energies[slot, mixer, 0, voter] - energies[slot, mixer, 0, best]
                    support[votes[row, voter]] += math.exp(-beta * above) * (
                        tune[3] if voter >= members - 2 and voter < members else 1.0
                    )
                if mixer < mixers:
                    votes[row, members + mixer] = np.argmax(support)
                    leaders[mixer] = best
                elif energies[slot, mixer, 0, best] < -tune[1] * noise:
                    chosen, leader = np.argmax(support), leaders[best - members]
        action[row], member[row] = chosen, leader
        for other in range(len(support)):
            probabilities[row, other] = other == chosen
