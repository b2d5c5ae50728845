"""What `adaptive` costs, as a share of the static threshold's cost on the same models.

    python -m benchmarks.costs table TRAINING STREAM --models DIR [--label-delay 7d]
    python -m benchmarks.costs simulations [--events 30000] [--seeds 5]
    python -m benchmarks.costs endurance [--labels 20000000]

A table is run as one key.
"""

import argparse
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.histories import RATIOS, History, Tables, add_table_arguments, print_row
from learners.batch import NO_LABEL
from learners.classifiers.scorer import load_scorer
from learners.classifiers.training import Examples, train_classifiers
from learners.problem import LeafLayout
from tests.support.drift import DRIFTING, LITTLE_TO_GAIN, simulate

BATCH = 1000


def ratios(history):
    matrices = history.cost_matrices().values()
    return [history.cost_ratio(costs, history.decide(costs)[0]) for costs in matrices]


def first_seen(training, stream):
    """By event, whether its features' hash is new."""
    hashes = np.concatenate([*training, *stream])
    first = np.zeros(len(hashes), bool)
    first[np.unique(hashes, return_index=True)[1]] = True
    return first[sum(map(len, training)) :]


def hardships(history):
    """The same events with less to learn from."""
    random = np.random.default_rng(0)
    labels, times, classes = history.labels, history.times, history.scores.shape[2]
    span, draws, positive = times[-1] - times[0], random.random(len(labels)), labels > 0
    late = times + span // 10
    spread = times + random.exponential(span * np.where(positive, 0.01, 0.3)).astype(np.int64)
    noisy = np.where((draws < 0.1) & (labels != NO_LABEL), (labels + 1) % classes, labels)
    changes = {
        "labels a tenth of the stream late": {"label_times": late},
        "one label in a hundred": {"reported": np.where(draws < 0.01, labels, NO_LABEL)},
        "a tenth of the labels wrong": {"labels": noisy, "reported": noisy},
        "positives sooner": {"label_times": np.where(positive, history.label_times, late)},
        "positives sooner, delays spread": {"label_times": spread},
        "one negative in five reported": {
            "reported": np.where(positive | (draws < 0.2), labels, NO_LABEL)
        },
    }
    return {name: replace(history, **change) for name, change in changes.items()}


def print_speed(history):
    costs = next(iter(history.cost_matrices().values()))
    learners = {keys: history.adaptive(costs) for keys in (1, 1000)}
    random, seconds = np.random.default_rng(0), {keys: [] for keys in learners}
    for start in range(0, min(len(history.labels) - BATCH, 50 * BATCH) + 1, BATCH):
        for keys, learner in learners.items():
            slots = random.integers(keys, size=BATCH)
            batch = history.batch(learner, slice(start, start + BATCH), slots)
            started = time.process_time()
            learner.process(batch)
            seconds[keys].append(time.process_time() - started)
    for keys, taken in seconds.items():
        if taken:
            each = statistics.median(taken) / BATCH * 1e6
            print(f"{each:.1f} µs for an event and its label, in batches of {BATCH}, {keys} key(s)")
    state = sum(part.nbytes for part in learner.state.initial.values())
    size = sum(kind.itemsize for kind in learner.context_fields.values())
    print(f"{state / 1000:.0f} KB for a key; {size} bytes saved with a decision, beside its leaves")


def table(arguments):
    def hashes(features):
        return np.array([hash(row.tobytes()) for row in features])

    tables = Tables(arguments)
    seen, history = tables.stream(hashes)
    first = first_seen(tables.training(hashes)[0], seen)
    matrices = history.cost_matrices()
    decided = [(costs, history.decide(costs)[0]) for costs in matrices.values()]
    print_row(f"{len(first):,} events", matrices)
    print_row("all events", [history.cost_ratio(*one) for one in decided])
    new = [history.cost_ratio(*one, among=first) for one in decided]
    print_row(f"first-seen feature vectors ({first.mean():.0%})", new)
    precomputed = history.without_leaves()
    print_row("precomputed scores", ratios(precomputed))
    one = history.scores[:, [history.layout.model]]
    print_row("precomputed scores of one model", ratios(replace(precomputed, scores=one)))
    for name, harder in hardships(history).items():
        print_row(name, ratios(harder))
    print_speed(history)


def perfect(stream):
    """Scores that were exactly right before any drift, which leaves the least to gain."""
    scores = stream.scores[:, None]
    return History(scores, stream.labels, stream.reported, stream.times, stream.label_times)


def trained(stream):
    classes = stream.scores.shape[1]
    with tempfile.TemporaryDirectory() as folder:
        past = Examples(stream.past_features, stream.past_labels, list(map(str, range(classes))))
        train_classifiers(past, Path(folder), tree_share=max(0.3 / classes, 0.03), threads=1)
        scorer = load_scorer(Path(folder))
    scores, leaves = scorer.score(stream.features)
    return replace(perfect(stream), scores=scores, leaves=leaves, layout=scorer.leaves)


def simulations(arguments):
    for model, seeds in ((perfect, arguments.seeds), (trained, arguments.trained_seeds)):
        print_row(f"{model.__name__} model: mean/worst of {seeds} seed(s)", RATIOS)
        for name, scenario in (LITTLE_TO_GAIN | DRIFTING).items():
            streams = (simulate(scenario, arguments.events, seed) for seed in range(seeds))
            found = np.array([ratios(model(stream)) for stream in streams])
            print_row(name, [f"{column.mean():.3f}/{column.max():.3f}" for column in found.T])


def endurance(arguments):
    """A learner of each age meets the same change: a third of the leaves turn bad."""
    random, events, counts = np.random.default_rng(0), 20_000, (12,) * 8
    leaves = random.integers(12, size=(events, len(counts)))
    odds, times = random.normal(-2, 1.5, events), np.arange(events)
    chance = 1 / (1 + np.exp(-odds))
    scores = np.stack([1 - chance, chance], axis=1)[:, None]

    def history(shift):
        labels = (odds + shift * (leaves[:, 0] < 4) > random.logistic(size=events)).astype(np.int64)
        return History(scores, labels, labels, times, times + 100, leaves, LeafLayout(0, counts))

    changed, costs = history(4.0), 1 - np.eye(2)
    learner, probe, age = changed.adaptive(costs), changed.adaptive(costs), 0
    print_row("labels before the change", [f"next {events:,}"])
    for wanted in (0, arguments.labels // 100, arguments.labels // 10, arguments.labels):
        while age < wanted:
            learner.process(history(0.0).batch(learner))
            age += events
        batch = changed.batch(probe)
        learner.state.grow(1)
        for name in learner.state.initial:
            probe.state[name][0] = learner.state[name][0]
        probe.process(batch)
        print_row(f"{age:,}", [changed.cost_ratio(costs, batch.rows.action)])


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {run: commands.add_parser(run.__name__) for run in (table, simulations, endurance)}
    for run, own in parsers.items():
        own.set_defaults(run=run)
    add_table_arguments(parsers[table])
    parsers[simulations].add_argument("--events", type=int, default=30_000)
    parsers[simulations].add_argument("--seeds", type=int, default=5)
    parsers[simulations].add_argument("--trained-seeds", type=int, default=1)
    parsers[endurance].add_argument("--labels", type=int, default=20_000_000)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
