"""One capacity for all keys and partitions."""

import numpy as np
import pyarrow as pa
import pytest

import boltzflow
from learners.engine.engine import Engine
from learners.errors import DamageError
from tests.support.engine import HOUR, SECRETS, Harness, event, setup_from

QUEUE = {
    "decisions": {"actions": ["allow", "block", "review"]},
    "costs": {"matrix": [[0, 1, 0.1], [1, 0, 0.1]]},
    "guards": {"shared_capacity_per_hour": {"review": 41}},
}


@pytest.mark.parametrize("partitions", [1, 4])
def test_no_hour_has_more_reviews_than_all_partitions_may_have_together(partitions):
    random = np.random.default_rng(0)
    times, scores = 6000 * np.arange(6000), random.uniform(0.1, 0.5, 6000)
    columns = {
        "time": pa.array(times, pa.timestamp("ms")),
        "key": random.integers(50, size=6000),
        "scores": scores,
        "label": random.random(6000) < scores,
    }
    result = boltzflow.backtest(
        pa.table(columns), config=QUEUE, partitions=partitions, learner="threshold"
    )
    reviewed = np.array(result.decisions["action"].to_pylist()) == "review"
    taken = times[reviewed]
    assert (taken[41:] - taken[:-41] > HOUR).all()
    assert len(taken) > 300
    assert scores[reviewed].mean() > 0.45
    assert result.summary["cost_ratio"] == 1


def test_what_is_used_outlasts_a_restart_a_reset_and_another_learner(tmp_path):
    job = Harness(tmp_path, **QUEUE).play([event(n, key=f"shop {n}") for n in range(40)])
    job.engine.reset_key(0)
    job.restart(**QUEUE, learner={"name": "threshold"}).play([event("a"), event("b")])
    assert [one["action"] for one in job.decisions] == ["review"] * 41 + ["allow"]


def test_a_capacity_smaller_than_the_partitions_is_warned_of():
    setup = setup_from(**QUEUE)
    assert (len(setup.warnings(41)), len(setup.warnings(42))) == (0, 1)


@pytest.mark.parametrize("stored", [b"", np.int64(2**62).tobytes()])
def test_counts_that_cannot_be_right_are_damage(tmp_path, stored):
    engine = Harness(tmp_path, **QUEUE).engine
    saved = engine.snapshot()
    saved.shared_capacity["capacity_minute"] = stored
    with pytest.raises(DamageError, match="capacity_minute"):
        Engine(engine.config, engine.store, SECRETS, saved)
