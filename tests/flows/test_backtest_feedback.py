"""A backtest against the library's engine, given the messages that a live job would get."""

import heapq
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

import boltzflow
from flows.backtest import runner

START, ROWS, DELAY = datetime(2024, 1, 1, tzinfo=UTC), 700, timedelta(hours=5)
CHARGEBACKS = {"feedback": {"kind": "chargeback", "mature_after": "10h", "holdout": 0.2}}
REVIEWS = {
    "feedback": CHARGEBACKS["feedback"] | {"review_delay": "30m"},
    "decisions": {"actions": ["allow", "block", "review"]},
    "costs": {"matrix": [[0, 10, 2], ["amount", 0, 2]]},
}
ASSUMING = {"ledger": {"assume_label": 0, "assume_after": "10h"}}


def payments():
    random = np.random.default_rng(0)
    scores = random.beta(1, 2, ROWS)
    positive = random.random(ROWS) < scores**0.5
    minutes = 10 * random.integers(0, 3, ROWS).cumsum()
    return [
        {
            "id": str(row),
            "time": START + timedelta(minutes=int(minutes[row])),
            "scores": [scores[row]],
            "amount": float(random.integers(1, 40)),
            "label": 1 if positive[row] else None,
            "loss": 7.0 if positive[row] and row % 3 == 0 else None,
        }
        for row in range(ROWS)
    ]


def live(rows, config):
    """Each event's action and last outcome. At one time, events come first and verdicts last."""
    actions, outcomes = [], {}
    engine = boltzflow.Engine(
        config=config, seed=1, on_outcome=lambda one: outcomes.update({one.id: one})
    )
    queue = [(row["time"], 0, at) for at, row in enumerate(rows)]
    queue += [(row["time"] + DELAY, 1, at) for at, row in enumerate(rows) if row["label"]]
    heapq.heapify(queue)
    while queue:
        time, kind, at = heapq.heappop(queue)
        row = rows[at]
        if kind == 0:
            fields = {"amount": row["amount"]}
            made = engine.decide(row["id"], scores=row["scores"], time=time, fields=fields)
            actions.append((made.action, made.risk))
            if made.action == "review":
                heapq.heappush(queue, (time + timedelta(minutes=30), 2, at))
        elif kind == 1:
            engine.learn(row["id"], 1, time=time, cost=row["loss"])
        else:
            engine.learn(row["id"], row["label"] or 0, time=time, source="review")
    return actions, outcomes, engine.counts()


@pytest.mark.parametrize(
    ("config", "batch"), [(ASSUMING, 256), (CHARGEBACKS, 256), (REVIEWS, 256), (REVIEWS, 7)]
)
def test_it_decides_and_prices_as_the_job_does(monkeypatch, config, batch):
    monkeypatch.setattr(runner, "_BATCH_EVENTS", (batch, batch))
    rows = payments()
    table = pa.Table.from_pylist(rows)
    result = boltzflow.backtest(table, config=config, label_delay=DELAY, seed=1)
    made, (actions, outcomes, counts) = result.decisions.to_pylist(), live(rows, config)
    assert [(row["action"], row["risk"]) for row in made] == actions
    own = result.summary["learners"]["adaptive"]["counts"]
    assert own == {name: counts[name] for name in own}
    assert counts["labels_assumed"] > 20
    for row in made:
        if (outcome := outcomes.get(row["id"])) and row["label"]:
            assert (row["cost"], row["baseline_cost"]) == (outcome.cost, outcome.baseline_cost)
        if row["action"] == "allow" or config is ASSUMING:
            assert (row["label"] is None) == (outcome is None)
            assert row["assumed"] == bool(outcome and outcome.status == "assumed")
    if config is ASSUMING:
        mean = np.mean([outcome.cost for outcome in outcomes.values()])
        assert result.summary["cost"] == pytest.approx(mean)
    if config is REVIEWS:
        assert sum(row["action"] == "review" for row in made) > 50


def test_with_chargebacks_written_negatives_teach_no_sooner_than_silence():
    rows = payments()
    written = [row | {"label": row["label"] or 0} for row in rows]
    silent, full = (
        boltzflow.backtest(pa.Table.from_pylist(one), config=REVIEWS, label_delay=DELAY).decisions
        for one in (rows, written)
    )
    assert silent["risk"] == full["risk"]
