"""`Client.decide` through a running job."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from boltzflow import Decision, Fallback
from flows.client import line
from producers.kafka.topics import add_partitions, partition_of
from tests.support.jobs import PATIENCE, wait_until
from tests.support.topics import connect

slow = pytest.mark.slow


def decide(client, id, score=0.5, **more):
    return client.decide(id, scores=[score], timeout=PATIENCE, **more)


def test_an_event_gets_its_decision_and_then_its_label(job):
    with connect(job.kafka, job.topics, shards=4) as client:
        decisions = [decide(client, f"first-{n}", 0.99, key="shop") for n in range(20)]
        client.label("first-0", 1, key="shop")
    assert {(type(one), one.action) for one in decisions} == {(Decision, "block")}
    assert [one.id for one in decisions] == [f"first-{n}" for n in range(20)]
    assert {one.key for one in decisions} == {f"shop#{n}" for n in range(4)}
    assert all(one.offsets.partition == partition_of(one.key, 3) for one in decisions)
    wait_until(lambda: "first-0" in [one["id"] for one in job.read("outcomes")])


def test_threads_and_tasks_with_one_id_each_get_their_own_answer(job):
    scores = [n / 200 for n in range(200)]

    async def together(client):
        calls = (client.decide_async("same", scores=[one], timeout=PATIENCE) for one in scores)
        return await asyncio.gather(*calls)

    with connect(job.kafka, job.topics) as client, ThreadPoolExecutor(16) as pool:
        tasks = pool.submit(asyncio.run, together(client))
        threads = list(pool.map(lambda score: decide(client, "same", score), scores))
        for answers in (threads, tasks.result()):
            assert [one.scores[0] for one in answers] == pytest.approx(scores)


def test_a_refused_event_gives_the_fallback_with_the_reason(job, caplog):
    with connect(job.kafka, job.topics) as client:
        answers = [decide(client, "wide", 7.0, fallback="allow") for _ in range(10)]
    reason = next(one for one in job.read("dead_letters") if "wide" in one["reason"])["reason"]
    assert set(answers) == {Fallback("wide", "default", "allow", "refused", reason)}
    assert caplog.text.count("fallen back") == 1


@slow
def test_without_dead_letters_the_jobs_own_fallback_is_the_answer(job):
    with connect(job.kafka, job.topics, dead_letters_topic=None) as client:
        answer = decide(client, "wide", 7.0, fallback="allow")
    assert (answer.action, answer.decided_by) == ("block", "fallback")


@slow
def test_each_process_decides_after_a_fork(job):
    service = [sys.executable, "-W", "ignore::DeprecationWarning", "-m"]
    service += ["tests.flows.client.forking", job.kafka.bootstrap_servers, *job.topics.names]
    result = subprocess.run(service, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    wait_until(lambda: "never awaited" in job.decided())
    ids = [one for one in job.decided() if one.startswith("fork")]
    assert len(ids) == len(set(ids)) > 60


@slow
def test_added_partitions_are_taken_up(deploy, monkeypatch):
    monkeypatch.setattr(line, "GROWTH_SECONDS", 0.1)
    job, seen = deploy(2, models_precomputed=1), set()
    job.started()
    with connect(job.kafka, job.topics) as client:

        def uses(partitions):
            seen.update(decide(client, "e", key=f"k{n}").offsets.partition for n in range(20))
            return seen == set(range(partitions))

        assert uses(2)
        add_partitions(job.kafka, [job.topics.events], 4)
        wait_until(lambda: uses(4))


@slow
@pytest.mark.parametrize("format", ["avro", "protobuf", "json"])
def test_decisions_with_a_schema(deploy, registry, format):
    job = deploy(
        models_precomputed=1, schema_registry_url=registry.url, schema_registry_output=format
    )
    job.started()
    with connect(job.kafka, job.topics, schema_registry={"url": registry.url}) as client:
        answer = decide(client, "a", 0.99)
    assert (type(answer), answer.action, answer.scores) == (Decision, "block", [0.99])
    with connect(job.kafka, job.topics) as client:
        answer = client.decide("b", scores=[0.5], timeout=2)
    assert "give the client a schema_registry" in answer.reason


@slow
def test_what_the_job_records_of_callers_who_gave_up(deploy):
    """Each claim of docs/checkout.md. The job starts late, so every caller takes its fallback."""
    job = deploy(models_precomputed=1, feedback_kind="chargeback", feedback_mature_after="10d")
    risky, safe = 0.999, 0.001
    with connect(job.kafka, job.topics) as client:
        for id, score, fallback in (
            ("fraud let through", risky, "allow"),
            ("good let through", risky, "allow"),
            ("declined", safe, "block"),
        ):
            answer = client.decide(
                id, scores=[score], timeout=0, fallback=fallback, time="2026-01-01"
            )
            assert (answer.action, answer.cause) == (fallback, "timeout")
        client.retract("declined", time="2026-01-02")
        client.label("fraud let through", 1, time="2026-01-05")
        client.flush()
        job.started()
        for day in range(6, 20):
            decide(client, day, risky, time=f"2026-01-{day:02}")
        job.wait_for("outcomes", 2)
        client.retract("declined", time="2026-01-20")
    job.wait_for("outcomes", 3)
    assert [one["action"] for one in job.read("decisions")[:3]] == ["block", "block", "allow"]
    fields = "id", "status", "label", "action", "cost", "weight"
    assert [tuple(map(one.get, fields)) for one in job.read("outcomes")] == [
        ("fraud let through", "labelled", "1", "block", 0, 0),
        ("declined", "assumed", "0", "allow", 0, 1),
        ("declined", "retracted", None, "allow", None, 1),
    ]


@slow
def test_with_all_labels_giving_up_changes_nothing_that_the_job_writes(deploy):
    written = []
    for timeout in (0, PATIENCE):
        job = deploy(models_precomputed=1)
        job.variables["BOLTZFLOW_JOB_STATE"] += str(timeout)
        process = job.started() if timeout else None
        with connect(job.kafka, job.topics) as client:
            for n in range(50):
                at = 1_800_000_000_000 + 2 * n
                answer = client.decide(n, scores=[0.4], timeout=timeout, fallback="allow", time=at)
                assert isinstance(answer, Decision if timeout else Fallback)
                client.label(n, 1, time=at + 1)
                if process:
                    job.wait_for("outcomes", n + 1, process)
        if not process:
            job.run_to_end()
        written.append([one | {"job": ""} for one in job.read("outcomes")])
    assert written[0] == written[1]
    first, *_, last = written[0]
    assert last["probabilities"]["block"] > first["probabilities"]["block"]
    assert (last["action"], last["cost"]) == ("block", 0)
