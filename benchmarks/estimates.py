"""How often the off-policy estimates' 95% intervals cover the true cost, in seeded simulations.

Each run draws a stream whose labels drift away from its scores, logs it with a real learner
under late labels, and estimates what three thresholds would have cost on those events.
"""

import argparse
from typing import NamedTuple

import numpy as np

from flows.estimates.estimators import Unsupported
from flows.estimates.log import Log, Sides
from flows.settings.vocabulary import Vocabulary
from learners.batch import NO_LABEL
from learners.costs import CostModel
from learners.problem import Problem
from learners.registry import build_learner
from learners.stream import stream_batch

VOCABULARY = Vocabulary(("0", "1"), ("allow", "block"), CostModel(1 - np.eye(2)))
THRESHOLDS = 0.3, 0.5, 0.7
METHODS = "ips", "self_normalised", "doubly_robust"


class Logger(NamedTuple):
    learner: str
    audit: float | None = None
    """With selective labels, the audited share. Otherwise feedback is bandit."""
    amounts: bool = False
    """A mistake costs a log-normal amount, and no label comes."""
    boldness: float = 1.0
    """The scores' log-odds are multiplied by this."""


LOGGERS = {
    "exp4s": Logger("exp4s"),
    "ada-greedy": Logger("ada-greedy"),
    "ada-iltcb": Logger("ada-iltcb"),
    "corral": Logger("corral"),
    "exp4s, amounts": Logger("exp4s", amounts=True),
    "exp4s, bold scores": Logger("exp4s", boldness=4),
    "audit 2%": Logger("threshold", 0.02),
    "audit 10%": Logger("threshold", 0.1),
    "audit 2%, bold scores": Logger("threshold", 0.02, boldness=4),
}


class Coverage(NamedTuple):
    refused: float
    covered: np.ndarray
    """By method, among the estimates that were not refused."""
    width: np.ndarray
    """By method: the median interval, as a share of the true cost."""


def simulated_log(logger, events, seed):
    """The log, and what each action would have cost on each event."""
    name, audit, amounts, boldness = LOGGERS[logger]
    random = np.random.default_rng([seed, events])
    odds = random.normal(-2.5, 2.5, events)
    score = 1 / (1 + np.exp(-boldness * odds))
    chance = 1 / (1 + np.exp(-1.3 * odds - np.linspace(-0.5, 1.5, events)))
    labels = (random.random(events) < chance).astype(np.int64)
    belief = np.column_stack([1 - score, score])
    costs = VOCABULARY.costs.matrix[labels]
    if amounts:
        costs = costs * random.lognormal(3, 0.7, (events, 1))
    options = {"cost_max": 100} if amounts else {}
    feedback = "selective" if audit else "bandit"
    learner = build_learner(name, Problem(VOCABULARY.costs, feedback=feedback), options)
    times = 1000 * np.arange(events)
    batch = stream_batch(
        learner, belief[:, None], labels, label_times=times + 200_000, costs=costs, seed=seed
    )
    learner.process(batch)
    action = batch.rows.action
    label_chance = np.where(action == 0, audit or 1.0, 1.0)
    log = Log(
        VOCABULARY,
        feedback,
        belief,
        action,
        batch.rows.probabilities,
        random.random(events) < label_chance,
        label_chance,
        np.full(events, NO_LABEL) if amounts else labels,
        costs[np.arange(events), action],
        Sides(*[batch.rows.baseline] * 3, np.zeros(events, bool), np.zeros_like(action), score),
    )
    return log, costs


def coverage(logger, events, runs):
    covered, widths = [], []
    for seed in range(runs):
        log, costs = simulated_log(logger, events, seed)
        for policy in map(log.threshold_policy, THRESHOLDS):
            try:
                estimates = log.estimate(policy)
            except Unsupported:
                continue
            truth = costs[np.arange(events), policy].mean()
            found = [getattr(estimates, name) for name in METHODS]
            covered.append([each.low <= truth <= each.high for each in found])
            widths.append([(each.high - each.low) / truth for each in found])
    refused = 1 - len(covered) / (runs * len(THRESHOLDS))
    return Coverage(refused, np.mean(covered, axis=0), np.median(widths, axis=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--events", type=int, default=10_000)
    arguments = parser.parse_args()
    print("Coverage, and in brackets the median interval's width as a share of the true cost.")
    print(f"{'logged by':22}{'refused':>8}", *(f"{name:>17}" for name in METHODS))
    for logger in LOGGERS:
        found = coverage(logger, arguments.events, arguments.runs)
        cells = map("{:>11.1%} ({:3.0%})".format, found.covered, found.width)
        print(f"{logger:22}{found.refused:>8.1%}", *cells, flush=True)


if __name__ == "__main__":
    main()
