"""The default learner."""

from typing import Any

import numpy as np

from learners.adaptive import bins, leaves, mixture, moves, odds, regression, tiles
from learners.batch import Batch
from learners.keyed_state import KeyedState
from learners.learner import Learner, LearnerOptions
from learners.problem import Problem, mean_scores

T: dict[str, Any] = dict(  # noqa: C408
    ls=(0.005, 0.025, 0.15), lf=(1e-5, 1e-3, 0, 1e-4),
    ts=(0.02, 0.1, 0.6), tf=(1e-5, 1e-3, 0, 1e-4),
    mix=(4, 1.0, 1.0, 1.0), pr=(1.0, 4.0),
    bins=bins.HALF_LIVES,
    sp=(1.0, 0.1, 0.1), kp=(0.1, 0.01, 0.01, 0.05),
    sd=((1e-2, 1e-5), (1e-4, 1e-6), (1e-6, 1e-8)),
    kd=((1e-4, 1e-5), (1e-6, 1e-7)),
)


class Adaptive(Learner):
    feedback = ("full", "selective", "bandit")

    def __init__(self, problem: Problem, options: LearnerOptions) -> None:
        self.problem = problem
        self.uses_leaves = problem.leaves is not None
        self._heads = heads = odds.head_count(problem.labels)
        self._inputs = n = odds.input_count(problem.models)
        self.members = (
            "threshold",
            *(f"boltzmann-{h}" for h in T["bins"]),
            *(f"scores-{i}" for i in range(len(T["sd"]))),
            *(f"tiles-{p}" for p in leaves.PACES),
            *(f"leaves-{p}" for p in leaves.PACES if self.uses_leaves),
            *(f"stack-{i}" for i in range(len(T["kd"]))),
        )
        said = len(self.members) - 1 - len(T["kd"])
        regret = problem.costs - problem.costs.min(axis=1, keepdims=True)
        self._costs = regret / (regret.max() or 1.0)
        self.T = {k: np.array(v, float) for k, v in T.items()}
        sp, kp = T["sp"], T["kp"]
        self._sp = np.array([sp[0], sp[1]] + [sp[2]] * (n - 2))
        self._kp = np.array([kp[0], kp[1]] + [kp[2]] * (n - 2) + [kp[3]] * said)
        self._sd = np.array([[b] + [o] * (n - 1) for b, o in T["sd"]])
        self._kd = np.array([[b] + [o] * (n + said - 1) for b, o in T["kd"]])
        counts = problem.leaves.counts if problem.leaves else ()
        self._starts = np.cumsum((0, *counts)) % leaves.MOST_CELLS
        self._ls = self.T["ls"] * np.sqrt(200 * heads / max(len(counts), 1))
        self._bin_rates = np.log(2) / self.T["bins"]
        m = len(self.members)
        self._prior = np.ones(m + mixture.MIXERS)
        self._prior[0], self._prior[said + 1 : m] = T["pr"]
        self.state = KeyedState(
            {
                "learned": np.array(0.0),
                "bins": np.zeros((bins.CELLS, len(T["bins"]), heads + 2)),
                "scores": regression.initial_filters(len(self._sd), heads, self._sp),
                "stack": regression.initial_filters(len(self._kd), heads, self._kp),
                "tiles": np.zeros((tiles.CELLS, 4), np.float32),
                "leaves": np.zeros((min(sum(counts), leaves.MOST_CELLS), 4), np.float32),
            } | mixture.initial_state(problem.labels, m)
        )
        self.memo_fields = {
            "number": np.dtype(np.float64),
            "surprise": np.dtype((np.float32, (problem.labels,))),
            "said": np.dtype((regression.SAID, (heads, said))),
            "votes": np.dtype((np.uint16, (m + mixture.MIXERS,))),
        }

    def play(self, batch: Batch) -> None:
        rows, memo, state, T = batch.rows, batch.memo, self.state, self.T
        inputs = odds.score_inputs(rows.scores, self._heads, self._inputs)
        plan = moves.plan_moves(batch, state["learned"])
        self.shifts = shifts = np.zeros((batch.events, self._heads, len(self.members) - 1))
        self.inputs = inputs
        at = len(self._bin_rates)
        bins.play_bins(plan, inputs, state["bins"], self._bin_rates, shifts, 0)
        regression.play_regressions(plan, inputs, memo["said"], state["scores"], self._sp, self._sd, shifts, at)
        at += len(self._sd)
        found = np.empty((len(inputs), tiles.PER_HEAD * self._heads), np.uint16)
        tiles.find_tiles(inputs, rows.context, found)
        leaves.play_leaves(plan, inputs, found, np.ones(len(inputs), bool), np.zeros(found.shape[1], np.int64), state["tiles"], T["ts"], (1 - T["tf"]).astype("f4"), shifts, at)
        at += 3
        if self.uses_leaves:
            leaves.play_leaves(plan, inputs, rows.leaves, rows.has_leaves, self._starts, state["leaves"], self._ls, (1 - T["lf"]).astype("f4"), shifts, at)
            at += 3
        regression.play_regressions(plan, inputs, memo["said"], state["stack"], self._kp, self._kd, shifts, at)
        mixture.play_mixture(
            plan, inputs, shifts, mean_scores(rows.scores), self._costs, self._prior,
            tuple(state[k] for k in ("tally", "delays", "cohorts", "cohort_ends", "accounts", "crowd", "shares")),
            (memo["number"], memo["surprise"], memo["votes"]),
            (rows.baseline, rows.belief, rows.action, rows.member), T["mix"],
        )
        rows.probabilities[: batch.events] = rows.action[: batch.events, None] == np.arange(self.problem.actions)
