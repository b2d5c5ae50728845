"""The rock-paper-scissors experiment of Anderson and Hespanha, section 6.1."""

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from learners.arrays import Floats
from learners.costs import CostModel
from learners.problem import Problem
from learners.registry import build_learner
from learners.stream import stream_batch
from producers.simulations.rps import CONTEXTS, COSTS, MOVES, Game

ROUNDS = 100_000
SWITCH = 20_000
SETTLING = 5_000
"""The rounds after the start, and after the switch, that the mean costs leave out."""
WINDOW = 1_000


class Player(NamedTuple):
    """A learner in the game, with its options."""

    name: str
    learner: str
    options: dict[str, Any]


def _boltzmann(name: str, beta: float, half_life: float) -> Player:
    return Player(name, "boltzmann", {"beta": beta, "half_life": half_life, "warm_up": 0})


SWEEP = tuple(
    _boltzmann(f"Boltzmann, λ = {decay:.5f}".rstrip("0"), 1.0, math.log(2) / decay)
    for decay in (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
)
PUBLISHED = SWEEP[2]
# The best reply to a posterior from a flat prior is the action of least cost so far.
BAYESIAN = _boltzmann("Bayesian estimator", math.inf, math.inf)
REFITTED = tuple(
    Player(name.upper(), name, {"window": WINDOW, "refit_every": WINDOW}) for name in ("svm", "mlp")
)


@dataclass(frozen=True)
class Result:
    """What one player paid over the game."""

    player: Player
    costs: Floats
    """By round."""
    cpu_seconds: float

    @property
    def rolling_cost(self) -> Floats:
        """Entry i is the mean cost of the WINDOW rounds from round i."""
        totals = np.concatenate([[0.0], np.cumsum(self.costs)])
        return np.asarray((totals[WINDOW:] - totals[:-WINDOW]) / WINDOW)

    @property
    def cost_before_switch(self) -> float:
        return float(self.costs[SETTLING:SWITCH].mean())

    @property
    def cost_after_switch(self) -> float:
        return float(self.costs[SWITCH + SETTLING :].mean())

    def recovery(self, reference: "Result") -> int | None:
        """The first round whose whole window follows the switch and costs within 5% of what
        `reference` settles at."""
        recovered = np.flatnonzero(self.rolling_cost[SWITCH:] <= 0.95 * reference.cost_after_switch)
        return SWITCH + WINDOW + int(recovered[0]) if len(recovered) else None


def play(player: Player, game: Game, seed: int) -> Result:
    problem = Problem(CostModel(COSTS), contexts=CONTEXTS)
    learner = build_learner(player.learner, problem, player.options | {"context": "event"})
    no_opinion = np.full((len(game.moves), 1, MOVES), 1 / MOVES)
    # Its own stream of draws, which the opponent's shuffles do not share.
    batch = stream_batch(learner, no_opinion, game.moves, contexts=game.contexts, seed=seed + 1)
    # An empty batch first, so that the time leaves out compilation.
    learner.process(batch._replace(steps=batch.steps[:0]))
    started = time.process_time()
    learner.process(batch)
    return Result(player, COSTS[game.moves, batch.rows.action], time.process_time() - started)
