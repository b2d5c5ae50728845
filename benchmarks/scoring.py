"""The scorer against the models' own libraries, onnxruntime and daal4py, on one thread.

    python -m benchmarks.scoring [MODELS TABLE] [--against lightgbm onnxruntime daal4py]
    python -m benchmarks.scoring --against xgboost catboost [--float64]

Takes binary models and a table of rows for them, or else LightGBM models of EMBER's size. For
XGBoost and CatBoost it trains a model of each of a few sizes. All but LightGBM come with the
`bench` extra.
"""

import argparse
import statistics
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import lightgbm
import numpy as np

from benchmarks.ember_size import ember_size
from benchmarks.rivals import daal4py_scorer, onnxruntime_scorer
from learners.classifiers.folder import model_paths
from learners.classifiers.scorer import load_scorer
from producers.tables.reader import FeatureSpec, open_table
from producers.tables.settings import TableSettings

ROWS = 4096
BATCHES = (1, 16, 64, 256, 1024)
LEAST_ROWS_A_TURN = 128
SIZES = ((30, 100, 6), (30, 500, 6), (200, 500, 8))
"""Features, trees and depth. The first is XGBoost's default."""


def lightgbm_scorer(path):
    return partial(lightgbm.Booster(model_file=path).predict, num_threads=1)


BASELINES = {
    "lightgbm": lightgbm_scorer,
    "onnxruntime": onnxruntime_scorer,
    "daal4py": daal4py_scorer,
}


def xgboost_model(rows, labels, trees, depth, path):
    import xgboost

    options = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.1, "nthread": 1}
    booster = xgboost.train(options | {"max_bin": 64}, xgboost.DMatrix(rows, labels), trees)
    booster.save_model(path := path.with_suffix(".ubj"))
    return path, booster.inplace_predict


def catboost_model(rows, labels, trees, depth, path):
    from catboost import CatBoostClassifier

    options = {"depth": depth, "border_count": 32, "thread_count": 1, "verbose": 0}
    model = CatBoostClassifier(trees, allow_writing_files=False, **options).fit(rows, labels)
    model.save_model(path := path.with_suffix(".cbm"))
    return path, lambda batch: model.predict_proba(batch, thread_count=1)[:, 1]


TRAINERS = {"xgboost": xgboost_model, "catboost": catboost_model}


def compare_trained(name, dtype, turns):
    for width, trees, depth in SIZES:
        random = np.random.default_rng(0)
        rows = random.normal(size=(5 * ROWS, width)).astype(dtype)
        signal = np.sin(2 * rows[:, :10]).sum(axis=1) + rows[:, 10] * rows[:, 11]
        labels = signal + random.normal(size=len(rows)) > 0
        rows[random.random(rows.shape) < 0.05] = np.nan
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"{trees} trees of depth {depth} on {width} features")
            path, score = TRAINERS[name](rows[ROWS:], labels[ROWS:], trees, depth, path)
            compare(name, {path: score}, load_scorer(path), rows[:ROWS], turns)


def table_rows(table, scorer):
    """A seeded sample of the whole table."""
    wanted = FeatureSpec(scorer.width, scorer.feature_names, scorer.categories)
    random = np.random.default_rng(0)
    with open_table(table, TableSettings(), wanted) as source:
        share = 2 * ROWS / source.rows
        parts = [chunk.features[random.random(len(chunk)) < share] for chunk in source.chunks()]
    return np.resize(random.permutation(np.concatenate(parts)), (ROWS, scorer.width))


def scorer_of(paths):
    with tempfile.TemporaryDirectory() as folder:
        for path in paths:
            Path(folder, path.name).symlink_to(path.resolve())
        return load_scorer(Path(folder))


def microseconds_a_row(score, rows, batch):
    start = time.process_time()
    for first in range(0, len(rows), batch):
        score(rows[first : first + batch])
    return (time.process_time() - start) / len(rows) * 1e6


def compare(name, models, scorer, rows, turns):
    """The two sides take turns on the same rows, and the figures are medians over the turns."""

    def theirs(batch):
        return [score(batch) for score in models.values()]

    sample = rows[:512]
    gap = np.abs(np.column_stack(theirs(sample)) - scorer.score(sample)[0][:, :, 1]).max()
    print(f"\n{name} on {', '.join(path.stem for path in models)}: scores differ by {gap:.1e}")
    print(f"{'batch':>6} {'ours, µs/row':>13} {'theirs':>8} {'ratio':>6}  range of ratios")
    for batch in BATCHES:
        parts = np.split(rows, ROWS // max(batch, LEAST_ROWS_A_TURN))
        times = [
            [
                microseconds_a_row(side, parts[turn % len(parts)], batch)
                for side in (scorer.score, theirs)
            ]
            for turn in range(turns)
        ]
        ratios = [other / own for own, other in times]
        own, other = np.median(times, axis=0)
        print(
            f"{batch:>6} {own:>13.1f} {other:>8.1f} {statistics.median(ratios):>6.1f}  "
            f"{min(ratios):.1f} to {max(ratios):.1f}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="?", type=Path)
    parser.add_argument("table", nargs="?", type=Path)
    parser.add_argument(
        "--against", nargs="+", choices=[*BASELINES, *TRAINERS], default=["lightgbm"]
    )
    parser.add_argument("--float64", action="store_true", help="score float64 rows")
    parser.add_argument("--turns", type=int, default=9)
    arguments = parser.parse_args()
    if arguments.models and not arguments.table:
        parser.error("models need a table of rows")
    if absent := [name for name in arguments.against if not find_spec(name)]:
        parser.error(f"{absent[0]} is not installed: pip install -e '.[bench]'")
    dtype = np.float64 if arguments.float64 else np.float32
    for name in (name for name in arguments.against if name in TRAINERS):
        compare_trained(name, dtype, arguments.turns)
    if not (against := [name for name in arguments.against if name in BASELINES]):
        return
    folder, rows = (arguments.models, None) if arguments.models else ember_size(ROWS)
    paths = [path for path in model_paths(folder) if path.suffix == ".txt"]
    scorer_of([min(paths, key=lambda path: path.stat().st_size)])  # Compiles, if need be.
    start = time.process_time()
    scorer = load_scorer(folder)
    print(f"Loading and checking the models: {time.process_time() - start:.1f} CPU seconds")
    rows = (table_rows(arguments.table, scorer) if rows is None else rows).astype(dtype)
    for name in against:
        if models := {path: score for path in paths if (score := BASELINES[name](path))}:
            same = scorer if len(models) == len(paths) else scorer_of(models)
            compare(name, models, same, rows, arguments.turns)
        else:
            print(f"\n{name} takes none of these models")


if __name__ == "__main__":
    main()
