import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flows.cli.app import build_app
from flows.errors import JobError

EVENTS = 4000
_random = np.random.default_rng(0)
SCORES = _random.random(EVENTS)
LABELS = _random.random(EVENTS) < SCORES**2
KEYS = np.where(np.arange(EVENTS) % 4, "busy", "quiet")


def command(*arguments):
    build_app()(list(map(str, arguments)), standalone_mode=False)


def backtest(folder, *flags):
    columns = {"id": np.arange(EVENTS), "key": KEYS, "label": LABELS.astype(int)}
    pq.write_table(pa.table(columns | {"scores": SCORES[:, None].tolist()}), folder / "t.parquet")
    command("backtest", folder / "t.parquet", "--out", folder, *flags)
    return folder


@pytest.fixture(scope="module")
def explored(tmp_path_factory):
    flags = "--feedback", "bandit", "--learner", "exp4s", "--fn-cost", 2, "--shards", 2
    return backtest(tmp_path_factory.mktemp("explored"), *flags)


@pytest.fixture
def estimate(capsys):
    def run(*arguments):
        capsys.readouterr()
        command("estimate", *arguments)
        return capsys.readouterr().out

    return run


def true_cost(threshold, fp=1, fn=2, where=slice(None)):
    blocked = threshold < SCORES
    return (fp * (blocked & ~LABELS) + fn * (~blocked & LABELS))[where].mean()


def assert_estimates_near(text, truth):
    """Within three standard errors: one log in twenty falls outside its 95% interval."""
    cost, low, high = np.array(re.findall(r"(\S+)  95%: (\S+) to (\S+)", text)[-3:], float).T
    assert len(cost) == 3
    assert (abs(cost - truth) < 0.75 * (high - low)).all()
    assert (high - low < 0.3 * truth).all()
    assert text.endswith(f"by every label   {truth:#.4g}\n")


def test_another_threshold_is_priced_by_the_backtests_costs(explored, estimate):
    text = estimate(explored / "decisions.parquet", "--threshold", 0.6)
    assert_estimates_near(text, true_cost(0.6))


def test_another_cost_setting_moves_the_threshold_and_the_price(explored, estimate):
    assert_estimates_near(estimate(explored, "--fp-cost", 3), true_cost(0.6, fp=3))


def test_labels_give_the_exact_cost_of_one_key_over_its_shards(explored, estimate):
    text = estimate(explored, "--feedback", "full", "--key", "quiet", "--threshold", 0.2)
    assert f"block above 0.2: {true_cost(0.2, where=KEYS == 'quiet'):#.4g} (exact)" in text


def test_a_log_without_exploration_supports_only_its_own_policy(tmp_path, estimate, capsys):
    backtest(tmp_path, "--feedback", "bandit", "--learner", "threshold")
    with pytest.raises(JobError, match=r"cannot support block above 0.7: .* --feedback full"):
        estimate(tmp_path, "--threshold", 0.5, "--threshold", 0.7)
    text = capsys.readouterr().out
    assert f"block above 0.5: {true_cost(0.5, fn=1):#.4g} (exact)" in text
    assert f"no chance of being seen on {((SCORES > 0.5) & (SCORES <= 0.7)).sum()} of" in text


def test_selective_labels_are_weighed_by_their_chances(tmp_path, estimate):
    backtest(tmp_path, "--feedback", "selective", "--audit", 0.3, "--learner", "threshold")
    assert_estimates_near(estimate(tmp_path, "--threshold", 0.4), true_cost(0.4, fn=1))


def test_what_is_not_a_backtest_is_named(explored, tmp_path, estimate):
    with pytest.raises(JobError, match="no labelled event of the key absent"):
        estimate(explored, "--key", "absent")
    with pytest.raises(JobError, match="from 0 to 1"):
        estimate(explored, "--threshold", "nan")
    with pytest.raises(JobError, match="does not exist"):
        estimate(tmp_path)
    with pytest.raises(JobError, match=r"is not the decisions\.parquet"):
        estimate(explored / "t.parquet")
    (tmp_path / "decisions.parquet").write_text("id,action\n")
    with pytest.raises(JobError, match=r"summary\.json"):
        estimate(tmp_path)
    (tmp_path / "summary.json").write_bytes((explored / "summary.json").read_bytes())
    with pytest.raises(JobError, match=r"is not the decisions\.parquet"):
        estimate(tmp_path)


