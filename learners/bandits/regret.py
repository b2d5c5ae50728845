"""The paper's three regrets (section 2), against all maps from contexts to actions."""

from typing import NamedTuple

import numpy as np

from learners.arrays import Floats, Ints

STEPS = 20
"""Intervals start and end on a grid this many times finer than the segments."""


class Regret(NamedTuple):
    """How much more a run cost than three ever stronger comparators."""

    interval: float
    """To the best fixed policy, on the worst interval no longer than a segment."""
    switching: float
    """To the best policy of each segment."""
    dynamic: float
    """To the best policy of each round."""
    curve: Floats
    """Dynamic regret so far, at each point of the grid."""


def measure_regret(contexts: Ints, expected: Floats, actions: Ints, segments: int) -> Regret:
    """Judged on `expected[round, action]`, so that the luck of the costs' coins is left out."""
    rounds, choices = expected.shape
    points, kinds = segments * STEPS + 1, int(contexts.max()) + 1
    point = 1 + np.arange(rounds) * (points - 1) // rounds
    taken = expected[np.arange(rounds), actions]
    # [point, context, action]: the regret so far to always taking that action there.
    behind = np.stack(
        [
            np.bincount(point * kinds + contexts, taken - expected[:, action], points * kinds)
            for action in range(choices)
        ],
        axis=1,
    )
    behind = behind.reshape(points, kinds, choices).cumsum(axis=0)

    def on_intervals(length: int) -> Floats:
        return np.asarray((behind[length:] - behind[:-length]).max(axis=2).sum(axis=1))

    curve = np.bincount(point, taken - expected.min(axis=1), points).cumsum(dtype=np.float64)
    return Regret(
        interval=max(float(on_intervals(length).max()) for length in range(1, STEPS + 1)),
        switching=float(on_intervals(STEPS)[::STEPS].sum()),
        dynamic=float(curve[-1]),
        curve=curve,
    )
