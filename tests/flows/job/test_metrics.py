import json
import logging
from contextlib import closing, suppress
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from flows.errors import JobError
from flows.job.logs import use_log_format
from flows.job.metrics import STALE_SECONDS, STUCK_SECONDS, JobMetrics
from tests.support.engine import setup_from
from tests.support.job_outputs import HOSTILE


@pytest.fixture
def job():
    bucket = SimpleNamespace(reachable=True, fetched_at=0, requests={"put": 2}, bytes={"up": 9})
    job = SimpleNamespace(now=0, is_cut_off=False, bucket=bucket)
    job.metrics = JobMetrics(lambda: job.now, None, job.bucket, lambda: job.is_cut_off)
    with closing(job.metrics.serve("0")) as server:
        job.url = server.url
        yield job


def observe(job, counts, actions):
    job.metrics.observe(3, counts, actions, 1.5, 2.5, waiting=4, keys=5, event_lag=6, label_lag=7)


def health(job):
    try:
        reply = urlopen(f"{job.url}/health")
    except HTTPError as error:
        reply = error
    with reply:
        return reply.status, json.load(reply)["problems"]


def is_live(job, seconds_later):
    job.now += seconds_later
    with suppress(HTTPError), urlopen(f"{job.url}/live"):
        return True
    return False


def test_live_tells_starting_and_waiting_from_stuck(job):
    job.metrics.starting([3])
    job.metrics.working()
    assert (is_live(job, STUCK_SECONDS), health(job)[0]) == (True, 503)
    job.bucket.fetched_at = job.now
    assert is_live(job, STUCK_SECONDS)
    for job.is_cut_off, job.bucket.reachable in ((True, True), (False, False)):
        assert is_live(job, 10 * STUCK_SECONDS)
    job.bucket.reachable = True
    assert is_live(job, STUCK_SECONDS)
    assert not is_live(job, 1)
    job.metrics.excuse()
    assert is_live(job, STUCK_SECONDS)
    assert not is_live(job, 1)
    job.metrics.working()
    assert is_live(job, 1)


def test_a_partition_that_was_taken_over_is_no_problem_while_it_has_an_owner(job):
    job.metrics.starting([3])
    observe(job, {}, {})
    job.metrics.given_up(3)
    job.now += 2 * STALE_SECONDS
    assert health(job) == (200, {})
    job.metrics.orphans = {3}
    assert health(job) == (503, {"3": "given up, and without an owner"})


def test_counters_start_from_the_restored_state_and_names_stay_text(job):
    observe(job, {"events_decided": 100, "labels_matched": 10}, {HOSTILE: 100})
    observe(job, {"events_decided": 130, "labels_matched": 12}, {HOSTILE: 130})
    with urlopen(f"{job.url}/metrics") as reply:
        families = text_string_to_metric_families(reply.read().decode())
    values = {
        (sample.name.removeprefix("boltzflow_"), *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }
    assert values["events_decided_total", "3"] == values["actions_total", "3", HOSTILE] == 30
    assert values["labels_total", "3", "matched"] == 2
    assert (values["store_requests_total", "put"], values["store_bytes_total", "up"]) == (2, 9)
    assert (values["cost", "3"], values["baseline_cost", "3"]) == (1.5, 2.5)
    assert (values["event_lag", "3"], values["label_lag", "3"]) == (6, 7)


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ({}, {"max_fpr": 1}),
        ({"guards": {"shadow": True, "max_fpr": 0.02}}, {"max_fpr": 0.02, "shadow": 1}),
        ({"guards": {"freeze": True}}, {"max_fpr": 1, "frozen": 1}),
        ({"feedback": {"kind": "selective"}}, {"max_fpr": 1, "labels_withheld": 1}),
        ({"feedback": {"kind": "selective", "audit": 0.1}}, {"max_fpr": 1}),
        ({"feedback": {"kind": "chargeback", "holdout": 0.1}}, {"max_fpr": 1, "chargebacks": 1}),
    ],
)
def test_gauges_tell_the_alerts_what_the_settings_allow(tables, expected):
    metrics = JobMetrics(lambda: 0, setup_from(**tables))
    metrics.observe(0, {}, {}, 0, 0, 0, 0, 0, 0, {"negatives": 3})
    found = {one.name: one.value for family in metrics.collect() for one in family.samples}
    expected = expected | {"healthy": 1, "negatives": 3}
    assert {name.removeprefix("boltzflow_"): n for name, n in found.items() if n} == expected


def test_health_fails_without_a_heartbeat_or_a_broker(job):
    observe(job, {}, {})
    assert health(job) == (200, {})
    job.now += STALE_SECONDS + 1
    assert health(job) == (503, {"3": "no heartbeat for 61 s"})
    observe(job, {}, {})
    job.metrics.broker_reachable(3, False)
    assert health(job) == (503, {"3": "the broker does not answer"})
    job.metrics.broker_reachable(3, True)
    assert health(job) == (200, {})


def test_health_fails_until_every_announced_partition_has_started(job):
    assert health(job) == (503, {})
    job.metrics.starting([3])
    job.metrics.starting(iter([]))
    assert health(job) == (503, {"3": "not started"})
    observe(job, {}, {})
    assert health(job) == (200, {})
    job.metrics.starting([4])
    assert health(job) == (503, {"4": "not started"})


def test_a_process_that_was_dealt_no_partition_is_healthy(job):
    job.metrics.starting([])
    assert health(job) == (200, {})


def test_an_address_that_cannot_be_served_is_named(job):
    with pytest.raises(JobError, match=r"cannot serve on .*in use"):
        JobMetrics().serve(job.url.removeprefix("http://"))
    with pytest.raises(JobError, match="write PORT or HOST:PORT"):
        JobMetrics().serve("localhost")
    with closing(JobMetrics().serve("localhost:0")) as server:
        assert urlopen(f"{server.url}/metrics").status == 200


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_log_record_is_one_line(log_format, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    use_log_format(log_format)
    logging.captureWarnings(False)
    logging.getLogger("flows").warning("event %s", HOSTILE, extra={"partition": 3})
    line = capsys.readouterr().err.removesuffix("\n")
    assert line.isprintable()
    if log_format == "json":
        fields = {"level": "warning", "message": f"event {HOSTILE}", "partition": 3}
        assert json.loads(line).items() >= fields.items()
