"""Contextual bandit problems whose costs switch or drift."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

CONTEXTS = 4
ACTIONS = 3


@dataclass(frozen=True)
class World:
    """A contextual bandit problem: uniform contexts, and independent Bernoulli costs."""

    contexts: NDArray[np.int64]
    expected: NDArray[np.float64]
    """[round, action]: the mean cost in that round's context."""
    costs: NDArray[np.float64]
    """[round, action]: what the action would cost. A learner sees only the one it takes."""
    segments: int


def switching(rounds: int, segments: int, seed: int) -> World:
    """Every mean cost is drawn anew, uniformly from [0, 1], for each of some equal segments."""
    means, contexts, coins = _draws(rounds, segments, seed)
    expected = means[np.arange(rounds) * segments // rounds, contexts]
    return World(contexts, expected, (coins < expected).astype(np.float64), segments)


def drifting(rounds: int, segments: int, seed: int) -> World:
    """Through each segment, every mean cost moves in a straight line to its next draw."""
    means, contexts, coins = _draws(rounds, segments, seed)
    segment, progress = np.divmod(np.arange(rounds) * segments, rounds)
    before, after = means[segment, contexts], means[segment + 1, contexts]
    expected = before + (after - before) * (progress / rounds)[:, None]
    return World(contexts, expected, (coins < expected).astype(np.float64), segments)


def _draws(
    rounds: int, segments: int, seed: int
) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.float64]]:
    # The means come first, so that a seed gives the same ones at every horizon.
    random = np.random.default_rng([seed, segments])
    means = random.random((segments + 1, CONTEXTS, ACTIONS))
    return means, random.integers(CONTEXTS, size=rounds), random.random((rounds, ACTIONS))
