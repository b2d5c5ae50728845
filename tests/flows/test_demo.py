"""The demo on the start of its stream. The image's slow test runs all of it."""

import re

import pyarrow.parquet as pq
from typer.testing import CliRunner

from flows.cli.app import build_app
from flows.demo import stream


def test_the_demo_decides_every_flight_and_says_what_it_cost(tmp_path, monkeypatch):
    # More messages than replay may lead the job by.
    pq.write_table(pq.read_table(stream.STREAM_TABLE)[:12_000], tmp_path / "start.parquet")
    monkeypatch.setattr(stream, "STREAM_TABLE", tmp_path / "start.parquet")
    said = CliRunner().invoke(build_app(), ["demo"], catch_exceptions=False).stdout
    assert "12,000 decisions, 12,000 outcomes." in said
    baseline, cost = (int(text.replace(",", "")) for text in re.findall(r"cost +([\d,]+)", said))
    assert 0.8 * baseline < cost < 1.05 * baseline
