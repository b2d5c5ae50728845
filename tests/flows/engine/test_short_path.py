"""Messages that come one by one give what they give in a batch, to the bit."""

import json
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import boltzflow
from learners.engine.engine import Engine
from learners.engine.short_path import MOST_STEPS
from tests.support.engine import Harness, event, is_event, label
from tests.support.models import WIDTH, examples, saved, trained
from tests.support.traffic import as_payments, messy_stream, tidy_stream

MONEY = {"false_positive": 4, "false_negative": "1 + amount"}
CHARGEBACKS = {"kind": "chargeback", "mature_after": "30s", "holdout": 0.3}
SETTINGS = {
    "default": {},
    "apart": {"decisions": {"sharing": "none"}},
    "guards": {"guards": {"max_fpr": 0.2, "allow_below": 0.02, "capacity_per_hour": {"block": 30}}},
    "shadow": {"guards": {"shadow": True, "capacity_per_hour": {"block": 9}}},
    "payments": {"feedback": CHARGEBACKS, "costs": MONEY},
    "selective": {"feedback": {"kind": "selective"}, "decisions": {"baseline_threshold": 0.3}},
    "few keys": {"ledger": {"max_keys": 3, "label_window": "4s", "max_entries": 1000}},
    "assumed": {"ledger": {"assume_label": 0, "assume_after": "10s"}},
    "frozen": {"guards": {"freeze": True}},
    "bandit": {"feedback": {"kind": "bandit"}, "learner": {"name": "exp4s"}},
    "boltzmann": {"learner": {"name": "boltzmann"}},
}
NAMES = [f"f{number}" for number in range(WIDTH)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    boosters = {name: trained(*examples(seed), names=NAMES) for seed, name in enumerate("ab")}
    return saved(tmp_path_factory.mktemp("models"), **boosters)


def everything(job):
    """With all parts of the learners and the guards, as a restart finds them."""
    policy, counters = job.restart().engine.policy, job.engine.counters
    parts = policy.learner.parts.get("shared"), policy.learner.parts.get("own")
    shared = [[one.export(slot) for slot in range(one.slots)] for one in parts if one]
    guards = {key: policy.guards.state.export(slot) for key, slot in job.engine.keys.items()}
    sums = {"cost": counters.cost, "baseline": counters.baseline_cost} | counters.totals
    return (job.result(), shared, guards, counters.actions.tolist(), job.engine.clock.save()), sums


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
def test_the_short_path_gives_the_results_and_the_state_of_the_long(models, name, seed):
    messages = as_payments(messy_stream(250, seed, features=True), seed)
    sizes = np.random.default_rng(seed).choice(
        [1, 2, MOST_STEPS, 40], 200, p=[0.6, 0.2, 0.15, 0.05]
    )
    results = []
    for is_cut in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            job = Harness(Path(folder), models={"path": str(models)}, **SETTINGS[name])
            for start, end in pairwise([0, 300 - 20 * seed, len(messages)]):
                cuts = sizes.cumsum()[sizes.cumsum() < end - start] if is_cut else ()
                job.play(messages[start:end], cuts).restart()
            results.append(everything(job))
    (long, long_sums), (short, short_sums) = results
    assert short == long
    assert short_sums == pytest.approx(long_sums)


def one_by_one(job, messages):
    return job.play(messages, range(1, len(messages)))


def test_many_classes_and_long_names_take_it_alike(tmp_path):
    random, classes = np.random.default_rng(0), [f"c{number}" for number in range(11)]
    messages = []
    for number in range(60):
        name, scores = "é" * 17 * number + "x", random.dirichlet(np.ones(11), 3).tolist()
        messages += [event(name, number, scores), label(name, f"c{number % 11}", number)]
    tables = {"decisions": {"labels": classes}, "models": {"precomputed": 3}}
    for name in ("whole", "cut"):
        (tmp_path / name).mkdir()
    whole = Harness(tmp_path / "whole", **tables).play(messages)
    assert one_by_one(Harness(tmp_path / "cut", **tables), messages).result() == whole.result()


def test_ordinary_messages_never_reach_the_columns(tmp_path, monkeypatch):
    job = Harness(tmp_path)
    monkeypatch.delattr(Engine, "process")
    monkeypatch.delattr(Engine, "settle")
    # Enough for the ledger and the keys' arrays to be replaced under the recorded calls.
    one_by_one(job, tidy_stream(1200, keys=[f"k{number}" for number in range(9)]))
    assert len(job.decisions) == len(job.outcomes) == 1200
    assert job.engine.policy.learner.own.places.slots > 1


@pytest.mark.parametrize(
    "as_row",
    [
        np.array,
        lambda row: np.array(row, np.float32),
        lambda row: dict(zip(NAMES, row, strict=True)),
    ],
    ids=["float64", "float32", "dict"],
)
def test_the_library_gives_the_same_without_a_message(models, as_row):
    """An empty `fields` and an empty `source` change nothing, but need a message."""
    results, odd = [], [np.nan, np.inf, 1.5e308, 0.1]
    for for_events, for_labels in (({}, {}), ({"fields": {}}, {"source": ""})):
        engine, said = boltzflow.Engine(models, seed=1, shards=2), []
        for number, one in enumerate(messy_stream(150, features=True)):
            where = {"key": one["key"], "time": one["time"]}
            if is_event(one):
                row = [*one["features"][:-1], odd[number % 4] if number % 3 else 1]
                with np.errstate(over="ignore"):
                    said.append(engine.decide(one["id"], as_row(row), **where, **for_events))
            elif "label" in one:
                said.append(engine.learn(one["id"], one["label"], **where, **for_labels))
        text = json.dumps(list(map(repr, said))).replace(next(filter(None, said)).versions.job, "")
        results.append((text, engine.counts()))
    assert results[0] == results[1]
