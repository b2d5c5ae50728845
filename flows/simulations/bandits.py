"""The bandits and their stationary counterparts, in worlds that switch or drift."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from learners.arrays import Floats, Ints
from learners.bandits.ada_greedy import AdaGreedy
from learners.bandits.ada_iltcb import AdaIltcb
from learners.bandits.bandit import Bandit
from learners.bandits.corral import Corral
from learners.bandits.exp4s import Exp4S
from learners.bandits.regret import Regret, measure_regret
from learners.bandits.stationary import EpsilonGreedy, Exp4, Iltcb
from learners.costs import CostModel
from learners.problem import Problem
from learners.stream import stream_batch
from producers.simulations.bandit_worlds import ACTIONS, CONTEXTS, World

Constants = Literal["scaled", "paper"]


class Player(NamedTuple):
    """A bandit in the experiment, and the stretch that it takes as its `interval`."""

    name: str
    learner: type[Bandit]
    interval: Literal["segment", "horizon", "default"]
    counterpart_of: str | None = None


PLAYERS = (
    Player("exp4s", Exp4S, "segment"),
    Player("ada-greedy", AdaGreedy, "segment"),
    Player("ada-iltcb", AdaIltcb, "segment"),
    Player("corral", Corral, "horizon"),
    Player("Exp4", Exp4, "horizon", "exp4s"),
    Player("ε-greedy", EpsilonGreedy, "horizon", "ada-greedy"),
    Player("ILTCB", Iltcb, "horizon", "ada-iltcb"),
)


@dataclass(frozen=True)
class Result:
    """One bandit's regrets, at several horizons and seeds."""

    player: Player
    horizons: tuple[int, ...]
    regrets: list[list[Regret]]
    """[horizon][seed]."""

    def by_seed(self, kind: Literal["interval", "switching", "dynamic"]) -> Floats:
        """[horizon, seed]."""
        return np.array([[getattr(regret, kind) for regret in runs] for runs in self.regrets])

    @property
    def growth(self) -> float:
        """The power of the horizon with which dynamic regret grows: 1 learns nothing."""
        regret = self.by_seed("dynamic").mean(axis=1)
        return float(np.polyfit(np.log(self.horizons), np.log(regret), 1)[0])


def play(player: Player, world: World, seed: int, constants: Constants = "scaled") -> Ints:
    """The actions taken, with each cost known before the next round."""
    rounds = len(world.contexts)
    options: dict[str, object] = {"policies": "cells", "bins": 1, "constants": constants}
    if player.interval != "default":
        options["interval"] = rounds if player.interval == "horizon" else rounds // world.segments
    if "horizon" in player.learner.Options.__struct_fields__:
        options["horizon"] = rounds
    # The matrix only states the range of costs; the world's own costs replace it.
    problem = Problem(
        CostModel(np.outer([0.0, 1.0], np.ones(ACTIONS))), contexts=CONTEXTS, feedback="bandit"
    )
    learner = player.learner(problem, msgspec.convert(options, player.learner.Options))
    no_opinion, labels = np.full((rounds, 1, 2), 0.5), np.zeros(rounds, np.int64)
    batch = stream_batch(
        learner, no_opinion, labels, contexts=world.contexts, costs=world.costs, seed=seed
    )
    if isinstance(learner, Corral):
        learner.foresee(np.bincount(world.contexts, minlength=CONTEXTS) / rounds)
    learner.process(batch)
    return batch.rows.action


def regret_in(world: World, actions: Ints) -> Regret:
    return measure_regret(world.contexts, world.expected, actions, world.segments)


def experiment(
    make_world: Callable[[int, int, int], World],
    rounds: int,
    segments: int,
    seeds: Sequence[int],
    constants: Constants = "scaled",
) -> Iterator[Result]:
    """Also at a quarter and a sixteenth of the rounds, with as many segments, to show growth."""
    horizons = rounds // 16, rounds // 4, rounds
    for player in PLAYERS:
        regrets = []
        for horizon in horizons:
            worlds = ((make_world(horizon, segments, seed), seed) for seed in seeds)
            regrets.append(
                [regret_in(world, play(player, world, seed, constants)) for world, seed in worlds]
            )
        yield Result(player, horizons, regrets)
