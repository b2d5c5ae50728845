"""`adaptive` against River, Vowpal Wabbit and a retrained LightGBM, on a table of two classes.

    python -m benchmarks.peers TRAINING STREAM --models DIR [--label-delay 7d]

All learn each label at the same moment, and a peer takes the cheapest action under its estimate.
Times leave out reading the table, the deployed models' scoring and writing the peers' input, but
for River's adaptive random forest, whose rows would not fit in memory. River and Vowpal Wabbit,
both at their defaults, come with the `bench` extra.
"""

import argparse
import time
from functools import partial

import lightgbm
import numpy as np
import river.forest
import river.linear_model
import scipy.sparse
import scipy.special
import vowpalwabbit

from benchmarks.histories import Tables, add_table_arguments, print_row
from learners.batch import NO_LABEL
from learners.costs import CostModel
from learners.problem import mean_scores

RETRAINED = {
    "objective": "binary",
    "num_leaves": 50,
    "max_depth": 10,
    "feature_fraction": 0.5,
    "num_threads": 1,
    "verbose": -1,
}


def model_odds(history):
    return scipy.special.logit(history.scores[:, :, 1].clip(1e-6, 1 - 1e-6)).tolist()


def online(history, examples, predict, learn):
    """The chance of the second class for each event, and the CPU seconds taken."""
    batch = history.batch(history.adaptive(1 - np.eye(2)))
    steps, rows, labels = batch.steps.tolist(), batch.feedback.row.tolist(), history.labels.tolist()
    chances, started = [], time.process_time()
    for step in steps:
        if step >= 0:
            chances.append(predict(examples[step]))
        else:
            learn(examples[rows[~step]], labels[rows[~step]])
    return np.array(chances), time.process_time() - started


def river_on_scores(history):
    model = river.linear_model.LogisticRegression()
    examples = [dict(enumerate(row)) for row in model_odds(history)]
    return online(history, examples, lambda x: model.predict_proba_one(x)[True], model.learn_one)


def adaptive_forest(history, features):
    """A row lists its zeros too: River takes a feature that is left out for one that is unknown."""

    def example(row):
        values = features[row].toarray()[0].tolist() + odds[row]
        return {at: value for at, value in enumerate(values) if value == value}

    model, odds = river.forest.ARFClassifier(seed=0), model_odds(history)
    return online(
        history,
        range(len(odds)),
        lambda row: model.predict_proba_one(example(row)).get(1, 0.0),
        lambda row, label: model.learn_one(example(row), label),
    )


def vowpal_wabbit(history, features=None):
    def namespace(name, pairs):
        return f"|{name} " + " ".join(f"{at}:{value:.6g}" for at, value in pairs if value == value)

    lines = [namespace("scores", enumerate(row)) for row in model_odds(history)]
    if features is not None:
        for row, (start, end) in enumerate(zip(features.indptr, features.indptr[1:], strict=False)):
            pairs = features.indices[start:end].tolist(), features.data[start:end].tolist()
            lines[row] += " " + namespace("features", zip(*pairs, strict=True))
    model = vowpalwabbit.Workspace(loss_function="logistic", link="logistic", quiet=True)
    return online(history, lines, model.predict, lambda x, y: model.learn(f"{2 * y - 1} {x}"))


def retrained_lightgbm(history, features, past, past_labels, options):
    """The deployed models until the first retraining, then one model of the newest labels."""
    rows = scipy.sparse.vstack([past, features], "csr")
    labels = np.concatenate([past_labels, history.labels])
    known_at = np.concatenate([np.full(len(past_labels), -np.inf), history.label_times])
    arrivals = np.argsort(known_at, kind="stable")
    arrivals = arrivals[labels[arrivals] != NO_LABEL]
    chances, started = mean_scores(history.scores)[:, 1], time.process_time()
    for start in range(options.retrain_every, len(chances), options.retrain_every):
        known = arrivals[known_at[arrivals] < history.times[start]][-options.window :]
        data = lightgbm.Dataset(rows[known], labels[known])
        model = lightgbm.train(RETRAINED, data, options.trees)
        period = slice(start, start + options.retrain_every)
        chances[period] = model.predict(features[period], num_threads=1)
    return chances, time.process_time() - started


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    add_table_arguments(parser)
    parser.add_argument("--retrain-every", type=int, default=12_000, help="events")
    parser.add_argument("--window", type=int, default=60_000, help="labels to retrain on")
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--only", default="", help="the peers whose names hold this text")
    arguments = parser.parse_args()
    tables = Tables(arguments)
    chunks, history = tables.stream(scipy.sparse.csr_matrix)
    if history.scores.shape[2] != 2:
        parser.error("the models must have two classes")
    past, past_labels = tables.training(scipy.sparse.csr_matrix)
    features, past = scipy.sparse.vstack(chunks, "csr"), scipy.sparse.vstack(past, "csr")
    matrices, events = history.cost_matrices(), len(history.labels)

    def report(name, actions, seconds):
        ratios = map(history.cost_ratio, matrices.values(), actions)
        print_row(name, [*ratios, f"{seconds / events * 1e6:.1f}"])

    print_row(f"{events:,} events", [*matrices, "CPU µs/event"])
    for name, one in {"adaptive": history, "adaptive on scores": history.without_leaves()}.items():
        actions, seconds = zip(*map(one.decide, matrices.values()), strict=True)
        report(name, actions, np.mean(seconds))
    peers = {
        "River on scores": river_on_scores,
        "Vowpal Wabbit on scores": vowpal_wabbit,
        "Vowpal Wabbit on scores and features": partial(vowpal_wabbit, features=features),
        "Adaptive random forest, likewise": partial(adaptive_forest, features=features),
        "LightGBM, retrained": lambda history: retrained_lightgbm(
            history, features, past, past_labels, arguments
        ),
    }
    for name, peer in peers.items():
        if arguments.only.lower() not in name.lower():
            continue
        chances, seconds = peer(history)
        belief = np.stack([1 - chances, chances], axis=1)
        report(
            name, [CostModel(one).cheapest_actions(belief) for one in matrices.values()], seconds
        )


if __name__ == "__main__":
    main()
