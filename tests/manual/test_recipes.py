"""The recipes' commands, run in the page's order on a few flights."""

import socket

import numpy as np
import pytest
from pyarrow import array, csv, parquet

from flows.demo import STREAM_TABLE
from tests.manual.pages import blocks, commands, section
from tests.support.brokers import variables
from tests.support.command import boltzflow

ROWS = 300


def follow(heading, folder, **environment):
    """Runs the commands under a heading, and returns what they printed."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    printed = ""
    for block in blocks(section("recipes.md", heading), "sh"):
        for words, _ in commands(block):
            arguments = [address if word == "127.0.0.1:9464" else word for word in words[1:]]
            quicker = ["--tree-share", "0.01"] if arguments[0] == "train" else []
            result = boltzflow(*arguments, *quicker, cwd=folder, **environment)
            printed += result.stdout + result.stderr
    return printed


@pytest.fixture
def folder(tmp_path):
    """Has the tables that the recipes name."""
    flights = parquet.read_table(STREAM_TABLE)
    parquet.write_table(flights.slice(0, ROWS), tmp_path / "older.parquet")
    parquet.write_table(flights.slice(ROWS, ROWS), tmp_path / "newer.parquet")
    scored = flights.slice(0, ROWS).select(["id", "time", "label"])
    scores = array(np.linspace(0, 1, ROWS))
    csv.write_csv(scored.append_column("scores", scores), tmp_path / "scored.csv")
    return tmp_path


def test_the_recipes_on_past_data(folder):
    assert "block above 0.7" in follow("On past data", folder)
    follow("Split a busy key", folder)
    for name in ("backtest", "late", "scored", "sharded"):
        assert (folder / name / "report.html").exists()


@pytest.mark.slow
def test_the_recipes_for_a_job(folder, kafka, topics):
    environment = variables(kafka, topics) | {"BOLTZFLOW_JOB_UNTIL_END": "true"}
    follow("On past data", folder)
    boltzflow("train", "newer.parquet", "--out", "models-2", "--tree-share", 0.01, cwd=folder)
    boltzflow("replay", "newer.parquet", "--models", "models-1", cwd=folder, **environment)
    assert f"{ROWS} decisions" in follow("Going live", folder, **environment)
    assert "beside the earlier" in follow("Keeping it running", folder, **environment)
    follow("Use more cores", folder, **environment)
