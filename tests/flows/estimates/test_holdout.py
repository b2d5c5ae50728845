import numpy as np
import pytest

from benchmarks import holdout as benchmark
from flows.estimates.holdout import NOT_MATURE, HoldoutTally, MatureEvents
from learners.costs import CostModel
from tests.support import closed_loop
from tests.support.jobs import Deployment

BY_AMOUNT = CostModel([[0, 8], [0, 0]], {"amount": [[0, 0], [1, 0]]})


def world(seed, holdout, sigma, cap=np.inf, recovered=0.0, events=6000):
    """Mature events under a rule whose risk is too high, and what it really saved."""
    random, rows = np.random.default_rng(seed), np.arange(events)
    amount, chance = random.lognormal(3, sigma, events), random.beta(1, 2, events)
    label, risk = (random.random(events) < chance).astype(int), chance**0.7
    matrices = BY_AMOUNT.matrices(amount[:, None])
    blocks, baseline = risk * amount > 8 * (1 - risk), (chance > 0.7).astype(int)
    label_chance = np.where(blocks, holdout * (amount <= cap), 1.0)
    held = blocks & (random.random(events) < label_chance)
    action, costs = (blocks & ~held).astype(int), matrices[rows, label]
    costs[:, 0] *= 1 - recovered * random.random(events)
    seen = np.where(action, -1, label)
    made = MatureEvents(action, held * 1, baseline, label_chance, risk, matrices, seen, costs)
    return made, (costs[rows, baseline] - costs[rows, action]).sum()


def saving_of(*parts):
    tally = HoldoutTally()
    for part in parts:
        tally.add(part)
    return tally.saving()


@pytest.mark.parametrize(
    ("holdout", "sigma", "recovered"), [(0.01, 0, 0), (0.02, 1.5, 0), (0.05, 1, 1), (0.05, 1, -3)]
)
def test_the_interval_holds_the_truth_and_is_not_idly_wide(holdout, sigma, recovered):
    worlds = [world(seed, holdout, sigma, recovered=recovered) for seed in range(150)]
    value, low, high = np.array([saving_of(made).total for made, _ in worlds]).T
    truth = np.array([saved for _, saved in worlds])
    assert ((low <= truth) & (truth <= high)).mean() >= 0.91
    assert np.median(high - low) < 7 * (value - truth).std()


def test_batches_add_up():
    made, _ = world(0, 0.05, 1, cap=100)
    parts = [
        MatureEvents._make(c[rows] for c in made) for rows in np.split(np.arange(6000), [7, 7])
    ]
    assert saving_of(*parts).total == pytest.approx(saving_of(made).total)


def test_where_both_sides_block_only_the_holdout_costs_anything():
    made, _ = world(0, 0.05, 1)
    found = saving_of(made._replace(baseline=made.action | made.held_back))
    held = made.costs[made.held_back == 1]
    assert found.total == pytest.approx([(held[:, 1] - held[:, 0]).sum()] * 3)
    assert found.share.low < found.share.value < found.share.high < 0


def test_blocks_beyond_the_cap_may_have_any_label():
    made, _ = world(0, 1.0, 1, cap=50)
    found = saving_of(made)
    beyond = (made.action == 1) & (made.baseline == 0)
    assert found.total is None
    assert found.limits[1] - found.limits[0] == pytest.approx(
        (made.matrices[beyond, 1, 0] + 8).sum()
    )
    made, saved = world(0, 0.2, 1, cap=50)
    found = saving_of(made)
    assert found.bounded == beyond.sum()
    assert found.total.low < saved < found.total.high


def test_without_a_holdout_the_saving_is_unknown():
    made, saved = world(0, 0.0, 1)
    found = saving_of(made)
    assert (found.total, found.per_event, found.share, found.cost) == (None,) * 4
    assert "there is no holdout" in found.reason
    assert found.limits[0] < saved < found.limits[1]
    assert saving_of().reason == NOT_MATURE


@pytest.mark.parametrize("scenario", ["flat costs, 5%", "amounts, 5%"])
def test_the_interval_holds_in_a_closed_loop_through_the_engine(scenario):
    found = benchmark.coverage(scenario, events=5000, runs=12)
    assert found.unknown < 0.3
    assert found.covered >= 0.8
    assert abs(found.error) < found.width / 4


def test_a_closed_loop_on_kafka(kafka, tmp_path):
    stream = closed_loop.payments(4000, seed=1, sigma=1.0)
    rows = (
        ({"scores": [score], "time": time, "fields": {"amount": amount}}, label or None)
        for time, score, amount, label in zip(
            *(column.tolist() for column in stream[:4]), strict=True
        )
    )
    with Deployment(kafka, tmp_path) as deployment:
        job = deployment.started(
            *("--feedback", "chargeback", "--mature-after", "14d", "--holdout", 0.25),
            *("--fp-cost", 15, "--fn-cost", "2 + amount", "--baseline-threshold", 0.9),
        )
        decisions = closed_loop.drive(deployment, job, rows)
        job.terminate()
        job.wait()
        text = deployment.command("estimate").stdout
        shown = closed_loop.monitored_saving(deployment)
    allowed, by_baseline = (
        np.array([getattr(each, side) == "allow" for each in decisions])
        for side in ("action", "baseline")
    )
    saved = (by_baseline * 1 - allowed) * np.where(stream.labels, 2 + stream.amounts, -15)
    events, total = closed_loop.printed_saving(text)
    assert "a false negative costs 2 + amount" in text
    assert f"{4000 - events} events are not mature yet" in text
    assert (stream.times[-1] - stream.times[events]) / closed_loop.DAY == pytest.approx(14, abs=1)
    assert 0 < total.low < saved[:events].sum() < total.high
    assert events - 100 < shown.events <= events
    assert 0 < shown.total.low < saved[: shown.events].sum() < shown.total.high
