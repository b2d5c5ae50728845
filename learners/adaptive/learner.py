"""The default learner."""

from typing import Any

import numpy as np

from learners.adaptive import bins, leaves, mixture, moves, odds, regression
from learners.arrays import Floats
from learners.batch import Batch
from learners.keyed_state import KeyedState
from learners.learner import Learner, LearnerOptions
from learners.problem import Problem

T: dict[str, Any] = dict(  # noqa: C408
    bal=(1e-4, 3.0),
    leaf=(0.004, 0.025, 0.15, 5, 1000, 1),
    cap=5.0,
    cap2=50.0,
    mix=(4, 1.0, 1.0, 1.0, 50),
    hl=(64, 1024, 16384, 65536),
    bins=bins.HALF_LIVES,
    sp=(1.0, 0.1, 0.1, 0.1),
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
            *(("leaves-slow", "leaves-middle", "leaves-fast") if self.uses_leaves else ()),
            "stack-fast",
            "stack-slow",
        )
        said = len(self.members) - 3
        regret = problem.costs - problem.costs.min(axis=1, keepdims=True)
        self._costs = regret / (regret.max() or 1.0)
        self.T = {k: np.array(v, float) for k, v in T.items()}
        sp = T["sp"]
        self._prior = np.array([sp[0], sp[1]] + [sp[2]] * (n - 2) + [sp[3]] * said)
        self._sd = np.array([[b] + [o] * (n - 1) for b, o in T["sd"]])
        self._kd = np.array([[b] + [o] * (n + said - 1) for b, o in T["kd"]])

        def filters(d: Floats) -> Floats:
            return np.tile(
                np.vstack([np.diag(self._prior[: d.shape[1]]), np.zeros(d.shape[1])]),
                (len(d), heads, 1, 1),
            )

        counts = problem.leaves.counts if problem.leaves else ()
        self._starts = np.cumsum((0, *counts))
        voters = len(self.members) + len(T["hl"]) - 1
        self._rates, self._bin_rates = np.log(2) / self.T["hl"], np.log(2) / self.T["bins"]
        self.state = KeyedState(
            {
                "tally": np.zeros(3),
                "balance": np.zeros((heads, 4)),
                "bins": np.zeros((bins.CELLS, len(T["bins"]), heads + 2)),
                "scores": filters(self._sd),
                "stack": filters(self._kd),
                "leaves": np.zeros((sum(counts), 4), np.float32),
                "energies": np.zeros((len(T["hl"]), 2, voters)),
            }
        )
        self.memo_fields = {
            "surprise": np.dtype((np.float32, (heads,))),
            "said": np.dtype((np.int8, (heads, said))),
            "votes": np.dtype((np.uint8, (voters,))),
        }

    def play(self, batch: Batch) -> None:
        rows, lessons, memo, state, T = batch.rows, batch.lessons, batch.memo, self.state, self.T
        inputs = odds.score_inputs(rows.scores, self._heads, self._inputs)
        plan = moves.plan_moves(
            batch.steps,
            rows.slot,
            rows.mark,
            inputs,
            memo["surprise"],
            lessons.row,
            lessons.label,
            lessons.previous,
            lessons.weight,
            state["tally"],
            state["balance"],
            T["bal"],
        )
        shifts = np.zeros((batch.events, self._heads, len(self.members) - 1))
        nb = len(self._bin_rates)
        bins.play_bins(plan, inputs, state["bins"], self._bin_rates, shifts, 0)
        regression.play_regressions(
            plan,
            inputs,
            memo["said"],
            state["scores"],
            self._prior,
            self._sd,
            shifts,
            nb,
            float(T["cap"]),
        )
        if self.uses_leaves:
            leaves.play_leaves(
                plan,
                inputs,
                rows.leaves,
                rows.has_leaves,
                self._starts,
                state["leaves"],
                shifts,
                nb + len(self._sd),
                T["leaf"],
            )
        regression.play_regressions(
            plan,
            inputs,
            memo["said"],
            state["stack"],
            self._prior,
            self._kd,
            shifts,
            len(self.members) - 3,
            float(T["cap2"]),
        )
        mixture.cast_votes(inputs, shifts, self._costs, rows.baseline, memo["votes"], rows.belief)
        mixture.play_mixture(
            plan,
            memo["votes"],
            self._costs,
            state["energies"],
            self._rates,
            T["mix"],
            rows.action,
            rows.member,
            rows.probabilities,
        )
