"""Whether the topics keep what a restart needs: unread input, and the latest decisions."""

from collections.abc import Iterable, Iterator, Mapping

from flows.kafka.topic_reader import Reader
from flows.operations.checks.finding import Finding, Level
from flows.settings.tree import Settings
from flows.text import span
from producers.messages.times import duration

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


def retention_findings(
    settings: Settings, configs: Mapping[str, Mapping[str, str]]
) -> list[Finding]:
    """`configs` has the settings of each topic that exists."""
    if settings.kafka.embedded:
        return [_finding("warning", "the embedded broker keeps only 5 MiB of each partition")]
    found = [each for topic in configs for each in _faults(settings, topic, configs[topic])]
    if omitted := [name for name in _NEEDED if any(name not in c for c in configs.values() if c)]:
        found.append(_finding("warning", f"unchecked, as the broker omits {', '.join(omitted)}"))
    if found or not configs:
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
    # Each dead letter has a key of its own.
    if "compact" in config.get("cleanup.policy", "") and topic != topics.dead_letters:
        fault = "is compacted, which keeps one message for each key: set cleanup.policy=delete"
        yield _finding("problem", f"{topic} {fault}")
    if topic not in (topics.events, topics.labels, topics.decisions):
        return
    kept = int(config.get("retention.ms", _UNLIMITED))
    needed = duration(job.checkpoint_interval) + duration(job.broker_patience)
    advice = f"set retention.ms={max(needed, _OUTAGE)} or more"
    if _UNLIMITED < kept < needed:
        fault = f"too short for recovery, which can reach back {span(needed)} without any downtime"
        yield _finding("problem", f"{topic} keeps {span(kept)}, {fault}: {advice}")
    elif _UNLIMITED < kept < _OUTAGE:
        fault = "so the job cannot recover from a longer outage"
        yield _finding("warning", f"{topic} keeps {span(kept)}, {fault}: {advice}")
    if (size := int(config.get("retention.bytes", _UNLIMITED))) > _UNLIMITED:
        fault = "so the job cannot recover once it is further behind: set retention.bytes=-1"
        yield _finding("warning", f"{topic} keeps {size:,} bytes a partition, {fault}")


def _finding(level: Level, text: str) -> Finding:
    return Finding(level, "retention", text)
