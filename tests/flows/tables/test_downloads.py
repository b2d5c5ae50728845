"""The manual's settings for public data sets, on files with their layouts."""

import re
import tomllib
from pathlib import Path

import pytest

import boltzflow
from flows.settings.loading import load_settings
from flows.training import train_table
from producers.errors import InputError
from producers.tables.reader import open_table
from producers.tables.timeline import timeline
from tests.flows.tables.downloads import DOWNLOADS, ROWS, save

MANUAL = (Path(__file__).parents[3] / "docs" / "tables.md").read_text()
SECTION = MANUAL.partition("## Public data sets")[2].partition("\n## ")[0]
SETTINGS = {
    name: tomllib.loads("\n".join(re.findall("`(.*?)`", cell)))
    for name, cell in re.findall(r"(?m)^\| (.*?) \| (`.*`) \|$", SECTION)
}


@pytest.fixture(params=sorted(SETTINGS.keys() | DOWNLOADS.keys()))
def name(request):
    return request.param


@pytest.fixture
def path(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save(DOWNLOADS[name], tmp_path)


def event_times(path, **table):
    with open_table(path, load_settings({"table": table}).table) as source:
        return [time for batch in timeline(source) for time in batch.events.times]


def test_each_error_names_a_setting_that_leads_on(name, path):
    given, left = {}, dict(SETTINGS[name])
    while True:
        try:
            assert len(event_times(path, **given)) >= ROWS
            return
        except InputError as error:
            advice = str(error).replace("--labels", "table.label_file")
        named = [key for key in re.findall(r"table\.(\w+)", advice) if key in left]
        # The file of labels shares the table's name for its ids.
        named += ["id"] * ("table.label_id" in advice and "id" in left)
        assert named, advice
        given[named[0]] = left.pop(named[0])


def test_the_manuals_settings_give_the_right_examples_and_times(name, path, tmp_path, caplog):
    download, settings = DOWNLOADS[name], load_settings({"table": SETTINGS[name]})
    examples = train_table(path, tmp_path / "models", settings, tree_share=0.001)
    assert (examples.class_names, examples.labels.sum()) == (download.classes, ROWS // 4)
    assert examples.features.shape == (ROWS, download.width)
    times = event_times(path, **SETTINGS[name])
    assert times[-1] - times[0] == download.span
    assert "near zero" not in caplog.text


@pytest.mark.slow
def test_a_backtest_decides_every_row(name, path, tmp_path):
    config = {"table": SETTINGS[name]}
    train_table(path, tmp_path / "models", load_settings(config), tree_share=0.01)
    decisions = boltzflow.backtest(path, tmp_path / "models", config=config).decisions
    assert decisions["label"].to_pylist().count(DOWNLOADS[name].classes[1]) == ROWS // 4
