"""The CPU of a whole `boltzflow backtest`, against that of LightGBM's `predict` alone.

    python -m benchmarks.backtest MODELS TABLE

The command is charged everything: imports, reading, its two default learners and the report.
`predict` is charged neither loading nor reading. It runs on one thread, before and after each
backtest, on rows that are spread evenly over the table, and its time is scaled to all rows.
"""

import argparse
import tempfile
import time

import lightgbm
import numpy as np

from benchmarks.commands import add_arguments, run_command
from benchmarks.targets import show
from flows.settings.setup import wanted_features
from learners.classifiers.folder import model_paths
from learners.classifiers.scorer import read_features
from producers.tables.reader import open_table
from producers.tables.settings import TableSettings

SAMPLE = 6000


def sample_of(path, features):
    """The features of every so many rows, and how many rows there are."""
    with open_table(path, TableSettings(), wanted_features(features)) as table:
        stride, parts, passed = -(-table.rows // SAMPLE), [], 0
        for chunk in table.chunks():
            parts.append(chunk.features[-passed % stride :: stride].copy())
            passed += len(chunk)
    return np.concatenate(parts), passed


def predict_cpu(boosters, rows):
    start = time.thread_time()
    for booster in boosters:
        booster.predict(rows, num_threads=1)
    return time.thread_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_arguments(parser, turns=3)
    arguments = parser.parse_args()
    boosters = [lightgbm.Booster(model_file=path) for path in model_paths(arguments.models)]
    sample, rows = sample_of(arguments.table, read_features(arguments.models).features)
    with tempfile.TemporaryDirectory() as folder:
        command = "backtest", arguments.table, "--models", arguments.models, "--out", folder
        ours, theirs = [], [predict_cpu(boosters, sample)]
        for _ in range(arguments.turns):
            ours.append(run_command(*command, "--label-delay", arguments.label_delay).cpu)
            theirs.append(predict_cpu(boosters, sample))
    theirs = np.array(theirs) * rows / len(sample)
    ratios = (theirs[:-1] + theirs[1:]) / 2 / ours
    print(
        f"CPU seconds for {rows:,} rows: backtest {np.median(ours):.1f}, "
        f"predict {np.median(theirs):.1f} (scaled up from {len(sample):,} evenly spread rows)"
    )
    show("CPU of predict alone, over a whole backtest's", np.median(ratios), ratios, at_least=8)


if __name__ == "__main__":
    main()
