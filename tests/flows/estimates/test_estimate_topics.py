import numpy as np
import pytest

from flows.errors import JobError
from flows.estimates.estimators import Unsupported
from flows.estimates.from_topics import topic_log
from flows.settings.tree import Settings
from flows.settings.vocabulary import load_vocabulary
from producers.kafka.topics import ensure_topics
from tests.support.brokers import unique_topics, variables
from tests.support.command import boltzflow
from tests.support.job_outputs import NOON, decision, outcome, publish


@pytest.fixture
def settings(kafka):
    topics = unique_topics(partitions=2)
    ensure_topics(kafka, topics)
    return Settings(kafka=kafka, topics=topics)


def write(settings, outcomes, decisions=()):
    publish(settings.kafka, settings.topics.outcomes, outcomes)
    publish(settings.kafka, settings.topics.decisions, decisions, partition=1)


def read(settings, key=None):
    return topic_log(settings, load_vocabulary(settings, None), key)


def selective(audit_every):
    """400 allowed events, a quarter of them positive, and then 100 blocked negatives."""
    decisions, outcomes = [], []
    for number in range(500):
        blocked, audited = number >= 400, bool(audit_every) and number % audit_every == 0
        action, chance = ("block", 1) if blocked else ("allow", audit_every and 1 / audit_every)
        shared = {"id": str(number), "time": NOON + number}
        audit = audited and not blocked
        decisions.append(decision(action=action, label_chance=chance, audit=audit, **shared))
        if blocked or audited:
            label = "1" if number < 100 else "0"
            outcomes.append(outcome(number, label, action, "allow", weight=1 / chance, **shared))
    return outcomes, decisions


def test_each_event_counts_once_at_its_last_revision(settings, caplog):
    first = [outcome(0, "1", "allow", "allow", id=name) for name in "abc"]
    corrected = outcome(3, "0", "allow", "allow", id="b", revision=1, scores=[0.6, 0.8])
    retracted = outcome(4, None, "allow", "allow", id="c", revision=1)
    elsewhere = outcome(5, "0", "allow", "allow", key="other")
    junk = [b"{", outcome(6, "0", "allow", "allow", id="d", scores=[7.0])]
    write(settings, [*first, corrected, retracted, *first, elsewhere, *junk])
    log = read(settings, "default")
    assert sorted(zip(log.belief[:, 1], log.label, strict=True)) == [(0.2, 1), (0.7, 0)]
    assert log.estimate(log.threshold_policy(0.5)).ips.cost == 1
    assert "2 messages" in caplog.text


def test_selective_labels_are_weighed_against_every_decision(settings):
    outcomes, decisions = selective(audit_every=4)
    unasked = outcome(0, "1", "allow", "allow", id="201", time=NOON + 201, weight=0.0)
    too_recent = decision("recent", time=NOON + 999, label_chance=0.25)
    # Half of the blocked events are still without their label.
    write(settings, [*outcomes[:100], *outcomes[101::2], unasked], [*decisions * 2, too_recent])
    log = read(settings)
    assert len(log.action) == 500
    assert log.estimate().ips.cost == pytest.approx(200 / 500)
    assert log.estimate(log.static_policy()).self_normalised.cost == pytest.approx(100 / 500)


def test_labels_of_blocked_events_alone_are_not_taken_for_full_feedback(settings):
    write(settings, *selective(audit_every=0))
    with pytest.raises(Unsupported, match="400 of 500"):
        read(settings).estimate()


def test_missing_or_foreign_messages_are_named(settings):
    with pytest.raises(JobError, match="has no outcome"):
        read(settings)
    write(settings, selective(audit_every=4)[0])
    with pytest.raises(JobError, match="keep that topic for longer"):
        read(settings)
    write(settings, [outcome(0, "malware", "allow", "allow")])
    with pytest.raises(JobError, match="the label malware, but the settings have 0, 1"):
        read(settings)


def test_the_command_weighs_costs_that_came_without_labels(settings):
    actions = np.where(np.arange(400) % 4, "allow", "block").tolist()
    paid = {"allow": 10.0, "block": 30.0}
    write(
        settings,
        [outcome(0, None, a, "allow", id=str(n), cost=paid[a]) for n, a in enumerate(actions)],
    )
    run = boltzflow("estimate", "--threshold", 0.1, **variables(settings.kafka, settings.topics))
    assert "400 events with bandit feedback" in run.stdout
    assert "as logged: 15.00 (exact)" in run.stdout
    assert "IPS              30.00" in run.stdout
