"""Whether the topics' retention, replication and size limits are safe for the job."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from flows.codecs import attachments
from flows.job.checkpointer import LONGEST_REST_SECONDS
from flows.kafka.consumer import Partition
from flows.kafka.topic_reader import TopicReader
from flows.messages import DEAD_LETTER_BYTES
from flows.operations.checks.finding import Finding
from flows.settings.setup import Setup
from flows.settings.tree import Settings
from flows.text import span
from producers.kafka.settings import KafkaSettings, TopicSettings
from producers.kafka.topics import replication
from producers.messages.formats import MAX_NAME_LENGTH
from producers.messages.times import duration

Configs = Mapping[str, Mapping[str, str]]
"""The broker's settings for each topic that exists."""

_OUTAGE = duration("1d")
"""A job that fails in the evening is seldom back before the morning."""
_UNLIMITED = -1
_NEEDED = (
    "cleanup.policy",
    "retention.ms",
    "retention.bytes",
    "max.message.bytes",
    "min.insync.replicas",
    "unclean.leader.election.enable",
)
_REPLICAS = 3
"""The fewest that leave two in sync while one broker is down."""
_IN_SYNC = 2
_FIXED_BYTES = 8192
"""The short fields, a dead letter's reason, and the record's own overhead."""
_LETTER_BYTES = 2 * DEAD_LETTER_BYTES * 4 // 3 + _FIXED_BYTES
"""A key and a message, both in base64."""
_NAME_BYTES = (6 + 6 + 4) * MAX_NAME_LENGTH
"""An id and a key as JSON's escapes, and the record's key in UTF-8."""
_NUMBER_BYTES = 32


def retention_findings(settings: Settings, configs: Configs) -> list[Finding]:
    if settings.kafka.embedded:
        return [
            Finding(
                "warning", "retention", "the embedded broker keeps only 5 MiB of each partition"
            )
        ]
    found = [
        each for topic in configs for each in _retention_faults(settings, topic, configs[topic])
    ]
    if omitted := [name for name in _NEEDED if any(name not in c for c in configs.values() if c)]:
        found.append(
            Finding("warning", "retention", f"unchecked, as the broker omits {', '.join(omitted)}")
        )
    if found or not configs:
        return found
    limits = {int(config["retention.ms"]) for config in configs.values()} - {_UNLIMITED}
    return [Finding("ok", "retention", f"at least {span(min(limits))}" if limits else "unlimited")]


def unread_findings(reader: TopicReader, inputs: Iterable[str]) -> Iterator[Finding]:
    for topic in inputs:
        lost = sum(
            max(reader.extent(Partition(topic, saved.partition)).start - saved.offset, 0)
            for saved in reader.committed(topic)
        )
        if lost:
            yield Finding(
                "problem", "retention", f"{topic} has deleted {lost:,} messages that the job needs"
            )


def _retention_faults(
    settings: Settings, topic: str, config: Mapping[str, str]
) -> Iterator[Finding]:
    topics, job = settings.topics, settings.job
    # kafka-python returns nothing, rather than the authorization error.
    if not config:
        yield Finding(
            "warning", "retention", f"{topic}: unknown without the DescribeConfigs permission"
        )
        return
    # Each dead letter has a key of its own.
    if "compact" in config.get("cleanup.policy", "") and topic != topics.dead_letters:
        fault = "is compacted, which keeps one message for each key: set cleanup.policy=delete"
        yield Finding("problem", "retention", f"{topic} {fault}")
    kept, mature = (
        int(config.get("retention.ms", _UNLIMITED)),
        duration(settings.feedback.mature_after),
    )
    estimated = settings.feedback.kind == "chargeback" and topic in (
        topics.decisions,
        topics.outcomes,
    )
    if estimated and _UNLIMITED < kept < 2 * mature:
        fault = f"but the saving is estimated from events older than {span(mature)}"
        advice = f"set retention.ms={2 * mature} or more"
        yield Finding("warning", "retention", f"{topic} keeps {span(kept)}, {fault}: {advice}")
    own = topics.decisions, topics.control_name, settings.relay_topic
    if topic not in (topics.events, *settings.label_topics, *own):
        return
    needed = duration(job.checkpoint_interval) + duration(job.broker_patience)
    if topic == topics.control_name:
        # It goes on while an idle partition's checkpoint rests.
        needed += int(1000 * LONGEST_REST_SECONDS)
    advice = f"set retention.ms={max(needed, _OUTAGE)} or more"
    if _UNLIMITED < kept < needed:
        fault = f"too short for recovery, which can reach back {span(needed)} without any downtime"
        yield Finding("problem", "retention", f"{topic} keeps {span(kept)}, {fault}: {advice}")
    elif _UNLIMITED < kept < _OUTAGE:
        fault = "so the job cannot recover from a longer outage"
        yield Finding("warning", "retention", f"{topic} keeps {span(kept)}, {fault}: {advice}")
    if (size := int(config.get("retention.bytes", _UNLIMITED))) > _UNLIMITED:
        fault = "so the job cannot recover once it is further behind: set retention.bytes=-1"
        yield Finding("warning", "retention", f"{topic} keeps {size:,} bytes a partition, {fault}")


