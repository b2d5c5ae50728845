"""The guards and the refitted baselines from their settings to `decisions.parquet`."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from flows.cli.app import build_app
from learners.errors import LearnerError
from tests.support.drift import DRIFTING, simulate


@pytest.fixture
def backtest(tmp_path):
    def run(events, settings, *flags):
        stream = simulate(DRIFTING["drift"], events, seed=0)
        columns = {
            "id": np.arange(events),
            "label": stream.labels,
            "scores": pa.array(stream.scores[:, 1:].tolist()),
        }
        pq.write_table(pa.table(columns), tmp_path / "table.parquet")
        (tmp_path / "settings.toml").write_text(settings)
        command = ["backtest", tmp_path / "table.parquet", "--out", tmp_path / "out", *flags]
        command += ["--label-delay", "5m", "--config", tmp_path / "settings.toml"]
        result = CliRunner().invoke(build_app(), list(map(str, command)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        decisions = pq.read_table(tmp_path / "out" / "decisions.parquet")
        summary = json.loads((tmp_path / "out" / "summary.json").read_text())
        actions = np.array(decisions["action"].to_pylist())
        return stream.scores[:, 1], actions, summary

    return run


@pytest.mark.parametrize("feedback", ["", "[feedback]\nkind = 'selective'\naudit = 0.1"])
def test_the_ceiling_holds_over_adaptive_and_over_the_baseline(backtest, feedback):
    positive, _, summary = backtest(20_000, feedback, "--max-fpr", 0.02, "--fn-cost", 5)
    negative = simulate(DRIFTING["drift"], 20_000, seed=0).labels == 0
    assert (positive[negative] > 1 / 6).mean() > 0.1
    assert 0.012 < summary["baseline"]["false_positive_rate"] <= 0.022
    assert 0.012 < summary["false_positive_rate"] <= 0.022


def test_bounds_and_capacity_hold_over_adaptive(backtest):
    settings = """
        decisions.actions = ["allow", "block", "review"]
        costs.matrix = [[0, 5, 1], [5, 0, 1]]
        guards = { allow_below = 0.3, block_above = 0.7, capacity_per_hour = { review = 50 } }
    """
    positive, actions, _ = backtest(7200, settings)
    assert set(actions[positive < 0.3]) == {"allow"}
    assert set(actions[positive > 0.7]) == {"block"}
    assert all(35 < count <= 50 for count in (actions == "review").reshape(2, 3600).sum(axis=1))


def test_svm_and_mlp_are_compared_on_one_pass(backtest):
    settings = "learner = { window = 500, refit_every = 500 }"
    *_, summary = backtest(2500, settings, "--learner", "svm", "--learner", "mlp")
    assert summary["decided_by"] == {"svm": 1700, "threshold": 800}
    assert 0.5 < summary["learners"]["mlp"]["cost_ratio"] < 1.1
    assert 0.5 < summary["learners"]["svm"]["cost_ratio"] < 1.1


def test_a_backtest_without_scikit_learn_says_what_to_install(backtest, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(LearnerError, match="pip install scikit-learn"):
        backtest(100, "", "--learner", "svm")
