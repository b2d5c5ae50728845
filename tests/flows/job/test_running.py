"""The job at work."""

import base64
import json
import sys
import time
import urllib.request
from contextlib import closing

import pyarrow.parquet as pq
import pytest
from kafka import TopicPartition

from boltzflow import Engine
from flows.demo import STREAM_TABLE, TRAINING_TABLE
from producers.messages.times import iso_time, now
from tests.support.brokers import free_ports
from tests.support.engine import DAY, event, label
from tests.support.jobs import PATIENCE, Deployment, wait_until
from tests.support.topics import open_consumer
from tests.support.traffic import KEYS, tidy_stream


def test_the_job_decides_as_the_backtest_does_and_can_start_warm_from_it(kafka, tmp_path):
    table, models, out = tmp_path / "table.parquet", tmp_path / "models", tmp_path / "out"
    rows = pq.read_table(STREAM_TABLE).slice(0, 6000)
    pq.write_table(rows.append_column("key", rows["carrier_code"].cast("string")), table)
    with Deployment(kafka, tmp_path, 4, models_path=models) as job:
        job.command("train", TRAINING_TABLE, "--out", models, "--tree-share", 0.02)
        job.command("backtest", table, "--out", out)
        job.command("replay", table)
        job.run_to_end("--workers", 2)
        decisions = job.read("decisions")
        assert len({one["offsets"]["partition"] for one in decisions}) > 1
        assert len(decisions) == len(job.read("outcomes")) == 6000
        assert any(one["action"] != one["baseline"] for one in decisions)
        expected = pq.read_table(out / "decisions.parquet").to_pylist()
        assert {
            one["id"]: (one["action"], [*one["probabilities"].values()], one["scores"])
            for one in decisions
        } == {one["id"]: (one["action"], one["probabilities"], one["scores"]) for one in expected}

    probes = [
        event(f"{key}-{n}", 2 * 10**12, [n / 10] * 3, key=key)
        for key in {one["key"] for one in expected} | {"new"}
        for n in range(10)
    ]
    engine = Engine(models, warm_start=out)
    went_on = {one["id"]: engine.decide(**one).risk for one in probes}
    assert went_on["new-4"] != pytest.approx(0.4)
    with Deployment(kafka, tmp_path / "warm", 3, models_path=models) as warm:
        warm.send(probes)
        warm.run_to_end("--warm-start", out)
        assert {one["id"]: one["risk"] for one in warm.read("decisions")} == went_on


def test_bad_messages_become_dead_letters_and_the_job_goes_on(deploy):
    job = deploy(decisions_fallback="block")
    huge = json.dumps(event("huge", pad="x" * 1_000_000)).encode()
    job.send([event("first", 1, [0.1, 0.2])])
    for value in (b"{", None, huge):
        job.produce(job.topics.events, value)
    job.send([event("narrow", 2, [0.1]), event("last", 3, [0.1, 0.2]), label("last", "maybe", 4)])
    printed = job.run_to_end().stdout
    decided = [
        (one["id"], one["action"], one["decided_by"] == "fallback") for one in job.read("decisions")
    ]
    assert decided == [
        ("first", "allow", False),
        ("huge", "block", True),
        ("narrow", "block", True),
        ("last", "allow", False),
    ]
    letters = job.read("dead_letters")
    kinds = ["malformed", "malformed", "oversized", "wrong_width", "unknown_label"]
    assert [one["kind"] for one in letters] == kinds
    assert (letters[2]["offset"], letters[2]["length"]) == (3, len(huge))
    assert base64.b64decode(letters[2]["message"]) == huge[:65536]
    assert "4 decisions, 0 outcomes, 5 dead letters" in printed


def test_live_it_answers_reports_and_stops_cleanly(deploy):
    job, (port,) = deploy(2), free_ports(1)
    job.send([event("old")])
    flags = "--start", "latest", "--metrics", f"127.0.0.1:{port}", "--log-format", "json"
    process = job.started(*flags)
    job.send([event("a", 1)])
    job.wait_for("decisions", 1, process)
    # A label far in the future holds back neither events nor the labels behind it.
    job.send([label("wild", 1, 50_000 * DAY), label("a", 1, 2)])
    job.wait_for("outcomes", 1, process)

    def metrics():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
            return reply.read().decode()

    wait_until(
        lambda: (
            'fate="matched",partition="0"} 1' in metrics()
            or 'fate="matched",partition="1"} 1' in metrics()
        ),
        process,
    )
    process.terminate()
    assert process.wait(PATIENCE) == 0
    (decision,) = job.read("decisions")
    place = decision["offsets"]["partition"]
    with closing(open_consumer(job.kafka, group_id=job.kafka.group)) as group:
        topics = job.topics.events, job.topics.labels
        assert [group.committed(TopicPartition(topic, place)) for topic in topics] == [2, 2]
    assert json.loads(process.log.read_text().splitlines()[0])["level"] == "info"


def test_bytewax_can_run_the_flow_from_a_time(deploy):
    job = deploy()
    job.send([event("before")])
    time.sleep(0.01)
    moment = iso_time(now())
    job.send([event("after")])
    command = [sys.executable, "-m", "bytewax.run", "flows.graph:dataflow()"]
    process = job.start(command=command, BOLTZFLOW_JOB_START=moment, BOLTZFLOW_JOB_UNTIL_END="true")
    assert process.wait(PATIENCE) == 0, process.log.read_text()
    assert [one["id"] for one in job.read("decisions")] == ["after"]


def test_a_backlog_keeps_time_order_and_a_grace_period_waits_for_labels(deploy):
    job = deploy(job_label_grace="1h")
    stream = tidy_stream(9000, keys=KEYS[:1], delay=1)
    job.send(stream)
    process = job.started()
    job.wait_for("decisions", 9000, process)
    job.send([event("held", 10**8, key=KEYS[0])])
    job.wait_for("outcomes", 9000, process)
    job.send([label("x", 1, 10**8 - 1, key=KEYS[0]), label("y", 1, 10**8, key=KEYS[0])])
    job.wait_for("decisions", 9001, process)
    label_offsets = [one["offsets"]["label"] for one in job.read("decisions")]
    assert label_offsets == [0, *range(8999), 9001]
