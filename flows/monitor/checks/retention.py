"""Whether the topics keep what a restart needs: unread input, and the latest decisions."""

from collections.abc import Iterable, Iterator, Mapping

from flows.messages import DEAD_LETTER_BYTES
from flows.monitor.checks.finding import Finding, Level
from flows.monitor.reader import Reader
from flows.monitor.wording import span
from flows.settings.tree import Settings
from producers.kafka.topics import topic_configs
from producers.messages.times import duration

_OUTAGE = duration("1d")
"""A job that fails in the evening is seldom back before the morning."""
_UNLIMITED = -1
_LARGEST_LETTER = 2 * DEAD_LETTER_BYTES


def retention_findings(settings: Settings, existing: list[str]) -> list[Finding]:
    if settings.kafka.embedded:
        return [_finding("warning", "the embedded broker keeps only 5 MiB of each partition")]
    if not existing:
        return []
    configs = topic_configs(settings.kafka, existing)
    found = [each for topic in existing for each in _faults(settings, topic, configs[topic])]
    if found:
        return found
    limits = {int(config["retention.ms"]) for config in configs.values()} - {_UNLIMITED}
    return [_finding("ok", f"at least {span(min(limits))}" if limits else "unlimited")]


def unread_findings(reader: Reader, inputs: Iterable[str]) -> Iterator[Finding]:
    for topic in inputs:
        lost = sum(
            max(reader.extent((topic, saved.partition)).start - saved.offset, 0)
            for saved in reader.committed(topic)
        )
        if lost:
            yield _finding("problem", f"{topic} has deleted {lost:,} messages that the job needs")


def _faults(settings: Settings, topic: str, config: Mapping[str, str]) -> Iterator[Finding]:
    topics, job = settings.topics, settings.job
    # kafka-python drops the error that says so.
    if not config:
        yield _finding("warning", f"{topic}: unknown without the DescribeConfigs permission")
        return
    if "compact" in config["cleanup.policy"]:
        fault = "is compacted, which keeps one message for each key: set cleanup.policy=delete"
        yield _finding("problem", f"{topic} {fault}")
    if topic == topics.dead_letters and int(config["max.message.bytes"]) < _LARGEST_LETTER:
        yield _finding("problem", f"{topic} needs max.message.bytes of {_LARGEST_LETTER} or more")
    if topic not in (topics.events, topics.labels, topics.decisions):
        return
    kept = int(config["retention.ms"])
    needed = duration(job.checkpoint_interval) + duration(job.broker_patience)
    if _UNLIMITED < kept < needed:
        fault = f"too short for recovery, which can reach back {span(needed)} without any downtime"
        yield _finding("problem", f"{topic} keeps {span(kept)}, {fault}: raise retention.ms")
    elif _UNLIMITED < kept < _OUTAGE:
        fault = "so the job cannot recover from a longer outage"
        yield _finding("warning", f"{topic} keeps {span(kept)} (retention.ms), {fault}")
    if (size := int(config["retention.bytes"])) != _UNLIMITED:
        fault = "so the job cannot recover once it is further behind"
        yield _finding("warning", f"{topic} keeps {size:,} bytes a partition, {fault}")


def _finding(level: Level, text: str) -> Finding:
    return Finding(level, "retention", text)
