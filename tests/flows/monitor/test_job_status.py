import re

import pytest
from confluent_kafka import TopicPartition
from hypothesis import given
from hypothesis import strategies as st

from flows.messages import Progress, Versions
from flows.monitor import job_status, letters
from flows.monitor.job_status import JobWatch
from flows.settings.tree import Settings
from tests.support.engine import HOUR
from tests.support.installation import ROOT
from tests.support.job_outputs import NOON, decision
from tests.support.progress import committed, described, progress


def status_of(*partitions, after=0, decided=None):
    watch = JobWatch(Settings(), len(partitions))
    watch.add_decisions(decided or [])
    watch.update(committed(*partitions), NOON + after)
    return watch.status(NOON + after)


@pytest.mark.parametrize(
    ("partitions", "after", "state"),
    [
        ([progress(), progress()], 15_000, "running"),
        ([progress(), progress()], 15_001, "silent"),
        ([progress(interval=20_000)], 40_000, "running"),
        ([progress(phase="stopped")], 0, "stopped"),
        ([progress(phase="stopped"), progress()], HOUR, "silent"),
        ([progress(phase="stopped"), progress()], 0, "partly silent"),
        ([progress(), None], 0, "partly silent"),
        ([progress(phase="starting")], 0, "running"),
        ([progress(phase="starting"), progress(NOON - HOUR)], 60_000, "starting"),
        ([progress(phase="starting")], 120_000, "silent"),
        ([progress(behind=61_000, event_lag=500)], 0, "behind"),
        ([progress(behind=59_000, event_lag=500)], 0, "running"),
        ([progress(NOON + HOUR)], 0, "unknown"),
        ([None], 0, "no checkpoint"),
        ([progress(job=described(decisions_topic="theirs"))], 0, "another job"),
        ([Progress(1, NOON, 0, 0, {})], 60_000, "running"),
        ([Progress(1, NOON, 0, 0, {})], 60_001, "silent"),
    ],
)
def test_only_a_running_job_has_no_concern(partitions, after, state):
    status = status_of(*partitions, after=after)
    assert status.state == state
    assert bool(status.concerns) == (state != "running")


def test_it_says_since_when_and_which_partitions():
    (concern,) = status_of(progress(NOON - HOUR), progress(), progress(NOON - 2 * HOUR)).concerns
    assert (concern.title, concern.since) == ("Some partitions do not report", NOON - HOUR)
    assert "partitions 0, 2" in concern.detail


@given(st.integers(-48 * HOUR, 48 * HOUR), st.integers(0, 1999), st.integers(4, 30))
def test_whatever_its_clock_says_a_job_is_green_while_it_lives_and_not_long_after(
    skew, phase, reports
):
    watch, death = JobWatch(Settings(), 1), 5000 * reports
    for elapsed in range(phase, death + 30_000, 2000):
        sent = min(elapsed // 5000 * 5000, death)
        watch.update(committed(progress(NOON + skew + sent)), NOON + elapsed)
        state = watch.status(NOON + elapsed).state
        if 7000 <= elapsed <= death + 10_000:
            assert state == "running"
        elif elapsed > death + 17_000:
            assert state == "silent"


def test_without_an_answer_from_kafka_the_job_is_neither_running_nor_blamed():
    watch = JobWatch(Settings(), 1)
    assert watch.status(NOON).state == "unknown"
    watch.update(committed(progress()), NOON)
    status = watch.status(NOON + 11_000)
    assert (status.state, status.concerns, status.mode) == ("unknown", [], "live")
    # The job had reported once more before it died, while the monitor was not looking.
    watch.update(committed(progress(NOON + 5000)), NOON + HOUR)
    assert watch.status(NOON + HOUR).concerns[0].since == NOON + 5000


@pytest.mark.parametrize(("offset", "state"), [(7, "another job"), (8, "stopped")])
def test_a_group_that_a_later_job_has_left_behind(offset, state):
    """The other job's last decision is on event 7. From offset 8, ours has taken over from it."""
    watch = JobWatch(Settings(), 1)
    watch.add_decisions([decision(versions=Versions("m1", "s1", "j2"))])
    watch.update(committed(progress(phase="stopped"), offset=offset), NOON)
    status = watch.status(NOON)
    assert (status.state, bool(status.progress)) == (state, state == "stopped")


@pytest.mark.parametrize(
    "metadata", ["", "{", "[1]", '{"version":1,"time":-9,"waiting":0,"keys":0,"counts":{}}']
)
def test_another_programs_offsets_are_no_checkpoint(metadata):
    watch = JobWatch(Settings(), 1)
    watch.update([TopicPartition("events", 0, 5, metadata)], NOON)
    assert watch.status(NOON).summary == "No checkpoint found"


def test_the_mode_and_the_baseline_are_the_latest_reported():
    old, new = described(shadow=True), described(frozen=True, baseline_threshold=0.7)
    status = status_of(progress(job=new), progress(NOON - 1, job=old))
    assert (status.mode, status.baseline) == ("frozen", "threshold")
    status = status_of(progress(job=old, counts={"events_with_baseline": 1}))
    assert (status.mode, status.baseline) == ("shadow", "present_system")


@pytest.mark.parametrize(
    ("recent", "share"),
    [
        ({"labels_matched": 80, "labels_expired": 20}, "20.0% of 200"),
        ({"labels_matched": 90, "labels_expired": 10}, None),
        ({"labels_unmatched": 2}, None),
        ({"labels_broadcast": 100, "labels_broadcast_matched": 50, "labels_matched": 50}, None),
        (
            {"labels_broadcast": 100, "labels_broadcast_matched": 25, "labels_matched": 25},
            "50.0% of 100",
        ),
    ],
)
def test_unused_labels_go_by_recent_counts(recent, share):
    one = progress(counts={"labels_unmatched": 10**6}, recent_labels=recent)
    assert [share in each.detail for each in status_of(one, one).concerns] == [True] * bool(share)


def test_a_job_that_reports_but_saves_nothing():
    assert status_of(progress(time=NOON - HOUR)).concerns[0].title == "Checkpoints have stopped"
    seldom = described(checkpoint_interval=HOUR)
    assert not status_of(progress(time=NOON - HOUR, job=seldom)).concerns


def test_the_alerts_have_the_same_thresholds():
    text = (ROOT / "docker/prometheus/alerts.yml").read_text()
    rules = dict(re.findall(r"alert: Boltzflow(\w+)(.*?)annotations", text, re.DOTALL))
    assert f"> {job_status.MOST_BEHIND // 1000} * " in rules["Lag"]
    assert f"> {job_status.OLDEST_CHECKPOINT // 1000}\n" in rules["Stalled"]
    assert f"> {letters.DEAD_SHARE} * " in rules["DeadLetters"]
    assert f"> {job_status.UNUSED_SHARE} * " in rules["LabelsUnused"]
    assert "|".join(job_status.UNUSED_FATES).replace("labels_", "") in rules["LabelsUnused"]