AMOUNTS = _random.lognormal(3, 1, EVENTS).round(2)
LOSSES = np.where(LABELS & (np.arange(EVENTS) % 3 == 0), 2 * AMOUNTS, np.nan)


def payments(folder, *flags, labels=LABELS):
    columns = {"time": 1_700_000_000_000 + 600_000 * np.arange(EVENTS), "scores": 1000 * SCORES}
    columns |= {"label": labels, "amount": AMOUNTS, "loss": pa.array(LOSSES, from_pandas=True)}
    pq.write_table(pa.table(columns), folder / "t.parquet")
    own = "--score-range", "0..1000", "--baseline-threshold", 900, "--fp-cost", 9
    command("backtest", folder / "t.parquet", "--out", folder, "--fn-cost", "amount", *own, *flags)
    return pq.read_table(folder / "decisions.parquet")


def total_saving(text):
    return [
        float(one.replace(",", ""))
        for one in re.search(r"baseline: (\S+) in all(?:  95%: (\S+) to (\S+))?", text).groups()
        if one
    ]


def test_each_event_has_its_own_costs_and_real_loss(tmp_path, estimate):
    made = payments(tmp_path)
    text = estimate(tmp_path, "--threshold", 400)
    saved = np.sum(made["baseline_cost"].to_numpy() - made["cost"].to_numpy())
    assert total_saving(text) == pytest.approx([saved], abs=1)
    missed = np.where(np.isnan(LOSSES), AMOUNTS, LOSSES)
    assert f"block above 400: {true_cost(0.4, 9, missed):#.4g} (exact)" in text
    halved = np.where(np.isnan(LOSSES), AMOUNTS / 2, LOSSES)
    text = estimate(tmp_path, "--threshold", 400, "--fn-cost", "0.5 * amount")
    assert f"block above 400: {true_cost(0.4, 9, halved):#.4g} (exact)" in text
    with pytest.raises(JobError, match="each event's price, but the decisions have only amount"):
        estimate(tmp_path, "--fn-cost", "price")


CHARGEBACKS = "--feedback", "chargeback", "--label-delay", "1d", "--mature-after", "2d"


def test_chargebacks_are_estimated_from_the_holdout_alone(tmp_path, estimate):
    made = payments(tmp_path, *CHARGEBACKS, "--holdout", 0.2)
    text = estimate(tmp_path)
    _, low, high = total_saving(text)
    saved = np.sum(made["baseline_cost"].to_numpy() - made["cost"].to_numpy())
    assert 0 < low < saved < high
    assert f"by every label {saved / EVENTS:#.4g} an event" in text


def test_a_history_of_chargebacks_has_events_that_are_not_mature(tmp_path, estimate):
    payments(tmp_path, *CHARGEBACKS, labels=pa.array(LABELS.astype(int), mask=~LABELS))
    text = estimate(tmp_path)
    # Two days at 144 a day, less the day that the last chargebacks move the clock on.
    assert re.search(r"^14\d events are not mature yet", text, re.MULTILINE)
    assert "cannot be known" in text


def test_an_older_backtest_still_opens(explored, tmp_path, estimate):
    older = "key action baseline proposed probabilities scores audit label_chance label cost"
    made = pq.read_table(explored / "decisions.parquet", columns=older.split())
    pq.write_table(made, tmp_path / "decisions.parquet")
    summary = json.loads((explored / "summary.json").read_text())
    kept = {name: summary[name] for name in ("labels", "actions", "costs", "feedback")}
    (tmp_path / "summary.json").write_text(json.dumps(kept))
    assert estimate(tmp_path) == estimate(explored)
