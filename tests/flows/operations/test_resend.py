import re
from contextlib import closing

import pytest
from kafka import TopicPartition, errors
from msgspec.structs import replace

from flows.settings.tree import Settings
from producers.kafka.connection import open_admin
from producers.kafka.topics import create_topics as create
from producers.kafka.topics import partition_counts, topic_configs
from producers.messages.times import now
from tests.support.brokers import read_topic
from tests.support.job_outputs import HOSTILE, commit, letter, publish
from tests.support.topics import create_topics, limited, reconfigure


def contents(settings, topic):
    return [(each.partition, each.key, each.value) for each in read_topic(settings.kafka, topic)]


def test_letters_go_back_whence_they_came_once(settings, invoke):
    kafka, topics, written = settings.kafka, settings.topics, now() - 60_000
    wide = letter(topics.events, 4, "wrong_width", b"\xbf\x00", partition=1, timestamp=written)
    unknown = letter(topics.labels, 4, "unknown_label", b'{"id":1}', partition=1, key=None)
    publish(kafka, topics.dead_letters, [wide, unknown, wide], 1)

    assert (
        "Would send: 1 wrong_width, 1 unknown_label" in invoke(settings, "resend", "--dry-run").out
    )
    assert contents(settings, topics.events) == []
    assert invoke(settings, "resend", "--kind", "unknown_label").out.splitlines() == [
        "Sent: 1 unknown_label",
        "Of other kinds: 1 wrong_width",
    ]
    assert invoke(settings, "resend").out.splitlines() == [
        "Sent: 1 wrong_width",
        "Sent before: 1 unknown_label",
    ]
    assert invoke(settings, "resend").out.startswith("Sent: nothing")
    assert contents(settings, topics.labels) == [(1, None, b'{"id":1}')]
    assert contents(settings, topics.events) == [(1, b"default", b"\xbf\x00")]
    assert read_topic(kafka, topics.events)[0].timestamp == written


def test_what_cannot_go_back_is_listed_and_left(settings, invoke):
    topics = settings.topics
    cut_off = letter(topics.events, 3, "oversized", length=2_000_000, reason=HOSTILE)
    elsewhere = [letter(topics.decisions, 0), letter(topics.events, 0, partition=99)]
    publish(settings.kafka, topics.dead_letters, [cut_off, *elsewhere, b"not a letter"])
    out = invoke(settings, "resend").out
    assert out.startswith("Sent: nothing")
    assert f"{topics.events}/0@3, 2,000,000 bytes" in out
    assert "Not dead letters of this job's events and labels: 3" in out
    assert out.replace("\n", "").isprintable()
    assert contents(settings, topics.events) == contents(settings, topics.decisions) == []


@pytest.mark.usefixtures("apache_kafka")
class TestOnApacheKafka:
    @pytest.fixture
    def settings(self, kafka, topics):
        """With a group of its own, and an events topic that takes little."""
        create_topics(kafka, topics, events=limited(5000), decisions=None, outcomes=None)
        return Settings(kafka=replace(kafka, group=topics.events), topics=topics)

    def bury(self, settings, *offsets, size=1, **fields):
        """Each message starts with its offset."""
        events = settings.topics.events
        letters = [letter(events, n, message=bytes([n]) * size, **fields) for n in offsets]
        publish(settings.kafka, settings.topics.dead_letters, letters)

    def resent(self, settings):
        return [each.value[0] for each in read_topic(settings.kafka, settings.topics.events)]

    def expire_offsets(self, settings):
        group = f"{settings.kafka.group}-resend"
        with closing(open_admin(settings.kafka)) as admin:
            assert admin.delete_groups([group]) == {group: "OK"}

    def test_nothing_is_sent_twice_whatever_expires(self, settings, invoke):
        kafka, topics = settings.kafka, settings.topics
        self.bury(settings, 0, 1)
        invoke(settings, "resend")
        # The job repeats a letter after a crash. Then all that is older expires.
        self.bury(settings, 1, 2)
        self.expire_offsets(settings)
        with closing(open_admin(kafka)) as admin:
            ends = {TopicPartition(name, 0): 2 for name in (topics.dead_letters, topics.events)}
            admin.delete_records(ends)
        assert invoke(settings, "resend").out == "Sent: 1 malformed\nSent before: 1 malformed\n"
        assert self.resent(settings) == [2]
        (config,) = topic_configs(kafka, [f"{topics.dead_letters}-resent"]).values()
        assert config["cleanup.policy"] == "compact"

    def test_a_letter_from_a_topic_made_anew_is_no_repeat(self, settings, invoke):
        for age in (2000, 1000):
            self.bury(settings, 0, timestamp=now() - age)
        assert invoke(settings, "resend").out == "Sent: 2 malformed\n"

    def test_the_place_that_version_0_1_kept_counts_and_outlives_its_group(self, settings, invoke):
        kafka, topics = settings.kafka, settings.topics
        self.bury(settings, 0, 1, 2, 1)
        group = replace(kafka, group=f"{kafka.group}-resend")
        commit(group, topics.dead_letters, 2, b'{"malformed":2}')
        assert invoke(settings, "resend", "--dry-run").out.startswith("Would send: 1 malformed")
        assert not partition_counts(kafka, [f"{topics.dead_letters}-resent"])
        invoke(settings, "resend", "--kind", "oversized")
        self.expire_offsets(settings)
        assert invoke(settings, "resend").out == "Sent: 1 malformed\nSent before: 2 malformed\n"
        assert self.resent(settings) == [2]

    def test_a_backlog_goes_on_where_a_letter_was_too_large(self, settings, invoke, proxy):
        self.bury(settings, *range(30), size=1000)
        self.bury(settings, 30, size=6000)
        self.bury(settings, 31)
        proxy.fail("Produce", errors.NotLeaderForPartitionError)
        proxy.hang_up("Produce")
        proxied = replace(settings, kafka=replace(proxy.kafka, group=settings.kafka.group))
        error = invoke(proxied, "resend").error
        assert f"{settings.topics.events}/0@30 to" in error
        advised = re.search(r"raise the topic's max.message.bytes to (\d+)", error)[1]
        reconfigure(settings.kafka, settings.topics.events, {"max.message.bytes": advised})
        assert invoke(settings, "resend").out == "Sent: 2 malformed\nSent before: 30 malformed\n"
        assert self.resent(settings) == list(range(32))

    def test_without_permission_for_receipts_it_works_and_says_what_to_do(
        self, settings, invoke, proxy, caplog
    ):
        receipts = f"{settings.topics.dead_letters}-resent"

        def forbid(answer):
            for topic in answer.topics:
                if topic.name == receipts:
                    topic.error_code = errors.TopicAuthorizationFailedError.errno

        proxy.edit("Metadata", forbid)
        proxied = replace(settings, kafka=replace(proxy.kafka, group=settings.kafka.group))
        self.bury(settings, 0)
        assert invoke(proxied, "resend").out == "Sent: 1 malformed\n"
        assert f"Create the topic {receipts} with cleanup.policy=compact, and allow" in caplog.text
        create(settings.kafka, [receipts], 1, {"cleanup.policy": "compact"})
        caplog.clear()
        assert invoke(settings, "resend").out.startswith("Sent: nothing")
        self.expire_offsets(settings)
        assert invoke(settings, "resend").out.startswith("Sent: nothing")
        assert "Create" not in caplog.text
        assert self.resent(settings) == [0]
