"""Boltzmann learning, from Anderson and Hespanha, "Learning with contextual information in
non-stationary environments"."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from learners.arrays import Floats
from learners.batch import Batch
from learners.errors import LearnerError
from learners.full_feedback import boltzmann_loop as loop
from learners.full_feedback.boltzmann_loop import FOLLOWS_LABELS, State, Tuning
from learners.full_feedback.contexts import Context, class_count, finite_classes
from learners.full_feedback.regret import best_sharpness, complexity, cost_bound
from learners.keyed_state import KeyedState
from learners.learner import Learner, LearnerOptions
from learners.problem import Problem

PAPER_DECAY = 0.1
MILLISECONDS_PER_DAY = 86_400_000.0


class BoltzmannOptions(LearnerOptions, frozen=True):
    """The options of `boltzmann`. The defaults are the paper's."""

    beta: Annotated[float, Meta(ge=0)] | Literal["auto"] = 100.0
    half_life: Annotated[float, Meta(ge=0.1)] | None = None
    """In labels, or inf. Without either half-life, λ is the paper's 0.1 per label."""
    half_life_days: Annotated[float, Meta(gt=0)] | None = None
    warm_up: Annotated[int, Meta(ge=0, le=10**15)] = 100
    context: Context = "joint"


class Boltzmann(Learner):
    """P(a) = Σ_c y[c]·softmax_a(-β·E[c, ·]), with the energies of equations 5 and 11.

    Section 5.1 prints one softmax over classes and actions together. That lets the class with
    the least cost so far outvote the context, and breaks Theorem 2.
    """

    Options = BoltzmannOptions
    feedback = ("full", "selective", "chargeback", "bandit")
    experts = ("boltzmann", "threshold")

    def __init__(self, problem: Problem, options: BoltzmannOptions) -> None:
        self.problem = problem
        self._context = options.context
        classes = class_count(options.context, problem)
        self._cost_range = float(np.ptp(problem.costs.matrix)) or 1.0
        self._tuning = _tuning(problem, options, classes, self._cost_range)
        self.context_fields = {"said": np.dtype((np.float32, (problem.actions,)))}
        shares = np.ones(classes if options.context == "joint" else 1)
        self._scratch = shares, np.empty(problem.actions)
        initial = State(
            counts=np.zeros((classes, problem.labels)),
            count_stamps=np.zeros(classes),
            played=np.zeros((problem.labels, problem.actions)),
            played_stamps=np.zeros(problem.labels),
            # From 1, so that a `learned_at` of 0 can mean that a label was never learned.
            age=np.array(1.0),
            remembered=np.array(0.0),
            labels=np.array(0),
            last_label_time=np.array(0),
        )
        # Named by the context, so that no other context of the same size inherits the counts.
        self._names = [f"{options.context}_{field}" for field in State._fields]
        self.state = KeyedState(dict(zip(self._names, initial, strict=True)))

    def process(self, batch: Batch) -> None:
        steps, rows, feedback, saved, *_ = batch
        work = loop.Workspace(finite_classes(self._context, rows), saved["said"], *self._scratch)
        tuning = self._tuning
        if self.problem.costs.fields:
            tuning = tuning._replace(costs=_scaled_regrets(rows.costs))
        loop.process_steps(steps, rows, feedback, self._arrays(), tuning, work)

    def expert_weights(self, slot: int) -> Floats:
        warming_up = self._arrays().labels[slot] < self._tuning.warm_up
        return np.array([not warming_up, warming_up], np.float64)

    def describe(self, slot: int) -> dict[str, Any]:
        """The key's regret, once it has a label. An infinite bound is None.

        Its counts do not tell what events with costs of their own have cost.
        """
        state, tuning, costs = self._arrays(), self._tuning, self.problem.costs.matrix
        remembered, age = float(state.remembered[slot]), state.age[slot]
        counts = state.counts[slot] * np.exp(state.count_stamps[slot] - age)[:, None]
        played = state.played[slot] * np.exp(state.played_stamps[slot] - age)[:, None]
        if self.problem.costs.fields or min(remembered, counts.sum(), played.sum()) <= 0:
            return {}
        sharpness, least = loop.sharpness_at(tuning, remembered), float(costs.min())
        excess = float((counts @ (costs - least)).min(axis=1).sum() / counts.sum())
        scaled = cost_bound(excess / self._cost_range, tuning.complexity / remembered, sharpness)
        bound = least + self._cost_range * scaled
        return {
            "regret": {
                "discounted_cost": float((played * costs).sum() / played.sum()),
                "best_fixed_cost": least + excess,
                "bound": bound if math.isfinite(bound) else None,
                "vacuous": bound >= float(costs.max()),
                "theorem": 2 if self._context == "joint" else 1,
                "beta": min(sharpness / self._cost_range, 1e300),
                "discounted_labels": remembered,
            }
        }

    def _arrays(self) -> State:
        return State(*(self.state[name] for name in self._names))


def _scaled_regrets(matrices: Floats) -> Floats:
    """What a label costs under every action changes no choice, but would swamp the differences."""
    ranges = np.ptp(matrices, axis=(1, 2), keepdims=True)
    regrets = matrices - matrices.min(axis=2, keepdims=True)
    return np.ascontiguousarray(regrets / np.where(ranges > 0, ranges, 1.0))


def _tuning(problem: Problem, options: BoltzmannOptions, classes: int, cost_range: float) -> Tuning:
    if options.half_life is not None and options.half_life_days is not None:
        raise LearnerError("[learner] boltzmann: set half_life or half_life_days, not both")
    if options.half_life is not None:
        decay = math.log(2) / options.half_life
    else:
        decay = PAPER_DECAY if options.half_life_days is None else 0.0
    size = complexity(classes, problem.actions, finite=options.context != "joint")
    if options.beta != "auto":
        # Finite, because infinity times a decayed count of zero is not a number.
        sharpness = min(options.beta * cost_range, 1e300)
    else:
        sharpness = best_sharpness(size * math.expm1(decay)) if decay else FOLLOWS_LABELS
    return Tuning(
        costs=_scaled_regrets(problem.costs.matrix[None]),
        sharpness=float(sharpness),
        complexity=size,
        decay_per_label=decay,
        half_life_ms=(options.half_life_days or math.inf) * MILLISECONDS_PER_DAY,
        warm_up=options.warm_up,
    )
