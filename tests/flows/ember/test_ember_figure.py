import signal
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from flows.backtest.runner import run_backtest
from flows.cli.ember import ember
from flows.ember import experiment as module
from flows.ember.experiment import run_experiment
from flows.ember.figure import draw
from flows.errors import JobError
from flows.settings.loading import load_settings
from producers.ember.generator import generate
from producers.ember.output import ORDER_KEY
from producers.ember.tables import prepare
from producers.progress import silent
from tests.support.ember_records import column, features, small_model

POLICIES = [
    *("threshold 0.25", "threshold 0.5", "threshold 0.75", "svm", "mlp", "boltzmann", "adaptive")
]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    generate(folder / "raw", 600)
    prepare([folder / "raw"], folder, train_size=150)
    return folder


@pytest.fixture(scope="module")
def model(prepared):
    return small_model(prepared / "train.parquet", prepared / "small")


@pytest.fixture(scope="module")
def experiment(prepared, model):
    flags = {"models.path": prepared / "small", "learner.refit_every": 200}
    # The job's own costs and guards must not count.
    flags |= {"costs.false_negative": 9, "guards.shadow": True}
    return run_experiment(prepared, load_settings(None, flags), prepared / "figure", silent)


def test_thresholds_cost_what_lightgbms_scores_say(prepared, model, experiment):
    labels = np.array(column(prepared / "stream.parquet", "label"))
    scores = model.predict(features(prepared / "stream.parquet"))[labels >= 0]
    assert 0 < len(scores) < len(labels)
    for cost in (1, 5):
        for level in (0.25, 0.5, 0.75):
            expected = np.where(labels[labels >= 0], scores <= level, cost * (scores > level))
            np.testing.assert_array_equal(experiment.costs[cost][f"threshold {level}"], expected)
    assert experiment.unfitted == []


def test_a_learner_costs_what_its_own_backtest_says(prepared, experiment, tmp_path):
    flags = {"models.path": prepared / "small", "costs.false_positive": 5}
    settings = load_settings(None, flags | {"learner.name": "boltzmann"})
    record = run_backtest(prepared / "stream.parquet", settings, tmp_path, silent)
    expected = [cost for cost in column(record.decisions, "cost") if cost is not None]
    assert experiment.costs[5]["boltzmann"].tolist() == expected


def test_the_curves_are_rolling_means_and_the_title_says_synthetic(experiment):
    figure, window = draw(experiment), len(experiment.times) // 4
    assert figure.get_suptitle().startswith("Synthetic records, not EMBER")
    assert draw(replace(experiment, synthetic=False)).get_suptitle().startswith("EMBER")
    for panel, cost in zip(figure.axes, (1, 5), strict=True):
        assert [line.get_label() for line in panel.lines] == POLICIES
        for line, costs in zip(panel.lines, experiment.costs[cost].values(), strict=True):
            expected = np.convolve(costs, np.ones(window) / window, "valid")
            np.testing.assert_allclose(line.get_ydata(), expected, atol=1e-12)


def test_the_command_trains_draws_and_says_what_differs_from_the_paper(
    prepared, tmp_path, monkeypatch
):
    monkeypatch.setattr(module, "train_table", partial(module.train_table, tree_share=0.004))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    result = CliRunner().invoke(ember, ["figure", str(prepared), "--out", str(tmp_path)])
    assert result.exit_code == 0, result.exception
    for words in ("synthetic", "--protocol paper", "before svm", "deep, forest", *POLICIES):
        assert words in result.stdout
    assert {path.name for path in tmp_path.iterdir()} == {"figure.png", "models"}
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("labels", "metadata", "message"),
    [
        (None, None, "has no stream.parquet from"),
        ([1], None, "has no stream.parquet from"),
        ([-1], {ORDER_KEY: "paper"}, "no labelled record"),
        ([1], {ORDER_KEY: "paper"}, "give --models"),
    ],
)
def test_a_folder_that_cannot_give_the_figure(tmp_path, labels, metadata, message):
    if labels:
        pq.write_table(pa.table({"label": labels}, metadata=metadata), tmp_path / "stream.parquet")
    with pytest.raises(JobError, match=message):
        run_experiment(tmp_path, load_settings(), tmp_path / "out", silent)
