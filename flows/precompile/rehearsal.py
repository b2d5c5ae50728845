"""The usual settings, each run as a job, the library or a backtest would call its kernels."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from flows.library.backtest import backtest
from flows.library.engine import Engine
from flows.rehearsal import rehearse
from flows.settings.loading import load_settings
from flows.settings.setup import load_setup
from learners.adaptive import contest
from learners.classifiers.training import Examples, train_classifiers

_FEATURES = ("amount", "age", "distance")
_EVENTS = 200
_START = 1_700_000_000_000
_HOUR = 3_600_000
_GUARDS = {"max_fpr": 0.1, "block_above": 0.99, "capacity_per_hour": {"block": 100}}
_SETTINGS: tuple[dict[str, Any], ...] = (
    {},
    {"decisions": {"sharing": "none"}},
    {"guards": _GUARDS, "costs": {"false_negative": "1 + amount"}},
    {"retrain": {"enabled": True}},
    {"feedback": {"kind": "selective", "audit": 0.1}},
    {"feedback": {"kind": "chargeback", "mature_after": "1d", "holdout": 0.1}},
    {"learner": {"name": "threshold"}},
    {"learner": {"name": "boltzmann"}},
)


def rehearse_all() -> None:
    # What the engine advises on this traffic concerns nobody.
    logging.disable(logging.WARNING)
    contest.compile_now()
    with tempfile.TemporaryDirectory() as scratch:
        first, second, several = (Path(scratch, name) for name in ("first", "second", "several"))
        for seed, (folder, classes) in enumerate([(first, 2), (second, 2), (several, 3)]):
            _train(folder, classes, seed)
        _stream(Engine(several), 0)
        for settings in _SETTINGS:
            rehearse(load_setup(load_settings(settings, {"models.path": str(first)}, {})))
            _stream(engine := Engine(first, config=settings), 0)
            engine.swap(second)
            _stream(engine, 1)
            engine.save(saved := Path(scratch, "saved"))
            _stream(Engine.load(saved), 2)
        # Only partitions learn from each other's labels.
        backtest(pa.concat_tables(map(_history, range(10))), first, partitions=2, label_delay="1h")


def _train(folder: Path, classes: int, seed: int) -> None:
    features = np.random.default_rng(seed).random((2_000, len(_FEATURES)), np.float32)
    labels, names = (classes * features[:, 0]).astype(np.int64), tuple(map(str, range(classes)))
    train_classifiers(Examples(features, labels, names, _FEATURES), folder, tree_share=0.02)


def _history(part: int) -> pa.Table:
    rows = np.arange(part * _EVENTS, (part + 1) * _EVENTS)
    features = dict(zip(_FEATURES, np.random.default_rng(part).random((3, _EVENTS)), strict=True))
    events = {"id": rows.astype(str), "key": (rows % 8).astype(str), "time": _START + rows * _HOUR}
    return pa.table(events | features | {"label": features["amount"].round().astype(int)})


def _stream(engine: Engine, part: int) -> None:
    """A batch of each kind, and then single messages, whose arrays can have another layout."""
    history, end = _history(part), _START + (part + 1) * _EVENTS * _HOUR
    engine.decide_many(history)
    engine.learn_many(history.append_column("label_time", pa.repeat(end, _EVENTS)))
    engine.decide(f"single-{part}", dict.fromkeys(_FEATURES, 0.1), time=end)
    engine.learn(f"single-{part}", 1, time=end)
