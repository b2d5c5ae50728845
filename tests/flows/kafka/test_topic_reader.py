"""The reader behind monitor, explain, estimate, check and resend, on a busy cluster."""

import re
import time
from contextlib import closing

import pytest
from kafka import errors
from msgspec.structs import replace

from flows.errors import JobError
from flows.kafka import topic_reader as reading
from flows.kafka.consumer import Partition
from flows.kafka.topic_reader import TopicReader
from flows.monitor.monitor import Monitor
from flows.settings.tree import Settings
from tests.support.brokers import unique_topics
from tests.support.job_outputs import commit, decision, letter, outcome, publish
from tests.support.topics import Transactions, create_topics


@pytest.fixture(scope="module")
def transactional(apache_kafka, kafka):
    """Each topic has a committed transaction, a long aborted one, and one that is still open."""
    topics, transactions = unique_topics(), Transactions(kafka)
    create_topics(kafka, topics)

    def messages(name, numbers):
        return {
            topics.events: [{"id": f"{name}{n}", "scores": [0.5]} for n in numbers],
            topics.labels: [{"id": f"{name}{n}", "label": 1} for n in numbers],
            topics.decisions: [decision(f"{name}{n}") for n in numbers],
            topics.outcomes: [outcome(n, "1", "allow", "allow", id=f"{name}{n}") for n in numbers],
            topics.dead_letters: [letter(topics.events, n) for n in numbers],
        }

    transactions.commit(messages("kept", range(3)))
    transactions.abort(messages("aborted", range(3, 603)))
    transactions.begin(messages("open", [700]))
    commit(kafka, topics.events, 4)
    commit(kafka, topics.labels, 4)
    yield Settings(kafka=kafka, topics=topics)
    transactions.abort()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("monitor --once", r"Decisions +3 .*Dead letters: 3 malformed"),
        ("explain kept2", r"Action +allow .*Label +1 "),
        ("explain aborted3", r"no decision or dead letter has the id"),
        ("estimate", r"over 3 events"),
        ("check", r"ok +events +3 scored.*3 labels met their event.*\nNone"),
        ("resend --dry-run", r"^Would send: 3 malformed\nNone"),
    ],
)
def test_only_committed_messages_count(command, expected, transactional, invoke):
    result = invoke(transactional, *command.split())
    assert re.search(expected, f"{result.out}{result.error}", re.DOTALL)


@pytest.fixture(scope="module")
def written(apache_kafka, kafka):
    topics = unique_topics()
    create_topics(kafka, topics)
    publish(kafka, topics.decisions, [decision(str(n)) for n in range(3)])
    commit(kafka, topics.decisions, 2)
    return topics


def survey(kafka, topic):
    partition = Partition(topic, 0)
    with closing(TopicReader(kafka, [topic])) as reader:
        offsets = reader.extent(partition, since=1)
        read = [each.offset() for batch in reader.read(partition, offsets) for each in batch]
        reader.commit(partition, 2, "")
        return offsets, read, [each.offset for each in reader.committed(topic)]


@pytest.mark.parametrize(
    "faults",
    [
        {"OffsetFetch": errors.NotCoordinatorError},
        {"ListOffsets": errors.OffsetNotAvailableError},
        {"OffsetFetch": errors.CoordinatorLoadInProgressError},
        {"OffsetCommit": errors.NotCoordinatorError},
        {"ListOffsets": errors.UnknownTopicOrPartitionError},
        {"Fetch": errors.NotLeaderForPartitionError},
        {"Fetch": errors.RequestTimedOutError},
    ],
    ids=lambda faults: "-".join(f"{api}-{error.__name__}" for api, error in faults.items()),
)
def test_a_passing_error_changes_nothing(faults, written, proxy):
    for api, error in faults.items():
        proxy.fail(api, error, 3)
    assert survey(proxy.kafka, written.decisions) == (range(3), [0, 1, 2], [2])
    assert not proxy.pending


def test_lost_connections_change_nothing(written, proxy):
    for api in ("ListOffsets", "Fetch", "OffsetFetch"):
        proxy.hang_up(api)
    assert survey(proxy.kafka, written.decisions) == (range(3), [0, 1, 2], [2])
    assert not proxy.pending


def test_a_new_leader_that_lags_is_not_taken_for_the_end(written, proxy):
    def lag(answer):
        time.sleep(0.1)
        (partition,) = answer.responses[0].partitions
        partition.records, partition.high_watermark, partition.last_stable_offset = b"", 0, 0

    proxy.edit("Fetch", lag, 2)
    assert survey(proxy.kafka, written.decisions)[1] == [0, 1, 2]
    assert not proxy.pending


@pytest.mark.parametrize(
    ("api", "error", "message"),
    [
        ("OffsetFetch", errors.GroupAuthorizationFailedError, "group's offsets: .*authorization"),
        ("Fetch", errors.TopicAuthorizationFailedError, "cannot read .*authorization failed"),
        ("ListOffsets", errors.UnknownTopicOrPartitionError, "cannot read .*Unknown topic"),
    ],
)
def test_a_lasting_error_is_raised(api, error, message, written, proxy, monkeypatch):
    if api == "ListOffsets":
        monkeypatch.setattr(reading, "_TIMEOUT_SECONDS", 0.3)
    proxy.fail(api, error, float("inf"))
    with pytest.raises(JobError, match=message):
        survey(proxy.kafka, written.decisions)


def test_the_monitor_warns_of_a_passing_error_and_goes_on(written, proxy):
    def wait_for(condition):
        deadline = time.monotonic() + 30
        while not condition(monitor.figures()):
            assert time.monotonic() < deadline
            monitor.wait(0.02)

    settings = replace(Settings(), kafka=proxy.kafka, topics=written)
    proxy.fail("Fetch", errors.RequestTimedOutError, float("inf"))
    with closing(Monitor(settings)) as monitor, monitor.following():
        wait_for(lambda figures: "timed out" in str(figures.reading.stale).lower())
        proxy.heal()
        wait_for(lambda figures: figures.lifetime.decisions == 3 and not figures.reading.stale)
