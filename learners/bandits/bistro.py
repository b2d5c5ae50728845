"""BISTRO+ (Syrgkanis, Luo, Krishnamurthy and Schapire 2016): follow a perturbed leader."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from learners.arrays import Floats, Ints
from learners.bandits.policies import best_policy, rule_losses
from learners.compiled import stage

Stream = NDArray[np.uint64]
"""The one word of state of a random stream."""

_NORMAL_FROM = 8.0


class Bistro(NamedTuple):
    """The policies and constants of BISTRO+, and its scratch arrays."""

    rules: Ints
    scale: float
    """The paper's L."""
    noise: float
    """What a random sign weighs, in the paper 2L."""
    table: Floats
    losses: Floats
    policy: Ints


def new_bistro(rules: Ints, actions: int, scale: float, noise: float) -> Bistro:
    table, losses = np.empty((len(rules), actions)), np.empty((1, rules.shape[1]))
    return Bistro(rules, scale, noise, table, losses, np.empty(1, np.int64))


@stage
def uniform(stream: Stream) -> float:
    """SplitMix64, in (0, 1]. Seeded by a row's draw, it needs no state between batches."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = stream[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) + 1.0) / 2.0**53


@stage
def sum_signs(rounds: int, chance: float, stream: Stream, signs: Floats) -> None:
    """Per action, the sum of a random sign for each round that a coin of this chance picks."""
    if rounds * chance >= _NORMAL_FROM:
        for action in range(0, len(signs), 2):
            radius = math.sqrt(-2 * rounds * chance * math.log(uniform(stream)))
            angle = 2 * math.pi * uniform(stream)
            signs[action] = radius * math.cos(angle)
            if action + 1 < len(signs):
                signs[action + 1] = radius * math.sin(angle)
        return
    signs[:] = 0.0
    left = float(rounds)
    while chance > 0.0:
        # Skip straight to the next round picked.
        left -= 1 + np.floor(math.log(uniform(stream)) / math.log1p(-chance))
        if left < 0:
            break
        for action in range(len(signs)):
            signs[action] += 1.0 if uniform(stream) <= 0.5 else -1.0


@stage
def bistro_probabilities(
    bistro: Bistro, past: Floats, shares: Floats, place: int, future: int, stream: Stream, q: Floats
) -> None:
    """Write one round's probabilities `q`, from one random playout of the `future` rounds.

    `past[cell, action]` and `shares[cell]` cover the event's group, as the others cancel in
    ψ_i - ψ_0. The event is in the cell at `place`.
    """
    (rules, scale, noise, table, losses, policy), actions = bistro, len(q)
    for cell in range(len(past)):
        sum_signs(future, min(1.0, shares[cell] * actions / scale), stream, table[cell])
        for action in range(actions):
            table[cell, action] = past[cell, action] + noise * table[cell, action]
    rule_losses(rules, table, losses)
    least = best_policy(losses, policy)
    # Charging L for an action moves the minimum only if the leader takes that action.
    leading = rules[place, policy[0]]
    for rule in range(rules.shape[1]):
        if rules[place, rule] == leading:
            losses[0, rule] += scale
    mass = min(1.0, (best_policy(losses, policy) - least) / scale)
    q[:] = (1 - actions / scale) * (1 - mass) / actions + 1 / scale
    q[leading] += (1 - actions / scale) * mass