def replication_findings(kafka: KafkaSettings, configs: Configs) -> list[Finding]:
    if kafka.embedded or not configs:
        return []
    brokers, replicas = replication(kafka, list(configs))
    topics_by_fault = defaultdict(list)
    for topic, count in replicas.items():
        for fault in _replication_faults(brokers, count, configs[topic]):
            topics_by_fault[fault].append(topic)
    if topics_by_fault:
        return [
            Finding("warning", "replicas", f"{', '.join(topics)}: {fault}")
            for fault, topics in topics_by_fault.items()
        ]
    if (fewest := min(replicas.values(), default=1)) == 1:
        text = "one broker, so replication factor 1: fine for development, but not for production"
        return [Finding("ok", "replicas", text)]
    return [Finding("ok", "replicas", f"replication factor {fewest} or more")]


def _replication_faults(brokers: int, replicas: int, config: Mapping[str, str]) -> Iterator[str]:
    in_sync = int(config.get("min.insync.replicas", 0))
    if replicas < _REPLICAS and max(brokers, replicas) > 1:
        yield (
            f"replication factor {replicas}, so losing one broker loses messages or stops writes: "
            f"keep {_REPLICAS} replicas on {_REPLICAS} brokers, with min.insync.replicas={_IN_SYNC}"
        )
    elif replicas > 1 and in_sync == 1:
        yield (
            "one copy is enough to acknowledge a message, which is then lost with its broker: "
            f"set min.insync.replicas={_IN_SYNC}"
        )
    elif in_sync > max(replicas - 1, 1):
        yield (
            f"{in_sync} of {replicas} replica(s) must be in sync, so writes can stop: "
            f"set min.insync.replicas={max(replicas - 1, 1)}"
        )
    if config.get("unclean.leader.election.enable", "").lower() == "true":
        yield (
            "an unclean leader election can drop acknowledged messages: "
            "set unclean.leader.election.enable=false"
        )


def size_findings(
    topics: TopicSettings, setup: Setup | None, configs: Configs
) -> Iterator[Finding]:
    """Without a `setup`, the scores are not counted."""
    decision = _FIXED_BYTES + _NAME_BYTES
    if setup:
        actions = setup.vocabulary.actions
        decision += _NUMBER_BYTES * (setup.score_width + len(actions))
        decision += len("".join(actions).encode())
        decision += attachments.MAX_BYTES if setup.settings.events else 0
    for topic, largest, what in (
        (topics.decisions, decision, "a decision"),
        (topics.outcomes, decision, "an outcome"),
        (topics.dead_letters, _LETTER_BYTES, "a dead letter"),
    ):
        if int(configs.get(topic, {}).get("max.message.bytes", largest)) < largest:
            yield Finding(
                "problem",
                "sizes",
                f"{topic} needs max.message.bytes of {largest} or more: {what} can be that large, "
                "and would stop the job",
            )
