"""`Engine.decide` and `learn` for one event, against LightGBM's `predict` alone.

    python -m benchmarks.calls [MODELS TABLE]

Each event's label comes 500 events later. `predict` gets the same rows one by one, on one thread.
"""

import argparse
import itertools
import time

import numpy as np

import boltzflow
from benchmarks.ember_size import ember_size
from benchmarks.obvious import load_boosters
from benchmarks.scoring import ROWS, table_rows
from benchmarks.targets import show
from benchmarks.workload import LABEL_DELAY, add_arguments
from learners.classifiers.folder import model_paths
from learners.classifiers.scorer import load_scorer

CALLS = 300


def microseconds(work, numbers):
    start = time.process_time()
    for number in numbers:
        work(number)
    return 1e6 * (time.process_time() - start) / len(numbers)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_arguments(parser)
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    models, rows = (arguments.models, None) if arguments.models else ember_size(ROWS)
    scorer = load_scorer(models)
    rows = table_rows(arguments.table, scorer) if rows is None else rows
    engine, boosters = boltzflow.Engine(models), load_boosters(model_paths(models))
    random, labels = np.random.default_rng(0), {}

    def ours(number):
        decision = engine.decide(f"{number:064x}", rows[number % ROWS])
        labels[number] = int(random.random() < np.sqrt(sum(decision.scores) / len(boosters)))
        if (earlier := number - LABEL_DELAY) in labels:
            engine.learn(f"{earlier:064x}", labels.pop(earlier))

    def predict(number):
        for booster in boosters:
            booster.predict(rows[number % ROWS][None], num_threads=1)

    def score(number):
        scorer.score(rows[number % ROWS][None])

    microseconds(ours, range(start := 2 * LABEL_DELAY))
    ends = range(start, start + CALLS * (arguments.turns + 1), CALLS)
    turns = itertools.starmap(range, itertools.pairwise(ends))
    times = np.array([[microseconds(f, turn) for f in (ours, score, predict)] for turn in turns])
    own, scoring, theirs = np.median(times, axis=0)
    print(f"CPU µs: both calls {own:,.0f}, scoring alone {scoring:,.0f}, predict {theirs:,.0f}")
    ratios = times[:, 2] / times[:, 0]
    show("Engine.decide and learn, times as fast as predict", np.median(ratios), ratios, at_least=4)


if __name__ == "__main__":
    main()
