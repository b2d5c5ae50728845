from contextlib import closing

import pytest
from kafka import TopicPartition

from flows.engine.setup import load_setup
from flows.monitor.checks.keys import key_findings
from flows.monitor.checks.samples import Placed
from flows.settings.tree import Settings
from flows.state.folder import StateFolder, new_identity
from producers import Client
from producers.kafka.connection import open_admin
from tests.support.job_outputs import HOSTILE, commit, decision, publish


def client(settings, **options):
    kafka, topics = settings.kafka, settings.topics
    names = {"events_topic": topics.events, "labels_topic": topics.labels}
    return Client(kafka.bootstrap_servers, embedded=kafka.embedded, **names, **options)


def created(kafka, topics, **changes):
    """`changes` gives, by field of `topics`, what that topic is created with."""
    fields = ("events", "labels", "decisions", "outcomes", "dead_letters")
    wanted = {getattr(topics, n): {"num_partitions": 1} | changes.get(n, {}) for n in fields}
    with closing(open_admin(kafka)) as admin:
        admin.create_topics(wanted, wait_for_metadata=True)
    return Settings(kafka=kafka, topics=topics)


def test_a_sound_setup_passes_and_nothing_is_written(settings, invoke, models, tmp_path):
    with client(settings) as sender:
        for n in range(40):
            sender.event(n, [n % 4 == 0, 0, 0], key=f"k{n % 2}")
            sender.label(n, 0, key=f"k{n % 2}")
    result = invoke(settings, "check", "--models", models)
    assert result.error is None
    assert "small: 3 features, 2 classes" in result.out
    assert "40 scored; static threshold: allow 75.0%, block 25.0%" in result.out
    assert "2 seen; 40 labels met their event" in result.out
    assert ("warning" in result.out) == settings.kafka.embedded
    assert not list(tmp_path.iterdir())


def test_wrong_widths_and_unknown_labels(settings, invoke, models):
    with client(settings) as sender:
        sender.event(HOSTILE, [1, 2])
        sender.label("a", "spam")
    result = invoke(settings, "check", "--models", models)
    assert result.error.endswith("2 features, but the models need 3 (and 1 more)")
    assert "'spam' is none of the labels 0, 1" in result.out
    assert result.out.replace("\n", "").isprintable()


def test_a_few_bad_messages_are_only_a_warning(settings, invoke):
    publish(settings.kafka, settings.topics.events, [b"", *[{"id": 1, "scores": [0.5, 1]}] * 99])
    result = invoke(settings, "check")
    assert result.error is None
    assert "warning  events     1 of 100 would be dead letters (malformed)" in result.out


def test_old_labels_are_compared_with_the_events_that_the_job_reads_first(settings, invoke):
    kafka, topics = settings.kafka, settings.topics
    publish(kafka, topics.events, [{"id": n, "key": "k#1", "scores": [0.5]} for n in range(900)])
    publish(kafka, topics.labels, [{"id": 3, "key": "k", "label": 1}])
    assert "event 3 has the key k#1, but its label has k:" in invoke(settings, "check").error


def test_a_missing_model_does_not_hide_the_other_findings(settings, invoke):
    result = invoke(settings, "check", "--models", "nowhere")
    assert result.error == "the models folder nowhere does not exist"
    assert "partition(s) each" in result.out


def test_a_state_folder_that_does_not_fit(settings, invoke, tmp_path):
    StateFolder(tmp_path / "state").create(new_identity(load_setup(Settings()), {}, 7))
    assert (
        "has 7 partition(s), but the topics" in invoke(settings, "check", "--state", "state").error
    )
    renamed = {"BOLTZFLOW_DECISIONS_ACTIONS": '["pass", "stop"]'}
    assert "has the actions allow" in invoke(settings, "check", "--state", "state", **renamed).error


def test_another_jobs_decisions_need_a_take_over(settings, invoke):
    publish(settings.kafka, settings.topics.decisions, [decision()], 1)
    assert "start the new one with --take-over" in invoke(settings, "check").out


@pytest.mark.usefixtures("apache_kafka")
class TestTopics:
    def test_missing_ones_are_not_created(self, kafka, topics, invoke):
        for _ in range(2):
            error = invoke(Settings(kafka=kafka, topics=topics), "check").error
            assert error.startswith(f"Kafka has no topic {topics.events}, {topics.labels}")

    def test_unequal_partition_counts(self, kafka, topics, invoke):
        error = invoke(created(kafka, topics, labels={"num_partitions": 2}), "check").error
        assert f"{topics.events} has 1, {topics.labels} has 2" in error

    def test_retention(self, kafka, topics, invoke):
        settings = created(
            kafka,
            topics,
            events={"configs": {"retention.ms": "7200000"}},
            labels={"configs": {"retention.ms": "-1", "retention.bytes": "1000000"}},
            decisions={"configs": {"retention.ms": "60000"}},
            outcomes={"configs": {"cleanup.policy": "compact"}},
            dead_letters={"configs": {"max.message.bytes": "70000"}},
        )
        out = invoke(settings, "check").out
        for level, text in (
            ("warning", f"{topics.events} keeps 2 h"),
            ("warning", f"{topics.labels} keeps 1,000,000 bytes"),
            ("problem", f"{topics.decisions} keeps 1 min, too short for recovery"),
            ("problem", f"{topics.outcomes} is compacted"),
            ("problem", f"{topics.dead_letters} needs max.message.bytes"),
        ):
            assert f"{level}  retention  {text}" in out
        assert out.count("retention  ") == 5

    def test_input_deleted_before_the_job_read_it(self, settings, invoke):
        kafka, events = settings.kafka, settings.topics.events
        publish(kafka, events, [{"id": n, "scores": [0.5]} for n in range(10)])
        commit(kafka, events, 2)
        with closing(open_admin(kafka)) as admin:
            admin.delete_records({TopicPartition(events, 0): 7})
        assert (
            invoke(settings, "check").error == f"{events} has deleted 5 messages that the job needs"
        )


def placed(ids, key, partition=0):
    return [Placed(str(each), key, partition) for each in ids]


EVENTS = placed(range(20), "a") + placed(range(20, 40), "b", 1)


@pytest.mark.parametrize(
    ("events", "labels", "level", "text"),
    [
        (EVENTS, placed([1], "a", 1), "problem", "event 1 is in partition 0, but its label in 1"),
        (EVENTS, placed([1], "default"), "problem", "has the key a, but its label has default"),
        (EVENTS, placed([99], "default"), "problem", "keys a, b, but the labels have the key def"),
        (EVENTS, placed([99], "b"), "problem", "key b are in partition 1, but a label is in 0"),
        (placed([1], "k#0") + placed([2], "k#1"), placed([1], "k#1"), "problem", "shards"),
        (EVENTS + placed([50], "a", 1), placed([50], "a", 1), "warning", "will learn alone"),
        (EVENTS, placed([1], "b", 1), "ok", "0 labels met"),
        (placed([1], "a") + placed([2], "b"), placed([3], "c"), "ok", "2 seen"),
    ],
)
def test_keys(events, labels, level, text):
    found = next(key_findings(events, labels))
    assert found.level == level
    assert text in found.text
