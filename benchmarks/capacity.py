"""How much of the best possible saving a review queue's places bring.

    python -m benchmarks.capacity

Each event would gain from a review, by a log-normal amount. The best is each calendar hour's top
events, chosen in hindsight.
"""

import numpy as np

from benchmarks.histories import print_row
from learners.batch import NO_LABEL
from learners.costs import CostModel
from learners.guards.stack import GuardOptions, Guards
from learners.problem import Problem
from learners.registry import build_learner
from learners.stream import stream_batch

HOUR, HOURS, REVIEW = 3_600_000, 240, 2
COSTS = CostModel(np.zeros((2, 3)), {"amount": [[0, 1, 0], [1, 0, 0]]})


def arrivals(pattern, hourly, random):
    count = int(hourly * HOURS)
    hours = random.uniform(0, HOURS, count)
    if pattern == "by day":
        hours = 24 * (hours // 24) + random.beta(4, 4, count) * 24
    elif pattern == "hourly batches":
        hours = np.floor(hours) * 1.02
    return np.sort((hours * HOUR).astype(np.int64))


def reviewed(times, amounts, places, first_come):
    problem = Problem(COSTS)
    learner = build_learner("threshold", problem)
    scores, labels = np.full((len(times), 1, 2), 0.5), np.full(len(times), NO_LABEL)
    batch = stream_batch(learner, scores, labels, times=times, amounts=amounts[:, None])
    learner.process(batch)
    options = GuardOptions(capacity_per_hour={REVIEW: places}, first_come=first_come)
    Guards(problem, options).apply(batch)
    return batch.rows.action == REVIEW


def best(times, amounts, places):
    hours = times // HOUR
    order = np.lexsort((-amounts, hours))
    rank = np.arange(len(order)) - np.searchsorted(hours[order], hours[order])
    return amounts[order][rank < places].sum(), (rank < places).sum()


def main():
    print_row("", ["by gain", "places used", "earliest"])
    for pattern in ("steady", "by day", "hourly batches"):
        for places, demand in ((5, 10), (50, 0.7), (50, 2), (50, 10)):
            random = np.random.default_rng(0)
            times = arrivals(pattern, places * demand, random)
            amounts = random.lognormal(3, 1.2, len(times))
            most, usable = best(times, amounts, places)
            ours, earliest = (reviewed(times, amounts, places, first) for first in (False, True))
            shares = amounts[ours].sum() / most, ours.sum() / usable, amounts[earliest].sum() / most
            print_row(
                f"{pattern}, {places} places, {demand:g} times asked", list(map(float, shares))
            )


if __name__ == "__main__":
    main()
