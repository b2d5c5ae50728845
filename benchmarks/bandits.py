"""The bandits beside Vowpal Wabbit: regret in the simulated worlds, and events per CPU second."""

import argparse
import time

import numpy as np
from vowpalwabbit import Workspace

from flows.simulations.bandits import PLAYERS, play, regret_in
from learners.batch import drawn_action
from learners.costs import CostModel
from learners.problem import Problem
from learners.registry import build_learner
from learners.stream import stream_batch
from producers.simulations import bandit_worlds

OURS = [player for player in PLAYERS if not player.counterpart_of]
# "Tuned" is the best of five to seven settings on seed 100. For ε-greedy that was the default.
RIVALS = {
    "ε-greedy": "--epsilon 0.05",
    "cover": "--cover 3",
    "cover, tuned": "--cover 3 --psi 0.01 --cb_type mtr",
    "SquareCB": "--squarecb",
    "SquareCB, tuned": "--squarecb --gamma_scale 1 --learning_rate 2",
}
_SPEED_EVENTS = 20_000
_SPEED_TURNS = 3


def rival_actions(flags, world, seed):
    """One weight for each context and action: the same policies as ours."""
    workspace = Workspace(f"--cb_explore_adf {flags} --quiet")
    options = [
        [f"| c{context}a{action}" for action in range(bandit_worlds.ACTIONS)]
        for context in range(bandit_worlds.CONTEXTS)
    ]
    draws = np.random.default_rng(seed).random(len(world.contexts)).tolist()
    actions = []
    for context, costs, draw in zip(world.contexts, world.costs.tolist(), draws, strict=True):
        lines = options[context].copy()
        probabilities = workspace.predict(lines)
        action = drawn_action.py_func(probabilities, draw)
        lines[action] = f"0:{costs[action]}:{probabilities[action]} {lines[action]}"
        workspace.learn(lines)
        actions.append(action)
    workspace.finish()
    return np.array(actions)


def regret(world_name, rounds, segments, seeds):
    worlds = [getattr(bandit_worlds, world_name)(rounds, segments, seed) for seed in range(seeds)]
    print(f"Regret after {rounds:,} rounds of {world_name} costs, mean of {seeds} seeds")
    print(f"{'':32}{'interval':>10}{'switching':>10}{'dynamic':>10}")

    def row(name, run, player):
        found = [regret_in(world, run(player, world, seed)) for seed, world in enumerate(worlds)]
        means = np.mean([(each.interval, each.switching, each.dynamic) for each in found], axis=0)
        print(f"{name:32}" + "".join(f"{mean:>10,.0f}" for mean in means), flush=True)
        return means[-1]

    ours = min(row(player.name, play, player) for player in OURS)
    untuned = min(
        row(f"{player.name}, default interval", play, player._replace(interval="default"))
        for player in OURS
    )
    theirs = min(row(f"VW {name}", rival_actions, flags) for name, flags in RIVALS.items())
    print(f"Our best has {ours / theirs:.2f} of the dynamic regret of Vowpal Wabbit's best.")
    print(f"With the default interval, it has {untuned / theirs:.2f}.")


def speed():
    """Each event is decided and then learned from. Writing Vowpal Wabbit's text is not timed."""
    random = np.random.default_rng(0)
    positive = random.beta(0.3, 0.9, (_SPEED_EVENTS, 1)) * random.uniform(0.8, 1, (1, 3))
    labels = (random.random(_SPEED_EVENTS) < positive.mean(axis=1)).astype(np.int64)
    scores = np.stack([1 - positive, positive], axis=2)
    lines = ["| a:{:.4f} b:{:.4f} c:{:.4f}".format(*row) for row in positive]
    problem = Problem(CostModel(1 - np.eye(2)), models=3, feedback="bandit")

    def ours(name):
        learner = build_learner(name, problem)
        batch = stream_batch(learner, scores, labels)
        start = time.process_time()
        learner.process(batch)
        return time.process_time() - start

    def theirs():
        workspace = Workspace("--cb_explore 2 --quiet")
        start = time.process_time()
        for line, label, draw in zip(lines, labels.tolist(), draws, strict=True):
            probabilities = workspace.predict(line)
            action = int(draw >= probabilities[0])
            workspace.learn(f"{action + 1}:{int(action != label)}:{probabilities[action]} {line}")
        return time.process_time() - start

    draws = random.random(_SPEED_EVENTS).tolist()
    turns = [[theirs(), *(ours(player.name) for player in OURS)] for _ in range(_SPEED_TURNS)]
    seconds = np.min(turns, axis=0)
    print(f"{'':18}{'events per CPU second':>22}{'ratio':>8}")
    for name, spent in zip(["VW --cb_explore", *(p.name for p in OURS)], seconds, strict=True):
        print(f"{name:18}{_SPEED_EVENTS / spent:>22,.0f}{seconds[0] / spent:>8.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--world", choices=("switching", "drifting"), default="switching")
    parser.add_argument("--rounds", type=int, default=40_000)
    parser.add_argument("--segments", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    regret(arguments.world, arguments.rounds, arguments.segments, arguments.seeds)
    print()
    speed()


if __name__ == "__main__":
    main()
